//! The paths that a message takes when its consumer fails.

use std::hint::black_box;
use std::time::{Duration, Instant};

use inqueue::{Delivery, Queue};

use super::{Workload, consume, fresh_body, standard};

/// How many messages one call of `redrive` moves.
const REDRIVEN: usize = 1_000;

/// A cycle with one failure: the first delivery's timeout is cut to zero, the second is deleted.
pub fn redelivery() -> Workload {
    let queue = standard::queue();
    Workload::deleting(queue.clone().into(), 1, move || {
        fail_once(&queue);
        consume(&queue);
    })
}

/// A message uses up its one receive, the next receive moves it to the dead-letter queue, and it
/// is consumed there.
pub fn dead_letter_by_count() -> Workload {
    let (source, dead) = linked_queues();
    Workload::deleting(dead.clone().into(), 1, move || {
        fail_once(&source);
        assert!(source.receive().unwrap().is_none());
        consume(&dead);
    })
}

/// A message is moved by a call of `dead_letter` and consumed from the dead-letter queue.
pub fn dead_letter_by_call() -> Workload {
    let (source, dead) = linked_queues();
    Workload::deleting(dead.clone().into(), 1, move || {
        reject(&source);
        consume(&dead);
    })
}

/// Moving dead letters back to their source. Only `redrive` itself is timed.
pub fn redrive() -> Workload {
    let (source, dead) = linked_queues();
    Workload::new(REDRIVEN, move |steps| {
        let mut elapsed = Duration::ZERO;
        for _ in 0..steps {
            (0..REDRIVEN).for_each(|_| reject(&source));
            let start = Instant::now();
            assert_eq!(dead.redrive().unwrap(), REDRIVEN);
            elapsed += start.elapsed();
            (0..REDRIVEN).for_each(|_| consume(&source));
        }
        elapsed
    })
}

/// A queue that allows one receive, and its dead-letter queue.
fn linked_queues() -> (Queue, Queue) {
    let dead = Queue::new("bench-failed").unwrap();
    let source = Queue::builder("bench").dead_letter_queue(&dead, 1).build().unwrap();
    (source, dead)
}

fn fail_once(queue: &Queue) {
    queue.change_visibility(send_and_receive(queue), Duration::ZERO).unwrap();
}

fn reject(queue: &Queue) {
    queue.dead_letter(send_and_receive(queue), "malformed").unwrap();
}

fn send_and_receive(queue: &Queue) -> Delivery {
    black_box(queue.send(fresh_body()).unwrap());
    black_box(queue.receive().unwrap().expect("a message is visible"))
}
