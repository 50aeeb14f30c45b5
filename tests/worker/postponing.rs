//! `Failure::postpone`, which spends no try.

use crate::support::*;

fn postpone(delay: Duration) -> Handled {
    Err(Failure::postpone(delay))
}

#[test]
fn a_rate_limiter_dead_letters_no_job() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let failed = with_dead_letters(&jobs, 1);
    send_numbers(&jobs, 50);
    let (start, mut next_allowed) = (clock.now(), clock.now());
    let handler = |job: &Job| {
        assert_eq!(job.receive_count(), 1);
        if clock.now() < next_allowed {
            return postpone(secs(1));
        }
        next_allowed = clock.now() + secs(1);
        Ok(())
    };
    let report = Worker::builder(&jobs).run_until_idle(handler).unwrap();
    assert_eq!((report.succeeded, report.postponed, report.retried), (50, 49 * 50 / 2, 0));
    assert_eq!((report.last_failure, bodies(&failed).len()), (None, 0));
    assert_eq!(clock.now(), start + secs(49));
}

#[test]
fn failures_between_postponements_still_count() {
    let jobs = standard(ManualClock::new());
    with_dead_letters(&jobs, 3);
    jobs.send("job").unwrap();
    let mut counts = Vec::new();
    let handler = |job: &Job| {
        counts.push(job.receive_count());
        if counts.len() % 2 == 1 { postpone(ZERO) } else { Err("no".into()) }
    };
    assert_eq!(Worker::builder(&jobs).run_until_idle(handler).unwrap().dead_lettered, 1);
    assert_eq!(counts, [1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_fifo_group_waits_for_its_postponed_job() {
    let jobs = fifo(ManualClock::new());
    for (group, body) in [("a", "a1"), ("a", "a2"), ("b", "b1")] {
        jobs.send(group, body).unwrap();
    }
    let mut seen = Vec::new();
    let handler = |job: &Job| {
        seen.push(text(job));
        if seen.len() == 1 { postpone(HOUR) } else { Ok(()) }
    };
    Worker::builder(&jobs).run_until_idle(handler).unwrap();
    assert_eq!(seen, ["a1", "b1", "a1", "a2"]);
}

#[test]
fn a_batch_that_is_postponed_on_its_only_try_is_not_split() {
    let jobs = standard(ManualClock::new());
    with_dead_letters(&jobs, 1);
    send_numbers(&jobs, 3);
    let mut lengths = Vec::new();
    let handler = |batch: &[Job]| {
        lengths.push(batch.len());
        if lengths.len() == 1 {
            Err(Failure::postpone(HOUR))
        } else {
            Ok(vec![Ok(()); batch.len()])
        }
    };
    let report = Worker::builder(&jobs).batches(10).run_until_idle(handler).unwrap();
    assert_eq!((lengths, report.postponed, report.succeeded), (vec![3, 3], 3, 3));
}

#[test]
fn a_job_that_is_always_postponed_does_not_hang_a_test() {
    for delay in [ZERO, secs(1)] {
        let jobs = standard(ManualClock::new());
        jobs.send("job").unwrap();
        let report = Worker::builder(&jobs).run_until_idle(|_| postpone(delay)).unwrap();
        assert_eq!((report.postponed, bodies(&jobs).len()), (10_000, 1));
    }
}

#[cfg(feature = "durable")]
#[test]
fn a_postponement_survives_a_restart() {
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let open = || Broker::builder().clock(&clock).open(dir.path()).unwrap();
    let broker = open();
    let jobs = broker.queue("jobs").build().unwrap();
    jobs.send("job").unwrap();
    Worker::builder(&jobs).run_for(secs(1), |_| postpone(HOUR)).unwrap();
    broker.close().unwrap();

    let broker = open();
    let jobs = broker.queue("jobs").build().unwrap();
    clock.advance(HOUR - secs(2));
    assert!(jobs.receive().unwrap().is_none());
    clock.advance(secs(1));
    assert_eq!(jobs.receive().unwrap().unwrap().receive_count(), 1);
}

#[cfg(feature = "aws-sdk")]
#[test]
fn on_a_remote_queue_the_receive_stays_counted() {
    let sqs = sqs::Sqs::new();
    sqs.broker().queue("jobs").build().unwrap().send("job").unwrap();
    let jobs = sqs::RemoteQueue::new(sqs.client(), sqs.queue_url("jobs"));
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).spawn(handler).unwrap();
    gate.next().end(postpone(ZERO));
    let again = gate.next();
    assert_eq!(again.job.receive_count(), 2);
    again.end(Ok(()));
    let report = worker.shutdown(PATIENCE);
    assert_eq!((report.postponed, report.succeeded), (1, 1));
}
