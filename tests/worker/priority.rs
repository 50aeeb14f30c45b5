//! One worker on several queues.

use crate::support::*;

fn urgent_and_bulk(broker: &Broker) -> [Queue; 2] {
    ["urgent", "bulk"].map(|name| broker.queue(name).build().unwrap())
}

fn manual_broker() -> (ManualClock, Broker) {
    let clock = ManualClock::new();
    (clock.clone(), Broker::builder().clock(clock).build())
}

#[test]
fn each_job_comes_from_the_first_queue_that_has_one() {
    let [urgent, bulk] = urgent_and_bulk(&manual_broker().1);
    bulk.send_batch(["b1", "b2", "b3"]).unwrap();
    urgent.send_batch(["u1", "u2"]).unwrap();
    let mut seen = Vec::new();
    let handler = |job: &Job| {
        seen.push(text(job));
        if job.text()? == "b1" {
            urgent.send("u3")?;
        }
        Ok(())
    };
    Worker::builder([&urgent, &bulk]).run_until_idle(handler).unwrap();
    assert_eq!(seen, ["u1", "u2", "b1", "u3", "b2", "b3"]);
}

#[test]
fn an_idle_worker_wakes_for_any_queue_and_ends_when_all_have() {
    let [urgent, bulk] = urgent_and_bulk(&Broker::new());
    let (gate, handler) = Gate::new();
    let worker = Worker::builder([&urgent, &bulk]).concurrency(2).spawn(handler).unwrap();
    for queue in [&bulk, &urgent, &bulk] {
        queue.send(Message::new(queue.name().to_owned()).delay(Duration::from_millis(20))).unwrap();
        assert_eq!(text(&gate.next().job), queue.name());
    }
    urgent.close();
    bulk.send("last").unwrap();
    assert_eq!(text(&gate.next().job), "last");
    bulk.close();
    assert_eq!(worker.join().unwrap().succeeded, 4);
}

#[test]
fn concurrent_senders_lose_no_wake_up() {
    let [urgent, bulk] = urgent_and_bulk(&Broker::new());
    let worker = Worker::builder([&urgent, &bulk]).concurrency(3).spawn(|_| Ok(())).unwrap();
    std::thread::scope(|scope| {
        for queue in [&urgent, &bulk] {
            scope.spawn(move || {
                for _ in 0..300 {
                    queue.send("job").unwrap();
                    assert!(queue.wait_drained(PATIENCE));
                }
            });
        }
    });
    assert_eq!(worker.shutdown(PATIENCE).succeeded, 600);
}

#[test]
fn each_queue_keeps_its_own_kind_and_tries() {
    let clock = ManualClock::new();
    let (orders, bulk) = (fifo(&clock), standard(&clock));
    let failed = [with_dead_letters(&orders, 2), with_dead_letters(&bulk, 3)];
    orders.send("g", "order").unwrap();
    bulk.send("bulk").unwrap();
    let builder = Worker::builder([Source::from(&orders), Source::from(&bulk)]);
    let report = builder.run_until_idle(|_| Err("no".into())).unwrap();
    assert_eq!((report.retried, report.dead_lettered), (3, 2));
    assert_eq!(failed.each_ref().map(bodies), [["order"], ["bulk"]]);
}

#[test]
fn a_batch_holds_the_jobs_of_one_queue() {
    let [urgent, bulk] = urgent_and_bulk(&manual_broker().1);
    urgent.send_batch(["u1", "u2"]).unwrap();
    bulk.send_batch(["b1", "b2"]).unwrap();
    let mut seen = Vec::new();
    let handler = |batch: &[Job]| {
        seen.push(batch.iter().map(text).collect::<Vec<_>>());
        Ok(vec![Ok(()); batch.len()])
    };
    Worker::builder(vec![urgent, bulk]).batches(10).run_until_idle(handler).unwrap();
    assert_eq!(seen, [["u1", "u2"], ["b1", "b2"]]);
}

#[test]
fn deleting_any_queue_stops_the_worker() {
    let broker = Broker::new();
    let worker = Worker::builder(urgent_and_bulk(&broker)).spawn(|_| Ok(())).unwrap();
    broker.delete_queue("bulk").unwrap();
    assert!(matches!(worker.join(), Err(Error::QueueDeleted { queue, .. }) if queue == "bulk"));
}

#[test]
fn a_list_that_one_worker_cannot_serve_is_refused() {
    let refusal =
        |source: Source| Worker::builder(source).spawn(|_| Ok(())).unwrap_err().to_string();
    let (jobs, other_clock) = (Queue::new("jobs").unwrap(), standard(ManualClock::new()));
    assert!(refusal(Vec::<Queue>::new().into()).contains("empty"));
    assert!(refusal([&jobs, &jobs].into()).contains("twice"));
    assert!(refusal([&jobs, &other_clock].into()).contains("share a clock"));
    #[cfg(feature = "aws-sdk")]
    {
        let sqs = sqs::Sqs::new();
        let remote = sqs::RemoteQueue::new(sqs.client(), sqs.queue_url("jobs"));
        assert!(refusal([Source::from(&jobs), remote.into()].into()).contains("local"));
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn heartbeats_follow_each_queues_own_timeout() {
    let broker = Broker::builder().clock(Clock::tokio()).build();
    let declare = |name, timeout| broker.queue(name).visibility_timeout(timeout).build().unwrap();
    let queues = [declare("urgent", secs(600)), declare("bulk", secs(3))];
    let worker = Worker::builder(&queues[..]).concurrency(3).spawn_async(|job: Job| async move {
        tokio::time::sleep(HOUR).await;
        Ok(job.check()?)
    });
    for queue in &queues {
        queue.send(Message::new("job").delay(secs(60))).unwrap();
        queue.close();
    }
    let report = worker.unwrap().join_async().await.unwrap();
    assert_eq!((report.succeeded, report.lost, report.retried), (2, 0, 0));
}

#[cfg(all(feature = "tokio", feature = "durable"))]
#[tokio::test]
async fn messages_on_disk_keep_their_priority() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Broker::open(dir.path()).unwrap();
    broker.queue("urgent").build().unwrap().send_batch(["u1", "u2"]).unwrap();
    broker.close().unwrap();

    let broker = Broker::open(dir.path()).unwrap();
    let queues = urgent_and_bulk(&broker);
    queues[1].send("b1").unwrap();
    queues.iter().for_each(|queue| queue.close());
    let (seen, log) = Log::pair();
    let worker = Worker::builder(queues).spawn_async(move |job: Job| {
        log.push(text(&job));
        async { Ok(()) }
    });
    worker.unwrap().join_async().await.unwrap();
    assert_eq!(seen.all(), ["u1", "u2", "b1"]);
}
