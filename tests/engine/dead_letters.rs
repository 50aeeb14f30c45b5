//! When a message moves to a dead-letter queue, and what it takes along.

use crate::support::*;

/// Receives `count` times, letting each delivery time out.
fn fail(q: &Rig, count: u32) {
    for _ in 0..count {
        q.take();
        q.pass(TIMEOUT);
    }
}

#[test]
fn the_receive_after_the_last_allowed_one_makes_the_move() {
    each_queue(|q| {
        let failed = q.failing_after(3);
        q.put("a");
        fail(&q, 3);
        assert_eq!((q.counts(), q.peek(1).len(), failed.words()), ([1, 0, 0], 1, "".into()));
        assert_eq!(q.words(), "");
        assert_eq!((q.counts(), failed.take().receive_count()), ([0, 0, 0], 4));
        assert_eq!((q.stats().dead_lettered, q.stats().received, failed.stats().sent), (1, 3, 0));
    });
}

#[test]
fn the_moving_receive_goes_on_to_the_next_message() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.put("a b c d");
        q.take_n::<3>();
        q.pass(TIMEOUT);
        assert_eq!(q.take().text().unwrap(), "d");
        assert_eq!(failed.words(), "a b c");
    });
}

#[test]
fn a_waiting_poll_makes_the_move_and_waits_on() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.set(|c| c.visibility_timeout = secs(1));
        q.hold("a");
        let (source, target) = (q.poll(), failed.poll());
        q.pass(secs(1));
        assert_eq!(target.finish().unwrap(), "a");
        q.put("b");
        assert_eq!(source.finish().unwrap(), "b");
    });
}

#[test]
fn a_dead_letter_is_the_same_message_and_names_its_source() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.send(Message::new("a").group("G").attribute("k", 1).trace_header(TRACE)).unwrap();
        q.pass(secs(1));
        let before = q.take();
        q.pass(TIMEOUT);
        q.words();
        let after = failed.take();
        assert_eq!(
            (after.id(), after.body(), after.group()),
            (before.id(), before.body(), Some("G"))
        );
        assert_eq!((after.attribute("k"), after.trace_header()), (Some(&1.into()), Some(TRACE)));
        assert_eq!(
            (after.sent_at(), after.first_received_at()),
            (before.sent_at(), before.first_received_at())
        );
        assert_eq!(
            (after.dead_letter_source(), after.dead_letter_reason()),
            (Some(q.name()), Some(Delivery::OUT_OF_RECEIVES))
        );
    });
}

#[test]
fn a_worker_can_move_a_message_at_once_with_a_reason() {
    each_queue(|q| {
        let failed = q.failing_after(5);
        let job = q.hold("a");
        q.dead_letter(&job, "not an image").unwrap();
        q.delete(&job).unwrap();
        let letter = failed.take();
        assert_eq!(
            (letter.dead_letter_reason(), letter.receive_count()),
            (Some("not an image"), 2)
        );
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn without_an_open_dead_letter_queue_the_message_stays() {
    each_queue(|q| {
        let job = q.hold("a");
        refused!(
            q.unchanged(|| q.dead_letter(&job, "bad")),
            Error::NoDeadLetterQueue { .. },
            q.name()
        );
        q.failing_after(1).close();
        refused!(q.unchanged(|| q.dead_letter(&job, "bad")), Error::NoDeadLetterQueue { .. });
        q.delivers_after(TIMEOUT, "a");
    });
}

#[test]
fn the_source_keeps_delivering_once_its_dead_letter_queue_is_deleted() {
    each_on_broker(|q| {
        q.broker.delete_queue(q.failing_after(1).name()).unwrap();
        q.put("a");
        fail(&q, 2);
        assert_eq!((q.take().receive_count(), q.dead_letter_queue()), (3, None));
    });
}

#[test]
fn a_dead_letter_queue_can_be_detached() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        assert_eq!(q.dead_letter_queue().as_ref(), Some(&*failed));
        q.set(|c| c.max_receives = None);
        q.hold("a");
        q.delivers_after(TIMEOUT, "a");
        assert_eq!(q.dead_letter_queue(), None);
    });
}

#[test]
fn a_release_saves_the_messages_behind_a_bad_one() {
    each_fifo(|q| {
        let failed = q.failing_after(1);
        q.put("bad b c");
        let [_bad, b, c] = q.take_n();
        q.release(b).and(q.release(c)).unwrap();
        q.delivers_after(TIMEOUT, "b c");
        assert_eq!(failed.words(), "bad");
    });
}

#[test]
fn a_fifo_dead_letter_is_deduplicated_by_its_id_and_has_a_new_sequence_number() {
    each_fifo(|q| {
        let failed = q.failing_after(1);
        failed.deduplicate(Dedup::ByContent);
        let job = q.hold(Message::new("a").dedup_id("k"));
        q.pass(secs(1));
        let earlier = failed.hold("earlier");
        failed.delete(&earlier).unwrap();
        q.dead_letter(&job, "bad").unwrap();
        let (letter, id) = (failed.take(), job.id().to_string());
        assert_eq!(letter.dedup_id(), Some(&*id));
        assert!(letter.sequence() > earlier.sequence());
        assert!(failed.send(Message::new("b").dedup_id(id)).unwrap().is_duplicate());
    });
}

#[test]
fn retention_counts_from_the_send_on_standard_queues_and_from_the_move_on_fifo() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        failed.set(|c| c.retention = secs(100));
        let job = q.hold("a");
        q.pass(secs(20));
        q.dead_letter(job, "bad").unwrap();
        failed.expires_after(secs(if q.is_fifo() { 100 } else { 80 }));
    });
}

#[test]
fn an_old_dead_letter_expires_before_younger_messages_that_arrived_first() {
    each_standard(|q| {
        let failed = q.failing_after(1);
        failed.set(|c| c.retention = secs(60));
        let old = q.hold("old");
        q.pass(secs(20));
        failed.put("young");
        q.dead_letter(old, "bad").unwrap();
        q.pass(secs(40));
        assert_eq!(failed.words(), "young");
    });
}

#[test]
fn each_queue_of_a_chain_counts_its_own_receives() {
    each_queue(|q| {
        let second = q.failing_after(3);
        let last = second.failing_after(2);
        q.put("a");
        fail(&q, 3);
        q.words();
        fail(&second, 2);
        assert_eq!(second.words(), "");
        let letter = last.take();
        assert_eq!((letter.receive_count(), letter.dead_letter_source()), (6, Some(second.name())));
    });
}

#[test]
fn a_move_ignores_the_targets_delay_size_limit_and_capacity() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        failed.set(|c| (c.delay, c.max_message_size, c.capacity) = (secs(900), 1024, Some(1)));
        q.reject(&format!("a {}", "b".repeat(2000)));
        assert_eq!(failed.receive_batch(10).unwrap().len(), 2);
    });
}

#[test]
fn a_dead_letter_queue_of_the_other_kind_is_refused() {
    each_queue(|q| {
        refused!(
            q.unchanged(|| q.set_dead_letter_queue(&q.other_kind(), 1)),
            Error::WrongKind { .. }
        );
    });
}

#[test]
fn a_dead_letter_queue_on_another_clock_or_broker_is_refused() {
    let clock = ManualClock::new();
    let [ours, theirs] = [(); 2].map(|()| Broker::builder().clock(&clock).build());
    let failed = theirs.queue("failed").build().unwrap();
    let on_system_clock = Queue::new("failed").unwrap();
    let alone = Queue::builder("jobs").clock(&clock);
    refused!(
        alone.dead_letter_queue(&on_system_clock, 1).build(),
        Error::InvalidConfig { .. },
        "clock"
    );
    refused!(
        ours.queue("jobs").dead_letter_queue(&failed, 1).build(),
        Error::InvalidConfig { .. },
        "broker"
    );
    assert!(ours.list("").is_empty());
}

#[test]
fn a_standalone_queue_owns_its_dead_letter_queue_and_refuses_a_cycle() {
    let q = Queue::builder("jobs")
        .dead_letter_queue(&Queue::new("failed").unwrap(), 1)
        .build()
        .unwrap();
    let failed = q.dead_letter_queue().unwrap();
    refused!(failed.set_dead_letter_queue(&q, 1), Error::InvalidConfig { .. });
    refused!(q.set_dead_letter_queue(&q, 1), Error::InvalidConfig { .. });
}

#[test]
fn a_brokers_queue_may_be_its_own_dead_letter_queue() {
    each_on_broker(|q| {
        q.set_dead_letter_queue(&q, 1).unwrap();
        q.hold("a");
        q.pass(TIMEOUT);
        let letter = q.receive().unwrap().unwrap_or_else(|| q.take());
        assert_eq!((letter.dead_letter_source(), q.counts()), (Some(q.name()), [0, 1, 0]));
    });
}

#[test]
fn a_brokers_queues_may_be_each_others_dead_letter_queues() {
    each_on_broker(|q| {
        let other = q.failing_after(1);
        other.set_dead_letter_queue(&q, 1).unwrap();
        q.reject("a");
        other.dead_letter(other.take(), "back").unwrap();
        assert_eq!((q.words(), other.counts()), ("a".into(), [0, 0, 0]));
    });
}

#[test]
fn a_fifo_dead_letter_is_not_lost_to_an_id_that_its_target_has_seen() {
    each_fifo(|q| {
        let (failed, job) = (q.failing_after(1), q.hold("a"));
        failed.deduplicate(Dedup::ById);
        failed.send(Message::new("seen").dedup_id(job.id().to_string())).unwrap();
        q.dead_letter(job, "bad").unwrap();
        assert_eq!(failed.words(), "seen a");
    });
}

#[test]
fn a_new_fifo_delay_leaves_dead_letters_visible() {
    each_fifo(|q| {
        let failed = q.failing_after(1);
        q.reject("a");
        failed.set(|c| c.delay = secs(900));
        assert_eq!(failed.words(), "a");
    });
}

#[test]
fn a_receive_finds_a_message_behind_any_number_that_are_due_to_move() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        for group in 0..1000 {
            q.put(&format!("{group}:bad"));
            q.take();
        }
        q.pass(TIMEOUT);
        q.put("good");
        assert_eq!([q.take().text().unwrap(), &q.words()], ["good", ""]);
        assert_eq!(failed.counts(), [1000, 0, 0]);
    });
}
