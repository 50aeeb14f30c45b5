//! Jobs that run for a long time, on threads and a manual clock.

use crate::support::*;

/// Moves the clock in steps that the supervisor, the one sleeper while jobs run, can follow.
fn pass(clock: &ManualClock, step: Duration, steps: usize) {
    for _ in 0..steps {
        asleep(clock, 1);
        clock.advance(step);
    }
    asleep(clock, 1);
}

fn start(
    jobs: &AnyQueue,
    worker: impl Fn(WorkerBuilder) -> WorkerBuilder,
) -> (Worker, Gate, Running) {
    jobs.send_message(Message::new("job").group("g")).unwrap();
    let (gate, handler) = Gate::new();
    let worker = worker(Worker::builder(jobs)).spawn(handler).unwrap();
    let running = gate.next();
    (worker, gate, running)
}

#[test]
fn a_heartbeat_keeps_the_message_hidden() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let (worker, _gate, running) = start(&jobs, |worker| worker);
    pass(&clock, secs(10), 100);
    assert_eq!((jobs.stats().in_flight, running.job.interruption()), (1, None));
    running.end(Ok(()));
    assert_eq!(worker.shutdown(PATIENCE).succeeded, 1);
}

#[test]
fn a_queue_with_no_timeout_still_has_its_messages_held() {
    let clock = ManualClock::new();
    let jobs = Queue::builder("jobs").clock(&clock).visibility_timeout(ZERO).build().unwrap();
    let (_worker, _gate, running) = start(&jobs, |worker| worker);
    assert_eq!((jobs.stats().in_flight, running.job.interruption()), (1, None));
}

#[test]
fn heartbeats_go_on_past_twelve_hours() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let (_worker, _gate, running) = start(&jobs, |worker| worker.visibility_timeout(3 * HOUR));
    pass(&clock, HOUR, 30);
    assert_eq!(running.job.interruption(), None);
}

#[test]
fn without_a_heartbeat_a_long_job_loses_its_message_and_leaves_the_next_holder_alone() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let (worker, _gate, running) = start(&jobs, |worker| worker.heartbeat(false).backoff(ZERO));
    pass(&clock, secs(10), 3);
    assert_eq!(running.job.check(), Err(Interruption::Lost));
    let _elsewhere = jobs.receive().unwrap().unwrap();
    running.end(Err("too late".into()));
    assert_eq!(worker.shutdown(PATIENCE).lost, 1);
    assert_eq!(jobs.stats().in_flight, 1);
}

#[test]
fn removing_a_running_job_interrupts_it() {
    let jobs = standard(ManualClock::new());
    let (_worker, _gate, running) = start(&jobs, |worker| worker);
    assert!(jobs.remove(running.job.id()).unwrap());
    assert_eq!(running.job.interruption(), Some(Interruption::Lost));
}

#[test]
fn a_purge_loses_the_message() {
    let jobs = standard(ManualClock::new());
    let (_worker, _gate, running) = start(&jobs, |worker| worker);
    jobs.purge().unwrap();
    assert_eq!(running.job.interruption(), Some(Interruption::Lost));
}

#[test]
fn a_thread_past_its_time_limit_lets_a_standard_message_go_but_not_a_group() {
    let clocks = [ManualClock::new(), ManualClock::new()];
    let queues: [AnyQueue; 2] = [standard(&clocks[0]).into(), fifo(&clocks[1]).into()];
    for (jobs, clock) in queues.iter().zip(&clocks) {
        let (worker, _gate, running) = start(jobs, |worker| worker.time_limit(secs(60)));
        pass(clock, secs(10), 5);
        assert_eq!(running.job.interruption(), None);
        for _ in 0..5 {
            clock.advance(secs(10));
            // The thread that replaces it sleeps too.
            asleep(clock, 2);
        }
        assert_eq!(running.job.interruption(), Some(Interruption::TimedOut));
        eventually(|| worker.report().retried == u64::from(!jobs.is_fifo()));
        assert_eq!(jobs.stats().received, if jobs.is_fifo() { 1 } else { 2 });

        // It did finish, so it is not run again.
        running.end(Ok(()));
        let report = worker.shutdown(PATIENCE);
        assert_eq!((report.timed_out, report.succeeded, bodies(jobs).len()), (1, 1, 0));
    }
}

#[test]
fn a_group_waits_for_a_job_that_has_lost_its_message() {
    let clock = ManualClock::new();
    let jobs = fifo(&clock);
    let (worker, gate, first) = start(&jobs, |worker| worker.concurrency(3).heartbeat(false));
    clock.advance(secs(30));
    eventually(|| worker.report().running == 2);
    jobs.send("h", "other").unwrap();
    assert_eq!(text(&gate.next().job), "other");
    assert!(gate.is_empty());

    first.end(Ok(()));
    let second = gate.next();
    assert_eq!(second.job.receive_count(), 2);
    eventually(|| worker.report().lost == 1);
}

#[test]
fn an_idle_worker_leaves_the_queue_alone() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let _worker = Worker::builder(&jobs).autoscale(2..=8, 1).spawn(|_| Ok(())).unwrap();
    for _ in 0..10 {
        asleep(&clock, 2);
        clock.advance(HOUR);
    }
    assert!(!clock.wait_for_waiters(3, Duration::from_millis(20)), "the supervisor has a deadline");
    assert_eq!(jobs.stats().empty_receives, 0);
}
