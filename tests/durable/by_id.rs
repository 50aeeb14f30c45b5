//! Finding, scanning and removing the messages of a store.

use crate::support::*;
use inqueue::{MessageId, Stats};

fn scanned(queue: &AnyQueue) -> Vec<String> {
    queue.scan().map(|message| message.unwrap().text().unwrap().into()).collect()
}

fn send_numbered(queue: &Queue, count: usize) -> Vec<MessageId> {
    numbered(0..count).into_iter().map(|body| queue.send(body).unwrap().id()).collect()
}

#[test]
fn ids_work_anywhere_in_a_long_backlog_and_after_a_restart() {
    for builder in builders() {
        let disk = FakeDisk::default();
        let broker = open(&builder, &disk);
        let queue = jobs(&broker);
        let ids = send_numbered(&queue, 3000);
        queue.receive().unwrap().unwrap();
        // In flight, at the front, at both ends and in the middle of a run, and at the back.
        let removed = [0, 1, 300, 1024, 1535, 1300, 1301, 2999];
        removed.iter().for_each(|&n| assert!(queue.remove(ids[n]).unwrap()));

        let mut expected = numbered(0..3000);
        expected.retain(|body| !removed.iter().any(|n| *body == format!("message {n}")));
        let check = |queue: &Queue| {
            assert_eq!((scanned(queue), queue.stats().visible), (expected.clone(), expected.len()));
            for n in removed {
                assert!(queue.find(ids[n]).unwrap().is_none() && !queue.remove(ids[n]).unwrap());
            }
            for n in [2, 1023, 1025, 1302, 2998] {
                assert_eq!(queue.find(ids[n]).unwrap().unwrap().body(), &format!("message {n}"));
            }
        };
        check(&queue);
        check(&jobs(&open(&builder, &disk.image().after_kill())));
        broker.close().unwrap();
        check(&jobs(&open(&builder, &disk.image().after_kill())));
    }
}

#[test]
fn a_dead_letter_is_found_and_redriven_after_a_restart() {
    let (builder, disk) = (Broker::builder(), FakeDisk::default());
    let broker = open(&builder, &disk);
    let failed = broker.queue("failed").build().unwrap();
    let queue = broker.queue("jobs").dead_letter_queue(&failed, 1).build().unwrap();
    let ids = send_numbered(&queue, 3);
    (0..3).for_each(|_| queue.dead_letter(queue.receive().unwrap().unwrap(), "bad").unwrap());

    let disk = disk.image().after_kill();
    let broker = open(&builder, &disk);
    let failed = broker.get("failed").unwrap();
    assert_eq!(failed.find(ids[2]).unwrap().unwrap().text().unwrap(), "message 2");
    assert_eq!(failed.redrive_where(|message| message.id() == ids[1]).unwrap(), 1);
    assert!(failed.remove(ids[0]).unwrap());

    let broker = open(&builder, &disk.image().after_kill());
    assert_eq!(stored(&broker), ["message 1"]);
    assert_eq!(scanned(&broker.get("failed").unwrap()), ["message 2"]);
}

#[test]
fn removals_survive_compaction_and_kills() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let builder = Broker::builder().clock(ManualClock::new()).segment_size(64 << 10);
        let (mut disk, mut model, mut next) = (FakeDisk::default(), Vec::new(), 0usize);
        for _ in 0..5 {
            let broker = open(&builder, &disk);
            let queue = jobs(&broker);
            assert!(scanned(&queue).into_iter().eq(model.iter().map(usize::to_string)));
            for _ in 0..3 {
                for _ in 0..rng.usize(..2000) {
                    let delay = if rng.u32(..20) == 0 { seconds(60) } else { Duration::ZERO };
                    queue.send(Message::new(next.to_string()).delay(delay)).unwrap();
                    model.push(next);
                    next += 1;
                }
                queue.receive_batch(rng.usize(1..300)).unwrap();
                let (start, step) = (rng.usize(..=next), rng.usize(1..4));
                let is_wanted =
                    |n: usize| (start..start + 1500).contains(&n) && n.is_multiple_of(step);
                let removed = queue.remove_where(|it| is_wanted(it.json().unwrap())).unwrap();
                assert_eq!(removed, model.extract_if(.., |n| is_wanted(*n)).count(), "seed {seed}");
                if rng.bool() {
                    simulation::maintain(&broker).unwrap();
                }
            }
            let Stats { visible, in_flight, delayed, .. } = queue.stats();
            assert_eq!(visible + in_flight + delayed, model.len(), "seed {seed}");
            disk = disk.image().after_kill();
        }
    }
}

#[test]
fn removing_a_backlog_frees_exactly_its_bytes() {
    let broker = open(&Broker::builder(), &FakeDisk::default());
    let queue = broker.queue("jobs").capacity_bytes(200_000).build().unwrap();
    let fill = || (0..).take_while(|_| queue.send([1; 100]).is_ok()).count();
    let count = fill();
    assert_eq!(queue.remove_where(|_| true).unwrap(), count);
    assert!(count > 1500 && fill() == count);
}

#[test]
fn a_scan_of_large_messages_returns_each_once() {
    let broker = open(&Broker::builder(), &FakeDisk::default());
    let queue = jobs(&broker);
    for n in 0..30 {
        queue.send(Message::new(vec![n; 200_000]).delay(seconds(u64::from(n % 2) * 60))).unwrap();
    }
    assert!(queue.scan().map(|message| message.unwrap().body()[0]).eq(0..30));
}

#[test]
fn the_expired_messages_of_a_run_are_not_found() {
    let clock = ManualClock::new();
    let broker = open(&Broker::builder().clock(&clock), &FakeDisk::default());
    let queue = broker.queue("jobs").retention(seconds(100)).build().unwrap();
    let old = send_numbered(&queue, 800);
    clock.advance(seconds(50));
    send_numbered(&queue, 1000);
    clock.advance(seconds(50));
    assert!(queue.find(old[799]).unwrap().is_none() && !queue.remove(old[799]).unwrap());
    assert_eq!(scanned(&queue), numbered(0..1000));
}
