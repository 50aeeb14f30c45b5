//! The async calls, against their blocking equivalents.

use std::hint::black_box;
use std::iter::repeat_with;
use std::time::{Duration, Instant};

use inqueue::{AnyQueue, Broker, Queue};
use tokio_stream::StreamExt;

use super::Section;
use crate::message_kind::MessageKind;
use crate::peers::{repeating_async, runtime};
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{BATCH, Workload, fresh_body, standard};

const TARGET: Target = Target::ratio(1.3);
const WAIT: Duration = Duration::from_secs(20);

pub fn section() -> Section {
    let blocking = "the blocking calls";
    Section {
        title: "Async",
        note: "Time for a message's send + receive + delete in one task, on a single-threaded \
               tokio runtime.",
        rows: vec![
            Row::compare("Single messages", cycle, blocking, standard::cycle).target(TARGET),
            Row::compare("Batches of 10", batches, blocking, standard::batches).target(TARGET),
            Row::compare("Through a stream", stream, blocking, standard::cycle).target(TARGET),
        ],
    }
}

pub fn other_workloads() -> Section {
    let plain = "the plain async cycle";
    let row = |(case, kind)| Row::compare(case, move || cycle_with(kind), plain, cycle);
    let mut rows = Vec::from(MessageKind::OTHERS.map(row));
    rows.push(Row::compare("`send_wait_async`, with room", with_room, plain, cycle));
    let senders = "`send_wait_async`, 1,000 waiting";
    rows.push(Row::compare(senders, || blocked_senders(1_000), "one", || blocked_senders(1)));
    Section {
        title: "Async, other workloads",
        note: "Time for a message's send + receive + delete. The 1 MiB body is shared.",
        rows,
    }
}

async fn consume(queue: &AnyQueue) {
    let delivery = queue.receive_wait_async(WAIT).await.unwrap().unwrap();
    queue.delete(black_box(&delivery)).unwrap();
}

fn cycle_with(kind: MessageKind) -> Workload {
    let (queue, mut serials) = (kind.queue(&Broker::new()), 0..);
    repeating_async(runtime(), 1, async move || {
        black_box(queue.send_message_async(kind.message(serials.next().unwrap())).await.unwrap());
        consume(&queue).await;
    })
}

fn with_room() -> Workload {
    let queue = Queue::builder("bench").capacity(100).build().unwrap();
    repeating_async(runtime(), 1, async move || {
        black_box(queue.send_wait_async(fresh_body(), WAIT).await.unwrap());
        consume(&queue).await;
    })
}

/// Each delete makes room for one of the `senders`.
fn blocked_senders(senders: usize) -> Workload {
    let (runtime, queue) = (runtime(), Queue::builder("bench").capacity(1).build().unwrap());
    for queue in vec![queue.clone(); senders] {
        runtime
            .spawn(async move { while queue.send_wait_async(fresh_body(), WAIT).await.is_ok() {} });
    }
    repeating_async(runtime, 1, async move || consume(&queue).await)
}

fn cycle() -> Workload {
    in_task(1, async |queue: &Queue, steps| {
        for _ in 0..steps {
            black_box(queue.send_async(fresh_body()).await.unwrap());
            let delivery = queue.receive_wait_async(WAIT).await.unwrap().unwrap();
            queue.delete(black_box(&delivery)).unwrap();
        }
    })
}

fn batches() -> Workload {
    in_task(BATCH, async |queue: &Queue, steps| {
        for _ in 0..steps {
            black_box(queue.send_batch_async(repeat_with(fresh_body).take(BATCH)).await.unwrap());
            let batch = queue.receive_batch_async(BATCH).await.unwrap();
            queue.delete_batch(black_box(&batch)).unwrap();
        }
    })
}

fn stream() -> Workload {
    in_task(1, async |queue: &Queue, steps| {
        let mut deliveries = queue.stream();
        for _ in 0..steps {
            black_box(queue.send_async(fresh_body()).await.unwrap());
            let delivery = deliveries.next().await.unwrap().unwrap();
            queue.delete(black_box(&delivery)).unwrap();
        }
    })
}

fn in_task(messages: usize, run: impl AsyncFn(&Queue, u64) + 'static) -> Workload {
    let runtime = runtime();
    let queue = standard::queue();
    Workload::new(messages, move |steps| {
        let (before, start) = (queue.stats().deleted, Instant::now());
        runtime.block_on(run(&queue, steps));
        let elapsed = start.elapsed();
        assert_eq!(queue.stats().deleted - before, steps * messages as u64);
        elapsed
    })
}
