//! A standard queue that holds many messages while it is timed.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::Duration;

use inqueue::{Message, Queue, ReceiptHandle, ReceiveOptions};

use super::{BATCH, Workload, fresh_body, standard};

/// The cycle behind `count` visible messages.
pub fn queued(count: usize) -> Workload {
    let queue = standard::queue();
    add_visible(&queue, count);
    standard::cycle_on(queue)
}

/// The cycle beside `count` messages with mixed delays.
pub fn delayed(count: usize) -> Workload {
    let queue = standard::queue();
    add_delayed(&queue, count);
    standard::cycle_on(queue)
}

/// The cycle beside `count` messages that stay in flight with mixed timeouts.
pub fn in_flight(count: usize) -> Workload {
    let queue = standard::queue();
    add_in_flight(&queue, count);
    standard::cycle_on(queue)
}

/// Like [`in_flight`], but the `count` messages turn over: each step receives one with a timeout
/// of its own and deletes the one held longest, so deadlines come and go in no order.
pub fn in_flight_turnover(count: usize) -> Workload {
    let queue = standard::queue();
    let mut held = add_in_flight(&queue, count);
    let mut spans = MixedSpans::default();
    Workload::deleting(queue.clone().into(), 1, move || {
        held.push_back(send_and_hold(&queue, spans.draw()));
        queue.delete(held.pop_front().unwrap()).unwrap();
    })
}

/// `stats` on a queue with `count` visible messages, and a tenth as many delayed and in flight.
pub fn stats(count: usize) -> Workload {
    let queue = busy_queue(count);
    Workload::repeating(1, move || assert_eq!(black_box(queue.stats()).visible, count))
}

/// `peek` at ten messages of the same queue as [`stats`].
pub fn peek(count: usize) -> Workload {
    let queue = busy_queue(count);
    Workload::repeating(1, move || assert_eq!(black_box(queue.peek(BATCH)).len(), BATCH))
}

/// Sends `count` plain messages.
pub fn add_visible(queue: &Queue, count: usize) {
    for _ in 0..count {
        queue.send(fresh_body()).unwrap();
    }
}

/// Sends `count` messages with delays of 10 to 15 minutes.
pub fn add_delayed(queue: &Queue, count: usize) {
    let mut spans = MixedSpans::default();
    for _ in 0..count {
        queue.send(Message::new(fresh_body()).delay(spans.draw())).unwrap();
    }
}

/// Sends `count` messages and receives them with timeouts of 10 to 15 minutes.
pub fn add_in_flight(queue: &Queue, count: usize) -> VecDeque<ReceiptHandle> {
    let mut spans = MixedSpans::default();
    (0..count).map(|_| send_and_hold(queue, spans.draw())).collect()
}

fn send_and_hold(queue: &Queue, timeout: Duration) -> ReceiptHandle {
    black_box(queue.send(fresh_body()).unwrap());
    let batch = queue.receive_batch(ReceiveOptions::max(1).visibility_timeout(timeout)).unwrap();
    batch[0].receipt_handle()
}

fn busy_queue(visible: usize) -> Queue {
    let queue = standard::queue();
    add_in_flight(&queue, visible / 10);
    add_delayed(&queue, visible / 10);
    add_visible(&queue, visible);
    queue
}

/// A repeatable, unordered series of spans from 10 to 15 minutes: none ends during a benchmark.
#[derive(Default)]
struct MixedSpans(u64);

impl MixedSpans {
    fn draw(&mut self) -> Duration {
        // A linear congruential generator, of which only the high bits are any good.
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        Duration::from_millis(600_000 + (self.0 >> 32) % 300_000)
    }
}
