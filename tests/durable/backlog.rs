//! Backlogs that are larger than the cache, and long enough to be stored as runs.

use crate::support::*;
use fastrand::Rng;
use inqueue::Event;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

fn builder() -> BrokerBuilder {
    small().cache_size(0).sync_sends(false)
}

#[test]
fn a_backlog_drains_in_order_through_any_cache_and_across_reopenings() {
    for (builder, cache) in small_builders().cycle().zip([0, 1, 3000, 100_000]) {
        let (builder, mut disk) = (builder.cache_size(cache), FakeDisk::default());
        send_all(&jobs(&open(&builder, &disk)), 0..3000);
        for start in (0..3000).step_by(600) {
            let queue = jobs(&open(&builder, &disk));
            assert_eq!(queue.stats().visible, 3000 - start);
            assert_eq!(take(&queue, 600, 1 + start / 70), numbered(start..start + 600));
            if start % 1200 == 0 {
                disk = disk.image().after_kill();
            }
        }
        verify(&builder, &disk).unwrap();
        assert!(jobs(&open(&builder, &disk)).receive().unwrap().is_none());
    }
}

#[test]
fn opening_a_closed_store_reads_little_of_its_backlog() {
    let (builder, disk) = (builder(), FakeDisk::default());
    let queue = jobs(&open(&builder, &disk));
    (0..50).for_each(|_| _ = queue.send_batch(vec![vec![b'x'; 200]; 100]).unwrap());
    drop(queue);
    let reads = crate::failures::fail_call(&disk, usize::MAX - 1);
    assert_eq!(jobs(&open(&builder, &disk)).stats().visible, 5000);
    let reads = reads.lock().unwrap().iter().filter(|&&call| call == Io::Read).count();
    assert!(reads < 20 && segments(&disk.files()).len() > 40, "{reads} reads");
}

#[test]
fn peeking_sees_into_runs_and_changes_nothing() {
    let disk = FakeDisk::default();
    let queue = jobs(&open(&builder(), &disk));
    send_all(&queue, 0..2500);
    queue.receive_batch(3).unwrap();
    for max in [0, 1, 512, 513, 1500, 9999] {
        let peeked = queue.peek(max).into_iter().map(|it| it.text().unwrap().to_owned());
        assert_eq!(Vec::from_iter(peeked), numbered(0..max.min(2500)));
    }
    assert_eq!(take(&queue, 9999, 10), numbered(3..2500));
}

#[test]
fn a_purge_removes_runs_for_good() {
    let disk = FakeDisk::default();
    let broker = open(&builder(), &disk);
    let queue = jobs(&broker);
    send_all(&queue, 0..3000);
    queue.purge().unwrap();
    send_all(&queue, 3000..4200);
    assert_eq!(stored(&open(&builder(), &disk.image().after_kill())), numbered(3000..4200));
    simulation::maintain(&broker).unwrap();
    assert_eq!(stored(&open(&builder(), &disk.image().after_kill())), numbered(3000..4200));
}

/// A queue with a retention of 100 s, which has been sent 100 messages a second for 30 s.
fn aging(broker: &Broker, clock: &ManualClock) -> Queue {
    let queue = broker.queue("jobs").limits(Limits::Relaxed).retention(seconds(100));
    let queue = queue.build().unwrap();
    for start in (0..3000).step_by(100) {
        send_all(&queue, start..start + 100);
        clock.advance(seconds(1));
    }
    queue
}

#[test]
fn every_expired_message_has_its_event_with_its_id_and_body() {
    let (clock, disk) = (ManualClock::new(), FakeDisk::default());
    let broker = open(&builder().clock(&clock), &disk);
    let queue = aging(&broker, &clock);
    let sent = Vec::from_iter(queue.peek(3000).iter().map(|it| (it.id(), it.body().to_vec())));
    let (events, mut expired) = (queue.events(3000), Vec::new());
    for (step, gone) in [(69, 0), (1, 100), (7, 800), (11, 1900), (11, 3000)] {
        clock.advance(seconds(step));
        simulation::maintain(&broker).unwrap();
        expired.extend(events.try_iter().map(|event| match event {
            Event::Expired { id, body, .. } => (id, body.to_vec()),
            other => panic!("{other:?}"),
        }));
        assert!(expired == sent[..gone], "{} events for {gone} messages", expired.len());
        assert_eq!((queue.stats().visible, queue.stats().expired), (3000 - gone, gone as u64));
        let reopened = open(&builder().clock(&clock), &disk.image().after_kill());
        assert!(stored(&reopened).ends_with(&numbered(gone..3000)));
    }
}

#[test]
fn a_subscriber_without_room_is_told_how_many_expiries_it_missed() {
    let clock = ManualClock::new();
    let broker = open(&builder().clock(&clock), &FakeDisk::default());
    let queue = aging(&broker, &clock);
    let events = queue.events(700);
    clock.advance(seconds(1000));
    simulation::maintain(&broker).unwrap();
    let count = |event| if let Event::Missed(missed) = event { missed.count() } else { 1 };
    assert_eq!(events.try_iter().map(count).sum::<u64>(), 3000);
}

#[test]
fn a_run_that_has_expired_in_part_delivers_only_the_rest() {
    for batch in [1, 10] {
        let clock = ManualClock::new();
        let queue = aging(&open(&builder().clock(&clock), &FakeDisk::default()), &clock);
        clock.advance(seconds(81));
        assert_eq!(take(&queue, 9999, batch), numbered(1200..3000));
    }
}

#[test]
fn a_redrive_moves_runs_and_received_messages_in_order() {
    let disk = FakeDisk::default();
    let broker = open(&builder().clock(ManualClock::new()), &disk);
    let source = broker.queue("source").limits(Limits::Relaxed).build().unwrap();
    send_all(&source, 0..2500);
    source.receive_batch(600).unwrap().iter().for_each(|job| source.release(job).unwrap());
    assert_eq!(source.redrive_to(&jobs(&broker)).unwrap(), 2500);
    for broker in [open(&builder(), &disk.image().after_kill()), broker] {
        assert_eq!(stored(&broker), numbered(0..2500));
        assert_eq!(broker.get("source").unwrap().stats().visible, 0);
    }
}

#[test]
fn a_redrive_into_a_queue_that_fills_up_leaves_the_rest_in_order() {
    let broker = open(&builder().clock(ManualClock::new()), &FakeDisk::default());
    let target = broker.queue("target").capacity(700).build().unwrap();
    send_all(&jobs(&broker), 0..2500);
    let error = jobs(&broker).redrive_to(&target).unwrap_err();
    assert!(matches!(error, Error::RedriveIncomplete { moved: 700, left: 1800, .. }), "{error}");
    assert_eq!(bodies(&target), numbered(0..700));
    assert_eq!(take(&jobs(&broker), 9999, 10), numbered(700..2500));
}

/// Sends messages to `jobs` with deleted ones between them, so that compaction has to move them.
fn send_sparsely(broker: &Broker, numbers: Range<usize>) {
    let garbage = broker.queue("garbage").build().unwrap();
    for batch in numbered(numbers).chunks(50) {
        jobs(broker).send_batch(batch).unwrap();
        garbage.send(vec![b'x'; 6000]).unwrap();
    }
    garbage.purge().unwrap();
}

#[test]
fn compaction_moves_runs_out_of_sparse_segments() {
    for builder in small_builders() {
        let (builder, disk) = (builder.cache_size(0), FakeDisk::default());
        let broker = open(&builder, &disk);
        send_sparsely(&broker, 0..3000);
        let (before, seen) = (segments(&disk.files()), contents(&broker));
        (0..5).for_each(|_| simulation::maintain(&broker).unwrap());
        let after = disk.files();
        let removed = before.iter().filter(|name| !after.contains_key(*name)).count();
        assert!(removed > 5, "{removed} of {}", before.len());
        verify(&builder, &disk.image().after_total_loss()).unwrap();
        assert!(contents(&open(&builder, &disk.image().after_total_loss())) == seen);
        assert_eq!(take(&jobs(&broker), 9999, 10), numbered(0..3000));
    }
}

#[test]
fn a_crash_at_any_call_keeps_a_backlog_whole() {
    let (builder, disk) = (builder().sync_sends(true), FakeDisk::default());
    let broker = open(&builder, &disk);
    let queue = jobs(&broker);
    send_sparsely(&broker, 0..1500);
    let (images, mut rng) = (disk.images(), Rng::with_seed(1));
    let (mut before, mut synced_start, mut crashes) = (0..1500, 0, 0);
    let all = numbered(0..1600);
    let mut step = |after: Range<usize>, action: &dyn Fn()| {
        action();
        for image in images.try_iter() {
            let (disk, earliest) = match rng.u8(..3) {
                0 => (image.after_kill(), before.start),
                _ => (image.after_power_cut(&mut rng), synced_start),
            };
            let found = stored(&open(&builder, &disk));
            let is_from = |start: usize| [before.end, after.end].map(|end| &all[start..end]);
            let mut allowed = (earliest..=after.start).flat_map(is_from);
            assert!(allowed.any(|it| it == found), "{before:?} to {after:?}: {}", found.len());
            crashes += 1;
        }
        if after.end > before.end {
            synced_start = after.start;
        }
        before = after;
    };
    let maintain = || simulation::maintain(&broker).unwrap();
    step(0..1500, &maintain);
    step(500..1500, &|| _ = take(&queue, 500, 500));
    step(500..1600, &|| send_all(&queue, 1500..1600));
    step(600..1600, &|| _ = take(&queue, 100, 50));
    step(600..1600, &maintain);
    step(600..1600, &|| broker.close().unwrap());
    disk.clear_hook();
    assert!(crashes > 80, "{crashes} crashes");
}

#[test]
fn random_histories_agree_with_a_plain_queue() {
    let seeds =
        std::env::var("INQUEUE_FUZZ").map_or(3, |it| it.trim().parse::<u64>().unwrap() / 200);
    for seed in 0..seeds {
        let (mut rng, clock) = (Rng::with_seed(seed), ManualClock::new());
        let builder = builder().clock(&clock).cache_size([0, 5000, 1 << 20][seed as usize % 3]);
        let (mut disk, mut expected, mut sent) = (FakeDisk::default(), VecDeque::new(), 0);
        let mut broker = open(&builder, &disk);
        for _ in 0..40 {
            let (queue, count) = (jobs(&broker), rng.usize(1..900));
            match rng.u8(..12) {
                0..4 => {
                    send_sparsely(&broker, sent..sent + count);
                    expected.extend(numbered(sent..sent + count));
                    sent += count;
                }
                4..6 => {
                    let due = Vec::from_iter(expected.drain(..count.min(expected.len())));
                    assert!(take(&queue, count, rng.usize(1..700)) == due, "seed {seed}");
                }
                6 => queue
                    .receive_batch(count)
                    .unwrap()
                    .iter()
                    .for_each(|it| queue.release(it).unwrap()),
                7..10 => simulation::maintain(&broker).unwrap(),
                restart => {
                    if restart == 10 {
                        broker.close().unwrap();
                    }
                    disk = disk.image().after_kill();
                    verify(&builder, &disk).unwrap();
                    broker = open(&builder, &disk);
                }
            }
            assert_eq!(jobs(&broker).stats().visible, expected.len(), "seed {seed}");
        }
        assert!(expected == stored(&broker), "seed {seed}");
    }
}

#[test]
fn threads_on_several_shards_get_each_message_once_while_the_store_compacts() {
    for cache in [0, 20_000] {
        let (builder, disk) =
            (builder().cache_size(cache).clock(ManualClock::new()), FakeDisk::default());
        let broker = simulation::open(builder.clone(), disk.handle()).unwrap();
        let queue = broker.queue("jobs").limits(Limits::Relaxed).shards(3).build().unwrap();
        let garbage = broker.queue("garbage").build().unwrap();
        let produce = |numbers: Range<usize>| {
            for batch in numbered(numbers).chunks(50) {
                queue.send_batch(batch).unwrap();
                garbage.send(vec![b'x'; 6000]).unwrap();
                garbage.purge().unwrap();
            }
        };
        let is_done = AtomicBool::new(false);
        let taken: Vec<_> = thread::scope(|scope| {
            let threads = [0, 1, 2].map(|index| {
                let (queue, produce) = (&queue, &produce);
                scope.spawn(move || {
                    produce(3000 * index..3000 * index + 2000);
                    let mut taken = take(queue, 1000, 1 + 4 * index);
                    produce(3000 * index + 2000..3000 * index + 3000);
                    taken.extend(take(queue, 1000, 1 + 4 * index));
                    taken
                })
            });
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    assert!(queue.peek(20).iter().all(|it| it.body().starts_with(b"message")));
                    thread::sleep(Duration::from_millis(5));
                }
            });
            let outcomes = threads.map(|thread| thread.join());
            is_done.store(true, Relaxed);
            outcomes.into_iter().flat_map(Result::unwrap).collect()
        });
        let all = [taken, stored(&open(&builder, &disk.image().after_kill()))].concat();
        assert_eq!(all.len(), 9000);
        assert!(BTreeSet::from_iter(all) == BTreeSet::from_iter(numbered(0..9000)));
    }
}
