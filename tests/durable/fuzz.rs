//! Mangled files with good checksums, which reach the decoders. `INQUEUE_FUZZ=1000000` runs longer.

use crate::fixtures;
use crate::support::*;
use fastrand::Rng;
use std::ops::Range;

fn rounds() -> u64 {
    std::env::var("INQUEUE_FUZZ").map_or(600, |count| count.trim().parse().unwrap())
}

fn mangle(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        let span = at..bytes.len().min(at + rng.usize(..12));
        match rng.u8(..8) {
            0 => _ = bytes.drain(span),
            1 => bytes[span].fill(255),
            2 => bytes[span].fill(0),
            3 => rng.fill(&mut bytes[span]),
            4 => bytes.extend_from_within(at..),
            // The largest integer.
            5 => _ = bytes.splice(at..bytes.len().min(at + 1), [255; 9].into_iter().chain([1])),
            _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
}

/// Puts whatever was restored through every kind of call.
fn exercise(broker: &Broker, clock: &ManualClock, receipts: &[inqueue::ReceiptHandle]) {
    for queue in broker.list("").iter().map(|name| broker.get(name).unwrap()) {
        receipts.iter().for_each(|receipt| _ = queue.release(receipt));
        for message in queue.peek(20) {
            _ = (message.sent_at(), message.first_received_at(), message.attributes().count());
        }
        _ = queue.send_message(Message::new("new").group("g").dedup_id("a"));
        _ = queue.send_message("new".into());
        for step in [0, 40, 1000] {
            clock.advance(seconds(step));
            let options = ReceiveOptions::max(10).wait(Duration::ZERO);
            for (index, job) in queue.receive_batch(options).into_iter().flatten().enumerate() {
                _ = match index % 4 {
                    0 => queue.release(&job),
                    1 => queue.dead_letter(&job, "bad"),
                    2 => queue.change_visibility(&job, seconds(9)),
                    _ => queue.delete(&job),
                };
            }
            _ = (
                queue.stats(),
                queue.redrive(),
                queue.configure(|it| it.delay = seconds(step / 2)),
            );
        }
    }
    simulation::maintain(broker).unwrap();
}

/// Mangles `bytes` without changing their length, so that the blobs after them stay in place.
fn mangle_in_place(bytes: &mut [u8], rng: &mut Rng) {
    let mut mangled = bytes.to_vec();
    mangle(&mut mangled, rng);
    mangled.resize(bytes.len(), 0);
    bytes.copy_from_slice(&mangled);
}

/// Where the blobs of a frame lie, each without the checksum that ends it.
fn blobs(file: &[u8], frame: &Range<usize>) -> Vec<Range<usize>> {
    let limit = records(file, frame).start;
    let blob_at = |start: usize| {
        let is_end = |&end: &usize| file[end..end + 4] == checksum(file, start, start..end);
        (start + 1..=limit - 4).find(is_end).map(|end| start..end)
    };
    std::iter::successors(blob_at(frame.start + FRAME_HEADER), |it| blob_at(it.end + 4)).collect()
}

#[test]
fn no_record_blob_or_manifest_makes_a_store_panic() {
    fuzz(0, rounds());
}

#[test]
fn no_run_or_index_makes_a_store_panic() {
    fuzz(1100, rounds() / 15);
}

/// Mangles a store that has every kind of record, and a queue with a `backlog` of this length.
fn fuzz(backlog: usize, rounds: u64) {
    let (disk, clock) = (FakeDisk::default(), fixtures::clock());
    let broker = open(&Broker::builder().clock(&clock), &disk);
    let receipts = fixtures::fill(&broker, &clock);
    if backlog > 0 {
        let queue = broker.queue("long").limits(Limits::Relaxed).build().unwrap();
        queue.send_batch(vec!["x"; backlog]).unwrap();
        queue.delete_batch(queue.receive_batch(510).unwrap()).unwrap();
    }
    broker.close().unwrap();
    let builder = Broker::builder().segment_size(1024).cache_size(0);
    let files = without_spares(disk.files());
    let name = &segments(&files)[0];
    let mut frames = frames(&files[name]);
    if backlog > 0 {
        frames.drain(..frames.iter().position(|frame| frame.len() > backlog).unwrap());
    }
    let blobs =
        frames.iter().flat_map(|it| blobs(&files[name], it).into_iter().map(move |b| (it, b)));
    let blobs: Vec<_> = blobs.filter(|(_, blob)| backlog == 0 || blob.len() > 2).collect();

    let mut opened = 0;
    for seed in 0..rounds {
        let rng = &mut Rng::with_seed(seed);
        let disk = if seed % 10 == 0 {
            edited(&files, MANIFEST, |file| forge_manifest(file, |copy| mangle(copy, rng)))
        } else {
            edited(&files, name, |file| {
                let mut frame = rng.choice(&frames).unwrap();
                match seed % 10 {
                    1 => mangle_in_place(&mut file[frame.start..][..FRAME_HEADER], rng),
                    2 | 3 => {
                        let blob;
                        (frame, blob) = rng.choice(&blobs).unwrap().clone();
                        mangle_in_place(&mut file[blob.clone()], rng);
                        let check = checksum(file, blob.start, blob.clone());
                        file[blob.end..][..4].copy_from_slice(&check);
                    }
                    _ => {
                        let records = records(file, frame);
                        mangle_in_place(&mut file[records], rng);
                    }
                }
                reseal(file, frame.clone());
            })
        };
        let clock = ManualClock::starting_at(clock.now());
        let builder = builder.clone().clock(&clock);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let first = try_open(&builder, &disk);
            let has_opened = first.is_ok();
            let salvaged = || simulation::salvage(builder.clone(), disk.handle());
            if let Ok(broker) = first.or_else(|_| salvaged().map(|_| open(&builder, &disk))) {
                exercise(&broker, &clock, &receipts);
                broker.close().unwrap();
                open(&builder, &disk);
            }
            has_opened
        }));
        opened += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed} failed")));
    }
    assert!((rounds / 20..rounds * 19 / 20).contains(&opened), "{opened} opened");
}
