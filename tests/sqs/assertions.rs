//! The history, the report, waiting for a condition, and setting up and resetting a service.

use crate::support::*;
use inqueue::sqs::{Action, BatchAction, Refusal};
use inqueue::{Broker, Error, Faults, MemoryStore, MessageState, Payloads, Peeked};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn texts(messages: Vec<Peeked>) -> Vec<String> {
    messages.iter().map(|message| message.text().unwrap().into()).collect()
}

#[track_caller]
fn assert_reports(sqs: &Sqs, expected: &str) {
    let report = sqs.report();
    assert!(report.contains(expected), "{report}");
}

#[track_caller]
fn assert_overflowed<T: std::fmt::Debug>(read: impl FnOnce() -> T) {
    let panic = catch_unwind(AssertUnwindSafe(read)).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("history_limit"));
}

#[tokio::test]
async fn create_queue_has_the_defaults_and_checks_of_sqs() {
    let sqs = Sqs::new();
    let orders = sqs.create_queue("orders", [("VisibilityTimeout", "60")]).unwrap();
    assert_eq!(orders.config().visibility_timeout, Duration::from_secs(60));
    assert_eq!(orders.config().max_message_size, MIB);
    assert_eq!(sqs.create_queue("orders", []).unwrap(), orders);
    assert!(sqs.calls().is_empty());

    let error =
        |name, pairs: Pairs| sqs.create_queue(name, pairs.to_vec()).unwrap_err().to_string();
    assert!(error("orders", &[("VisibilityTimeout", "5")]).contains("QueueAlreadyExists"));
    assert!(error("other", &[("Visibility", "5")]).contains("Unknown Attribute Visibility"));
    assert!(error("other.fifo", &[]).contains("FifoQueue"));
    assert_eq!(sqs.broker().list(""), ["orders"]);
}

#[tokio::test(start_paused = true)]
async fn calls_are_listed_with_their_queue_and_outcome() {
    let queue = standard().await;
    let (sqs, client) = (&queue.sqs, &queue.client);
    client.list_queues().send().await.unwrap();
    refused(client.send_message().queue_url("absent").message_body("a").send().await);
    sqs.lose_next_reply(Action::SendMessage);
    let poll = queue.poll().wait_time_seconds(20).send();
    tokio::time::timeout(Duration::from_secs(1), poll).await.unwrap_err();
    queue.send(&["a"]).await;

    let calls = sqs.calls();
    let listed: Vec<_> = calls
        .iter()
        .map(|it| (it.action(), it.queue(), it.error(), it.cancelled(), it.reply_lost()))
        .collect();
    let expected = [
        ("CreateQueue", Some("jobs"), None, false, false),
        ("ListQueues", None, None, false, false),
        ("SendMessage", Some("absent"), Some(NO_QUEUE), false, false),
        ("ReceiveMessage", Some("jobs"), None, true, false),
        ("SendMessage", Some("jobs"), None, false, true),
        ("SendMessage", Some("jobs"), None, false, false),
    ];
    assert_eq!(listed, expected);
}

#[tokio::test]
async fn sends_and_deletes_are_listed_in_order_whichever_interface_made_them() {
    let queue = standard().await;
    let (sqs, native) = (&queue.sqs, queue.native());
    queue.message("a").message_attributes("kind", typed("Binary.x", "k")).send().await.unwrap();
    let b = native.send_message("b".into()).unwrap();
    queue.batch([entry("1", "c"), entry("2", "d").delay_seconds(60)]).send().await.unwrap();

    let sent = sqs.sent("jobs");
    assert_eq!(texts(sqs.sent(&queue.url)), ["a", "b", "c", "d"]);
    assert_eq!(sent[0].attribute("kind").unwrap().data_type(), "Binary.x");
    assert_eq!((sent[1].id(), sent[3].state()), (b.id(), MessageState::Delayed));

    let (a, b, c) = (queue.take().await, native.receive().unwrap().unwrap(), queue.take().await);
    queue.delete_batch(&[handle(&c)]).await;
    native.delete(&b).unwrap();
    queue.delete(&a).await.unwrap();
    queue.delete(&a).await.unwrap();
    queue.remove().await;
    let deleted = sqs.deleted("jobs");
    assert_eq!((deleted[1].id(), deleted[1].receive_count()), (b.id(), 1));
    assert_eq!(deleted[1].first_received_at(), Some(b.first_received_at()));
    assert_eq!(texts(deleted), ["c", "b", "a"]);
}

#[tokio::test]
async fn a_deduplicated_send_and_a_refused_delete_are_not_listed() {
    let queue = fifo().await;
    queue.send(&["a", "a", "b"]).await;
    let first = queue.take().await;
    queue.sqs.advance(Duration::from_secs(31)).unwrap();
    refused(queue.delete(&first).await);
    assert_eq!(texts(queue.sqs.sent("jobs.fifo")), ["a", "b"]);
    assert!(queue.sqs.deleted("jobs.fifo").is_empty());
}

#[tokio::test]
async fn dead_letters_are_listed_under_their_source() {
    for suffix in ["", ".fifo"] {
        let (jobs, failed) = with_dead_letters(suffix, 2).await;
        jobs.send(&["a"]).await;
        jobs.fail_all().await;
        failed.delete(&failed.take().await).await.unwrap();

        let sqs = &jobs.sqs;
        let [dead] = &sqs.dead_lettered(&jobs.name)[..] else { panic!("{}", sqs.report()) };
        assert_eq!((dead.text().unwrap(), dead.receive_count()), ("a", 2));
        assert_eq!(dead.id(), sqs.sent(&jobs.name)[0].id());
        assert!(sqs.dead_lettered(&failed.name).is_empty() && sqs.sent(&failed.name).is_empty());
        let deleted = &sqs.deleted(&failed.name)[0];
        assert_eq!((deleted.id(), deleted.text().unwrap()), (dead.id(), "a"));
        assert_eq!(deleted.dead_letter_source(), Some(&*jobs.name));
    }
}

#[test]
fn a_backlog_from_before_the_service_is_listed_when_it_is_deleted() {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").build().unwrap();
    jobs.send("old").unwrap();
    let sqs = Sqs::with_broker(broker);
    jobs.send("new").unwrap();
    jobs.delete(jobs.receive().unwrap().unwrap()).unwrap();
    assert_eq!(texts(sqs.sent("jobs")), ["new"]);
    assert_eq!(texts(sqs.deleted("jobs")), ["old"]);
}

#[test]
fn the_history_keeps_no_payload_alive() {
    let (sqs, store) = (Sqs::new(), MemoryStore::new());
    let jobs = Payloads::new(store.clone()).attach(sqs.broker().queue("jobs").build().unwrap());
    jobs.send("x".repeat(2 * MIB)).unwrap();
    assert_eq!(store.keys().len(), 1);
    jobs.delete(jobs.receive().unwrap().unwrap()).unwrap();
    assert_eq!((sqs.sent("jobs").len(), sqs.deleted("jobs").len()), (1, 1));
    assert!(store.keys().is_empty());
}

#[tokio::test]
async fn a_list_that_has_overflowed_panics_and_the_others_do_not() {
    let queue = Queue::new(&Sqs::builder().history_limit(3).build().unwrap(), "jobs", &[]).await;
    let sqs = &queue.sqs;
    queue.send(&["a", "b"]).await;
    assert_eq!(sqs.calls().len(), 3);
    queue.send(&["c"]).await;
    assert_overflowed(|| sqs.calls());
    assert_eq!(sqs.sent("jobs").len(), 3);
    queue.send(&["d"]).await;
    assert_overflowed(|| sqs.sent("jobs"));
    assert_overflowed(|| sqs.deleted("jobs"));
    assert_overflowed(|| sqs.dead_lettered("jobs"));
    assert_reports(sqs, "4 x SendMessage on jobs");

    sqs.reset();
    assert!(sqs.calls().is_empty() && sqs.sent("jobs").is_empty());
}

#[test]
fn the_history_is_bounded_in_bytes() {
    let sqs = Sqs::builder().history_limit(1000).build().unwrap();
    let (jobs, body) = (sqs.create_queue("jobs", []).unwrap(), inqueue::Bytes::from(vec![1; MIB]));
    for _ in 0..64 {
        jobs.send_message(body.clone().into()).unwrap();
    }
    assert_eq!(sqs.sent("jobs").len(), 64);
    jobs.send_message(body.into()).unwrap();
    assert_overflowed(|| sqs.sent("jobs"));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_shows_the_refused_sends_and_the_nearest_name() {
    let sqs = Sqs::new();
    for name in ["orders", "receipts", "refunds"] {
        sqs.create_queue(name, []).unwrap();
    }
    let send = sqs.client().send_message().queue_url(sqs.queue_url("reciepts")).message_body("a");
    refused(send.clone().send().await);
    refused(send.send().await);

    let (start, day) = (tokio::time::Instant::now(), Duration::from_secs(86_400));
    let error = sqs.wait_until(day, |sqs| !sqs.sent("receipts").is_empty()).await.unwrap_err();
    assert_eq!(start.elapsed().as_secs(), day.as_secs());
    assert!(matches!(error, Error::ConditionNotMet(_)));
    assert!(error.to_string().contains(&sqs.report()));
    assert!(format!("{error:?}").contains(&sqs.report()));
    assert_reports(&sqs, &format!("2 x SendMessage on reciepts: {NO_QUEUE}"));
    assert_reports(&sqs, "The nearest existing name is receipts.");
}

#[tokio::test(start_paused = true)]
async fn wait_until_returns_once_the_condition_holds() {
    let queue = standard().await;
    queue.message("a").delay_seconds(600).send().await.unwrap();
    let native = queue.native();
    queue.sqs.wait_until(Duration::ZERO, |_| native.stats().delayed == 1).await.unwrap();
    queue.sqs.wait_until(Duration::MAX, |_| native.stats().visible == 1).await.unwrap();
    assert_eq!(queue.bodies().await, ["a"]);
}

#[tokio::test]
async fn the_report_says_that_the_account_of_a_dead_letter_queue_differs() {
    let sqs = Sqs::new();
    sqs.create_queue("failed", []).unwrap();
    let arn = "arn:aws:sqs:us-east-1:000000000000:failed";
    let policy = json!({"deadLetterTargetArn": arn, "maxReceiveCount": 3}).to_string();
    refused(create(&sqs, "jobs", &[("RedrivePolicy", &policy)]).send().await).has(INVALID);
    assert_reports(&sqs, &format!("ARN is {}: the account differs.", sqs.queue_arn("failed")));
}

#[tokio::test]
async fn the_report_shows_failed_batch_entries_and_escapes_control_characters() {
    let queue = standard().await;
    queue.delete_batch(&["nonsense"]).await;
    raw(&queue.sqs, "GetQueueUrl", json!({"QueueName": "a\u{1b}[2J\nb"})).await;
    assert_reports(&queue.sqs, "an entry of DeleteMessageBatch on jobs: ReceiptHandleIsInvalid");
    assert_reports(&queue.sqs, r"GetQueueUrl on a\u{1b}[2J\nb");
}

#[tokio::test]
async fn reset_makes_the_service_new_again() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    let sqs = &jobs.sqs;
    jobs.send(&["a"]).await;
    jobs.purge().await;
    failed.remove().await;
    let poll = tokio::spawn(jobs.poll().wait_time_seconds(20).send());
    let is_polled = |sqs: &Sqs| sqs.report().contains("1 poll waiting");
    sqs.wait_until(Duration::from_secs(10), is_polled).await.unwrap();
    sqs.fail_next(Action::CreateQueue, Refusal::AccessDenied);
    sqs.fail_next_entry(BatchAction::Send, 0);
    sqs.set_faults(Faults::seeded(1).duplicates(1.0)).unwrap();

    sqs.reset();
    refused(poll.await.unwrap()).has(NO_QUEUE);
    assert_eq!(sqs.report(), Sqs::new().report());
    assert_eq!((sqs.pending_faults(), sqs.usage().total_calls()), (0, 0));
    assert!(sqs.sent("jobs").is_empty());

    Queue::new(sqs, "failed", &[]).await;
    let jobs = Queue::new(sqs, "jobs", &[]).await;
    jobs.purge().await;
    jobs.send(&["b"]).await;
    jobs.take().await;
    assert_eq!(jobs.counts().await, [0, 1, 0]);
    assert_eq!(texts(sqs.sent("jobs")), ["b"]);
}
