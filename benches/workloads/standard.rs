//! A standard queue that holds nothing between steps.

use std::hint::black_box;
use std::iter::repeat_with;

use bytes::Bytes;
use inqueue::{Message, Queue};

use super::{BATCH, Workload, consume, consume_batch, fresh_body};

/// An empty queue with the default settings.
pub fn queue() -> Queue {
    Queue::new("bench").unwrap()
}

/// The cycle on an empty queue.
pub fn cycle() -> Workload {
    cycle_on(queue())
}

/// The cycle on `queue`, whatever it already holds.
pub fn cycle_on(queue: Queue) -> Workload {
    cycle_of(queue, fresh_body)
}

/// The cycle in batches of ten.
pub fn batches() -> Workload {
    batches_on(queue())
}

/// The same on `queue`.
pub fn batches_on(queue: Queue) -> Workload {
    Workload::deleting(queue.clone().into(), BATCH, move || {
        black_box(queue.send_batch(repeat_with(fresh_body).take(BATCH)).unwrap());
        consume_batch(&queue);
    })
}

/// The cycle with one body of `len` bytes that every message shares, so making it is not timed.
pub fn shared_body(len: usize) -> Workload {
    let body = Bytes::from(vec![b'x'; len]);
    cycle_of(queue(), move || body.clone())
}

/// The cycle with three string attributes on each message.
pub fn attributes() -> Workload {
    cycle_of(queue(), || {
        Message::new(fresh_body())
            .attribute("kind", "thumbnail")
            .attribute("tenant", "customer-7")
            .attribute("trace", "4bf92f3577b34da6a3ce929d0e0e4736")
    })
}

/// Building a queue while thousands of others exist.
pub fn building() -> Workload {
    Workload::building(queue)
}

fn cycle_of<M: Into<Message>>(queue: Queue, message: impl Fn() -> M + 'static) -> Workload {
    Workload::deleting(queue.clone().into(), 1, move || {
        black_box(queue.send(message()).unwrap());
        consume(&queue);
    })
}
