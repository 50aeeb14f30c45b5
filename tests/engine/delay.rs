//! Delays, of a queue and of a message.

use crate::support::*;

#[test]
fn a_queues_delay_hides_each_new_message_but_no_redelivery() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(100));
        q.put("a");
        q.delivers_after(secs(100), "a");
        q.delivers_after(TIMEOUT, "a");
    });
}

#[test]
fn a_messages_delay_replaces_the_queues_even_if_zero() {
    each_standard(|q| {
        q.set(|c| c.delay = secs(10));
        let delayed = |body, delay| Message::new(body).delay(delay);
        q.send_batch([
            delayed("long", secs(20)),
            delayed("short", millis(500)),
            delayed("none", ZERO),
        ])
        .unwrap();
        assert_eq!(q.words(), "none");
        q.delivers_after(millis(500), "short");
        q.delivers_after(millis(19_500), "long");
    });
}

#[test]
fn a_delayed_message_takes_its_place_by_when_it_was_sent() {
    each_standard(|q| {
        q.send(Message::new("a").delay(secs(1))).unwrap();
        q.put("b");
        q.pass(secs(1));
        assert_eq!(q.words(), "a b");
    });
}

#[test]
fn a_fifo_queue_refuses_a_messages_delay() {
    each_fifo(|q| {
        refused!(
            q.unchanged(|| q.send(Message::new("a").delay(secs(5)))),
            Error::OutOfRange { .. },
            "5s"
        );
    });
}

#[test]
fn a_fifo_queues_delay_outranks_a_messages_zero() {
    each_fifo(|q| {
        q.set(|c| c.delay = secs(10));
        q.send(Message::new("a").delay(ZERO)).unwrap();
        q.delivers_after(secs(10), "a");
    });
}

#[test]
fn a_new_delay_applies_to_stored_messages_only_on_a_fifo_queue() {
    each_queue(|q| {
        for (before, after) in [(10, 20), (20, 10)] {
            q.set(|c| c.delay = secs(before));
            q.put("a");
            q.pass(secs(5));
            q.set(|c| c.delay = secs(after));
            q.delivers_after(secs(if q.is_fifo() { after } else { before } - 5), "a");
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_new_fifo_delay_hides_only_messages_never_received() {
    each_fifo(|q| {
        q.put("a b");
        q.change_visibility(q.take(), ZERO).unwrap();
        q.set(|c| c.delay = secs(10));
        assert_eq!(q.counts(), [1, 0, 1]);
        let [a] = q.take_n();
        q.delete(a).unwrap();
        q.delivers_after(secs(10), "b");
    });
}

#[test]
fn a_delay_must_be_shorter_than_the_retention() {
    each_queue(|q| {
        q.set(|c| c.retention = secs(60));
        refused!(
            q.unchanged(|| q.configure(|c| c.delay = secs(61))),
            Error::OutOfRange { .. },
            "61s",
            "60s"
        );
        refused!(
            q.unchanged(|| q.send(Message::new("a").delay(secs(61)))),
            Error::OutOfRange { .. },
            "61s"
        );
        q.set(|c| c.delay = secs(59));
    });
}
