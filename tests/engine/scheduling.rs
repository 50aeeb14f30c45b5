//! Messages with a time to be delivered at, or with a unique key.

use crate::support::*;
use std::time::UNIX_EPOCH;

fn keyed(body: &str) -> Message {
    Message::new(body).unique_key("weekly report")
}

#[test]
fn a_scheduled_message_ignores_delays_and_its_retention_starts_when_it_is_due() {
    each_standard(|q| {
        q.set(|c| c.delay = secs(60));
        let due = q.clock().now() + 400 * DAY;
        let id = q.send(Message::new("a").deliver_at(due).delay(DAY)).unwrap().id();
        assert_eq!(q.find(id).unwrap().unwrap().visible_at(), Some(due));
        q.set(|c| c.retention = HOUR);
        q.delivers_after(400 * DAY, "a");
        assert_eq!(q.stats().oldest_age, Some(ZERO));
        q.expires_after(HOUR);
    });
}

#[test]
fn a_time_in_the_past_means_now_and_any_future_time_is_accepted() {
    each_standard(|q| {
        q.set(|c| c.delay = secs(60));
        q.send(Message::new("a").deliver_at(UNIX_EPOCH - DAY)).unwrap();
        assert_eq!(q.words(), "a");
        q.expires_after(4 * DAY);
        q.send(Message::new("b").deliver_at(UNIX_EPOCH + 1_000_000 * DAY)).unwrap();
        q.pass(10_000 * DAY);
        assert_eq!(q.counts(), [0, 0, 1]);
    });
}

#[test]
fn a_waiting_receive_gets_a_message_when_it_is_due() {
    each_standard(|q| {
        let poll = q.poll();
        q.send(Message::new("a").deliver_at(q.clock().now() + secs(5))).unwrap();
        q.pass(secs(5));
        assert_eq!(poll.finish().unwrap(), "a");
    });
}

#[test]
fn on_the_system_clock_a_message_is_not_delivered_early() {
    let q = Queue::new("jobs").unwrap();
    let due = q.clock().now() + millis(50);
    q.send(Message::new("a").deliver_at(due)).unwrap();
    assert!(q.receive_wait(PATIENCE).unwrap().is_some());
    assert!(q.clock().now() >= due);
}

#[test]
fn a_fifo_queue_refuses_both_options_and_a_key_has_1_to_128_bytes() {
    each_fifo(|q| {
        refused!(q.send(keyed("a")), Error::UnsupportedOption { .. }, "unique_key", "FIFO");
        let scheduled = Message::new("a").deliver_at(UNIX_EPOCH);
        refused!(q.send(scheduled), Error::UnsupportedOption { .. }, "deliver_at");
    });
    each_standard(|q| {
        for key in [String::new(), "é".repeat(64) + "a"] {
            refused!(q.send(Message::new("a").unique_key(key)), Error::InvalidName { .. }, "128");
        }
        q.send(Message::new("a").unique_key("é".repeat(64))).unwrap();
    });
}

#[test]
fn a_key_is_held_in_every_state_and_against_every_thread() {
    each_standard(|q| {
        let first = q.send(keyed("a").delay(secs(5))).unwrap();
        let is_held = || {
            let send = || q.send(keyed("b")).unwrap();
            let sent = std::thread::scope(|scope| scope.spawn(send).join().unwrap());
            sent.is_duplicate() && sent.id() == first.id()
        };
        assert!(!first.is_duplicate() && is_held());
        q.pass(DAY);
        assert!(is_held());
        assert_eq!(q.take().unique_key(), Some("weekly report"));
        assert!(is_held());
        assert_eq!((q.counts(), q.stats().deduplicated), ([0, 1, 0], 3));
    });
}

#[test]
fn a_key_is_free_however_its_message_leaves() {
    let endings: [fn(&Rig, Delivery); 6] = [
        |q, job| q.delete(job).unwrap(),
        |q, job| assert!(q.remove(job.id()).unwrap()),
        |q, job| q.dead_letter(job, "broken").unwrap(),
        |q, _| {
            q.pass(TIMEOUT);
            assert_eq!(q.words(), "");
        },
        |q, _| q.purge().unwrap(),
        |q, _| q.pass(4 * DAY),
    ];
    each_standard(|q| {
        q.failing_after(1);
        for end in endings {
            end(&q, q.hold(keyed("a")));
        }
        assert!(!q.send(keyed("a")).unwrap().is_duplicate());
    });
}

#[test]
fn a_duplicate_needs_no_capacity_and_a_refused_send_takes_no_key() {
    each_standard(|q| {
        q.set(|c| c.capacity = Some(2));
        let sent = q.send_batch([keyed("a"), Message::new("b"), keyed("c")]).unwrap();
        assert_eq!((sent[2].is_duplicate(), sent[2].id()), (true, sent[0].id()));
        assert!(q.send(keyed("d")).unwrap().is_duplicate());

        let other = Message::new("e").unique_key("other");
        refused!(q.send(&other), Error::Full { .. });
        q.remove(sent[1].id()).unwrap();
        assert!(!q.send(&other).unwrap().is_duplicate());
    });
}

#[test]
fn a_transaction_arms_a_successor_under_the_key_that_it_frees() {
    each_standard(|q| {
        q.set(|c| c.capacity = Some(1));
        let job = q.hold(keyed("a"));
        let next = keyed("b").deliver_at(q.clock().now() + DAY);
        let mut too_many = Transaction::new();
        too_many.delete(&*q, &job).send(&*q, &next).send(&*q, "c");
        refused!(too_many.commit(), Error::ExceedsCapacity { messages: 2, .. });

        let sent = Transaction::new().delete(&*q, &job).send(&*q, next).commit().unwrap();
        assert!(!sent[0].is_duplicate());
        refused!(q.send("d"), Error::Full { .. });
        assert_eq!(q.send(keyed("e")).unwrap().id(), sent[0].id());
        q.delivers_after(DAY, "b");
    });
}

#[test]
fn a_redrive_takes_a_free_key_and_leaves_a_message_whose_key_is_taken() {
    each_standard(|q| {
        let failed = q.failing_after(1);
        for body in ["a", "b"] {
            q.dead_letter(q.hold(keyed(body)), "broken").unwrap();
        }
        let Err(Error::RedriveIncomplete { moved: 1, left: 1, cause, .. }) = failed.redrive()
        else {
            panic!("the second message should stay");
        };
        assert!(matches!(*cause, Error::UniqueKeyTaken { .. }), "{cause}");
        assert!(q.send(keyed("c")).unwrap().is_duplicate());
        q.delete(q.take()).unwrap();
        assert_eq!((failed.redrive().unwrap(), q.words()), (1, "b".into()));
    });
}

#[test]
fn a_forwarded_message_has_neither_option() {
    each_standard(|q| {
        let message = Message::from(&q.hold(keyed("a").deliver_at(UNIX_EPOCH)));
        assert_eq!((message.get_unique_key(), message.get_deliver_at()), (None, None));
    });
}
