//! Space comes back as the queues run.

use crate::support::*;
use fastrand::Rng;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const SEGMENT: usize = 1 << 16;

/// The spare files of a small store: five in reserve, and up to three ahead of the senders.
const RESERVE: usize = 8 * SEGMENT;

/// The most that a store with next to nothing in it takes.
const EMPTY: usize = 2 * SEGMENT + RESERVE + 2 * MANIFEST_SLOT;

fn builder() -> BrokerBuilder {
    Broker::builder().segment_size(SEGMENT as u64)
}

fn cycle(queue: &Queue, size: usize) {
    queue.send(vec![b'x'; size]).unwrap();
    queue.delete(queue.receive().unwrap().unwrap()).unwrap();
}

#[test]
fn the_store_never_exceeds_twice_its_live_size_two_segments_and_the_reserve() {
    for (backlog, size) in [(0, 64), (1, 64), (3000, 200), (300, 4000)] {
        let disk = FakeDisk::default();
        let broker = open(&builder(), &disk);
        let queue = jobs(&broker);
        queue.send(Message::new("never leaves").delay(seconds(1 << 30))).unwrap();
        (0..backlog).for_each(|_| _ = queue.send(vec![b'x'; size]).unwrap());
        let (peak, rolls) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let shared = (peak.clone(), rolls.clone());
        disk.on_call(move |call, disk| {
            shared.0.fetch_max(disk.size(), Relaxed);
            shared.1.fetch_add(usize::from(call == Io::Remove), Relaxed);
            Ok(())
        });
        for _ in 0..3000 + 2 * backlog {
            cycle(&queue, size);
            simulation::maintain(&broker).unwrap();
        }
        let (peak, bound) = (peak.load(Relaxed), 2 * backlog * (size + 64) + EMPTY);
        assert!(rolls.load(Relaxed) > 5 && peak <= bound, "{peak} bytes with {backlog} messages");
        let kept = stored(&open(&builder(), &disk.image().after_kill()));
        assert_eq!((&*kept[0], kept.len()), ("never leaves", backlog + 1));
    }
}

#[test]
fn space_comes_back_with_no_further_call_after_a_purge_a_deletion_or_an_expiry() {
    let endings: [fn(&Broker, &ManualClock); 3] = [
        |broker, _| broker.get("jobs").unwrap().purge().unwrap(),
        |broker, _| broker.delete_queue("jobs").unwrap(),
        |_, clock| clock.advance(seconds(5 * 86_400)),
    ];
    for end in endings {
        let (clock, disk) = (ManualClock::new(), FakeDisk::default());
        let broker = simulation::open(builder().clock(&clock), disk.handle()).unwrap();
        let queue = broker.queue("jobs").retention(seconds(86_400)).build().unwrap();
        (0..200).for_each(|_| _ = queue.send(vec![b'x'; 10_000]).unwrap());
        end(&broker, &clock);
        eventually("the store has shrunk", || disk.size() <= EMPTY);
    }
}

#[test]
fn reclaiming_goes_on_without_the_broker_and_keeps_queues_that_have_no_handle() {
    let disk = FakeDisk::default();
    let broker = simulation::open(builder(), disk.handle()).unwrap();
    broker.fifo_queue("other.fifo").dedup(Dedup::Off).build().unwrap().send("g", "kept").unwrap();
    let queue = jobs(&broker);
    drop(broker);
    (0..1000).for_each(|_| cycle(&queue, 1000));
    eventually("the store has shrunk", || disk.size() <= EMPTY);
    drop(queue);
    assert_eq!(bodies(&open(&builder(), &disk).get("other.fifo").unwrap()), ["kept"]);
}

#[test]
fn tiny_messages_with_long_histories_are_not_checkpointed_without_end() {
    let disk = FakeDisk::default();
    let broker = open(&builder(), &disk);
    let failed = broker.queue("failed").build().unwrap();
    let queue = broker.queue("x".repeat(80)).dead_letter_queue(&failed, 1).build().unwrap();
    for _ in 0..2000 {
        queue.send("x").unwrap();
        queue.dead_letter(queue.receive().unwrap().unwrap(), "").unwrap();
    }
    simulation::maintain(&broker).unwrap();
    let files = segments(&disk.files());
    simulation::maintain(&broker).unwrap();
    assert_eq!(segments(&disk.files()), files);
}

#[test]
fn opening_again_and_again_does_not_pile_up_files() {
    let disk = FakeDisk::default();
    for _ in 0..200 {
        let broker = open(&Broker::builder(), &disk);
        jobs(&broker).send("a").unwrap();
        simulation::maintain(&broker).unwrap();
    }
    assert!(disk.files().len() < 60, "{} files", disk.files().len());
    assert_eq!(stored(&open(&Broker::builder(), &disk)).len(), 200);
}

#[test]
fn changes_made_during_checkpoints_and_relocation_are_kept() {
    for (suffix, seed) in [("", 1), (".fifo", 2)] {
        let (clock, disk) = (ManualClock::new(), FakeDisk::default());
        let builder = small().clock(&clock).sync_sends(false).cache_size(0);
        let broker = open(&builder, &disk);
        let declare = |name: &str| -> AnyQueue {
            let name = format!("{name}{suffix}");
            match suffix {
                "" => broker.queue(name).limits(Limits::Relaxed).build().unwrap().into(),
                _ => broker.fifo_queue(name).limits(Limits::Relaxed).build().unwrap().into(),
            }
        };
        let queues = [declare("one"), declare("two")];
        queues[0].set_dead_letter_queue(&queues[1], 2).unwrap();
        queues[1].set_dead_letter_queue(&queues[0], 2).unwrap();
        let message = move |number: usize| match Message::new(number.to_string()) {
            plain if suffix.is_empty() => plain,
            plain => plain.group((number % 900).to_string()).dedup_id(number.to_string()),
        };
        let (garbage, mut rng) = (jobs(&broker), Rng::with_seed(seed));
        let mut numbers = 0..;
        let mut send = |count| {
            for number in numbers.by_ref().take(count) {
                queues[number % 2].send_message(message(number)).unwrap();
                if number % 20 == 0 {
                    cycle(&garbage, 4000);
                }
            }
        };
        send(400);
        let early = segments(&disk.files());
        send(4600);

        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    simulation::maintain(&broker).unwrap();
                }
            });
            for _ in 0..60 {
                let queue = &queues[rng.usize(..2)];
                for job in queue.receive_batch(rng.usize(1..100)).unwrap() {
                    match rng.u8(..5) {
                        0 => queue.delete(&job).unwrap(),
                        1 => queue.release(&job).unwrap(),
                        2 => queue.dead_letter(&job, "bad").unwrap(),
                        _ => {}
                    }
                }
                send(40);
                cycle(&garbage, 100_000);
            }
            is_done.store(true, Relaxed);
        });
        assert!(early.iter().any(|name| !disk.files().contains_key(name)));

        let reopened = open(&builder, &disk.image().after_kill());
        assert!(contents(&reopened) == contents(&broker));
        if let Some(queue) = reopened.get("one.fifo") {
            let is_duplicate = |number| queue.send_message(message(number)).unwrap().is_duplicate();
            assert!((0..5000).step_by(2).all(is_duplicate));
        }
    }
}

#[test]
fn a_program_too_brief_to_reclaim_in_the_background_has_it_done_at_opening() {
    let disk = FakeDisk::default();
    let queue = jobs(&open(&builder(), &disk));
    (0..200).for_each(|_| _ = queue.send(vec![b'x'; 10_000]).unwrap());
    queue.purge().unwrap();
    queue.send("kept").unwrap();
    let disk = disk.image().after_kill();
    let broker = open(&builder(), &disk);
    assert!(disk.size() <= EMPTY, "{} bytes", disk.size());
    assert_eq!(stored(&broker), ["kept"]);
}

#[test]
fn being_killed_while_opening_does_not_make_the_store_grow() {
    let mut disk = FakeDisk::default();
    let queue = jobs(&open(&builder(), &disk));
    for _ in 0..100 {
        queue.send(Message::new(vec![b'k'; 2000]).delay(seconds(1 << 20))).unwrap();
        queue.send(vec![b'x'; 8000]).unwrap();
    }
    (0..100).for_each(|_| queue.delete(queue.receive().unwrap().unwrap()).unwrap());
    let (before, mut rng) = (disk.size(), Rng::with_seed(1));
    for _ in 0..40 {
        let running = disk.image().after_kill();
        let images = running.images();
        let _broker = open(&builder(), &running);
        running.clear_hook();
        disk = rng.choice(Vec::from_iter(images)).unwrap().after_kill();
        assert!(disk.size() <= before + 100 * 2064 + 2 * SEGMENT, "{} bytes", disk.size());
    }
    assert_eq!(stored(&open(&builder(), &disk)).len(), 100);
    assert!(disk.size() <= 2 * 100 * 2064 + EMPTY, "{} bytes", disk.size());
}

#[test]
fn senders_compact_for_themselves_when_maintenance_lags() {
    let disk = FakeDisk::default();
    let queue = jobs(&open(&builder().sync_sends(false), &disk));
    for _ in 0..3000 {
        cycle(&queue, 1000);
        assert!(disk.size() <= EMPTY + SEGMENT, "{} bytes", disk.size());
    }
}
