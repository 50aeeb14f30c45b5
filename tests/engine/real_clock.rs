//! On the system's clock, no deadline fires early and sleepers wake by themselves.

use crate::support::*;
use std::thread;
use std::time::{Instant, SystemTime};

const SPAN: Duration = millis(20);

/// Runs a test on both kinds of queue, with 1 shard and with 4.
fn each_real(test: fn(&AnyQueue)) {
    for shards in [1, 4] {
        let standard = Queue::builder("jobs").shards(shards).build().unwrap();
        let fifo =
            FifoQueue::builder("jobs.fifo").shards(shards).dedup(Dedup::Off).build().unwrap();
        for q in [AnyQueue::from(standard), fifo.into()] {
            println!("{q:?} with {shards} shards");
            Task::start(move || test(&q)).finish();
        }
    }
}

fn put(q: &AnyQueue) {
    q.send_message(Message::new("a").group("G")).unwrap();
}

#[track_caller]
fn assert_takes_a_span(steps: impl FnOnce()) {
    let start = Instant::now();
    steps();
    let elapsed = start.elapsed();
    assert!(elapsed >= SPAN, "ended after {elapsed:?}");
}

fn spin_for_a_message(q: &AnyQueue) {
    while q.receive().unwrap().is_none() {
        thread::yield_now();
    }
}

fn poll_for_a_message(q: &AnyQueue) {
    assert!(q.receive_wait(LONG).unwrap().is_some());
}

#[test]
fn an_empty_poll_lasts_its_whole_wait() {
    each_real(|q| assert_takes_a_span(|| assert!(q.receive_wait(SPAN).unwrap().is_none())));
}

#[test]
fn a_delay_lasts_its_whole_length() {
    each_real(|q| {
        q.configure(|c| c.delay = SPAN).unwrap();
        for wait in [spin_for_a_message, poll_for_a_message] {
            assert_takes_a_span(|| {
                put(q);
                wait(q);
            });
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_visibility_timeout_lasts_its_whole_length() {
    each_real(|q| {
        q.configure(|c| c.visibility_timeout = SPAN).unwrap();
        for wait in [spin_for_a_message, poll_for_a_message] {
            put(q);
            // A queue that counted from its last reading of the clock would now be early.
            thread::sleep(SPAN / 4);
            assert_takes_a_span(|| {
                q.receive().unwrap().unwrap();
                wait(q);
            });
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_retention_lasts_its_whole_length() {
    each_real(|q| {
        q.configure(|c| (c.limits, c.retention) = (Limits::Relaxed, SPAN)).unwrap();
        thread::sleep(SPAN / 4);
        assert_takes_a_span(|| {
            put(q);
            assert!(q.wait_drained(LONG));
        });
    });
}

/// Asserts that `wake`, called while a poll is most likely asleep, gives that poll a message.
fn assert_wakes(q: &AnyQueue, wake: impl FnOnce()) {
    thread::scope(|scope| {
        scope.spawn(|| poll_for_a_message(q));
        thread::sleep(SPAN);
        wake();
    });
}

#[test]
fn a_send_wakes_a_poll() {
    each_real(|q| assert_wakes(q, || put(q)));
}

#[test]
fn an_earlier_deadline_wakes_a_poll() {
    each_real(|q| {
        put(q);
        let job = q.receive().unwrap().unwrap();
        assert_wakes(q, || q.change_visibility(job, SPAN).unwrap());
        q.purge().unwrap();
        q.configure(|c| c.delay = SPAN).unwrap();
        assert_wakes(q, || put(q));
    });
}

#[test]
fn a_poll_that_leaves_hands_its_deadline_to_another() {
    each_real(|q| {
        q.configure(|c| c.visibility_timeout = SPAN).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| poll_for_a_message(q));
            assert_wakes(q, || put(q));
        });
    });
}

#[test]
fn timestamps_are_the_time_of_day() {
    each_real(|q| {
        let before = SystemTime::now();
        put(q);
        let sent_at = q.peek(1)[0].sent_at();
        assert!((before - secs(1)..SystemTime::now() + secs(1)).contains(&sent_at));
    });
}
