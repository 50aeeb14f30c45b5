//! inqueue's workloads, shared by the criterion suite and the comparison with peers.
//!
//! A *cycle* is send + receive + delete. Unless a workload says otherwise, every message gets a
//! freshly allocated 64-byte body, and making it is part of the time.

pub mod backlog;
pub mod failure;
pub mod fifo;
pub mod lookup;
pub mod standard;

use std::hint::black_box;
use std::time::{Duration, Instant};

use inqueue::AnyQueue;

/// The length of a message's body, in bytes.
pub const BODY_LEN: usize = 64;

/// The number of messages in a batch: the most that SQS allows.
pub const BATCH: usize = 10;

/// How many unused queues are kept at once when building them is measured.
pub const IDLE_QUEUES: usize = 10_000;

/// Work that is set up once and can then be timed again and again.
pub struct Workload {
    /// How many messages or calls one step stands for.
    pub items_per_step: u32,
    run: Box<dyn FnMut(u64) -> Duration>,
}

impl Workload {
    /// Work that times itself: `run` is given a number of steps and says how long they took.
    pub fn new(items_per_step: usize, run: impl FnMut(u64) -> Duration + 'static) -> Self {
        Self { items_per_step: items_per_step as u32, run: Box::new(run) }
    }

    /// Repeats `step`, all of which is timed.
    pub fn repeating(items_per_step: usize, mut step: impl FnMut() + 'static) -> Self {
        Self::new(items_per_step, move |steps| time(steps, &mut step))
    }

    /// Builds [`IDLE_QUEUES`] values in each step. Dropping them is not timed.
    pub fn building<T: 'static>(build: fn() -> T) -> Self {
        Self::new(IDLE_QUEUES, move |steps| {
            let step = |_| {
                let mut built = Vec::with_capacity(IDLE_QUEUES);
                time(IDLE_QUEUES as u64, || built.push(black_box(build())))
            };
            (0..steps).map(step).sum()
        })
    }

    /// Repeats `step`, then checks that each one deleted `messages` messages from `queue`.
    fn deleting(queue: AnyQueue, messages: usize, mut step: impl FnMut() + 'static) -> Self {
        Self::new(messages, move |steps| {
            let before = queue.stats().deleted;
            let elapsed = time(steps, &mut step);
            assert_eq!(queue.stats().deleted - before, steps * messages as u64);
            elapsed
        })
    }

    /// Runs `steps` steps and returns the time that they took.
    pub fn run(&mut self, steps: u64) -> Duration {
        (self.run)(steps)
    }
}

/// A newly allocated body, which the optimiser cannot see through.
#[inline]
pub fn fresh_body() -> Vec<u8> {
    black_box(vec![b'x'; BODY_LEN])
}

/// Receives and deletes one message, which must be there.
#[inline]
pub fn consume(queue: &AnyQueue) {
    let delivery = queue.receive().unwrap().expect("a message is visible");
    queue.delete(black_box(&delivery)).unwrap();
}

/// Receives and deletes a full batch, which must be there.
#[inline]
fn consume_batch(queue: &AnyQueue) {
    let batch = queue.receive_batch(BATCH).unwrap();
    queue.delete_batch(black_box(&batch)).unwrap();
}

fn time(steps: u64, mut step: impl FnMut()) -> Duration {
    let start = Instant::now();
    for _ in 0..steps {
        step();
    }
    start.elapsed()
}
