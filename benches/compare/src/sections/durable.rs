//! Queues on disk, against other embedded queues that keep files.

use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use inqueue::{Broker, BrokerBuilder, EncryptionKey, Queue};

use super::{MILLION, Section, scale};
use crate::message_kind::{MIB, MessageKind};
use crate::peers::{qoxide, repeating_async, runtime, temp_dir, yaque};
use crate::row::{Figures, Row};
use crate::target::{Scale, Target};
use crate::timing::{alternate, median, nanos};
use crate::unit::Unit;
use crate::workloads::lookup::{self, Held};
use crate::workloads::standard::{batches_on, cycle_on};
use crate::workloads::{Workload, consume, fresh_body};

const SENDERS: usize = 16;
const HELD: usize = 100_000;
const KIB: usize = 1024;
const SEGMENT: usize = 16 << 20;
/// Seven files, each a sixteenth of the store's size.
const RESERVE: usize = 7 * 2 * HELD * KIB / 16;
const PLAIN: &str = "not encrypted";

pub fn section() -> Section {
    let faster = |must| Target { scale: Scale::Speedup, must, aim: None };
    let within = |must| Target { scale: Scale::Multiple, must, aim: None };
    let encrypted = |case, builder: fn() -> BrokerBuilder, work: fn(Queue) -> Workload| {
        let ours = move || on_disk(builder().encryption(EncryptionKey::new([7; 32])), work);
        Row::compare(case, ours, PLAIN, move || on_disk(builder(), work)).target(within(1.25))
    };
    let ours = |builder: fn() -> BrokerBuilder, work| move || on_disk(builder(), work);
    Section {
        title: "On disk",
        note: "Time for a message's send + receive + delete, in a subdirectory of the working \
               directory. A synced send waits for the disk, as each of qoxide's calls does. An \
               unsynced send, under `sync_sends(false)`, is synced in the background; yaque never \
               syncs. The last two rows cycle 300,000 messages of 1 KiB with \
               unsynced sends, while compaction runs.",
        rows: vec![
            Row::compare("Synced", ours(synced, cycle_on), qoxide::NAME, qoxide::cycle)
                .target(faster(2.0)),
            Row::compare(
                "Synced, 16 senders",
                ours(synced, our_senders),
                qoxide::NAME,
                their_senders,
            )
            .target(faster(10.0)),
            Row::compare(
                "Synced, batches of 10",
                ours(synced, batches_on),
                qoxide::NAME,
                qoxide::batches,
            )
            .target(faster(20.0)),
            Row::compare("Unsynced", ours(unsynced, cycle_on), yaque::NAME, yaque::cycle)
                .target(faster(1.0)),
            Row::compare(
                "Unsynced, batches of 10",
                ours(unsynced, batches_on),
                yaque::NAME,
                yaque::batches,
            )
            .target(faster(1.0)),
            Row::compare(
                "Synced, async",
                ours(synced, async_cycle),
                "blocking",
                ours(synced, cycle_on),
            )
            .target(within(1.25)),
            Row::compare(
                "A synced publish to 10 queues",
                publishes,
                "one send",
                ours(synced, sends),
            )
            .target(within(1.3)),
            encrypted("Encrypted, synced", synced, cycle_on),
            encrypted("Encrypted, synced, batches of 10", synced, batches_on),
            encrypted("Encrypted, unsynced", unsynced, cycle_on),
            encrypted("Encrypted, unsynced, batches of 10", unsynced, batches_on),
            Row::new(
                "Longest cycle, 100,000 of 1 KiB held",
                "none held",
                Unit::Nanoseconds,
                || alternate(3, median, || churn(HELD).0, || churn(0).0),
            ),
            Row::new(
                "Most space, 100,000 of 1 KiB held",
                "twice that + 2 segments + the reserve",
                Unit::Bytes,
                || Figures {
                    ours: churn(HELD).1,
                    theirs: (2 * HELD * KIB + 2 * SEGMENT + RESERVE) as f64,
                },
            )
            .target(within(1.0)),
        ],
    }
}

pub fn other_workloads() -> Section {
    fn row(case: &str, work: impl Fn(Broker) -> Workload + 'static) -> Row {
        let plain = || in_store(unsynced(), |broker| cycle_with(&broker, MessageKind::Plain, 0));
        Row::compare(case, move || in_store(unsynced(), &work), "the plain unsynced cycle", plain)
    }
    let other_workloads = MessageKind::OTHERS
        .map(|(case, kind)| row(case, move |broker| cycle_with(&broker, kind, 0)));
    let others = [
        Row::compare(
            "A 1 MiB body",
            || in_store(unsynced(), |broker| cycle_with(&broker, MessageKind::Large, 0)),
            "writing it to a file",
            large_writes,
        ),
        row("Through a dead-letter queue", dead_lettering),
        row("1M queued", |broker| cycle_with(&broker, MessageKind::Plain, MILLION)),
        row("100,000 queues, each found by name", |broker| scale::by_name(broker, 100_000)),
        row("`configure`", |broker| configuring(&broker, 0)),
        row("`configure`, 1M queued", |broker| configuring(&broker, MILLION)),
        row("`find`, 1M queued", |broker| lookup::find(&broker, Held::Visible, MILLION))
            .target(Target::at_most(1e6, None)),
        row("`remove`, 1M queued", |broker| lookup::remove(&broker, Held::Visible, MILLION))
            .target(Target::at_most(1e6, None)),
    ];
    Section {
        title: "On disk, other workloads",
        note: "Time for a message's send + receive + delete with unsynced sends, or for a call.",
        rows: other_workloads.into_iter().chain(others).collect(),
    }
}

fn cycle_with(broker: &Broker, kind: MessageKind, backlog: usize) -> Workload {
    let (queue, mut serials) = (kind.backlog(broker, backlog), backlog as u64..);
    Workload::repeating(1, move || {
        queue.send_message(kind.message(serials.next().unwrap())).unwrap();
        consume(&queue);
    })
}

/// Syncs and removes the file as often as an empty store compacts.
fn large_writes() -> Workload {
    let (dir, body, count) = (temp_dir(), vec![b'x'; MIB], SEGMENT / 2 / MIB);
    Workload::repeating(count, move || {
        let path = dir.path().join("bodies");
        let mut file = fs::File::create(&path).unwrap();
        (0..count).for_each(|_| file.write_all(&body).unwrap());
        file.sync_data().unwrap();
        fs::remove_file(path).unwrap();
    })
}

fn dead_lettering(broker: Broker) -> Workload {
    let dead = broker.queue("bench-failed").build().unwrap();
    let queue = broker.queue("bench").dead_letter_queue(&dead, 1).build().unwrap();
    Workload::repeating(1, move || {
        queue.send(fresh_body()).unwrap();
        queue.dead_letter(queue.receive().unwrap().unwrap(), "malformed").unwrap();
        consume(&dead);
    })
}

fn configuring(broker: &Broker, backlog: usize) -> Workload {
    let queue = MessageKind::Plain.backlog(broker, backlog);
    let mut spans = [3_600, 7_200].map(Duration::from_secs).into_iter().cycle();
    Workload::repeating(1, move || {
        queue.configure(|config| config.retention = spans.next().unwrap()).unwrap();
    })
}

fn synced() -> BrokerBuilder {
    Broker::builder()
}

fn unsynced() -> BrokerBuilder {
    Broker::builder().sync_sends(false)
}

fn sends(queue: Queue) -> Workload {
    Workload::repeating(1, move || _ = queue.send(fresh_body()).unwrap())
}

fn publishes() -> Workload {
    in_store(synced(), |broker| {
        let topic = broker.topic("bench").build().unwrap();
        for number in 0..10 {
            topic.subscribe(broker.queue(format!("bench-{number}")).build().unwrap()).unwrap();
        }
        Workload::repeating(1, move || _ = topic.publish(fresh_body()).unwrap())
    })
}

fn on_disk(builder: BrokerBuilder, work: fn(Queue) -> Workload) -> Workload {
    in_store(builder, |broker| work(broker.queue("bench").build().unwrap()))
}

pub(super) fn in_store(builder: BrokerBuilder, work: impl FnOnce(Broker) -> Workload) -> Workload {
    let dir = temp_dir();
    let work = work(builder.open(&dir).unwrap());
    // In this order, the store is closed before its directory is removed.
    let mut both = (work, dir);
    Workload::new(both.0.items_per_step as usize, move |steps| {
        let (work, _) = &mut both;
        work.run(steps)
    })
}

fn async_cycle(queue: Queue) -> Workload {
    repeating_async(runtime(), 1, async move || {
        queue.send_async(fresh_body()).await.unwrap();
        consume(&queue);
    })
}

fn our_senders(queue: Queue) -> Workload {
    concurrently(move || {
        queue.send(fresh_body()).unwrap();
        consume(&queue);
    })
}

/// SQLite has one writer at a time, and a mutex is quicker than its own waiting.
fn their_senders() -> Workload {
    let database = Mutex::new(qoxide::Database::new());
    concurrently(move || {
        database.lock().unwrap().put();
        database.lock().unwrap().consume();
    })
}

/// Runs `cycle` repeatedly on each of the sender threads.
fn concurrently(cycle: impl Fn() + Sync + 'static) -> Workload {
    Workload::new(SENDERS, move |steps| {
        let start = Instant::now();
        thread::scope(|scope| {
            (0..SENDERS).for_each(|_| _ = scope.spawn(|| (0..steps).for_each(|_| cycle())));
        });
        start.elapsed()
    })
}

/// Returns the nanoseconds of the longest cycle, and the most bytes that the files were seen to take.
fn churn(held: usize) -> (f64, f64) {
    let dir = temp_dir();
    let queue = unsynced().open(&dir).unwrap().queue("bench").build().unwrap();
    let send = || _ = queue.send(vec![b'x'; KIB]).unwrap();
    (0..held).for_each(|_| send());
    let (mut longest, mut most) = (Duration::ZERO, 0);
    for cycle in 0..3 * HELD {
        let start = Instant::now();
        send();
        consume(&queue);
        longest = longest.max(start.elapsed());
        if cycle % 200 == 0 {
            let files = fs::read_dir(&dir).unwrap().filter_map(|file| file.ok()?.metadata().ok());
            most = most.max(files.map(|file| file.len()).sum());
        }
    }
    (nanos(longest), most as f64)
}
