//! Order within a group, and repeatable receives.

use crate::support::*;

#[test]
fn a_message_needs_one_group() {
    each_fifo(|q| {
        refused!(q.unchanged(|| q.send_message("a".into())), Error::MissingGroup);
        let (fifo, in_h) = (q.fifo(), Message::new("a").group("H"));
        refused!(
            q.unchanged(|| fifo.send("G", in_h.clone())),
            Error::GroupMismatch { .. },
            "\"G\"",
            "\"H\""
        );
        refused!(
            q.unchanged(|| fifo.send_wait("G", in_h.clone(), ZERO)),
            Error::GroupMismatch { .. }
        );
        refused!(
            q.unchanged(|| q.send_batch(["a".into(), in_h.clone()])),
            Error::GroupMismatch { .. }
        );
        fifo.send("H", in_h).unwrap();
        assert_eq!(q.take().group(), Some("H"));
    });
}

#[test]
fn a_timed_out_batch_returns_whole_and_in_order() {
    each_fifo(|q| {
        q.put("a b c");
        assert_eq!(q.words(), "a b c");
        q.delivers_after(TIMEOUT, "a b c");
    });
}

#[test]
fn a_head_in_flight_blocks_its_group_and_no_other() {
    each_fifo(|q| {
        q.hold("a");
        q.put("b H:x");
        assert_eq!(q.words(), "x");
        assert_eq!(q.counts(), [1, 2, 0]);
    });
}

#[test]
fn a_group_stays_locked_until_all_its_deliveries_are_deleted() {
    each_fifo(|q| {
        q.put("a b c");
        let [a, b] = q.take_n();
        q.put("H:x");
        q.delete(a).unwrap();
        assert_eq!(q.words(), "x");
        q.delete(b).unwrap();
        assert_eq!(q.words(), "c");
    });
}

#[test]
fn a_delete_from_the_middle_leaves_the_rest_in_order() {
    each_fifo(|q| {
        q.put("a b c d");
        q.delete(&q.take_n::<3>()[1]).unwrap();
        q.delivers_after(TIMEOUT, "a c d");
    });
}

#[test]
fn a_receive_stops_at_the_first_hidden_message() {
    each_fifo(|q| {
        for (extended, expected) in ["", "a", "a b"].into_iter().enumerate() {
            q.put("a b c");
            q.change_visibility(&q.take_n::<3>()[extended], HOUR).unwrap();
            q.pass(TIMEOUT);
            assert_eq!(q.words(), expected);
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_released_head_is_delivered_while_the_next_is_in_flight() {
    each_fifo(|q| {
        q.put("a b c");
        let [a, _b] = q.take_n();
        q.release(a).unwrap();
        assert_eq!(q.words(), "a");
    });
}

#[test]
fn a_batch_takes_all_it_can_of_one_group_before_the_next() {
    each_fifo(|q| {
        q.put("a H:x b c");
        let batch = q.words();
        assert!(batch == "a b c x" || (q.config().shards > 1 && batch == "x a b c"), "{batch}");
    });
}

#[test]
fn groups_are_served_by_how_long_their_heads_have_been_available() {
    each_unsharded_fifo(|q| {
        q.put("A:lapses");
        q.take();
        q.pass(secs(29));
        q.put("C:first B:second");
        q.pass(secs(2));
        q.put("D:last");
        assert_eq!(q.words(), "first second lapses last");
    });
}

#[test]
fn a_new_head_has_been_available_since_it_was_sent() {
    each_unsharded_fifo(|q| {
        for word in ["a", "H:x", "b", "I:y"] {
            q.put(word);
            q.pass(secs(1));
        }
        q.delete(q.take()).unwrap();
        assert_eq!(q.words(), "x b y");
    });
}

#[test]
fn an_emptied_group_delivers_again() {
    each_fifo(|q| {
        q.delete(q.hold("a")).unwrap();
        assert_eq!(q.words(), "");
        q.put("b");
        assert_eq!(q.words(), "b");
    });
}

#[test]
fn sequence_numbers_rise_within_a_group_whatever_happens_to_it() {
    each_fifo(|q| {
        let mut sent = q.send_batch(["a", "b"]).unwrap();
        q.delete_batch(q.take_n::<2>()).unwrap();
        sent.push(q.send("c").unwrap());
        q.purge().unwrap();
        sent.push(q.send("d").unwrap());
        assert!(sent.is_sorted_by(|a, b| a.sequence() < b.sequence()), "{sent:?}");
    });
}

const BACKLOG: usize = 200_000;

/// A queue of `BACKLOG` messages, whose bodies count up from 0.
fn backlog(group: fn(usize) -> String) -> FifoQueue {
    let q = FifoQueue::builder("jobs.fifo")
        .clock(ManualClock::new())
        .dedup(Dedup::Off)
        .build()
        .unwrap();
    for n in 0..BACKLOG {
        q.send(group(n), n.to_string()).unwrap();
    }
    q
}

fn assert_drains_in_order(q: &FifoQueue) {
    q.close();
    let mut next = 0;
    for job in q.iter().map(Result::unwrap) {
        assert_eq!(job.json::<usize>().unwrap(), next);
        q.delete(job).unwrap();
        next += 1;
    }
    assert_eq!(next, BACKLOG);
}

#[test]
fn a_huge_blocked_group_starves_no_other_and_drains_in_order() {
    let q = backlog(|_| "G".into());
    let head = q.receive().unwrap().unwrap();
    for _ in 0..1000 {
        q.send("H", "x").unwrap();
        q.delete(q.receive().unwrap().unwrap()).unwrap();
    }
    q.release(head).unwrap();
    assert_drains_in_order(&q);
}

#[test]
fn a_huge_number_of_groups_drains_in_order() {
    assert_drains_in_order(&backlog(|n| n.to_string()));
}

/// The receipt and the receive count of each message that an attempt takes.
fn attempt(q: &Rig, id: &str) -> Vec<(ReceiptHandle, u32)> {
    let batch = q.receive_batch(ReceiveOptions::max(10).attempt_id(id)).unwrap();
    batch.iter().map(|job| (job.receipt_handle(), job.receive_count())).collect()
}

#[test]
fn a_repeated_attempt_returns_the_same_deliveries_and_restarts_their_timeout() {
    each_fifo(|q| {
        q.put("a b");
        let first = attempt(&q, "try-1");
        q.pass(secs(20));
        assert_eq!((first.len(), attempt(&q, "try-2")), (2, vec![]));
        assert_eq!(attempt(&q, "try-1"), first);
        q.delivers_after(TIMEOUT, "a b");
    });
}

#[test]
fn a_repeated_attempt_spans_groups() {
    each_fifo(|q| {
        q.put("A:a B:b C:c D:d E:e F:f");
        let first = attempt(&q, "try");
        assert!(!first.is_empty());
        q.put("N:new");
        assert_eq!(attempt(&q, "try"), first);
    });
}

#[test]
fn an_attempt_is_new_once_any_of_its_messages_was_settled_or_changed() {
    each_fifo(|q| {
        let _failed = q.failing_after(10);
        let delete: fn(&AnyQueue, &Delivery) -> Result<()> = |q, job| q.delete(job);
        for touch in ADJUSTMENTS.into_iter().chain([delete]) {
            q.put("a b");
            let batch = q.receive_batch(ReceiveOptions::max(10).attempt_id("try")).unwrap();
            touch(&q, &batch[1]).unwrap();
            assert_eq!(attempt(&q, "try"), []);
            q.purge().unwrap();
        }
    });
}

#[test]
fn an_attempt_is_new_once_its_messages_time_out() {
    each_fifo(|q| {
        q.put("a");
        attempt(&q, "try");
        q.pass(TIMEOUT);
        assert_eq!(attempt(&q, "try")[0].1, 2);
    });
}

#[test]
fn an_attempt_is_repeatable_for_5_minutes() {
    each_fifo(|q| {
        q.set(|c| c.visibility_timeout = HOUR);
        q.put("a");
        let first = attempt(&q, "try");
        q.pass(secs(300) - TICK);
        assert_eq!(attempt(&q, "try"), first);
        q.pass(TICK);
        assert_eq!(attempt(&q, "try"), []);
    });
}

#[test]
fn an_empty_attempt_is_not_remembered() {
    each_fifo(|q| {
        assert_eq!(attempt(&q, "try"), []);
        q.put("a");
        assert_eq!(attempt(&q, "try").len(), 1);
    });
}

#[test]
fn a_standard_queue_ignores_an_attempt_id() {
    each_standard(|q| {
        q.put("a");
        assert_eq!([attempt(&q, "try").len(), attempt(&q, "try").len()], [1, 0]);
    });
}
