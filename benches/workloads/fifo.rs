//! A FIFO queue whose messages go to a thousand groups in turn.

use std::hint::black_box;

use inqueue::{Dedup, FifoQueue, Message};

use super::{BATCH, Workload, consume, consume_batch, fresh_body};

const GROUPS: usize = 1_000;

/// An empty FIFO queue.
pub fn queue(dedup: Dedup) -> FifoQueue {
    FifoQueue::builder("bench.fifo").dedup(dedup).build().unwrap()
}

/// The cycle on an empty queue, so each message starts its group and ends it.
pub fn cycle(dedup: Dedup) -> Workload {
    cycle_on(queue(dedup), Traffic::new(dedup))
}

/// The cycle on an empty queue that remembers `count` deduplication ids, and one more each step.
pub fn live_ids(count: usize) -> Workload {
    let mut workload = cycle(Dedup::ById);
    workload.run(count as u64);
    workload
}

/// The cycle behind `count` messages, without deduplication.
pub fn queued(count: usize) -> Workload {
    let queue = queue(Dedup::Off);
    let mut traffic = Traffic::new(Dedup::Off);
    traffic.send(&queue, count);
    cycle_on(queue, traffic)
}

/// The cycle in batches of ten messages of one group, without deduplication.
pub fn batches() -> Workload {
    let queue = queue(Dedup::Off);
    let mut traffic = Traffic::new(Dedup::Off);
    Workload::deleting(queue.clone().into(), BATCH, move || {
        let (group, _) = traffic.next_group_and_id();
        black_box(queue.send_batch((0..BATCH).map(|_| (group, fresh_body()))).unwrap());
        consume_batch(&queue);
    })
}

fn cycle_on(queue: FifoQueue, mut traffic: Traffic) -> Workload {
    Workload::deleting(queue.clone().into(), 1, move || {
        traffic.send(&queue, 1);
        consume(&queue);
    })
}

/// An endless supply of messages, none of which is a duplicate.
pub struct Traffic {
    dedup: Dedup,
    groups: Vec<String>,
    serial: usize,
}

impl Traffic {
    /// Messages for a queue that deduplicates by `dedup`.
    pub fn new(dedup: Dedup) -> Self {
        let groups = (0..GROUPS).map(|n| format!("group-{n}")).collect();
        Self { dedup, groups, serial: 0 }
    }

    /// The next group in turn, and a number that has not been used before.
    pub fn next_group_and_id(&mut self) -> (&str, usize) {
        self.serial += 1;
        (&self.groups[self.serial % GROUPS], self.serial)
    }

    /// The next message and its group.
    #[inline]
    pub fn next_message(&mut self) -> (&str, Message) {
        let dedup = self.dedup;
        let (group, serial) = self.next_group_and_id();
        let mut body = fresh_body();
        body[..size_of::<usize>()].copy_from_slice(&serial.to_le_bytes());
        match dedup {
            Dedup::ById => (group, Message::new(body).dedup_id(serial.to_string())),
            _ => (group, Message::new(body)),
        }
    }

    /// Sends the next `count` messages.
    #[inline]
    pub fn send(&mut self, queue: &FifoQueue, count: usize) {
        for _ in 0..count {
            let (group, message) = self.next_message();
            black_box(queue.send(group, message).unwrap());
        }
    }
}
