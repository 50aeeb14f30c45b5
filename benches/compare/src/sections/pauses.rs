//! The slowest call while a queue grows, which is where a resized table would show.

use std::hint::black_box;
use std::time::{Duration, Instant};

use inqueue::Dedup;

use super::{MILLION, Section};
use crate::heap;
use crate::peers::channel::{self, Channel};
use crate::row::Row;
use crate::target::Target;
use crate::timing::{alternate, minimum, nanos};
use crate::transport::Transport;
use crate::unit::Unit;
use crate::workloads::fifo::{self, Traffic};
use crate::workloads::{fresh_body, standard};

const RUNS: usize = 3;
const MILLISECOND: f64 = 1e6;
const TARGET: Target = Target::at_most(10.0 * MILLISECOND, Some(MILLISECOND));

pub fn section() -> Section {
    Section {
        title: "Longest single call",
        note: "Every call is timed, and the figure is the smallest of three runs' maxima. The \
               channel's figure shows how much of that is noise from the machine.",
        rows: vec![
            row(
                "Growing to 10M messages",
                |calls| grow(calls, &standard::queue(), 10 * MILLION),
                |calls| grow(calls, &Channel::new(), 10 * MILLION),
            ),
            row("Growing to 1M deduplication ids", grow_dedup_ids, |calls| {
                grow(calls, &Channel::new(), MILLION)
            }),
        ],
    }
}

fn row(case: &str, ours: fn(&mut Calls), theirs: fn(&mut Calls)) -> Row {
    let measure = move || alternate(RUNS, minimum, || longest_call(ours), || longest_call(theirs));
    Row::new(case, channel::NAME, Unit::Nanoseconds, measure).target(TARGET)
}

fn longest_call(run: fn(&mut Calls)) -> f64 {
    heap::coalesce();
    let mut calls = Calls::default();
    run(&mut calls);
    nanos(calls.longest)
}

/// Sends `count` messages, then consumes one, in case the first receive pays for them all.
fn grow(calls: &mut Calls, transport: &impl Transport, count: usize) {
    for _ in 0..count {
        let body = fresh_body();
        calls.time(|| transport.push(body));
    }
    let received = calls.time(|| transport.pop());
    calls.time(|| transport.ack(received));
}

/// Passes a million messages through a FIFO queue, which keeps their ids.
fn grow_dedup_ids(calls: &mut Calls) {
    let queue = fifo::queue(Dedup::ById);
    let mut traffic = Traffic::new(Dedup::ById);
    for _ in 0..MILLION {
        let (group, message) = traffic.next_message();
        calls.time(|| queue.send(group, message)).unwrap();
        let delivery = calls.time(|| queue.receive()).unwrap().expect("a message is visible");
        calls.time(|| queue.delete(&delivery)).unwrap();
    }
}

#[derive(Default)]
struct Calls {
    longest: Duration,
}

impl Calls {
    fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = black_box(call());
        self.longest = self.longest.max(start.elapsed());
        result
    }
}
