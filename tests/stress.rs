//! Many threads on one queue and the system's clock, with every delivery checked against a record.
//!
//! No check depends on how fast a thread runs: a slow machine only makes the tests longer.

use inqueue::{
    AnyQueue, DedupScope, Delivery, Error, FifoQueue, Message, Queue, ReceiveOptions, Sent,
};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

const PRODUCERS: usize = 3;
const CONSUMERS: usize = 4;
const GROUPS: usize = 4 * PRODUCERS;
const MAX_RECEIVES: u32 = 2;
const CAPACITY: usize = 48;

const LONG_POLL: Duration = Duration::from_secs(20);
/// A timeout that never ends during a test, and one that soon does.
const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_micros(300);
/// When a run that is stuck gives up, and counts what is left as lost.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Standard,
    Fifo,
}

#[derive(Debug, Default, PartialEq)]
struct Faults {
    lost: usize,
    unexpected: usize,
    redelivered_while_hidden: usize,
    redelivered_after_delete: usize,
    out_of_order: usize,
    wrong_receive_count: usize,
}

/// A queue with a small capacity, and its dead-letter queue.
fn queues(kind: Kind, shards: usize) -> (AnyQueue, AnyQueue) {
    macro_rules! pair {
        ($builder:expr) => {{
            let builder = |name| $builder(name).shards(shards).visibility_timeout(HOUR);
            let failed = builder("failed").build().unwrap();
            let jobs = builder("jobs").capacity(CAPACITY).dead_letter_queue(&failed, MAX_RECEIVES);
            (jobs.build().unwrap().into(), failed.into())
        }};
    }
    match kind {
        Kind::Standard => pair!(Queue::builder),
        Kind::Fifo => pair!(|name| {
            let builder = FifoQueue::builder(format!("{name}.fifo"));
            builder.dedup_scope(DedupScope::Group).dedup_window(HOUR)
        }),
    }
}

/// Message `n` is in group `n % GROUPS`, and each group has one producer.
fn group(n: usize) -> String {
    (n % GROUPS).to_string()
}

fn message(jobs: &AnyQueue, n: usize) -> Message {
    let message = Message::new(n.to_string());
    match (jobs.is_fifo(), n % 17) {
        (true, _) => message.dedup_id(n.to_string()),
        (false, 0) => message.delay(MOMENT),
        (false, _) => message,
    }
}

fn number(job: &Delivery) -> Option<usize> {
    job.text().ok()?.parse().ok()
}

fn send_wait(jobs: &AnyQueue, n: usize) -> inqueue::Result<Sent> {
    match FifoQueue::try_from(jobs.clone()) {
        Ok(fifo) => fifo.send_wait(group(n), message(jobs, n), LONG_POLL),
        Err(_) => Queue::try_from(jobs.clone())?.send_wait(message(jobs, n), LONG_POLL),
    }
}

fn send_batch(jobs: &AnyQueue, batch: &[usize]) -> inqueue::Result<Vec<Sent>> {
    match FifoQueue::try_from(jobs.clone()) {
        Ok(fifo) => fifo.send_batch(batch.iter().map(|&n| (group(n), message(jobs, n)))),
        Err(_) => {
            Queue::try_from(jobs.clone())?.send_batch(batch.iter().map(|&n| message(jobs, n)))
        }
    }
}

/// Sends one producer's share of `total` messages: in batches while there is room, and
/// otherwise one by one, waiting for it.
fn produce(jobs: &AnyQueue, producer: usize, total: usize) {
    let share: Vec<usize> = (producer..total).step_by(PRODUCERS).collect();
    for batch in share.chunks(1 + 3 * producer) {
        match send_batch(jobs, batch) {
            Err(Error::Full { .. }) => {
                batch.iter().for_each(|&n| assert!(!send_wait(jobs, n).unwrap().is_duplicate()));
            }
            sent => assert!(!sent.unwrap().iter().any(Sent::is_duplicate)),
        }
        if jobs.is_fifo() && batch[0] % 10 == 0 {
            assert!(send_wait(jobs, batch[0]).unwrap().is_duplicate());
        }
    }
}

/// Runs the producers and consumers, and redrives dead letters until both queues are empty.
///
/// `consume` gets each batch, and the time at which its receive began.
fn run(
    (jobs, failed): &(AnyQueue, AnyQueue),
    total: usize,
    timeout: Duration,
    consume: impl Fn(Instant, Vec<Delivery>) + Sync,
) {
    let consumer = |index: usize| {
        let options = ReceiveOptions::max(1 + 3 * index).visibility_timeout(timeout);
        loop {
            let began = Instant::now();
            match jobs.receive_batch(options.clone().wait(LONG_POLL)) {
                Err(Error::Closed { .. }) => break,
                batch => consume(began, batch.unwrap()),
            }
        }
    };
    let (start, arrivals) = (Instant::now(), failed.events(1));
    thread::scope(|scope| {
        let producers: Vec<_> =
            (0..PRODUCERS).map(|index| scope.spawn(move || produce(jobs, index, total))).collect();
        let consumers: Vec<_> =
            (0..CONSUMERS).map(|index| scope.spawn(move || consumer(index))).collect();
        // Only this thread refills `jobs` once the producers are done, so it is looked at first.
        let is_done = || {
            producers.iter().all(|producer| producer.is_finished())
                && [jobs, failed].iter().all(|queue| queue.wait_drained(Duration::ZERO))
        };
        let has_panicked = || consumers.iter().any(|consumer| consumer.is_finished());
        while !is_done() && !has_panicked() && start.elapsed() < PATIENCE {
            _ = arrivals.recv_timeout(Duration::from_millis(2));
            // It leaves what a full queue cannot take, for the next round.
            _ = failed.redrive();
        }
        jobs.shutdown();
    });
}

/// What the consumers do to a message before they delete it.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Succeeds,
    ReleasedOnce,
    TimesOutOnce,
    Rejected,
    UsesUpItsReceives,
}

impl Outcome {
    fn of(n: usize) -> Self {
        match n % 23 {
            0..3 => Self::ReleasedOnce,
            3 => Self::TimesOutOnce,
            4 => Self::Rejected,
            5 => Self::UsesUpItsReceives,
            _ => Self::Succeeds,
        }
    }

    fn failures(self) -> u32 {
        match self {
            Self::Succeeds => 0,
            Self::ReleasedOnce | Self::TimesOutOnce | Self::Rejected => 1,
            Self::UsesUpItsReceives => MAX_RECEIVES,
        }
    }

    fn is_dead_lettered(self) -> bool {
        matches!(self, Self::Rejected | Self::UsesUpItsReceives)
    }
}

#[derive(Clone, Copy, Default)]
struct Record {
    hidden_until: Option<Instant>,
    deleted: bool,
    failures: u32,
}

/// A consumer writes here *before* it gives a message up, so the tracker is never behind the queue.
struct Tracker {
    records: Vec<Record>,
    faults: Faults,
}

impl Tracker {
    /// Whether a message has been sent round through the dead-letter queue, out of its turn.
    fn has_left_its_place(&self, n: usize) -> bool {
        Outcome::of(n).is_dead_lettered() && self.records[n].failures == Outcome::of(n).failures()
    }

    /// Checks a delivery, and returns its number if there is such a message.
    fn receive(&mut self, job: &Delivery) -> Option<usize> {
        let now = Instant::now();
        let Some(n) = number(job).filter(|&n| n < self.records.len()) else {
            self.faults.unexpected += 1;
            return None;
        };
        let Record { hidden_until, deleted, failures } = self.records[n];
        if deleted {
            self.faults.redelivered_after_delete += 1;
        } else if hidden_until.is_some_and(|until| now < until) {
            self.faults.redelivered_while_hidden += 1;
        }
        let starts_afresh = self.has_left_its_place(n) || Outcome::of(n) == Outcome::ReleasedOnce;
        let count = if starts_afresh { 1 } else { failures + 1 };
        self.faults.wrong_receive_count += usize::from(job.receive_count() != count);
        self.records[n].hidden_until = Some(now + HOUR);
        Some(n)
    }

    fn check_order(&mut self, n: usize) {
        let is_pending = |ahead| !self.has_left_its_place(ahead) && !self.records[ahead].deleted;
        self.faults.out_of_order += usize::from(n.checked_sub(GROUPS).is_some_and(is_pending));
    }
}

/// Works through a batch. At the first failure it releases the rest, last first, so that no
/// group has two consumers at once.
fn work(jobs: &AnyQueue, tracker: &Mutex<Tracker>, batch: &[Delivery]) {
    let tracker = || tracker.lock().unwrap();
    let known: Vec<_> =
        batch.iter().filter_map(|job| Some((tracker().receive(job)?, job))).collect();
    let mut rest = known.into_iter();
    while let Some((n, job)) = rest.next() {
        if jobs.is_fifo() {
            tracker().check_order(n);
        }
        let outcome = Outcome::of(n);
        if tracker().records[n].failures == outcome.failures() {
            tracker().records[n].deleted = true;
            jobs.delete(job).unwrap();
            continue;
        }
        for (untried, job) in rest.by_ref().rev() {
            tracker().records[untried].hidden_until = None;
            jobs.release(job).unwrap();
        }
        let pause = if outcome == Outcome::TimesOutOnce { MOMENT } else { Duration::ZERO };
        tracker().records[n].failures += 1;
        tracker().records[n].hidden_until = Some(Instant::now() + pause);
        match outcome {
            Outcome::ReleasedOnce => jobs.release(job).unwrap(),
            Outcome::Rejected => jobs.dead_letter(job, "rejected").unwrap(),
            _ => jobs.change_visibility(job, pause).unwrap(),
        }
    }
}

fn every_message_is_accounted_for(kind: Kind, shards: usize) {
    const TOTAL: usize = 15_000;
    let queues = queues(kind, shards);
    let records = vec![Record::default(); TOTAL];
    let tracker = Mutex::new(Tracker { records, faults: Faults::default() });
    run(&queues, TOTAL, HOUR, |_, batch| work(&queues.0, &tracker, &batch));

    let Tracker { records, mut faults } = tracker.into_inner().unwrap();
    faults.lost = records.iter().filter(|record| !record.deleted).count();
    assert_eq!(faults, Faults::default());
    let dead_letters = (0..TOTAL).filter(|&n| Outcome::of(n).is_dead_lettered()).count() as u64;
    let stats = queues.0.stats();
    assert_eq!((stats.deleted, stats.dead_lettered), (TOTAL as u64, dead_letters));
    assert_eq!(stats.sent - stats.deduplicated, TOTAL as u64 + dead_letters);
}

/// One delivery, between two readings of the clock, and when a delete of it had succeeded.
#[derive(Clone)]
struct Sighting {
    receive_count: u32,
    began: Instant,
    ended: Instant,
    deleted: Option<Instant>,
}

/// The timeout is so short that messages come back while their consumers are deleting them.
fn deletes_race_timeouts(kind: Kind, shards: usize) {
    const TOTAL: usize = 3_000;
    let queues = queues(kind, shards);
    let jobs = &queues.0;
    jobs.configure(|config| config.max_receives = None).unwrap();
    let log = Mutex::new(Vec::new());
    run(&queues, TOTAL, MOMENT, |began, batch| {
        let ended = Instant::now();
        for job in batch {
            let (n, receive_count) = (number(&job), job.receive_count());
            if receive_count == 1 && n.is_some_and(|n| n % 29 == 0) {
                thread::sleep(MOMENT);
            }
            let deleted = match jobs.delete(&job) {
                Err(Error::ReceiptExpired { .. }) if kind == Kind::Fifo => None,
                outcome => outcome.map(|()| Some(Instant::now())).unwrap(),
            };
            log.lock().unwrap().push((n, Sighting { receive_count, began, ended, deleted }));
        }
    });

    let mut faults = Faults::default();
    let mut histories = vec![Vec::new(); TOTAL];
    for (n, sighting) in log.into_inner().unwrap() {
        match n.and_then(|n| histories.get_mut(n)) {
            Some(history) => history.push(sighting),
            None => faults.unexpected += 1,
        }
    }
    for history in &mut histories {
        history.sort_by_key(|sighting| sighting.receive_count);
        let deleted = history.iter().filter_map(|sighting| sighting.deleted).min();
        faults.lost += usize::from(deleted.is_none());
        for (count, sighting) in (1..).zip(&*history) {
            faults.wrong_receive_count += usize::from(sighting.receive_count != count);
            faults.redelivered_after_delete +=
                usize::from(deleted.is_some_and(|deleted| deleted < sighting.began));
        }
        faults.redelivered_while_hidden +=
            history.windows(2).filter(|pair| pair[1].ended < pair[0].began + MOMENT).count();
    }
    assert_eq!(faults, Faults::default());
}

macro_rules! for_each_queue {
    ($($name:ident: $kind:ident, $shards:literal;)+) => {$(
        mod $name {
            #[test]
            fn every_message_is_accounted_for() {
                super::every_message_is_accounted_for(super::Kind::$kind, $shards);
            }

            #[test]
            fn deletes_race_timeouts() {
                super::deletes_race_timeouts(super::Kind::$kind, $shards);
            }
        }
    )+};
}

for_each_queue! {
    standard_with_one_shard: Standard, 1;
    standard_with_four_shards: Standard, 4;
    fifo_with_one_shard: Fifo, 1;
    fifo_with_four_shards: Fifo, 4;
}
