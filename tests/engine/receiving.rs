//! What a receive takes, and in what order.

use crate::support::*;
use std::collections::HashSet;
use std::thread;

#[test]
fn a_receive_takes_one_message_and_a_batch_up_to_its_maximum() {
    each_queue(|q| {
        q.put("a b c d");
        q.delete(q.take()).unwrap();
        let batch = q.receive_batch(2).unwrap();
        assert_eq!(words(&batch), "b c");
        q.delete_batch(&batch).unwrap();
        assert_eq!(q.words(), "d");
    });
}

#[test]
fn a_plain_receive_never_waits() {
    each_queue(|q| {
        q.set(|c| c.default_wait = LONG);
        assert!(Task::start(move || q.receive()).finish().unwrap().is_none());
    });
}

#[test]
fn a_redelivery_keeps_its_place_ahead_of_newer_messages() {
    each_unsharded(|q| {
        q.put("a b c");
        let [a, b] = q.take_n();
        q.put("d");
        q.change_visibility(&b, secs(1)).unwrap();
        q.change_visibility(&a, secs(2)).unwrap();
        q.pass(secs(2));
        assert_eq!(q.words(), "a b c d");
    });
}

#[test]
fn a_redelivery_counts_and_has_a_new_receipt_but_is_the_same_message() {
    each_queue(|q| {
        let first = q.hold("a");
        q.pass(TIMEOUT);
        let second = q.take();
        assert_eq!((second.receive_count(), second.id()), (2, first.id()));
        assert_eq!(
            (second.sent_at(), second.first_received_at()),
            (first.sent_at(), first.first_received_at())
        );
        assert_ne!(second.receipt_handle(), first.receipt_handle());
    });
}

#[test]
fn a_timeout_of_zero_delivers_each_message_once_a_call_and_still_counts() {
    each_queue(|q| {
        q.put("a b c");
        for count in 1..=3 {
            let batch = q.receive_batch(ReceiveOptions::max(4).visibility_timeout(ZERO)).unwrap();
            assert_eq!(words(&batch), "a b c");
            assert!(batch.iter().all(|job| job.receive_count() == count));
            assert_eq!(q.counts(), [3, 0, 0]);
        }
    });
}

/// Sends one word from each of 8 threads, each to its own group, to reach several shards.
fn scatter(q: &Rig) {
    for sender in 0..8 {
        thread::scope(|scope| drop(scope.spawn(|| q.put(&format!("g{sender}:{sender}")))));
    }
}

#[test]
fn a_receive_finds_a_message_in_whichever_shard_holds_it() {
    each_queue(|q| {
        scatter(&q);
        let singles = Vec::from_iter((0..8).map(|_| q.take()));
        assert_eq!(sorted(&words(&singles)), "0 1 2 3 4 5 6 7");
    });
}

#[test]
fn a_busy_shard_starves_no_other() {
    each_queue(|q| {
        scatter(&q);
        let mut seen = HashSet::new();
        for _ in 0..100 {
            q.put("busy");
            let job = q.take();
            seen.insert(job.body().clone());
            q.delete(job).unwrap();
        }
        assert_eq!(seen.len(), 9);
    });
}

#[test]
fn order_survives_a_long_backlog() {
    each_queue(|q| {
        (0..5000).for_each(|n| q.put(&n.to_string()));
        for n in 0..5000 {
            let job = q.take();
            assert_eq!(job.json::<u32>().unwrap(), n);
            q.delete(job).unwrap();
        }
    });
}

#[test]
fn there_is_no_quota_of_messages_in_flight() {
    let q = Queue::builder("jobs").clock(ManualClock::new()).build().unwrap();
    for _ in 0..12_100 {
        q.send_batch(["a"; 10]).unwrap();
        q.receive_batch(10).unwrap();
    }
    assert_eq!(q.stats().in_flight, 121_000);
}

#[test]
fn busy_shards_get_equal_turns_however_many_are_empty() {
    let q = Queue::builder("jobs").shards(64).build().unwrap();
    for body in ["a", "b"] {
        let q = q.clone();
        Task::start(move || (0..200).for_each(|_| _ = q.send(body).unwrap())).finish();
    }
    let firsts = (0..128).filter(|_| q.receive().unwrap().unwrap().body() == "a").count();
    // The two threads may share a shard, if many others started between them.
    assert!(firsts == 64 || firsts == 128, "{firsts} of 128 came from the first sender");
}

#[test]
fn a_delivery_can_be_forwarded_and_settled_through_references() {
    let q = Queue::new("jobs").unwrap();
    q.send_batch(&vec!["a"]).unwrap();
    let delivery = q.receive().unwrap().unwrap();
    q.send(delivery.body()).unwrap();
    q.delete_batch(&vec![&delivery]).unwrap();
    assert_eq!(words(&q.receive_batch(10).unwrap()), "a");
}
