//! Producers and blocking consumers on threads of their own, against a channel.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use inqueue::Queue;

use super::Section;
use crate::peers::channel::{self, Channel};
use crate::row::Row;
use crate::target::Target;
use crate::timing::{alternate, median, nanos};
use crate::transport::Transport;
use crate::unit::Unit;
use crate::workloads::fresh_body;

const ROUNDS: usize = 11;
const MESSAGES: usize = 200_000;

pub fn section() -> Section {
    Section {
        title: "Several threads",
        note: "Elapsed time for a message while 200,000 pass from producers to consumers. \
               Consumers block: in `receive_wait`, followed by `delete`, or in the channel's `recv`.",
        rows: vec![
            row("1 producer + 1 consumer", 1, 1).target(Target::within(1.5, 1.0)).charted(),
            row("2 producers + 2 consumers", 2, 1).target(Target::within(2.5, 1.5)).charted(),
            row("4 producers + 4 consumers", 4, 1).target(Target::within(2.5, 1.5)).charted(),
            row("1 producer + 1 consumer, 4 shards", 1, 4),
            row("2 producers + 2 consumers, 4 shards", 2, 4),
            row("4 producers + 4 consumers, 4 shards", 4, 4),
        ],
    }
}

fn row(case: &str, pairs: usize, shards: usize) -> Row {
    Row::new(case, channel::NAME, Unit::Nanoseconds, move || {
        let queue = || Queue::builder("bench").shards(shards).build().unwrap();
        alternate(ROUNDS, median, || transfer(&queue(), pairs), || transfer(&Channel::new(), pairs))
    })
}

/// Passes the messages from `pairs` producers to as many consumers, an equal share each, and
/// returns the nanoseconds for a message from the first thread's start to the last one's end.
fn transfer(transport: &impl Transport, pairs: usize) -> f64 {
    let share = MESSAGES / pairs;
    let produce = || (0..share).for_each(|_| transport.push(fresh_body()));
    let consume = || (0..share).for_each(|_| transport.ack(transport.pop()));

    let ready = Barrier::new(2 * pairs);
    let timed = |work: &dyn Fn()| {
        ready.wait();
        let start = Instant::now();
        work();
        (start, Instant::now())
    };
    let (start, end) = thread::scope(|scope| {
        let spawn_pair = |_| [scope.spawn(|| timed(&produce)), scope.spawn(|| timed(&consume))];
        let threads: Vec<_> = (0..pairs).flat_map(spawn_pair).collect();
        let spans = threads.into_iter().map(|thread| thread.join().unwrap());
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap()
    });

    assert!(transport.is_drained());
    nanos(end - start) / (share * pairs) as f64
}
