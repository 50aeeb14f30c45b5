//! Moving dead letters back into service.

use crate::support::*;

#[test]
fn each_message_returns_to_its_own_source_oldest_first() {
    each_queue(|q| {
        let (failed, other) = (q.failing_after(1), q.sibling("other"));
        other.set_dead_letter_queue(&failed, 1).unwrap();
        for (source, word) in [(&q, "a"), (&other, "x"), (&q, "b")] {
            source.reject(word);
            q.pass(secs(1));
        }
        assert_eq!(failed.redrive().unwrap(), 3);
        assert_eq!([q.words(), other.words(), failed.words()], ["a b", "x", ""]);
        assert_eq!(failed.redrive().unwrap(), 0);
    });
}

#[test]
fn a_redriven_message_is_new_but_for_its_body_attributes_and_group() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        let old = q.hold(Message::new("a").group("G").attribute("k", 1));
        q.dead_letter(&old, "bad").unwrap();
        q.pass(DAY);
        failed.redrive().unwrap();
        let (new, now) = (q.take(), q.clock.now());
        assert_ne!(new.id(), old.id());
        assert_eq!(
            (new.body(), new.group(), new.attribute("k")),
            (old.body(), Some("G"), Some(&1.into()))
        );
        assert_eq!((new.sent_at(), new.first_received_at(), new.receive_count()), (now, now, 1));
        assert_eq!((new.dead_letter_source(), new.dead_letter_reason()), (None, None));
        assert_eq!(new.sequence() > old.sequence(), q.is_fifo());
        q.expires_after(4 * DAY);
    });
}

#[test]
fn a_chosen_destination_takes_even_messages_that_have_no_source() {
    each_queue(|q| {
        let (failed, other) = (q.failing_after(1), q.sibling("other"));
        q.reject("a");
        failed.put("direct");
        assert_eq!(failed.redrive_to(&other).unwrap(), 2);
        assert_eq!([sorted(&other.words()), q.words()], ["a direct", ""]);
    });
}

#[test]
fn a_message_without_a_source_is_left_and_reported() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        failed.put("H:direct");
        q.reject("a");
        refused!(
            failed.redrive(),
            Error::RedriveIncomplete { moved: 1, left: 1, .. },
            "redrive_to"
        );
        assert_eq!([q.words(), failed.words()], ["a", "direct"]);
    });
}

#[test]
fn what_the_destination_cannot_take_is_left_and_reported() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.reject("a b c");
        q.set(|c| c.capacity = Some(1));
        refused!(failed.redrive(), Error::RedriveIncomplete { moved: 1, left: 2, .. }, "capacity");
        q.close();
        refused!(failed.redrive(), Error::RedriveIncomplete { moved: 0, left: 2, .. }, "closed");
        assert_eq!([q.words(), failed.words()], ["a", "b c"]);
    });
}

#[test]
fn nothing_overtakes_a_refused_message_of_its_group() {
    each_fifo(|q| {
        let failed = q.failing_after(1);
        q.reject(&format!("{} b H:x", "a".repeat(2000)));
        q.set(|c| c.max_message_size = 1024);
        refused!(failed.redrive(), Error::RedriveIncomplete { moved: 1, left: 2, .. }, "1024");
        assert_eq!(q.words(), "x");
    });
}

#[test]
fn a_deleted_source_leaves_its_messages_where_they_are() {
    each_on_broker(|q| {
        let failed = q.failing_after(1);
        q.reject("a");
        q.broker.delete_queue(q.name()).unwrap();
        refused!(
            failed.unchanged(|| failed.redrive()),
            Error::RedriveIncomplete { moved: 0, left: 1, .. }
        );
    });
}

#[test]
fn a_message_in_flight_stays_and_so_does_its_fifo_group() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.reject("a b");
        failed.take();
        let moved = failed.redrive().unwrap();
        assert_eq!((moved, &*q.words()), if q.is_fifo() { (0, "") } else { (1, "b") });
    });
}

#[test]
fn a_fifo_message_is_deduplicated_by_its_old_id() {
    each_fifo(|q| {
        let failed = q.failing_after(1);
        q.deduplicate(Dedup::ByContent);
        q.reject("a b");
        let ids = Vec::from_iter(failed.peek(2).iter().map(|letter| letter.id().to_string()));
        q.delete(q.hold(Message::new("seen").dedup_id(&ids[0]))).unwrap();
        failed.redrive().unwrap();
        assert_eq!((q.counts(), failed.counts()), ([1, 0, 0], [0, 0, 0]));
        assert_eq!(q.take().dedup_id(), Some(&*ids[1]));
    });
}

#[test]
fn the_destination_is_another_queue_of_the_same_kind() {
    each_queue(|q| {
        q.put("a");
        refused!(q.unchanged(|| q.redrive_to(&q.other_kind())), Error::WrongKind { .. });
        refused!(q.unchanged(|| q.redrive_to(&q)), Error::NoDestination { .. });
    });
}

#[test]
fn a_long_redrive_keeps_its_order() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        (0..1000).for_each(|n| q.reject(&n.to_string()));
        assert_eq!(failed.redrive().unwrap(), 1000);
        assert!(q.peek(1000).iter().map(|job| job.json::<u32>().unwrap()).eq(0..1000));
    });
}
