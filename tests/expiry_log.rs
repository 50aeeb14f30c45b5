//! Expiry under `tracing`. It has a process of its own, since a subscriber is global.

#![cfg(feature = "_test-deps")]

use inqueue::{ManualClock, Queue};
use std::sync::Arc;
use std::time::Duration;

#[test]
fn expiries_are_warnings_with_a_count() {
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::new(log.reopen().unwrap())).init();
    let counts = || -> Vec<usize> {
        let count = |line: &str| {
            assert!(line.contains("WARN") && line.contains("queue=\"jobs\""), "{line}");
            line.rsplit_once("count=").unwrap().1.parse().unwrap()
        };
        std::fs::read_to_string(&log).unwrap().lines().map(count).collect()
    };
    let (clock, minute) = (ManualClock::new(), Duration::from_secs(60));
    let jobs = Queue::builder("jobs").clock(&clock).retention(minute).build().unwrap();

    (0..100).for_each(|_| _ = jobs.send("at once").unwrap());
    clock.advance(minute);
    assert_eq!((jobs.stats().expired, counts()), (100, vec![100]));

    for _ in 0..1200 {
        jobs.send("one by one").unwrap();
        clock.advance(minute / 600);
    }
    let expired = jobs.stats().expired as usize;
    drop(jobs);
    assert_eq!((expired, counts().iter().sum()), (701, 701));
    assert!(counts().len() < 15, "{:?}", counts());
}
