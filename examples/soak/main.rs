//! Runs a seeded mix of everything for a while, and accounts for every message.
//!
//! `cargo run --release --features durable --example soak -- [SECONDS] [SEED]`
//!
//! These run at once in every round:
//!
//! - [`lane`]: both kinds of queue, with 1 shard and with 4, under workers, faults, purges and
//!   backlogs. They run on a broker in memory, and on one that is reopened from disk each round.
//! - [`pipeline`]: a topic and transactions, on the same two brokers.
//! - [`kills`]: a pipeline in a child process that is killed.
//! - [`full_disk`]: a pipeline on a disk that fills up and is emptied again.
//!
//! The seed fixes each thread's choices, though not how the threads interleave.

mod full_disk;
mod heap;
mod kills;
mod lane;
mod ledger;
mod pipeline;
mod tracker;

use fastrand::Rng;
use inqueue::{Broker, BrokerBuilder};
use lane::{Lane, Round};
use ledger::Ledger;
use parking_lot::Mutex;
use pipeline::Pipeline;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};
use tracker::{Tally, Tracker};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROUND: Duration = Duration::from_millis(500);
/// The rounds from one drain to the next.
const CYCLE: u64 = 4;
/// A round that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);
/// Each round has a cache of up to this size, which is less than a backlog takes.
const MAX_CACHE: usize = 128 << 10;
const SHAPES: [(bool, usize); 4] = [(false, 1), (false, 4), (true, 1), (true, 4)];
/// How many messages a round publishes on each of its two brokers.
const PUBLISHES: u64 = 200;

/// The directories of the three stores.
const STORES: [&str; 3] = ["reopened", "killed", "full"];

/// What lasts from one round to the next.
#[derive(Default)]
struct Soak {
    in_memory: Broker,
    /// One for each shape in memory, and one for each on disk.
    trackers: [[Arc<Mutex<Tracker>>; SHAPES.len()]; 2],
    /// Those of the pipelines in memory and on disk.
    ledgers: [Ledger; 2],
    killed: Ledger,
    full: Ledger,
    backlogged: u64,
}

fn main() -> Outcome {
    let argument = |index, default| match env::args().nth(index) {
        Some(text) => text.trim().parse().map_err(|_| format!("{text:?} is not a whole number")),
        None => Ok(default),
    };
    if let (Some(kills::CHILD), Some(store)) =
        (env::args().nth(1).as_deref(), env::args_os().nth(2))
    {
        return kills::be_the_child(store.as_ref(), argument(3, 0)?, argument(4, 0)?);
    }
    let (length, seed) = (Duration::from_secs(argument(1, 3)?), argument(2, 1)?);
    let dir = env::temp_dir().join(format!("inqueue-soak-{}", process::id()));

    let (progress, heard) = mpsc::channel();
    thread::spawn(move || {
        while heard.recv_timeout(PATIENCE).is_ok() {}
        if heard.try_recv() != Err(mpsc::TryRecvError::Disconnected) {
            eprintln!("hung: a round took over {PATIENCE:?}");
            process::exit(1);
        }
    });

    let (mut soak, mut rng, start) = (Soak::default(), Rng::with_seed(seed), Instant::now());
    let mut next_report = Duration::ZERO;
    for number in 0.. {
        let round = Round {
            length: ROUND,
            purges: number % CYCLE == 0,
            adds_backlog: number % CYCLE == 1,
            drains: number % CYCLE == CYCLE - 1,
        };
        soak.run(round, &dir, &mut rng)?;
        progress.send(())?;

        let tally = soak.tally();
        let is_last = !tally.is_clean() || (round.drains && start.elapsed() >= length);
        if is_last || (round.drains && start.elapsed() >= next_report) {
            next_report += length / 15;
            report(start.elapsed(), number + 1, tally, &dir)?;
        }
        if !tally.is_clean() {
            return Err(
                format!("the accounts are wrong; see the stores in {}", dir.display()).into()
            );
        }
        if is_last {
            break;
        }
    }
    Ok(fs::remove_dir_all(dir)?)
}

impl Soak {
    fn run(&mut self, round: Round, dir: &Path, rng: &mut Rng) -> Outcome {
        let [reopened, killed, full] = &STORES.map(|name| dir.join(name));
        let on_disk = Broker::builder().cache_size(rng.usize(..=MAX_CACHE)).open(reopened)?;
        thread::scope(|scope| {
            let [for_kills, for_full_disk] = [rng.fork(), rng.fork()];
            let mut threads = vec![
                scope.spawn(|| kills::round(killed, &mut self.killed, for_kills)),
                scope.spawn(|| full_disk::round(full, &mut self.full, for_full_disk)),
            ];
            let brokers = [&self.in_memory, &on_disk].into_iter();
            for ((broker, trackers), ledger) in brokers.zip(&self.trackers).zip(&mut self.ledgers) {
                threads.push(scope.spawn(|| run_pipeline(broker, ledger)));
                for ((fifo, shards), tracker) in SHAPES.into_iter().zip(trackers.clone()) {
                    let rng = rng.fork();
                    threads.push(scope.spawn(move || {
                        Ok(Lane::declare(broker, fifo, shards, tracker)?.run(round, rng)?)
                    }));
                }
            }
            threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
        })?;
        if round.adds_backlog {
            self.backlogged += (SHAPES.len() * lane::BACKLOG) as u64;
        }
        on_disk.close()?;
        Ok(Broker::verify(reopened)?)
    }

    fn tally(&self) -> Tally {
        let mut tally = Tally { backlogged: self.backlogged, ..Tally::default() };
        self.trackers.iter().flatten().for_each(|tracker| tally += tracker.lock().tally);
        self.ledgers.iter().chain([&self.killed, &self.full]).for_each(|it| tally += it.tally);
        tally
    }
}

fn run_pipeline(broker: &Broker, ledger: &mut Ledger) -> Outcome {
    let (pipeline, numbers) = (Pipeline::declare(broker)?, ledger.next..ledger.next + PUBLISHES);
    let ledger = Mutex::new(ledger);
    pipeline.run(numbers, |event| ledger.lock().record(event))?;
    ledger.into_inner().settle(pipeline.drain()?);
    Ok(())
}

/// Random settings for a store, with segments so small that it compacts often.
fn builder(rng: &mut Rng) -> BrokerBuilder {
    let builder = Broker::builder().segment_size(32 << 10);
    builder.cache_size(rng.usize(..=MAX_CACHE)).sync_sends(rng.bool())
}

fn report(elapsed: Duration, rounds: u64, tally: Tally, dir: &Path) -> Outcome {
    let Tally { sent, done, purged, repeated, lost, unexpected, out_of_order, .. } = tally;
    println!(
        "{elapsed:>4.0?}, {rounds} rounds: {sent} sent = {done} done + {purged} purged + {lost} \
         lost; {repeated} repeated, {unexpected} unexpected, {out_of_order} out of order"
    );
    let Tally { published, forwarded, backlogged, kills, full_disks, .. } = tally;
    println!(
        "      {published} published, {forwarded} moved in transactions, {backlogged} in backlogs \
         larger than the cache, {kills} kills, {full_disks} full disks"
    );
    let mut disk = 0;
    for store in STORES {
        for file in fs::read_dir(dir.join(store))? {
            disk += file?.metadata()?.len();
        }
    }
    // Linux alone publishes this.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown");
    let (heap, memory, disk) = (heap::in_use() / 1024, memory.trim(), disk / 1024);
    println!("      heap {heap} kB, resident {memory}, disk {disk} kB");
    Ok(())
}
