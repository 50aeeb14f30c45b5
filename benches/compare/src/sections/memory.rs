//! The heap that a queue holds: full, drained and idle.

use std::iter::repeat_with;
use std::time::Duration;

use inqueue::{AnyQueue, Dedup, FifoQueue, ManualClock, Queue};

use super::{MILLION, Section};
use crate::heap::allocated_by;
use crate::peers::channel::{self, Channel};
use crate::row::{Figures, Row};
use crate::target::Target;
use crate::transport::Transport;
use crate::unit::Unit;
use crate::workloads::fifo::{self, Traffic};
use crate::workloads::{BODY_LEN, IDLE_QUEUES, backlog, consume, standard};

const MEBIBYTE: f64 = 1024.0 * 1024.0;

/// Longer than any delay and than the deduplication window.
const AN_HOUR: Duration = Duration::from_secs(3600);

pub fn section() -> Section {
    Section {
        title: "Memory",
        note: "Bytes allocated and not yet freed. Per-message figures exclude the body, and are \
               measured with 1M messages queued.",
        rows: vec![
            per_message("A queued plain message", queued).target(Target::at_most(96.0, Some(64.0))),
            per_message("A queued FIFO message", || queued_fifo(Dedup::Off))
                .target(Target::at_most(160.0, Some(100.0))),
            per_message("A queued FIFO message and its id", || queued_fifo(Dedup::ById)),
            kept("Kept after 1M messages drain", || drained(queued())),
            kept("Kept after 1M delayed drain", drained_delayed),
            kept("Kept after 1M in flight drain", drained_in_flight),
            kept("Kept after 1M FIFO drain", || drained(queued_fifo(Dedup::Off))),
            kept("Kept after 1M FIFO drain and ids expire", expired_ids),
            Row::new("One of 10,000 idle queues", channel::NAME, Unit::Bytes, || Figures {
                ours: per_idle(standard::queue),
                theirs: per_idle(Channel::new),
            }),
        ],
    }
}

fn per_message(case: &str, fill: fn() -> AnyQueue) -> Row {
    let beyond_body = |bytes| bytes / MILLION as f64 - BODY_LEN as f64;
    Row::new(case, channel::NAME, Unit::Bytes, move || Figures {
        ours: beyond_body(allocated_by(fill)),
        theirs: beyond_body(allocated_by(|| Channel::holding(MILLION))),
    })
}

fn kept(case: &str, fill_and_drain: fn() -> AnyQueue) -> Row {
    let measure = move || Figures {
        ours: allocated_by(fill_and_drain),
        theirs: allocated_by(drained_channel),
    };
    Row::new(case, channel::NAME, Unit::Bytes, measure).target(Target::at_most(MEBIBYTE, None))
}

fn per_idle<T>(build: fn() -> T) -> f64 {
    allocated_by(|| repeat_with(build).take(IDLE_QUEUES).collect::<Vec<_>>()) / IDLE_QUEUES as f64
}

fn queued() -> AnyQueue {
    let queue = standard::queue();
    backlog::add_visible(&queue, MILLION);
    queue.into()
}

fn queued_fifo(dedup: Dedup) -> AnyQueue {
    let queue = fifo::queue(dedup);
    Traffic::new(dedup).send(&queue, MILLION);
    queue.into()
}

fn drained(queue: AnyQueue) -> AnyQueue {
    (0..MILLION).for_each(|_| consume(&queue));
    assert!(queue.wait_drained(Duration::ZERO));
    queue
}

fn drained_delayed() -> AnyQueue {
    let clock = ManualClock::new();
    let queue = Queue::builder("bench").clock(&clock).build().unwrap();
    backlog::add_delayed(&queue, MILLION);
    clock.advance(AN_HOUR);
    drained(queue.into())
}

fn drained_in_flight() -> AnyQueue {
    let queue = standard::queue();
    for receipt in backlog::add_in_flight(&queue, MILLION) {
        queue.delete(receipt).unwrap();
    }
    assert!(queue.is_drained());
    queue.into()
}

fn expired_ids() -> AnyQueue {
    let clock = ManualClock::new();
    let queue = FifoQueue::builder("bench.fifo").clock(&clock).build().unwrap();
    Traffic::new(Dedup::ById).send(&queue, MILLION);
    let queue = drained(queue.into());
    clock.advance(AN_HOUR);
    // A queue has no thread of its own, so it takes a call to notice that time has passed.
    assert!(queue.receive().unwrap().is_none());
    queue
}

fn drained_channel() -> Channel {
    let channel = Channel::holding(MILLION);
    (0..MILLION).for_each(|_| channel.ack(channel.pop()));
    channel
}
