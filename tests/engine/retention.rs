//! Expiry and purging.

use crate::support::*;

#[test]
fn a_message_is_kept_for_the_retention() {
    each_queue(|q| {
        q.put("a");
        q.expires_after(4 * DAY);
        assert_eq!((q.words(), q.stats().expired), ("".into(), 1));
    });
}

#[test]
fn a_queue_that_names_no_retention_keeps_its_messages() {
    for limits in [Limits::Sqs, Limits::Relaxed] {
        let clock = ManualClock::new();
        let broker = Broker::builder().clock(&clock).build();
        let builders = [
            Queue::builder("alone").clock(&clock),
            broker.queue("on-a-broker"),
            broker.queue("explicit").retention(Duration::MAX),
        ];
        for builder in builders {
            let jobs = builder.limits(limits).build().unwrap();
            jobs.send("a").unwrap();
            clock.advance(3650 * DAY);
            assert_eq!(jobs.config().retention, Duration::MAX);
            assert_eq!(words(&jobs.receive_batch(10).unwrap()), "a");
        }
    }
}

#[test]
fn a_retention_can_be_removed() {
    each_queue(|q| {
        q.put("a");
        q.set(|c| c.retention = Duration::MAX);
        q.pass(100 * DAY);
        assert_eq!(q.words(), "a");
    });
}

#[test]
fn a_default_dead_letter_queue_keeps_an_old_message() {
    for (limits, retention) in [(Limits::Sqs, 14 * DAY), (Limits::Relaxed, Duration::MAX)] {
        let clock = ManualClock::new();
        let failed = Queue::builder("failed").clock(&clock).build().unwrap();
        let builder = Queue::builder("jobs").clock(&clock).limits(limits).retention(retention);
        let jobs = builder.dead_letter_queue(&failed, 1).build().unwrap();
        jobs.send("a").unwrap();
        clock.advance(5 * DAY);
        jobs.receive().unwrap().unwrap();
        clock.advance(TIMEOUT);
        assert!(jobs.receive().unwrap().is_none());
        assert_eq!((jobs.stats().dead_lettered, failed.stats().visible), (1, 1));
    }
}

#[test]
fn a_dead_letter_from_a_queue_with_no_retention_starts_its_retention_at_the_move() {
    each_queue(|q| {
        q.set(|c| c.retention = Duration::MAX);
        let failed = q.failing_after(1);
        q.put("a");
        q.pass(5 * DAY);
        q.dead_letter(q.take(), "rejected").unwrap();
        failed.expires_after(4 * DAY);
    });
}

#[test]
fn every_job_of_a_slowly_failing_group_reaches_the_dead_letter_queue() {
    let clock = ManualClock::new();
    let fifo = |name| FifoQueue::builder(name).clock(&clock).dedup(Dedup::ByContent);
    let failed = fifo("failed.fifo").build().unwrap();
    let jobs = fifo("jobs.fifo").dead_letter_queue(&failed, 8).build().unwrap();
    (0..100).for_each(|job| _ = jobs.send("g", job.to_string()).unwrap());
    while let Some(job) = jobs.receive().unwrap() {
        let backoff = secs(60 << (job.receive_count() - 1)).min(2 * HOUR);
        jobs.change_visibility(&job, backoff).unwrap();
        clock.advance(backoff);
    }
    assert_eq!((failed.stats().visible, jobs.stats().expired), (100, 0));
}

#[test]
fn jobs_behind_one_that_keeps_failing_are_kept() {
    let clock = ManualClock::new();
    let builder = FifoQueue::builder("jobs.fifo").clock(&clock).dedup(Dedup::ByContent);
    let jobs = builder.build().unwrap();
    (0..10).for_each(|job| _ = jobs.send("g", job.to_string()).unwrap());
    for _ in 0..5 * 24 {
        assert_eq!(jobs.receive().unwrap().unwrap().text().unwrap(), "0");
        clock.advance(HOUR);
    }
    assert_eq!(jobs.stats().visible, 10);
}

#[test]
fn a_retention_that_would_end_before_a_messages_delay_is_refused() {
    each_standard(|q| {
        q.set(|c| (c.limits, c.retention) = (Limits::Relaxed, Duration::MAX));
        q.put("old");
        q.pass(3 * DAY);
        q.send(Message::new("late").delay(7 * DAY)).unwrap();
        q.pass(DAY);
        for retention in [2 * DAY, 7 * DAY] {
            refused!(
                q.unchanged(|| q.configure(|c| c.retention = retention)),
                Error::OutOfRange { quantity: Quantity::Retention, .. },
                "delay of 604800s"
            );
        }
        q.set(|c| c.retention = 7 * DAY + TICK);
        q.delete(q.take()).unwrap();
        q.delivers_after(6 * DAY, "late");
    });
}

#[test]
fn a_message_in_flight_expires_and_is_not_dead_lettered() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        q.hold("a");
        q.expires_after(secs(60));
        q.pass(HOUR);
        assert_eq!((q.words(), failed.counts()), ("".into(), [0, 0, 0]));
    });
}

#[test]
fn a_receive_never_delivers_an_expired_message() {
    each_queue(|q| {
        q.put("old");
        q.pass(DAY);
        q.put("new");
        q.pass(3 * DAY);
        assert_eq!(q.words(), "new");
    });
}

#[test]
fn age_includes_the_delay() {
    each_queue(|q| {
        q.set(|c| (c.retention, c.delay) = (secs(60), secs(50)));
        q.put("a");
        q.expires_after(secs(60));
    });
}

#[test]
fn a_shorter_retention_removes_old_messages() {
    each_queue(|q| {
        q.put("old");
        q.pass(secs(100));
        q.put("new");
        q.set(|c| c.retention = secs(60));
        q.expires_after(secs(60));
    });
}

#[test]
fn a_longer_retention_keeps_live_messages_and_revives_none() {
    each_queue(|q| {
        q.set(|c| c.retention = secs(60));
        q.put("expired");
        q.pass(secs(40));
        q.put("live");
        q.pass(secs(40));
        q.set(|c| c.retention = secs(100));
        q.expires_after(secs(60));
    });
}

#[test]
fn the_expiry_of_a_groups_head_unlocks_the_group() {
    each_fifo(|q| {
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        q.hold("a");
        q.pass(secs(50));
        q.put("b");
        q.delivers_after(secs(10), "b");
    });
}

#[test]
fn a_purge_removes_messages_in_every_state_and_has_no_cooldown() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(5));
        q.put("held visible");
        q.pass(secs(5));
        q.take();
        q.put("delayed");
        assert_eq!(q.counts(), [1, 1, 1]);
        q.purge().unwrap();
        q.purge().unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
        q.put("new");
        q.pass(HOUR);
        assert_eq!(q.words(), "new");
    });
}

#[test]
fn a_queue_that_only_gets_sends_still_expires_its_messages() {
    each_queue(|q| {
        q.set(|c| c.retention = secs(60));
        let events = q.events(1000);
        for _ in 0..200 {
            q.put("a");
            q.pass(secs(1));
        }
        assert_eq!(events.len(), 140);
    });
}
