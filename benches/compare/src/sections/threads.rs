//! Producers and blocking consumers on threads of their own, against a channel.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use inqueue::Queue;
use tokio::runtime::Builder;

use super::Section;
use crate::peers::channel::{self, Channel};
use crate::row::Row;
use crate::target::Target;
use crate::timing::{alternate, median, nanos};
use crate::transport::{Bounded, Grouped, Transport};
use crate::unit::Unit;
use crate::workloads::fresh_body;

const ROUNDS: usize = 11;
const MESSAGES: usize = 200_000;
const TASK_CAPACITY: usize = 1024;

pub fn section() -> Section {
    Section {
        title: "Several threads",
        note: "Elapsed time for a message while 200,000 pass from producers to consumers. \
               Consumers block: in `receive_wait`, followed by `delete`, or in the channel's `recv`. \
               A queue with a capacity is compared with a channel that has the same.",
        rows: vec![
            row("1 producer + 1 consumer", 1, 1).target(Target::within(1.5, 1.0)).charted(),
            row("2 producers + 2 consumers", 2, 1).target(Target::within(2.5, 1.5)).charted(),
            row("4 producers + 4 consumers", 4, 1).target(Target::within(2.5, 1.5)).charted(),
            row("1 producer + 1 consumer, 4 shards", 1, 4),
            row("2 producers + 2 consumers, 4 shards", 2, 4),
            row("4 producers + 4 consumers, 4 shards", 4, 4),
            against_channel("FIFO, 2 + 2 threads, 1,000 groups", 2, Grouped::new, Channel::new)
                .target(Target::within(3.5, 2.0)),
            against_channel(
                "Capacity 16, 4 + 4 threads",
                4,
                || Bounded(bounded(16)),
                || Channel::bounded(16),
            )
            .target(Target::within(1.3, 1.0)),
            Row::new(
                "Capacity 1,024, 1 + 1 tasks on two threads",
                "async-channel",
                Unit::Nanoseconds,
                || alternate(ROUNDS, median, our_tasks, their_tasks),
            )
            .target(Target::within(1.5, 1.0)),
        ],
    }
}

fn row(case: &str, pairs: usize, shards: usize) -> Row {
    let queue = move || Queue::builder("bench").shards(shards).build().unwrap();
    against_channel(case, pairs, queue, Channel::new)
}

fn against_channel<T: Transport>(
    case: &str,
    pairs: usize,
    queue: impl Fn() -> T + 'static,
    channel: fn() -> Channel,
) -> Row {
    Row::new(case, channel::NAME, Unit::Nanoseconds, move || {
        alternate(ROUNDS, median, || transfer(&queue(), pairs), || transfer(&channel(), pairs))
    })
}

fn bounded(capacity: usize) -> Queue {
    Queue::builder("bench").capacity(capacity).build().unwrap()
}

fn our_tasks() -> f64 {
    let (sender, wait) = (bounded(TASK_CAPACITY), Duration::from_secs(20));
    let receiver = sender.clone();
    let produce = async move {
        for _ in 0..MESSAGES {
            sender.send_wait_async(fresh_body(), wait).await.unwrap();
        }
    };
    on_two_threads(produce, async move {
        for _ in 0..MESSAGES {
            receiver.delete(receiver.receive_wait_async(wait).await.unwrap().unwrap()).unwrap();
        }
    })
}

fn their_tasks() -> f64 {
    let (sender, receiver) = async_channel::bounded(TASK_CAPACITY);
    let produce = async move {
        for _ in 0..MESSAGES {
            sender.send(fresh_body()).await.unwrap();
        }
    };
    on_two_threads(produce, async move {
        for _ in 0..MESSAGES {
            black_box(receiver.recv().await.unwrap());
        }
    })
}

/// Runs two tasks on a runtime with two threads, and returns the nanoseconds for a message.
fn on_two_threads(
    produce: impl Future<Output = ()> + Send + 'static,
    consume: impl Future<Output = ()> + Send + 'static,
) -> f64 {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let start = Instant::now();
    for task in [runtime.spawn(produce), runtime.spawn(consume)] {
        runtime.block_on(task).unwrap();
    }
    nanos(start.elapsed()) / MESSAGES as f64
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
