//! The limit on one group's running jobs.

use crate::support::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn send(queue: &Queue, group: &str, count: usize) {
    (0..count).for_each(|_| _ = queue.send(Message::new(group.to_owned()).group(group)).unwrap());
}

fn a_full_group_holds_up_nobody(broker: Broker) {
    let jobs = broker.queue("jobs").build().unwrap();
    send(&jobs, "big", 20);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(6).group_concurrency(2).spawn(handler).unwrap();
    let [first, second] = [gate.next(), gate.next()];
    send(&jobs, "small", 1);
    let small = gate.next();
    jobs.send_batch(["plain"; 3]).unwrap();
    let plain = [gate.next(), gate.next(), gate.next()];
    assert_eq!([text(&small.job), text(&plain[2].job)], ["small", "plain"]);
    assert_eq!((jobs.stats().visible, jobs.stats().in_flight), (18, 6));

    // A job that waits for its retry is not running.
    first.end(Err(Failure::retry_after(HOUR, "later")));
    let third = gate.next();
    assert_eq!((text(&third.job), third.job.receive_count()), ("big".into(), 1));
    worker.stop_handle().stop();
    drop((second, third, small, plain));
    assert_eq!(worker.join().unwrap().released, 0);
}

#[test]
fn a_full_group_holds_up_nobody_in_memory() {
    a_full_group_holds_up_nobody(Broker::new());
}

#[cfg(feature = "durable")]
#[test]
fn a_full_group_holds_up_nobody_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    a_full_group_holds_up_nobody(Broker::open(dir.path()).unwrap());
}

#[test]
fn the_limit_holds_across_shards_and_queues() {
    let queues = ["one", "two"].map(|name| Queue::builder(name).shards(4).build().unwrap());
    let running = AtomicUsize::new(0);
    let handler = move |_: &Job| {
        let others = running.fetch_add(1, SeqCst);
        std::thread::yield_now();
        running.fetch_sub(1, SeqCst);
        if others < 2 { Ok(()) } else { Err("over the limit".into()) }
    };
    let builder = Worker::builder(&queues[..]).concurrency(8).group_concurrency(2);
    let worker = builder.spawn(handler).unwrap();
    std::thread::scope(|scope| {
        for queue in queues.iter().cycle().take(8) {
            scope.spawn(move || send(queue, "tenant", 100));
        }
    });
    queues.iter().for_each(|queue| queue.close());
    let report = worker.join().unwrap();
    assert_eq!((report.succeeded, report.last_failure), (800, None));
}

#[test]
fn each_job_of_a_batch_counts() {
    let jobs = standard(ManualClock::new());
    send(&jobs, "a", 5);
    send(&jobs, "b", 1);
    let mut seen = Vec::new();
    let handler = |batch: &[Job]| {
        seen.push(batch.iter().map(text).collect::<String>());
        Ok(vec![Ok(()); batch.len()])
    };
    Worker::builder(&jobs).group_concurrency(2).batches(10).run_until_idle(handler).unwrap();
    assert_eq!(seen, ["aab", "aa", "a"]);
}

#[test]
fn a_message_that_a_receive_dead_letters_leaves_room_for_the_next() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let failed = with_dead_letters(&jobs, 1);
    send(&jobs, "a", 3);
    assert_eq!(jobs.receive_batch(2).unwrap().len(), 2);
    clock.advance(secs(30));
    let report = Worker::builder(&jobs).group_concurrency(1).run_until_idle(|_| Ok(())).unwrap();
    assert_eq!((report.succeeded, bodies(&failed).len()), (1, 2));
}

#[test]
fn another_consumer_is_woken_for_a_message_that_the_worker_skips() {
    let jobs = Queue::new("jobs").unwrap();
    let (gate, handler) = Gate::new();
    let _worker =
        Worker::builder(&jobs).concurrency(3).group_concurrency(1).spawn(handler).unwrap();
    send(&jobs, "a", 1);
    let _running = gate.next();
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let _other =
        Worker::builder(&jobs).spawn(move |_| Ok(_ = counter.fetch_add(1, SeqCst))).unwrap();
    for sent in 1..=20 {
        send(&jobs, "a", 1);
        eventually(|| count.load(SeqCst) == sent);
    }
}

#[cfg(all(feature = "tokio", feature = "durable"))]
#[tokio::test]
async fn an_async_worker_skips_a_full_group_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    let jobs = broker.queue("jobs").build().unwrap();
    send(&jobs, "stuck", 10);
    send(&jobs, "small", 3);
    broker.close().unwrap();

    let broker = Broker::open(dir.path()).unwrap();
    let jobs = broker.queue("jobs").build().unwrap();
    let handler = |job: Job| async move {
        if job.group() == Some("stuck") { Err(job.interrupted().await.into()) } else { Ok(()) }
    };
    let builder = Worker::builder(&jobs).concurrency(4).group_concurrency(1);
    let worker = builder.spawn_async(handler).unwrap();
    let small_jobs_end = async {
        while worker.report().succeeded < 3 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, small_jobs_end).await.unwrap();
    assert_eq!(worker.shutdown_async(PATIENCE).await.released, 1);
}

#[test]
fn a_limit_that_cannot_be_kept_is_refused() {
    let start = |builder: WorkerBuilder, limit| builder.group_concurrency(limit).spawn(|_| Ok(()));
    let jobs = Queue::new("jobs").unwrap();
    assert!(matches!(start(Worker::builder(&jobs), 0), Err(Error::OutOfRange { .. })));
    #[cfg(feature = "aws-sdk")]
    {
        let sqs = sqs::Sqs::new();
        let remote = sqs::RemoteQueue::new(sqs.client(), sqs.queue_url("jobs"));
        assert!(matches!(start(Worker::builder(remote), 1), Err(Error::InvalidConfig { .. })));
    }
}
