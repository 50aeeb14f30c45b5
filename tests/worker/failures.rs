//! Retries, backoff and dead letters, run until idle on a manual clock.

use crate::support::*;

/// The waits between the tries of one message, which succeeds at try number `last`.
fn waits(
    builder: impl Fn(WorkerBuilder) -> WorkerBuilder,
    failure: Failure,
    last: u32,
) -> Vec<Duration> {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    jobs.send("job").unwrap();
    let mut times = Vec::new();
    let report = builder(Worker::builder(&jobs)).run_until_idle(|job| {
        times.push(clock.now());
        if job.receive_count() < last { Err(failure.clone()) } else { Ok(()) }
    });
    assert_eq!(report.unwrap().succeeded, 1);
    times.windows(2).map(|pair| pair[1].duration_since(pair[0]).unwrap()).collect()
}

#[test]
fn the_default_backoff_doubles_with_jitter_up_to_five_minutes() {
    let waits = waits(|worker| worker, "no".into(), 20);
    for (index, &wait) in waits.iter().enumerate() {
        let full = secs((1 << index).min(300));
        assert!(full / 2 <= wait && wait <= full, "{waits:?}");
    }
    assert!(waits[9..].iter().any(|&wait| wait != waits[9]));
}

#[test]
fn a_backoff_can_be_exact() {
    let doubling = Backoff::exponential(secs(10), secs(50)).jitter(false);
    assert_eq!(waits(|w| w.backoff(doubling), "no".into(), 5), [10, 20, 40, 50].map(secs));
    assert_eq!(waits(|w| w.backoff(secs(7)), "no".into(), 3), [7, 7].map(secs));
    assert_eq!(waits(|w| w, Failure::retry_after(HOUR, "busy"), 2), [HOUR]);
}

#[test]
fn a_backoff_of_over_twelve_hours_is_honoured_in_full() {
    assert_eq!(waits(|w| w, Failure::retry_after(24 * HOUR, "busy"), 2), [24 * HOUR]);
    assert_eq!(waits(|w| w.backoff(30 * HOUR), "no".into(), 3), [30 * HOUR; 2]);
}

#[test]
fn a_long_reason_is_cut_wherever_it_is_kept() {
    let (long, cut) = ("é".repeat(25_000), "é".repeat(510) + "…");
    let jobs = standard(ManualClock::new());
    let (failed, events) = (with_dead_letters(&jobs, 1), jobs.events(10));
    jobs.send_batch(["by hand", "by a worker"]).unwrap();
    jobs.dead_letter(jobs.receive().unwrap().unwrap(), &long).unwrap();
    let report = Worker::builder(&jobs).run_until_idle(|_| Err(long.as_str().into())).unwrap();

    assert_eq!(report.last_failure.as_ref(), Some(&cut));
    assert!(failed.peek(2).iter().map(Peeked::dead_letter_reason).eq([Some(&*cut); 2]));
    let Ok(Event::DeadLettered { reason, .. }) = events.try_recv() else { panic!("no event") };
    assert_eq!(reason, Some(cut));
    assert_eq!(Failure::new("x".repeat(1024)).reason(), "x".repeat(1024));
}

#[test]
fn any_error_converts_into_a_retry() {
    let boxed: Box<dyn std::error::Error> = "boxed".into();
    let parsed = "x".parse::<u8>().unwrap_err();
    for failure in [boxed.into(), parsed.into(), Failure::from(String::from("text"))] {
        assert!(!failure.is_permanent() && !failure.reason().is_empty());
    }
}

#[test]
fn the_last_try_takes_its_reason_to_the_dead_letters() {
    let jobs = standard(ManualClock::new());
    let failed = with_dead_letters(&jobs, 3);
    jobs.send("job").unwrap();
    let fail = |job: &Job| Err(format!("try {}", job.receive_count()).into());
    let report = Worker::builder(&jobs).run_until_idle(fail).unwrap();
    assert_eq!((report.retried, report.dead_lettered), (2, 1));
    assert_eq!(failed.peek(1)[0].dead_letter_reason(), Some("try 3"));
}

#[test]
fn a_dead_letter_gets_all_the_tries_of_its_new_queue() {
    let jobs = standard(ManualClock::new());
    let second = with_dead_letters(&jobs, 5);
    let third = with_dead_letters(&second, 3);
    jobs.send("job").unwrap();
    for queue in [&*jobs, &second] {
        Worker::builder(queue).run_until_idle(|_| Err("no".into())).unwrap();
    }
    assert_eq!(third.peek(1)[0].receive_count(), 8);
}

#[test]
fn a_permanent_failure_is_kept_where_no_dead_letter_queue_takes_it() {
    for closed_dead_letter_queue in [false, true] {
        let clock = ManualClock::new();
        let jobs = standard(&clock);
        if closed_dead_letter_queue {
            with_dead_letters(&jobs, 3).close();
        }
        jobs.send("job").unwrap();
        let worker = Worker::builder(&jobs).backoff(ZERO);
        let report = worker.run_until_idle(|_| Err(Failure::permanent("never"))).unwrap();
        assert_eq!((report.kept, report.dead_lettered), (1, 0));
        assert!(jobs.receive().unwrap().is_none());
        clock.advance(secs(15 * 60));
        assert_eq!(jobs.receive().unwrap().unwrap().text().unwrap(), "job");
    }
}

#[test]
fn a_kept_message_holds_its_group_and_no_other() {
    let jobs = fifo(ManualClock::new());
    jobs.send_batch([("g", "bad"), ("g", "behind"), ("h", "other")]).unwrap();
    let handler =
        |job: &Job| if text(job) == "bad" { Err(Failure::permanent("no")) } else { Ok(()) };
    Worker::builder(&jobs).run_until_idle(handler).unwrap();
    assert_eq!(bodies(&jobs), ["bad", "behind"]);
}

#[test]
fn running_until_idle_gives_up_on_a_message_that_could_fail_for_ever() {
    for backoff in [Backoff::default(), ZERO.into()] {
        let jobs = standard(ManualClock::new());
        jobs.send("job").unwrap();
        let report = Worker::builder(&jobs).backoff(backoff).run_until_idle(|_| Err("no".into()));
        assert!(matches!(report, Ok(Report { retried: 99, kept: 1, .. })), "{report:?}");
        assert_eq!(bodies(&jobs), ["job"]);
    }
}

#[test]
fn running_until_idle_goes_through_delays_and_follow_up_jobs() {
    let clock = ManualClock::new();
    let (jobs, start) = (standard(&clock), clock.now());
    jobs.send("3").unwrap();
    let report = Worker::builder(&jobs).run_until_idle(|job| {
        if let Some(next) = job.json::<u32>()?.checked_sub(1) {
            jobs.send(Message::json(&next)?.delay(secs(900)))?;
        }
        Ok(())
    });
    assert_eq!((report.unwrap().succeeded, clock.now()), (4, start + secs(2700)));
}

#[test]
fn running_until_idle_waits_out_throttled_deletes() {
    let jobs = fifo(ManualClock::new());
    (0..700).for_each(|number| _ = jobs.send("g", number.to_string()).unwrap());
    jobs.set_faults(Faults::seeded(1).fifo_throttling(true)).unwrap();
    let report =
        Worker::builder(&jobs).batches(2).run_until_idle(|jobs| Ok(vec![Ok(()); jobs.len()]));
    let report = report.unwrap();
    assert_eq!((report.succeeded, jobs.stats().received), (700, 700));
    assert!(report.last_queue_error.unwrap().contains("300 calls"));
}

#[test]
fn an_order_that_meets_a_scripted_fault_is_given_again() {
    let jobs = standard(ManualClock::new());
    jobs.send("job").unwrap();
    jobs.fail_next(QueueCall::ChangeVisibility);
    jobs.fail_next(QueueCall::Delete);
    let flaky = |job: &Job| if job.receive_count() == 1 { Err("no".into()) } else { Ok(()) };
    let report = Worker::builder(&jobs).run_until_idle(flaky).unwrap();
    assert_eq!((report.retried, report.succeeded, report.queue_errors), (1, 1, 2));
    assert_eq!(jobs.stats().received, 2);
}

#[test]
fn running_until_idle_needs_a_manual_clock() {
    let error = Worker::builder(standard(Clock::system())).run_until_idle(|_| Ok(())).unwrap_err();
    assert!(error.to_string().contains("ManualClock"), "{error}");
}

#[test]
fn settings_out_of_range_are_refused() {
    let worker = || Worker::builder(standard(Clock::system()));
    let (most, least) = (8, 2);
    for (builder, named) in [
        (worker().concurrency(0), "concurrency 0"),
        (worker().concurrency(usize::MAX), "from 1 to 10000"),
        (worker().autoscale(most..=least, 1), "concurrency 2"),
        (worker().autoscale(1..=2, 0), "backlog per worker 0"),
        (worker().time_limit(ZERO), "time limit"),
        (worker().visibility_timeout(ZERO), "visibility timeout"),
        (worker().visibility_timeout(13 * HOUR), "visibility timeout"),
    ] {
        let error = builder.spawn(|_| Ok(())).unwrap_err();
        assert!(
            matches!(error, Error::OutOfRange { .. }) && error.to_string().contains(named),
            "{error}"
        );
    }
    assert!(worker().batches(0).spawn(|_| Ok(Vec::new())).is_err());
}

#[test]
fn the_longest_settings_overflow_nothing() {
    let jobs = Queue::builder("jobs").limits(Limits::Relaxed).build().unwrap();
    jobs.send_batch(["fails", "succeeds"]).unwrap();
    let worker = Worker::builder(&jobs)
        .autoscale(1..=2, usize::MAX)
        .scale_down_after(Duration::MAX)
        .visibility_timeout(Duration::MAX)
        .time_limit(Duration::MAX)
        .backoff(Duration::MAX)
        .batches(2)
        .window(Duration::MAX)
        .spawn(|_| Ok(vec![Err("no".into()), Ok(())]))
        .unwrap();
    eventually(|| worker.report().succeeded == 1);
    assert_eq!(worker.shutdown(Duration::MAX).retried, 1);
}

#[test]
fn running_until_idle_outlasts_failed_receives_and_lost_replies() {
    let jobs = fifo(ManualClock::new());
    jobs.send_batch([("g", "a"), ("g", "b")]).unwrap();
    jobs.fail_next(QueueCall::Receive);
    jobs.lose_next_reply(QueueCall::Receive);
    jobs.lose_next_reply(QueueCall::Delete);
    let mut seen = Vec::new();
    let report = Worker::builder(&jobs).run_until_idle(|job| {
        seen.push((text(job), job.receive_count()));
        Ok(())
    });
    assert!(matches!(report, Ok(Report { succeeded: 2, queue_errors: 3, .. })), "{report:?}");
    assert_eq!(seen, [("a".into(), 2), ("b".into(), 1)]);
}
