//! The imperfections of real SQS, switched on.

use crate::support::*;
use std::collections::{BTreeMap, BTreeSet};

fn numbers(count: usize) -> String {
    Vec::from_iter((0..count).map(|n| n.to_string())).join(" ")
}

/// Receives and deletes until the queue has drained, and returns what came, in order.
fn drain(q: &AnyQueue) -> Vec<Delivery> {
    let mut seen = Vec::new();
    while !q.wait_drained(ZERO) {
        let batch = q.receive_batch(3).unwrap();
        q.delete_batch(&batch).unwrap();
        seen.extend(batch);
    }
    seen
}

#[test]
fn a_duplicate_has_the_same_id_and_comes_even_after_a_delete() {
    each_standard(|q| {
        q.set_faults(Faults::seeded(1).duplicates(1.0)).unwrap();
        let first = q.hold(Message::new("pay").attribute("card", "42"));
        q.delete(&first).unwrap();
        let second = q.take();
        assert_eq!((second.id(), second.body()), (first.id(), first.body()));
        assert_eq!(second.attribute("card"), first.attribute("card"));
        assert_eq!((second.receive_count(), second.dead_letter_source()), (2, None));
        q.delete(second).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_duplicate_takes_room_until_it_is_deleted() {
    each_standard(|q| {
        q.set(|c| c.capacity = Some(1));
        q.set_faults(Faults::seeded(1).duplicates(1.0)).unwrap();
        q.delete(q.hold("a")).unwrap();
        refused!(q.send("b"), Error::Full { .. });
        q.delete(q.take()).unwrap();
        q.send("b").unwrap();
        refused!(q.send("c"), Error::Full { .. });
    });
}

#[test]
fn reordering_changes_the_order_and_nothing_else() {
    each_standard(|q| {
        q.set_faults(Faults::seeded(1).reordering(0.5)).unwrap();
        q.put(&numbers(50));
        let seen = words(&drain(&q));
        assert_ne!(seen, numbers(50));
        assert_eq!(sorted(&seen), sorted(&numbers(50)));
    });
}

#[test]
fn reordering_never_makes_a_receive_miss_the_only_message() {
    each_queue(|q| {
        q.set_faults(Faults::seeded(1).reordering(1.0)).unwrap();
        assert_eq!(q.hold("only").text().unwrap(), "only");
    });
}

#[test]
fn short_polls_come_back_empty_or_partial_and_long_polls_do_not() {
    each_queue(|q| {
        q.set_faults(Faults::seeded(1).short_polls(1.0)).unwrap();
        q.put(&numbers(3));
        let length = |options: ReceiveOptions| {
            q.receive_batch(options.visibility_timeout(ZERO)).unwrap().len()
        };
        let short: BTreeSet<_> = (0..50).map(|_| length(ReceiveOptions::max(3))).collect();
        assert_eq!(short, [0, 1, 2].into());
        assert!(q.receive().unwrap().is_none());
        assert_eq!(length(ReceiveOptions::max(3).wait(LONG)), 3);
        q.set(|c| c.default_wait = LONG);
        assert_eq!(length(ReceiveOptions::max(3)), 3);
    });
}

#[test]
fn a_stale_delete_succeeds_but_keeps_the_message() {
    each_standard(|q| {
        q.set_faults(Faults::seeded(1).stale_deletes(1.0)).unwrap();
        let stale = q.hold("a");
        q.pass(TIMEOUT);
        let current = q.take();
        q.delete(&stale).unwrap();
        q.delete_batch([&stale]).unwrap();
        assert_eq!(q.counts(), [0, 1, 0]);
        q.delete(current).unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_fifo_queue_throttles_each_kind_of_call_at_300_a_second() {
    each_fifo(|q| {
        q.set_faults(Faults::none().fifo_throttling(true)).unwrap();
        let mut last = None;
        for _ in 0..300 {
            q.send_batch(["a", "b"]).unwrap();
            q.delete(last.insert(q.take()).receipt_handle()).unwrap();
        }
        refused!(q.unchanged(|| q.send("c")), Error::Throttled { .. }, "300");
        refused!(q.unchanged(|| q.receive()), Error::Throttled { .. });
        refused!(q.unchanged(|| q.delete_batch(&last)), Error::Throttled { .. });
        q.pass(secs(1));
        q.delete(q.hold("c")).unwrap();
    });
}

#[test]
fn a_standard_queue_is_never_throttled() {
    each_standard(|q| {
        q.set_faults(Faults::none().fifo_throttling(true)).unwrap();
        q.put(&numbers(400));
        assert_eq!(drain(&q).len(), 400);
    });
}

#[test]
fn fifo_groups_keep_their_order_without_repeats_under_every_fault() {
    each_fifo(|q| {
        let all = Faults::usual(3).duplicates(1.0).reordering(0.9).stale_deletes(1.0);
        q.set_faults(all).unwrap();
        (0..40).for_each(|n| q.put(&format!("A:{n} B:{n} C:{n} D:{n} E:{n}")));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for delivery in drain(&q) {
            groups.entry(delivery.group().unwrap().to_owned()).or_default().push(delivery);
        }
        assert_eq!(Vec::from_iter(groups.values().map(|group| words(group))), vec![numbers(40); 5]);
    });
}

#[test]
fn a_seed_gives_the_same_faults_each_time_and_another_gives_others() {
    let run = |seed| {
        let q = Queue::builder("jobs").faults(Faults::usual(seed)).build().unwrap();
        (0..100).for_each(|n| _ = q.send(n.to_string()).unwrap());
        words(&drain(&q))
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_brokers_faults_reach_present_and_future_queues() {
    let broker = Broker::builder().faults(Faults::usual(1)).build();
    let early = broker.queue("early").build().unwrap();
    assert_eq!(early.faults(), Faults::usual(1));
    broker.set_faults(Faults::usual(2)).unwrap();
    assert_eq!(early.faults(), Faults::usual(2));
    assert_eq!(broker.queue("late").build().unwrap().faults(), Faults::usual(2));
    assert_eq!(
        broker.queue("own").faults(Faults::none()).build().unwrap().faults(),
        Faults::none()
    );
}

#[test]
fn a_probability_outside_zero_to_one_is_refused() {
    let q = Queue::new("jobs").unwrap();
    for odds in [-0.1, 1.5, f64::NAN] {
        let faults = Faults::none().reordering(odds);
        refused!(q.set_faults(faults.clone()), Error::OutOfRange { .. }, "from 0 to 1");
        refused!(Queue::builder("jobs").faults(faults).build(), Error::OutOfRange { .. });
    }
    assert_eq!(q.faults(), Faults::none());
}

#[test]
fn a_scripted_failure_fires_once_and_changes_nothing() {
    each_queue(|q| {
        let held = q.hold("a");
        q.put("H:b");
        let calls: [(_, Call<Rig>); 4] = [
            (QueueCall::Send, &|q| q.send_wait("c", LONG).map(drop)),
            (QueueCall::Receive, &|q| q.receive_batch(1).map(drop)),
            (QueueCall::ChangeVisibility, &|q| q.change_visibility(&held, HOUR)),
            (QueueCall::Delete, &|q| q.delete_batch([&held])),
        ];
        calls.iter().for_each(|(kind, _)| q.fail_next(*kind));
        for (_, call) in calls {
            refused!(q.unchanged(|| call(&q)), Error::Injected { .. });
            call(&q).unwrap();
        }
    });
}

#[test]
fn a_lost_reply_reports_failure_for_a_call_that_was_performed() {
    each_queue(|q| {
        for call in [QueueCall::Send, QueueCall::Receive, QueueCall::Delete] {
            q.lose_next_reply(call);
        }
        assert!(q.receive().unwrap().is_none());
        refused!(q.send("a"), Error::Injected { .. });
        refused!(q.receive(), Error::Injected { .. });
        assert_eq!(q.counts(), [0, 1, 0]);
        q.pass(TIMEOUT);
        refused!(q.delete(q.take()), Error::Injected { .. });
        assert_eq!(q.counts(), [0, 0, 0]);
    });
}

#[test]
fn a_scripted_entry_fails_alone_except_in_a_send() {
    each_queue(|q| {
        q.fail_next_entry(QueueCall::Send, 2);
        q.fail_next_entry(QueueCall::Delete, 1);
        q.send_batch(["a", "b"]).unwrap();
        refused!(q.unchanged(|| q.send_batch(["c", "d", "e"])), Error::Injected { .. });
        let failed = failures(q.delete_batch(q.take_n::<2>()));
        assert!(matches!(failed[..], [(1, Error::Injected { .. })]));
        assert_eq!(q.peek(10).iter().map(Peeked::body).collect::<Vec<_>>(), ["b"]);
    });
}

#[test]
fn a_seed_gives_the_same_faults_on_any_thread_and_after_any_empty_polls() {
    let run = |empty_polls| {
        Task::start(move || {
            let q = Queue::builder("jobs").shards(4).faults(Faults::usual(1)).build().unwrap();
            (0..empty_polls).for_each(|_| assert!(q.receive_wait(millis(1)).unwrap().is_none()));
            (0..100).for_each(|n| _ = q.send(n.to_string()).unwrap());
            words(&drain(&q))
        })
    };
    assert_eq!(run(0).finish(), run(3).finish());
}
