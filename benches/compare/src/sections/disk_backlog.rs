//! Filling a queue on disk with a large backlog, reopening it and draining it.

use std::hint::black_box;
use std::path::Path;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, fs, iter};

use inqueue::{AnyQueue, Broker, BrokerBuilder, Dedup, Job, Message, Queue, Worker};

use super::{MILLION, Section};
use crate::heap::allocated_by;
use crate::peers::{temp_dir, yaque};
use crate::row::{Figures, Row};
use crate::target::Target;
use crate::timing::{alternate, median, nanos};
use crate::unit::Unit;
use crate::workloads::{BATCH, consume};

const KIB: usize = 1024;
const MIB: f64 = (1 << 20) as f64;
const ROUNDS: usize = 3;

/// Set for a child process, to the directory that it fills before it exits without closing it.
const CHILD_DIR: &str = "INQUEUE_COMPARE_FILL";

/// How a backlog is drained.
#[derive(Clone, Copy, PartialEq)]
enum Drain {
    Singly,
    Worker,
    Batches,
}

pub fn section() -> Section {
    let mut rows = Vec::new();
    // Each pair of bounds is a must and an aim, for bodies of 1 KiB and of 64 B.
    let mut add = |case, bounds: [(f64, f64); 2], measure: fn(usize) -> Figures| {
        for ((label, size), (must, aim)) in [("1 KiB", KIB), ("64 B", 64)].into_iter().zip(bounds) {
            let row =
                Row::new(format!("{case}, {label}"), yaque::NAME, Unit::Nanoseconds, move || {
                    measure(size)
                });
            rows.push(row.target(Target::within(must, aim)));
        }
    };
    add("Fill, single calls", [(1.3, 1.1), (1.6, 1.2)], |size| fills(unsynced, size));
    add("Fill, buffered", [(0.9, 0.5), (0.6, 0.25)], |size| fills(buffered, size));
    add("Drain, single calls", [(2.4, 1.9), (3.7, 2.9)], |size| {
        drains(unsynced, Drain::Singly, size)
    });
    add("Drain by a worker", [(1.5, 1.1), (2.2, 1.6)], |size| {
        drains(unsynced, Drain::Worker, size)
    });
    add("Drain, batches of 10", [(0.75, 0.5), (0.9, 0.6)], |size| {
        drains(unsynced, Drain::Batches, size)
    });
    add("Drain, buffered", [(0.9, 0.45), (1.2, 0.5)], |size| drains(buffered, Drain::Singly, size));

    let alone = |case, unit, must, aim, measure: fn() -> f64| {
        let row = Row::new(case, "", unit, move || Figures { ours: measure(), theirs: 0.0 });
        row.target(Target::at_most(must, Some(aim)))
    };
    rows.extend([
        Row::new(
            "Drain of one queue among 100, 1 KiB",
            "a queue by itself",
            Unit::Nanoseconds,
            || {
                alternate(ROUNDS, median, drain_one_of_many, || {
                    our_drain(unsynced, Drain::Singly, KIB)
                })
            },
        ),
        alone("Opening after a close", Unit::Nanoseconds, 10e6, 2e6, || opening(false)),
        alone("Opening after a kill", Unit::Nanoseconds, 100e6, 25e6, || opening(true)),
        alone("Memory beyond the cache, 1M plain", Unit::Bytes, 24.0 * MIB, 10.0 * MIB, || {
            memory(MILLION, plain, |_| Message::new("x"))
        }),
        alone("Memory beyond the cache, 20M plain", Unit::Bytes, 24.0 * MIB, 10.0 * MIB, || {
            memory(20 * MILLION, plain, |_| Message::new("x"))
        }),
        alone("Memory for a FIFO message", Unit::Bytes, 200.0, 100.0, || {
            let fifo =
                |it: &Broker| it.fifo_queue("bench.fifo").dedup(Dedup::Off).build().unwrap().into();
            memory(MILLION, fifo, grouped) / MILLION as f64
        }),
        alone("Memory for a tenant's message", Unit::Bytes, 200.0, 100.0, || {
            memory(MILLION, plain, grouped) / MILLION as f64
        }),
        alone("Memory for a delayed message", Unit::Bytes, 200.0, 100.0, || {
            let delayed = |_| Message::new("x").delay(Duration::from_secs(900));
            memory(MILLION, plain, delayed) / MILLION as f64
        }),
        #[cfg(target_os = "linux")]
        alone("Bytes written for a message drained", Unit::Bytes, 100.0, 65.0, bytes_written),
    ]);
    Section {
        title: "On disk, a backlog of 1M",
        note: "Time for a message, when a queue is filled with unsynced sends, and when it is \
               reopened and drained. Batches are compared with yaque's batches, and everything \
               else with its single calls. The files are in the page cache. Memory is the heap in \
               use after filling, with a cache size of zero.",
        rows,
    }
}

/// Fills a store and exits without closing it, if this process was started for that.
pub fn fill_if_child() {
    if let Some(dir) = env::var_os(CHILD_DIR) {
        let queue = open(unsynced, dir.as_ref());
        fill(&queue, KIB);
        process::exit(0);
    }
}

fn unsynced() -> BrokerBuilder {
    Broker::builder().sync_sends(false)
}

fn buffered() -> BrokerBuilder {
    Broker::builder().buffer_writes(true)
}

fn open(builder: fn() -> BrokerBuilder, dir: &Path) -> Queue {
    builder().open(dir).unwrap().queue("bench").build().unwrap()
}

fn each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    nanos(start.elapsed()) / count as f64
}

fn fill(queue: &Queue, size: usize) {
    for _ in 0..MILLION / BATCH {
        queue.send_batch(iter::repeat_with(|| vec![b'x'; size]).take(BATCH)).unwrap();
    }
}

fn fills(builder: fn() -> BrokerBuilder, size: usize) -> Figures {
    let ours = || {
        let dir = temp_dir();
        let queue = open(builder, dir.path());
        each(MILLION, || (0..MILLION).for_each(|_| _ = queue.send(vec![b'x'; size]).unwrap()))
    };
    let theirs = || {
        let dir = temp_dir();
        nanos(yaque::fill(dir.path(), MILLION, size, 1)) / MILLION as f64
    };
    alternate(ROUNDS, median, ours, theirs)
}

fn drains(builder: fn() -> BrokerBuilder, drain: Drain, size: usize) -> Figures {
    let theirs = || {
        let dir = temp_dir();
        yaque::fill(dir.path(), MILLION, size, BATCH);
        let batch = if drain == Drain::Batches { BATCH } else { 1 };
        nanos(yaque::drain(dir.path(), MILLION, batch)) / MILLION as f64
    };
    alternate(ROUNDS, median, || our_drain(builder, drain, size), theirs)
}

fn our_drain(builder: fn() -> BrokerBuilder, drain: Drain, size: usize) -> f64 {
    let dir = temp_dir();
    fill(&open(builder, dir.path()), size);
    let queue = open(builder, dir.path());
    let time = each(MILLION, || match drain {
        Drain::Singly => (0..MILLION).for_each(|_| consume(&queue)),
        Drain::Batches => (0..MILLION / BATCH).for_each(|_| {
            queue.delete_batch(black_box(queue.receive_batch(BATCH).unwrap())).unwrap();
        }),
        Drain::Worker => {
            let handler = |job: &Job| {
                black_box(job.body());
                Ok(())
            };
            let _worker = Worker::builder(&queue).concurrency(1).spawn(handler).unwrap();
            assert!(queue.wait_drained(Duration::from_secs(600)));
        }
    });
    assert_eq!(queue.stats().deleted, MILLION as u64);
    time
}

/// The queues were filled in turns, so no two of one queue's messages are close in the files.
fn drain_one_of_many() -> f64 {
    let (dir, count) = (temp_dir(), MILLION / 100);
    let broker = unsynced().open(&dir).unwrap();
    let queues = Vec::from_iter((0..100).map(|n| broker.queue(format!("q{n}")).build().unwrap()));
    for queue in queues.iter().cycle().take(MILLION) {
        queue.send(vec![b'x'; KIB]).unwrap();
    }
    broker.close().unwrap();
    let queue = unsynced().open(&dir).unwrap().get("q50").unwrap();
    each(count, || (0..count).for_each(|_| consume(&queue)))
}

fn opening(is_killed: bool) -> f64 {
    let sample = |_| {
        let dir = temp_dir();
        if is_killed {
            let child =
                Command::new(env::current_exe().unwrap()).env(CHILD_DIR, dir.path()).status();
            assert!(child.unwrap().success());
        } else {
            fill(&open(unsynced, dir.path()), KIB);
        }
        let start = Instant::now();
        let broker = Broker::open(&dir).unwrap();
        let elapsed = start.elapsed();
        assert_eq!(broker.get("bench").unwrap().stats().visible, MILLION);
        nanos(elapsed)
    };
    median((0..ROUNDS).map(sample).collect())
}

fn plain(broker: &Broker) -> AnyQueue {
    broker.queue("bench").build().unwrap().into()
}

fn grouped(serial: usize) -> Message {
    Message::new("x").group((serial % 1000).to_string())
}

fn memory(count: usize, declare: fn(&Broker) -> AnyQueue, message: fn(usize) -> Message) -> f64 {
    let dir = temp_dir();
    allocated_by(|| {
        let queue = declare(&unsynced().cache_size(0).open(&dir).unwrap());
        for first in (0..count).step_by(BATCH) {
            queue.send_message_batch((first..first + BATCH).map(message)).unwrap();
        }
        queue
    })
}

#[cfg(target_os = "linux")]
fn bytes_written() -> f64 {
    let written = || -> f64 {
        let counts = fs::read_to_string("/proc/self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
    };
    let dir = temp_dir();
    fill(&open(unsynced, dir.path()), KIB);
    let (queue, before) = (open(unsynced, dir.path()), written());
    (0..MILLION).for_each(|_| consume(&queue));
    drop(queue);
    (written() - before) / MILLION as f64
}
