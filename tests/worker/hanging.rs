//! Handlers that hang, or that block their runtime.

use crate::support::*;

const LIMIT: Duration = secs(10);

#[test]
fn a_hanging_message_takes_one_thread_which_is_replaced() {
    for concurrency in [1, 8] {
        let clock = ManualClock::new();
        let jobs = standard(&clock);
        let failed = with_dead_letters(&jobs, 5);
        jobs.send("hangs").unwrap();
        let (gate, hang) = Gate::new();
        let worker = Worker::builder(&jobs).concurrency(concurrency).time_limit(LIMIT);
        let handler = move |job: &Job| if text(job) == "hangs" { hang(job) } else { Ok(()) };
        let worker = worker.spawn(handler).unwrap();
        let hanging = gate.next();
        eventually(|| {
            clock.advance(LIMIT);
            !bodies(&failed).is_empty()
        });
        send_numbers(&jobs, 100);
        eventually(|| worker.report().succeeded == 100);

        assert!(gate.is_empty(), "the message was started twice");
        let report = worker.report();
        assert_eq!((report.timed_out, report.concurrency), (1, concurrency));
        hanging.end(Err("at last".into()));
        assert_eq!(worker.shutdown(PATIENCE).timed_out, 1);
    }
}

#[test]
fn the_pool_returns_to_its_size_when_a_late_thread_does() {
    let clock = ManualClock::new();
    let jobs = fifo(&clock);
    jobs.send_batch([("g", "late"), ("g", "behind"), ("h", "other")]).unwrap();
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).time_limit(LIMIT).spawn(handler).unwrap();
    let late = gate.next();
    clock.advance(LIMIT);
    let other = gate.next();
    assert_eq!(text(&other.job), "other");

    late.end(Ok(()));
    eventually(|| matches!(worker.report(), Report { succeeded: 1, concurrency: 1, .. }));
    assert_eq!((jobs.stats().visible, gate.is_empty()), (1, true));
    other.end(Ok(()));
    assert_eq!(text(&gate.next().job), "behind");
}

#[test]
fn at_most_256_threads_are_replaced() {
    let clock = ManualClock::new();
    let jobs = Queue::builder("jobs").clock(&clock).visibility_timeout(12 * HOUR).build().unwrap();
    send_numbers(&jobs, 400);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(100).time_limit(LIMIT).spawn(handler).unwrap();
    let mut hanging = Vec::new();
    for started in [100, 100, 100, 56] {
        hanging.extend((0..started).map(|_| gate.next()));
        clock.advance(LIMIT);
    }
    eventually(|| matches!(worker.report(), Report { timed_out: 356, concurrency: 0, .. }));
    assert_eq!(jobs.stats().visible, 44);
}

#[test]
fn a_hanging_batch_spends_no_more_tries() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    jobs.send_batch(["hangs", "healthy"]).unwrap();
    let (gate, hang) = Gate::new();
    let worker = Worker::builder(&jobs).time_limit(LIMIT).batches(2);
    let worker = worker.spawn(move |jobs| Ok(vec![hang(&jobs[0]); jobs.len()])).unwrap();
    let _hanging = gate.next();
    asleep(&clock, 1);
    for _ in 0..20 {
        clock.advance(LIMIT);
        asleep(&clock, 2);
    }
    assert_eq!((worker.report().timed_out, jobs.stats().received), (1, 2));
}

#[test]
fn a_message_that_was_lost_is_not_started_beside_its_earlier_call() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    jobs.send("slow").unwrap();
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(2).heartbeat(false).spawn(handler).unwrap();
    let slow = gate.next();
    clock.advance(secs(30));
    eventually(|| worker.report().retried == 1);
    assert!(gate.is_empty());
    slow.end(Ok(()));
    eventually(|| bodies(&jobs).is_empty());
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn heartbeats_go_on_while_handlers_block_the_runtime() {
    let timeout = secs(2);
    let jobs = fifo(Clock::system());
    jobs.configure(|config| config.visibility_timeout = timeout).unwrap();
    let failed = with_dead_letters(&jobs, 3);
    jobs.send_batch([("g", "a"), ("h", "b")]).unwrap();
    jobs.close();
    let worker = Worker::builder(&jobs).concurrency(2).spawn_async(move |_| async move {
        std::thread::sleep(timeout * 3 / 2);
        Ok(())
    });
    let report = worker.unwrap().join_async().await.unwrap();
    assert_eq!((report.succeeded, jobs.stats().received, bodies(&failed).len()), (2, 2, 0));
}
