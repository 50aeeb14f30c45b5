//! Mangled files with good checksums, which reach the decoders. `INQUEUE_FUZZ=1000000` runs longer.

use crate::fixtures;
use crate::support::*;
use fastrand::Rng;

fn rounds() -> u64 {
    std::env::var("INQUEUE_FUZZ").map_or(4000, |count| count.trim().parse().unwrap())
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
        for message in queue.peek(usize::MAX) {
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
    simulation::tend(broker).unwrap();
}

#[test]
fn no_record_or_manifest_makes_a_store_panic() {
    let (disk, clock) = (FakeDisk::default(), fixtures::clock());
    let builder = Broker::builder().segment_size(1024);
    let broker = open(&builder.clone().clock(&clock), &disk);
    let receipts = fixtures::fill(&broker, &clock);
    broker.close().unwrap();
    let files = disk.files();
    let name = &segments(&files)[0];
    let frames = frames(&files[name]);

    let mut opened = 0;
    for seed in 0..rounds() {
        let rng = &mut Rng::with_seed(seed);
        let disk = if seed % 10 == 0 {
            edited(&files, MANIFEST, |file| forge_manifest(file, |copy| mangle(copy, rng)))
        } else {
            let victim = rng.usize(..frames.len());
            edited(&files, name, |file| {
                let original = file.split_off(PREAMBLE);
                for (index, frame) in frames.iter().enumerate() {
                    let mut header =
                        original[frame.start - PREAMBLE..frame.end - PREAMBLE].to_vec();
                    let mut payload = header.split_off(HEADER);
                    if index == victim && seed % 10 == 1 {
                        mangle(&mut header, rng);
                        header.resize(HEADER, 0);
                    } else if index == victim {
                        mangle(&mut payload, rng);
                    }
                    let start = file.len();
                    file.extend([header, payload].concat());
                    let end = file.len();
                    reseal(file, start..end);
                }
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
    assert!((rounds() / 20..rounds() * 19 / 20).contains(&opened), "{opened} opened");
}
