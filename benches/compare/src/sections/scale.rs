//! The same work at ten times the usual size and more, against its smallest form.

use std::convert::identity;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use inqueue::{Broker, Dedup, Message, Queue};
use tokio_stream::StreamExt;

use super::{MILLION, Section};
use crate::row::Row;
use crate::workloads::{BODY_LEN, Workload, backlog, consume, fifo, fresh_body, standard};

pub fn section() -> Section {
    let row = |case, workload: fn(usize) -> Workload, large, against, small| {
        Row::compare(case, move || workload(large), against, move || workload(small))
    };
    let (empty, one, thousand) = ("an empty queue", "one", "1,000");
    Section {
        title: "At scale",
        note: "Time for a message's send + receive + delete, or for a call. Where receivers \
               wait, each message wakes one, and the next is sent once it has been deleted.",
        rows: vec![
            row("10M queued", backlog::queued, 10 * MILLION, empty, 0),
            row("A shared 1 MiB body", large_body, 1 << 20, "64 bytes", BODY_LEN),
            row("FIFO, 1M groups with a message each", groups, MILLION, empty, 0),
            row("FIFO, 1M behind a locked group", blocked, MILLION, empty, 0),
            row("FIFO, 1M queued in 1,000 random groups", random_groups, MILLION, empty, 0),
            row("1M queued for 1,000 random tenants", random_tenants, MILLION, empty, 0),
            row("1M tenants with a message each", tenants, MILLION, empty, 0),
            row(
                "100,000 queues, each found by name",
                |count| by_name(Broker::new(), count),
                100_000,
                one,
                1,
            ),
            row("`list` of one name in 100,000", listing, 100_000, one, 1),
            row("`purge` of 1M, a message", purge, MILLION, thousand, 1_000),
            row("`redrive` of 1M, a message", redrive, MILLION, thousand, 1_000),
            row("1,000 threads waiting", threads, 1_000, one, 1),
            row("1,000 tasks waiting", |count| tasks(count, false), 1_000, one, 1),
            row("1,000 streams waiting", |count| tasks(count, true), 1_000, one, 1),
        ],
    }
}

fn large_body(len: usize) -> Workload {
    let queue = Queue::builder("bench").max_message_size(1 << 20).build().unwrap();
    let body = bytes::Bytes::from(vec![b'x'; len]);
    Workload::repeating(1, move || {
        black_box(queue.send(&body).unwrap());
        consume(&queue);
    })
}

fn groups(count: usize) -> Workload {
    grouped(fifo::queue(Dedup::Off).into(), count, identity)
}

fn tenants(count: usize) -> Workload {
    grouped(standard::queue().into(), count, identity)
}

fn random_groups(count: usize) -> Workload {
    grouped(fifo::queue(Dedup::Off).into(), count, one_of_a_thousand)
}

fn random_tenants(count: usize) -> Workload {
    grouped(standard::queue().into(), count, one_of_a_thousand)
}

fn one_of_a_thousand(serial: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(serial) % 1_000
}

/// The cycle behind `count` messages. `group` gives each message's group from its serial number.
fn grouped(queue: inqueue::AnyQueue, count: usize, group: fn(u64) -> u64) -> Workload {
    let mut messages =
        (0u64..).map(move |n| Message::new(fresh_body()).group(group(n).to_string()));
    messages.by_ref().take(count).for_each(|message| _ = queue.send_message(message).unwrap());
    Workload::repeating(1, move || {
        black_box(queue.send_message(messages.next().unwrap()).unwrap());
        consume(&queue);
    })
}

fn blocked(count: usize) -> Workload {
    let queue = fifo::queue(Dedup::Off);
    (0..count).for_each(|_| _ = queue.send("locked", fresh_body()).unwrap());
    queue.receive().unwrap();
    Workload::repeating(1, move || {
        black_box(queue.send("free", fresh_body()).unwrap());
        consume(&queue);
    })
}

/// Declares `count` queues, and returns their names in no order.
pub fn declare(broker: &Broker, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|n| format!("queue-{:06}", n * 7_919 % count)).collect();
    names.iter().for_each(|name| _ = broker.queue(name).build().unwrap());
    names
}

pub fn by_name(broker: Broker, count: usize) -> Workload {
    let names = declare(&broker, count);
    let mut turns = (0..count).cycle();
    let mut step = move || {
        let queue = broker.get(&names[turns.next().unwrap()]).unwrap();
        black_box(queue.send_message(fresh_body().into()).unwrap());
        consume(&queue);
    };
    // A queue allocates on its first two uses.
    (0..2 * count).for_each(|_| step());
    Workload::repeating(1, step)
}

fn listing(count: usize) -> Workload {
    let broker = Broker::new();
    let names = declare(&broker, count);
    Workload::repeating(1, move || assert_eq!(broker.list(&names[count / 2]).len(), 1))
}

/// Times `call` on a queue that `fill` has given `count` messages.
fn emptying(count: usize, fill: impl Fn() -> Queue + 'static, call: fn(&Queue)) -> Workload {
    Workload::new(count, move |steps| {
        let step = |_| {
            let (queue, start) = (fill(), Instant::now());
            call(&queue);
            let elapsed = start.elapsed();
            assert_eq!(queue.stats().visible, 0);
            elapsed
        };
        (0..steps).map(step).sum()
    })
}

fn purge(count: usize) -> Workload {
    let fill = move || {
        let queue = standard::queue();
        backlog::add_visible(&queue, count);
        queue
    };
    emptying(count, fill, |queue| queue.purge().unwrap())
}

fn redrive(count: usize) -> Workload {
    let dead = Queue::new("bench-failed").unwrap();
    let source = Queue::builder("bench").dead_letter_queue(&dead, 1).build().unwrap();
    backlog::add_visible(&source, count);
    let fill = move || {
        while let Some(delivery) = source.receive().unwrap() {
            source.dead_letter(delivery, "malformed").unwrap();
        }
        dead.clone()
    };
    emptying(count, fill, |queue| _ = queue.redrive().unwrap())
}

/// Shuts its queue down when the workload is dropped, which ends the receivers.
struct ShutdownOnDrop(Queue);

impl Drop for ShutdownOnDrop {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

fn threads(count: usize) -> Workload {
    let guard = ShutdownOnDrop(standard::queue());
    let (report, reports) = mpsc::channel();
    for _ in 0..count {
        let (queue, report) = (guard.0.clone(), report.clone());
        thread::spawn(move || {
            for delivery in queue.iter() {
                queue.delete(delivery.unwrap()).unwrap();
                report.send(()).unwrap();
            }
        });
    }
    Workload::new(1, move |steps| {
        let step = |_| {
            // Long enough for the last receiver to fall asleep again.
            thread::sleep(Duration::from_micros(100));
            let start = Instant::now();
            guard.0.send(fresh_body()).unwrap();
            reports.recv().unwrap();
            start.elapsed()
        };
        (0..steps).map(step).sum()
    })
}

fn tasks(count: usize, streaming: bool) -> Workload {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let queue = standard::queue();
    for queue in vec![queue.clone(); count] {
        runtime.spawn(async move {
            let mut stream = queue.stream();
            loop {
                let delivery = match streaming {
                    true => stream.try_next().await,
                    false => queue.receive_wait_async(Duration::from_secs(20)).await,
                };
                delivery.unwrap().into_iter().for_each(|delivery| queue.delete(delivery).unwrap());
            }
        });
    }
    Workload::new(1, move |steps| {
        let start = Instant::now();
        runtime.block_on(async {
            for _ in 0..steps {
                queue.send(fresh_body()).unwrap();
                assert!(queue.wait_drained_async(Duration::from_secs(20)).await);
                tokio::task::yield_now().await;
            }
        });
        start.elapsed()
    })
}
