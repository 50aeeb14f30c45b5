//! The history of queues that had a backlog before their `Sqs`, and of native calls.

use crate::support::*;
use inqueue::{Broker, Transaction};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn assert_is_incomplete(sqs: &Sqs) {
    let panic = catch_unwind(AssertUnwindSafe(|| sqs.deleted("jobs"))).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("history_limit"));
}

fn drain(queue: &inqueue::Queue) {
    while let batch @ [_, ..] = &queue.receive_batch(10).unwrap()[..] {
        queue.delete_batch(batch).unwrap();
    }
}

#[test]
fn a_backlog_that_is_too_large_to_copy_matters_only_once_it_leaves() {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").build().unwrap();
    let body = inqueue::Bytes::from(vec![b'a'; MIB / 4]);
    for _ in 0..500 {
        jobs.send(body.clone()).unwrap();
    }
    let sqs = Sqs::with_broker(broker);
    jobs.send("new").unwrap();
    assert_eq!(sqs.sent("jobs").len(), 1);

    drain(&jobs);
    assert_is_incomplete(&sqs);
}

#[test]
fn bodies_of_any_size_and_origin_are_listed_as_they_were_sent() {
    let sqs = Sqs::new();
    let jobs = sqs.broker().queue("jobs").build().unwrap();
    let mut bodies = Vec::new();
    for length in [1, 511, 512, 4096, 4097, 70_000].repeat(10) {
        let fresh = || Vec::from_iter((0..length + 2).map(|index| (index + bodies.len()) as u8));
        let expected = fresh()[1..=length].to_vec();
        let slice_of_more = inqueue::Bytes::from([fresh(), fresh()].concat()).slice(1..=length);
        jobs.send(slice_of_more).unwrap();
        jobs.send(expected.clone()).unwrap();
        bodies.extend([expected.clone(), expected]);
        // Reading part of the way through must not affect what is listed later.
        assert_eq!(sqs.sent("jobs").len(), bodies.len());
    }
    assert!(jobs.peek(1000).iter().map(|message| message.body()).eq(&bodies));
    drain(&jobs);
    for listed in [sqs.sent("jobs"), sqs.deleted("jobs")] {
        assert!(listed.iter().map(|message| message.body()).eq(&bodies));
    }
}

#[cfg(feature = "durable")]
#[test]
fn a_higher_limit_covers_more_of_a_backlog_on_disk() {
    let drained_under = |limit| {
        let dir = tempfile::tempdir().unwrap();
        let broker = Broker::open(dir.path()).unwrap();
        let jobs = broker.queue("jobs").build().unwrap();
        for _ in 0..110 {
            jobs.send_batch(["old"; 10]).unwrap();
        }
        let sqs = Sqs::builder().broker(broker).history_limit(limit).build().unwrap();
        drain(&jobs);
        (sqs, dir)
    };
    assert_is_incomplete(&drained_under(100_000).0);
    let deleted = drained_under(110_000).0.deleted("jobs");
    assert_eq!(deleted.len(), 1100);
    assert!(deleted.iter().all(|message| message.text().unwrap() == "old"));
}

#[test]
fn a_transaction_is_listed_as_its_delete_and_its_send() {
    let sqs = Sqs::new();
    let [jobs, mails] = ["jobs", "mails"].map(|name| sqs.broker().queue(name).build().unwrap());
    jobs.send("charge").unwrap();
    let job = jobs.receive().unwrap().unwrap();
    Transaction::new().delete(&jobs, &job).send(&mails, "receipt").commit().unwrap();
    assert_eq!(sqs.deleted("jobs")[0].text().unwrap(), "charge");
    assert_eq!(sqs.sent("mails")[0].text().unwrap(), "receipt");
}

#[cfg(feature = "durable")]
#[tokio::test]
async fn messages_on_disk_are_listed_with_their_bodies() {
    let dir = tempfile::tempdir().unwrap();
    let sqs = Sqs::with_broker(Broker::open(dir.path()).unwrap());
    let failed = Queue::new(&sqs, "failed", &[]).await;
    let policy = redrive_policy(&failed, 1);
    let jobs = Queue::new(&sqs, "jobs", &[("RedrivePolicy", &policy)]).await;
    jobs.send(&["poison"]).await;
    for _ in 0..2 {
        let receive = jobs.client.receive_message().queue_url(sqs.queue_url("jobs"));
        receive.visibility_timeout(0).send().await.unwrap();
    }
    assert_eq!(failed.native().redrive().unwrap(), 1);
    jobs.native().delete(jobs.native().receive().unwrap().unwrap()).unwrap();

    let listed = [sqs.sent("jobs"), sqs.dead_lettered("jobs"), sqs.deleted("jobs")].concat();
    assert_eq!(listed.iter().map(|it| it.text().unwrap()).collect::<Vec<_>>(), ["poison"; 4]);
}
