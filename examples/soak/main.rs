//! Runs a seeded mix of everything for a while, and accounts for every message.
//!
//! `cargo run --release --features durable --example soak -- [SECONDS] [SEED]`
//!
//! Both kinds of queue, with 1 shard and with 4, run on a broker in memory and on one that is
//! reopened from disk for every round. The seed fixes each thread's choices, though not how the
//! threads interleave.

mod heap;
mod lane;
mod tracker;

use inqueue::Broker;
use lane::{Lane, Round};
use parking_lot::Mutex;
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};
use tracker::{Tally, Tracker};

const ROUND: Duration = Duration::from_millis(500);
/// The rounds from one drain to the next.
const CYCLE: u64 = 4;
/// A round that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);
/// Each round has a cache of up to this size, which is less than a backlog takes.
const MAX_CACHE: usize = 128 << 10;
const SHAPES: [(bool, usize); 4] = [(false, 1), (false, 4), (true, 1), (true, 4)];

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |index, default| match env::args().nth(index) {
        Some(text) => text.trim().parse().map_err(|_| format!("{text:?} is not a whole number")),
        None => Ok(default),
    };
    let (length, seed) = (Duration::from_secs(argument(1, 3)?), argument(2, 1)?);
    let store = env::temp_dir().join(format!("inqueue-soak-{}", process::id()));

    let (progress, heard) = mpsc::channel();
    thread::spawn(move || {
        while heard.recv_timeout(PATIENCE).is_ok() {}
        if heard.try_recv() != Err(mpsc::TryRecvError::Disconnected) {
            eprintln!("hung: a round took over {PATIENCE:?}");
            process::exit(1);
        }
    });

    let in_memory = Broker::new();
    let trackers: [Arc<Mutex<Tracker>>; 2 * SHAPES.len()] = Default::default();
    let (mut seeds, start) = (fastrand::Rng::with_seed(seed), Instant::now());
    let mut next_report = Duration::ZERO;
    for number in 0.. {
        let (purges, drains) = (number % CYCLE == 0, number % CYCLE == CYCLE - 1);
        let adds_backlog = number % CYCLE == 1;
        let on_disk = Broker::builder().cache_size(seeds.usize(..=MAX_CACHE)).open(&store)?;
        let places =
            [&in_memory, &on_disk].into_iter().flat_map(|b| SHAPES.map(|shape| (b, shape)));
        thread::scope(|scope| {
            let run = |((broker, (fifo, shards)), tracker): ((_, _), &Arc<_>)| {
                let round =
                    Round { seed: seeds.u64(..), length: ROUND, purges, drains, adds_backlog };
                let tracker = Arc::clone(tracker);
                scope.spawn(move || Lane::declare(broker, fifo, shards, tracker)?.run(round))
            };
            let lanes: Vec<_> = places.zip(&trackers).map(run).collect();
            lanes.into_iter().try_for_each(|lane| lane.join().expect("no panic"))
        })?;
        on_disk.close()?;
        Broker::verify(&store)?;
        progress.send(())?;

        let mut tally = Tally::default();
        trackers.iter().for_each(|tracker| tally += tracker.lock().tally);
        let is_last = !tally.is_clean() || (drains && start.elapsed() >= length);
        if is_last || (drains && start.elapsed() >= next_report) {
            next_report += length / 15;
            report(start.elapsed(), number + 1, tally, &store)?;
        }
        if !tally.is_clean() {
            return Err(
                format!("the accounts are wrong; the store is in {}", store.display()).into()
            );
        }
        if is_last {
            break;
        }
    }
    Ok(fs::remove_dir_all(store)?)
}

fn report(elapsed: Duration, rounds: u64, tally: Tally, store: &Path) -> std::io::Result<()> {
    let Tally { sent, done, purged, repeated, lost, unexpected, out_of_order } = tally;
    let sizes = fs::read_dir(store)?.map(|file| Ok(file?.metadata()?.len()));
    let disk = sizes.sum::<std::io::Result<u64>>()? / 1024;
    // Linux alone publishes this.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown");
    println!(
        "{elapsed:>4.0?}, {rounds} rounds: {sent} sent = {done} done + {purged} purged + {lost} \
         lost; {repeated} repeated, {unexpected} unexpected, {out_of_order} out of order; \
         heap {} kB, resident {}, disk {disk} kB",
        heap::in_use() / 1024,
        memory.trim()
    );
    Ok(())
}
