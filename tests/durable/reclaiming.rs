//! Space comes back as the queues run.

use crate::support::*;
use fastrand::Rng;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const SEGMENT: usize = 1 << 16;

fn builder() -> BrokerBuilder {
    Broker::builder().segment_size(SEGMENT as u64)
}

fn cycle(queue: &Queue, size: usize) {
    queue.send(vec![b'x'; size]).unwrap();
    queue.delete(queue.receive().unwrap().unwrap()).unwrap();
}

#[test]
fn the_store_never_exceeds_three_times_its_bodies_and_two_segments() {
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
        for _ in 0..2000 + 2 * backlog {
            cycle(&queue, size);
            simulation::tend(&broker).unwrap();
        }
        let (peak, bound) = (peak.load(Relaxed), 3 * backlog * size + 2 * SEGMENT);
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
        (0..100).for_each(|_| _ = queue.send(vec![b'x'; 10_000]).unwrap());
        end(&broker, &clock);
        eventually("the store has shrunk", || disk.size() < SEGMENT);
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
    eventually("the store has shrunk", || disk.size() < SEGMENT);
    drop(queue);
    assert_eq!(bodies(&open(&builder(), &disk).get("other.fifo").unwrap()), ["kept"]);
}

#[test]
fn tiny_messages_with_long_histories_are_not_restated_without_end() {
    let disk = FakeDisk::default();
    let broker = open(&builder(), &disk);
    let failed = broker.queue("failed").build().unwrap();
    let queue = broker.queue("x".repeat(80)).dead_letter_queue(&failed, 1).build().unwrap();
    for _ in 0..2000 {
        queue.send("x").unwrap();
        queue.dead_letter(queue.receive().unwrap().unwrap(), "").unwrap();
    }
    simulation::tend(&broker).unwrap();
    let files = segments(&disk.files());
    simulation::tend(&broker).unwrap();
    assert_eq!(segments(&disk.files()), files);
}

#[test]
fn opening_again_and_again_does_not_pile_up_files() {
    let disk = FakeDisk::default();
    for _ in 0..200 {
        let broker = open(&Broker::builder(), &disk);
        jobs(&broker).send("a").unwrap();
        simulation::tend(&broker).unwrap();
    }
    assert!(disk.files().len() < 40);
    assert_eq!(stored(&open(&Broker::builder(), &disk)).len(), 200);
}

/// Everything that can be seen of the messages of every queue.
fn contents(broker: &Broker) -> Vec<String> {
    let messages = broker.list("").into_iter().flat_map(|name| {
        let messages = broker.get(&name).unwrap().peek(usize::MAX);
        messages.into_iter().map(move |message| format!("{name} {message:?}"))
    });
    messages.collect()
}

#[test]
fn changes_made_between_the_steps_of_a_restatement_are_kept() {
    for (suffix, seed) in [("", 1), (".fifo", 2)] {
        let (clock, disk) = (ManualClock::new(), FakeDisk::default());
        // Segments this small make each step start a new one, which lets the disk's hook in.
        let builder = Broker::builder().segment_size(1024).clock(&clock);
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
        (0..8000).for_each(|number| _ = queues[number % 2].send_message(message(number)).unwrap());

        let (state, busy) = (Mutex::new((Rng::with_seed(seed), 8000)), queues.clone());
        let steps = Arc::new(AtomicUsize::new(0));
        let counter = steps.clone();
        disk.on_call(move |call, _| {
            if call == Io::Rename {
                counter.fetch_add(1, Relaxed);
                let (rng, next) = &mut *state.lock().unwrap();
                let queue = &busy[rng.usize(..2)];
                for job in queue.receive_batch(rng.usize(1..300)).unwrap() {
                    match rng.u8(..5) {
                        0 => queue.delete(&job).unwrap(),
                        1 => queue.release(&job).unwrap(),
                        2 => queue.dead_letter(&job, "bad").unwrap(),
                        _ => {}
                    }
                }
                *next += 1;
                queue.send_message(message(*next)).unwrap();
            }
            Ok(())
        });
        jobs(&broker).configure(|config| config.max_message_size = usize::MAX).unwrap();
        for _ in 0..2 {
            let first = segments(&disk.files()).remove(0);
            jobs(&broker).send(vec![0; 2 << 20]).unwrap();
            jobs(&broker).purge().unwrap();
            simulation::tend(&broker).unwrap();
            assert!(!disk.files().contains_key(&first));
        }
        disk.clear_hook();
        assert!(steps.load(Relaxed) > 16);

        let reopened = open(&builder, &disk.image().after_kill());
        assert!(contents(&reopened) == contents(&broker));
        if let Some(queue) = reopened.get("one.fifo") {
            assert!(
                (0..8000)
                    .step_by(2)
                    .all(|n| queue.send_message(message(n)).unwrap().is_duplicate())
            );
        }
    }
}

#[test]
fn a_program_too_brief_to_reclaim_in_the_background_has_it_done_at_opening() {
    let disk = FakeDisk::default();
    let queue = jobs(&open(&builder(), &disk));
    (0..100).for_each(|_| cycle(&queue, 10_000));
    queue.send("kept").unwrap();
    drop(queue);
    let opener = std::thread::current().id();
    disk.on_call(move |call, _| match call {
        Io::Create if std::thread::current().id() != opener => Err(ErrorKind::Interrupted.into()),
        _ => Ok(()),
    });
    let broker = simulation::open(builder(), disk.handle()).unwrap();
    assert!(disk.size() < SEGMENT, "{} bytes", disk.size());
    assert_eq!(stored(&broker), ["kept"]);
}

#[test]
fn a_burst_that_came_as_reclaiming_began_is_reclaimed_once_it_has_gone() {
    let disk = FakeDisk::default();
    let broker = open(&builder(), &disk);
    let queue = jobs(&broker);
    (0..10).for_each(|_| cycle(&queue, 10_000));
    let sender = queue.clone();
    disk.on_call(move |call, disk| {
        if call == Io::Create {
            disk.clear_hook();
            (0..100).for_each(|_| _ = sender.send(vec![b'x'; 10_000]).unwrap());
        }
        Ok(())
    });
    simulation::tend(&broker).unwrap();
    assert_eq!(queue.stats().visible, 100);
    queue.purge().unwrap();
    simulation::tend(&broker).unwrap();
    assert!(disk.size() < SEGMENT, "{} bytes", disk.size());
}

#[test]
fn relaxed_sends_wait_for_the_disk_while_reclaiming_lags() {
    let disk = FakeDisk::default();
    let broker = open(&builder().sync_sends(false), &disk);
    let queue = jobs(&broker);
    let send_waits = || {
        queue.send("probe").unwrap();
        let is_synced = stored(&open(&builder(), &disk.image().after_total_loss())) == ["probe"];
        queue.purge().unwrap();
        is_synced
    };
    simulation::tend(&broker).unwrap();
    assert!(!send_waits());
    (0..2 * SEGMENT / 1000).for_each(|_| cycle(&queue, 1000));
    assert!(send_waits());
    simulation::tend(&broker).unwrap();
    assert!(!send_waits());
}
