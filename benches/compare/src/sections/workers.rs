//! What a worker adds to the receive and the delete that it makes.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, future, thread};

use inqueue::{AnyQueue, Broker, Dedup, Failure, FifoQueue, Worker};

use super::{MILLION, Section};
use crate::message_kind::MessageKind;
use crate::peers::{dog_queue, runtime};
use crate::row::Row;
use crate::target::Target;
use crate::timing::{alternate, median, nanos};
use crate::unit::Unit;
use crate::workloads::{BATCH, fresh_body, standard};

const ROUNDS: usize = 11;
const MESSAGES: usize = 200_000;
const GROUPS: usize = 1000;
const IDLE_THREADS: usize = 8;
const MANUAL_LOOP: &str = "a manual loop";
const LONG_POLL: Duration = Duration::from_secs(20);

pub fn section() -> Section {
    let threads = |case: &str, queue: fn() -> AnyQueue, count| {
        row(case, queue, move |q| worker(q, count), move |q| manual_loop(q, count))
    };
    let peer = |case, ours: fn(&AnyQueue)| {
        Row::new(case, dog_queue::NAME, Unit::Nanoseconds, move || {
            alternate(ROUNDS, median, || drain(backlog, ours), dog_queue::worker)
        })
        .target(Target::faster(10.0, 20.0))
    };
    let scaling = |case, consume: fn(&AnyQueue, usize)| {
        Row::new(case, "1 thread", Unit::Nanoseconds, move || {
            let on = |count| move || drain(backlog, move |queue| consume(queue, count));
            alternate(ROUNDS, median, on(2), on(1))
        })
    };
    let idle =
        Row::new("8 idle threads, CPU time a second", MANUAL_LOOP, Unit::Nanoseconds, || {
            alternate(3, median, idle_worker, idle_manual_loop)
        });
    let mut rows = vec![
        threads("1 thread", backlog, 1),
        threads("2 threads", backlog, 2),
        threads("4 threads", backlog, 4),
        threads("FIFO, 2 threads", fifo_backlog, 2),
        row("Batches of 10", backlog, batch_worker, manual_batch_loop),
        row("1 task", backlog, async_worker, manual_async_loop),
        scaling("2 threads", worker).target(Target::within(1.5, 1.0)),
        scaling("2 threads, a 1 µs handler", busy_worker).target(Target::within(0.65, 0.55)),
        peer("1 thread", |queue| worker(queue, 1)),
        peer("1 task", async_worker),
    ];
    if cfg!(target_os = "linux") {
        rows.push(idle.target(Target::at_most(10_000.0, Some(0.0))));
    }
    Section {
        title: "Workers",
        note: "Elapsed time per message while a worker with an empty handler drains 200,000, \
               including start-up and shutdown. The manual loop receives and deletes on the same \
               number of threads or tasks. dog-queue has one worker, and drains 2,000.",
        rows,
    }
}

pub fn other_workloads() -> Section {
    type Drain = (MessageKind, usize, fn(&AnyQueue));
    let time =
        |(kind, count, consume): Drain| drain(move || kind.backlog(&Broker::new(), count), consume);
    let row = |case, ours: Drain, against, theirs: Drain| {
        Row::new(case, against, Unit::Nanoseconds, move || {
            alternate(3, median, || time(ours), || time(theirs))
        })
    };
    let [one, two]: [fn(&AnyQueue); 2] = [|q| worker(q, 1), |q| worker(q, 2)];
    let of = |kind, consume: fn(&AnyQueue)| (kind, MESSAGES, consume);
    let (plain, usual) = ("plain messages", of(MessageKind::Plain, one));
    let mut rows =
        Vec::from(MessageKind::OTHERS.map(|(case, kind)| row(case, of(kind, one), plain, usual)));
    let one_task = |kind| of(kind, |q| yielding(q, 1));
    rows.extend([
        row("Each fails once", of(MessageKind::Plain, retrying), plain, usual),
        row("A backlog of 2M", (MessageKind::Plain, 2 * MILLION, one), "200,000", usual),
        row(
            "FIFO, 1M groups, 2 threads",
            (MessageKind::Fifo, MILLION, two),
            "10,000",
            (MessageKind::Fifo, 10_000, two),
        ),
        row(
            "1,000 tasks",
            of(MessageKind::Plain, |q| yielding(q, 1_000)),
            "one",
            one_task(MessageKind::Plain),
        ),
        row(
            "FIFO, 1,000 tasks",
            of(MessageKind::Fifo, |q| yielding(q, 1_000)),
            "one",
            one_task(MessageKind::Fifo),
        ),
    ]);
    Section {
        title: "Workers, other workloads",
        note: "Elapsed time for a message while a worker drains 200,000 on one thread, unless the \
               case says otherwise. The 1 MiB body is shared. A task's handler yields once.",
        rows,
    }
}

fn retrying(queue: &AnyQueue) {
    let worker = Worker::builder(queue).concurrency(1).backoff(Duration::ZERO);
    let worker = worker.spawn(|job| match job.receive_count() {
        1 => Err(Failure::new("not yet")),
        _ => Ok(()),
    });
    worker.unwrap().join().unwrap();
}

fn yielding(queue: &AnyQueue, tasks: usize) {
    runtime().block_on(async {
        let worker = Worker::builder(queue).concurrency(tasks).spawn_async(|job| async {
            tokio::task::yield_now().await;
            empty(job, Ok(()))
        });
        worker.unwrap().join_async().await.unwrap();
    });
}

fn row(
    case: &str,
    queue: fn() -> AnyQueue,
    ours: impl Fn(&AnyQueue) + 'static,
    theirs: impl Fn(&AnyQueue) + 'static,
) -> Row {
    Row::new(case, MANUAL_LOOP, Unit::Nanoseconds, move || {
        alternate(ROUNDS, median, || drain(queue, &ours), || drain(queue, &theirs))
    })
    .target(Target::ratio(2.0))
}

/// The nanoseconds for a message.
fn drain(queue: impl Fn() -> AnyQueue, consume: impl Fn(&AnyQueue)) -> f64 {
    let queue = queue();
    let count = queue.stats().visible;
    queue.close();
    let start = Instant::now();
    consume(&queue);
    let elapsed = start.elapsed();
    assert_eq!(queue.stats().deleted, count as u64);
    nanos(elapsed) / count as f64
}

fn backlog() -> AnyQueue {
    let queue = standard::queue();
    (0..MESSAGES).for_each(|_| _ = queue.send(fresh_body()).unwrap());
    queue.into()
}

fn fifo_backlog() -> AnyQueue {
    let queue = FifoQueue::builder("bench.fifo").dedup(Dedup::Off).build().unwrap();
    (0..MESSAGES).for_each(|n| _ = queue.send((n % GROUPS).to_string(), fresh_body()).unwrap());
    queue.into()
}

fn empty<T, R>(job: T, result: R) -> R {
    black_box(&job);
    result
}

fn worker(queue: &AnyQueue, threads: usize) {
    let worker = Worker::builder(queue).concurrency(threads).spawn(|job| empty(job, Ok(())));
    worker.unwrap().join().unwrap();
}

/// A worker whose handler keeps its thread busy for a microsecond.
fn busy_worker(queue: &AnyQueue, threads: usize) {
    let worker = Worker::builder(queue).concurrency(threads).spawn(|job| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(1) {}
        empty(job, Ok(()))
    });
    worker.unwrap().join().unwrap();
}

fn manual_loop(queue: &AnyQueue, threads: usize) {
    on_threads(threads, || {
        while let Ok(delivery) = queue.receive_wait(LONG_POLL) {
            delivery.iter().for_each(|delivery| queue.delete(black_box(delivery)).unwrap());
        }
    });
}

fn batch_worker(queue: &AnyQueue) {
    let worker = Worker::builder(queue).batches(BATCH).spawn(|jobs| Ok(vec![Ok(()); jobs.len()]));
    worker.unwrap().join().unwrap();
}

fn manual_batch_loop(queue: &AnyQueue) {
    on_threads(1, || {
        while let Ok(batch) = queue.receive_batch(BATCH) {
            queue.delete_batch(black_box(&batch)).unwrap();
        }
    });
}

fn on_threads(count: usize, work: impl Fn() + Sync) {
    thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(&work))));
}

fn async_worker(queue: &AnyQueue) {
    runtime().block_on(async {
        let worker = Worker::builder(queue).spawn_async(|job| future::ready(empty(job, Ok(()))));
        worker.unwrap().join_async().await.unwrap();
    });
}

fn manual_async_loop(queue: &AnyQueue) {
    runtime().block_on(async {
        while let Ok(delivery) = queue.receive_wait_async(LONG_POLL).await {
            delivery.iter().for_each(|delivery| queue.delete(black_box(delivery)).unwrap());
        }
    });
}

fn idle_worker() -> f64 {
    let worker = Worker::builder(standard::queue()).autoscale(IDLE_THREADS..=64, 10);
    let _worker = worker.spawn(|_| Ok(())).unwrap();
    background_time()
}

fn idle_manual_loop() -> f64 {
    let queue = standard::queue();
    thread::scope(|scope| {
        scope.spawn(|| manual_loop(&queue, IDLE_THREADS));
        let time = background_time();
        queue.close();
        time
    })
}

/// The nanoseconds that Linux gives this process's other threads in a second, once they settle.
fn background_time() -> f64 {
    let me = fs::canonicalize("/proc/thread-self").unwrap();
    let total = || -> f64 {
        let threads =
            fs::read_dir(me.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        let times = threads.filter(|path| *path != me).map(|path| {
            let statistics = fs::read_to_string(path.join("schedstat")).unwrap();
            statistics.split(' ').next().unwrap().parse::<f64>().unwrap()
        });
        times.sum()
    };
    thread::sleep(Duration::from_millis(100));
    let before = total();
    thread::sleep(Duration::from_secs(1));
    total() - before
}
