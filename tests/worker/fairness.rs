//! A flood does not delay other tenants, however few jobs run at once.

use crate::support::*;

fn send(queue: &Queue, group: &str, count: usize) {
    (0..count).for_each(|_| _ = queue.send(Message::new(group.to_owned()).group(group)).unwrap());
}

/// Runs every job, one at a time, and returns their bodies in order.
fn run(queue: &Queue) -> Vec<String> {
    let mut seen = Vec::new();
    Worker::builder(queue)
        .run_until_idle(|job| {
            seen.push(text(job));
            Ok(())
        })
        .unwrap();
    seen
}

fn place_of(body: &str, order: &[String]) -> usize {
    order.iter().position(|it| it == body).unwrap() + 1
}

#[test]
fn a_small_tenant_and_an_ungrouped_job_start_right_after_a_floods_first_thirty() {
    let jobs = standard(ManualClock::new());
    send(&jobs, "flood", 1000);
    send(&jobs, "small", 1);
    jobs.send("plain").unwrap();
    let order = run(&jobs);
    assert_eq!((place_of("small", &order), place_of("plain", &order), order.len()), (31, 32, 1002));
}

#[test]
fn several_floods_take_turns_and_share_one_head_start() {
    let jobs = standard(ManualClock::new());
    ["a", "b", "c"].iter().for_each(|group| send(&jobs, group, 200));
    send(&jobs, "small", 1);
    assert_eq!(run(&jobs)[29..39], ["a", "b", "c", "small", "a", "b", "c", "a", "b", "c"]);
}

#[test]
fn a_steady_stream_of_other_jobs_does_not_starve_a_flood() {
    let jobs = standard(ManualClock::new());
    send(&jobs, "flood", 50);
    jobs.send("plain").unwrap();
    let mut seen = Vec::new();
    let handler = |job: &Job| {
        seen.push(text(job));
        if job.group().is_none() && seen.len() < 100 {
            jobs.send("plain")?;
        }
        Ok(())
    };
    Worker::builder(&jobs).run_until_idle(handler).unwrap();
    assert_eq!(seen[30..36], ["plain", "flood", "plain", "flood", "plain", "flood"]);
}

#[test]
fn a_tenant_keeps_the_order_of_sending_again_once_its_backlog_is_gone() {
    let jobs = standard(ManualClock::new());
    send(&jobs, "flood", 40);
    run(&jobs);
    send(&jobs, "flood", 3);
    send(&jobs, "small", 1);
    assert_eq!(place_of("small", &run(&jobs)), 4);
}

#[cfg(all(feature = "sqs", feature = "durable"))]
#[tokio::test]
async fn only_a_queue_made_by_create_queue_keeps_the_threshold_of_sqs() {
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    for is_reopened in [false, true] {
        let broker = Broker::builder().clock(&clock).open(dir.path()).unwrap();
        if !is_reopened {
            let sqs = sqs::Sqs::with_broker(broker.clone());
            sqs.create_queue("created", []).unwrap();
            broker.queue("native").build().unwrap();
            let body =
                format!(r#"{{"QueueUrl":"{}","Tags":{{"a":"b"}}}}"#, sqs.queue_url("native"));
            let tag = http::Request::post("/")
                .header("x-amz-target", "AmazonSQS.TagQueue")
                .header("content-type", "application/x-amz-json-1.0");
            assert_eq!(sqs.handle(tag.body(body).unwrap()).await.status(), 200);
        }
        for (name, place) in [("created", 61), ("native", 31)] {
            let jobs = broker.queue(name).build().unwrap();
            jobs.purge().unwrap();
            send(&jobs, "flood", 60);
            send(&jobs, "small", 1);
            assert_eq!(place_of("small", &run(&jobs)), place, "{name}, {is_reopened}");
        }
        broker.close().unwrap();
    }
}
