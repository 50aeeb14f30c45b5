//! How long a delivery stays hidden.

use crate::support::*;

#[test]
fn a_dropped_delivery_returns_after_30_seconds() {
    each_queue(|q| {
        drop(q.hold("a"));
        q.delivers_after(secs(30), "a");
    });
}

#[test]
fn a_receive_can_name_its_own_timeout_in_fractions_of_a_second() {
    each_queue(|q| {
        q.put("a");
        q.receive_batch(ReceiveOptions::max(1).visibility_timeout(millis(1500))).unwrap();
        q.delivers_after(millis(1500), "a");
        q.delivers_after(TIMEOUT, "a");
    });
}

#[test]
fn a_deleted_message_never_returns() {
    each_queue(|q| {
        q.delete(q.hold("a").receipt_handle()).unwrap();
        q.pass(TIMEOUT);
        assert_eq!((q.counts(), q.words()), ([0, 0, 0], "".into()));
    });
}

#[test]
fn a_change_counts_from_now_and_lasts_for_one_delivery() {
    each_queue(|q| {
        for timeout in [secs(5), secs(100)] {
            let job = q.hold("a");
            q.pass(secs(10));
            q.change_visibility(&job, timeout).unwrap();
            q.delivers_after(timeout, "a");
            q.delivers_after(TIMEOUT, "a");
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_change_to_zero_shows_the_message_at_once_and_keeps_the_count() {
    each_queue(|q| {
        q.change_visibility(q.hold("a"), ZERO).unwrap();
        assert_eq!(q.take().receive_count(), 2);
    });
}

#[test]
fn a_release_shows_the_message_at_once_and_is_not_counted() {
    each_queue(|q| {
        q.put("a b");
        let first = q.take();
        q.release(&first).unwrap();
        let second = q.take();
        assert_eq!((second.id(), second.receive_count()), (first.id(), 1));
        refused!(q.unchanged(|| q.release(&first)), Error::ReceiptExpired { .. });
    });
}

#[test]
fn a_new_queue_timeout_leaves_messages_in_flight_alone() {
    each_queue(|q| {
        q.hold("a");
        q.set(|c| c.visibility_timeout = secs(5));
        q.delivers_after(TIMEOUT, "a");
        q.delivers_after(secs(5), "a");
    });
}

#[test]
fn a_delivery_is_hidden_for_at_most_12_hours_from_its_receive() {
    each_queue(|q| {
        let job = q.hold("a");
        q.change_visibility(&job, 11 * HOUR).unwrap();
        q.pass(10 * HOUR);
        refused!(
            q.unchanged(|| q.change_visibility(&job, secs(7201))),
            Error::OutOfRange { .. },
            "7201s",
            "7200s"
        );
        refused!(q.change_visibility(&job, 2 * HOUR + TICK), Error::OutOfRange { .. });
        q.change_visibility(&job, 2 * HOUR).unwrap();
        q.delivers_after(2 * HOUR, "a");
    });
}

#[test]
fn a_new_receive_starts_a_new_12_hours() {
    each_queue(|q| {
        q.hold("a");
        q.pass(13 * HOUR);
        q.change_visibility(q.take(), 12 * HOUR).unwrap();
        q.delivers_after(12 * HOUR, "a");
    });
}

#[test]
fn timeouts_set_in_any_order_end_in_the_order_of_their_deadlines() {
    each_queue(|q| {
        q.put("3:3 1:1 5:5 2:2 4:4");
        for job in q.take_n::<5>() {
            q.change_visibility(&job, secs(job.json().unwrap())).unwrap();
        }
        (1..=5).for_each(|n| q.delivers_after(secs(1), &n.to_string()));
    });
}
