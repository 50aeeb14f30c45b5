//! Counts, totals and peeking.

use crate::support::*;

#[test]
fn a_message_is_in_exactly_one_count() {
    each_queue(|q| {
        let state = || (q.counts(), q.peek(10).first().map(Peeked::state));
        q.set(|c| c.delay = secs(2));
        q.put("a");
        assert_eq!(state(), ([0, 0, 1], Some(MessageState::Delayed)));
        q.pass(secs(2));
        assert_eq!(state(), ([1, 0, 0], Some(MessageState::Visible)));
        q.take();
        assert_eq!(state(), ([0, 1, 0], Some(MessageState::InFlight)));
        q.pass(TIMEOUT);
        assert_eq!(state(), ([1, 0, 0], Some(MessageState::Visible)));
        q.delete(q.take()).unwrap();
        assert_eq!(state(), ([0, 0, 0], None));
    });
}

#[test]
fn totals_include_repeats_and_outlive_a_purge() {
    each_queue(|q| {
        assert_eq!(q.stats(), Stats::default());
        q.send_batch(["a", "b", "c"]).unwrap();
        q.words();
        q.words();
        q.pass(TIMEOUT);
        let job = q.take();
        q.delete_batch([&job, &job]).unwrap();
        q.purge().unwrap();
        let Stats { sent, received, deleted, empty_receives, expired, .. } = q.stats();
        assert_eq!([sent, received, deleted, empty_receives, expired], [3, 4, 2, 1, 0]);
    });
}

#[test]
fn the_oldest_age_leaves_out_the_delay_and_includes_messages_in_flight() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(10));
        q.put("a");
        q.pass(secs(4));
        q.put("b");
        assert_eq!(q.stats().oldest_age, None);
        q.pass(secs(11));
        let job = q.take();
        assert_eq!(q.stats().oldest_age, Some(secs(5)));
        q.delete(job).unwrap();
        assert_eq!(q.stats().oldest_age, Some(secs(1)));
    });
}

#[test]
fn the_oldest_age_is_of_the_message_that_has_been_available_longest() {
    each_standard(|q| {
        q.send(Message::new("sent first").delay(secs(10))).unwrap();
        q.pass(secs(1));
        q.put("available-first");
        q.pass(secs(10));
        assert_eq!(q.stats().oldest_age, Some(secs(10)));
    });
}

#[test]
fn the_oldest_age_restarts_in_a_dead_letter_queue() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        let job = q.hold("a");
        q.pass(secs(20));
        q.dead_letter(job, "bad").unwrap();
        q.pass(secs(3));
        assert_eq!((q.stats().oldest_age, failed.stats().oldest_age), (None, Some(secs(3))));
    });
}

#[test]
fn only_a_standard_queue_leaves_a_poison_message_out_of_the_oldest_age() {
    each_queue(|q| {
        q.put("poison");
        for _ in 0..3 {
            q.pass(TIMEOUT);
            q.take();
        }
        assert_eq!(q.stats().oldest_age, Some(3 * TIMEOUT));
        q.pass(TIMEOUT);
        q.take();
        assert_eq!(q.stats().oldest_age, q.is_fifo().then_some(4 * TIMEOUT));
    });
}

#[test]
fn a_peek_shows_messages_without_receiving_them() {
    each_queue(|q| {
        let held = q.hold(Message::new("a").attribute("k", "v"));
        q.put("b c");
        let [a, b] = <[Peeked; 2]>::try_from(q.unchanged(|| q.peek(2))).unwrap();
        assert_eq!(
            (a.id(), a.receive_count(), a.attribute("k")),
            (held.id(), 1, Some(&"v".into()))
        );
        assert_eq!((b.text().unwrap(), b.receive_count(), b.first_received_at()), ("b", 0, None));
        assert_eq!([q.peek(0).len(), q.peek(usize::MAX).len()], [0, 3]);
    });
}

#[test]
fn statistics_and_settings_survive_serde() {
    each_queue(|q| {
        q.hold("a");
        let json = serde_json::to_string(&(q.stats(), q.config())).unwrap();
        assert_eq!(
            serde_json::from_str::<(Stats, Config)>(&json).unwrap(),
            (q.stats(), q.config())
        );
    });
}

#[test]
fn sent_bytes_adds_up_bodies_and_attributes() {
    each_queue(|q| {
        q.put("abc");
        q.send(Message::new("de").attribute("k", "v")).unwrap();
        assert_eq!(q.stats().sent_bytes, 3 + 2 + "kStringv".len() as u64);
    });
}

#[test]
fn groups_in_flight_counts_fifo_groups_with_a_message_out() {
    each_fifo(|q| {
        q.put("A:a1 A:a2 B:b");
        let batch = q.receive_batch(10).unwrap();
        assert_eq!(q.stats().groups_in_flight, 2);
        q.delete_batch(batch.iter().filter(|delivery| delivery.body() != "a2")).unwrap();
        assert_eq!(q.stats().groups_in_flight, 1);
        q.pass(TIMEOUT);
        assert_eq!(q.stats().groups_in_flight, 0);
    });
}
