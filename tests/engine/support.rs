//! What the tests share: a queue of every shape, and short ways to drive it.

pub use inqueue::*;
pub use std::time::Duration;

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::mpsc;
use std::thread;

/// The smallest step of a clock.
pub const TICK: Duration = Duration::from_nanos(1);
pub const ZERO: Duration = Duration::ZERO;
pub const HOUR: Duration = secs(3600);
pub const DAY: Duration = secs(86_400);
/// The default visibility timeout.
pub const TIMEOUT: Duration = secs(30);
/// The longest wait that SQS allows.
pub const LONG: Duration = secs(20);
/// The real time that another thread is given. It is shorter than `LONG`, so a poll that was
/// never woken fails its test.
pub const PATIENCE: Duration = secs(10);
pub const TRACE: &str =
    "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1";

/// One of several calls that a test tries in turn.
pub type Call<'a, T> = &'a dyn Fn(&T) -> Result<()>;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Asserts that a call failed with an error of this pattern, whose text has each given part.
macro_rules! refused {
    ($call:expr, $error:pat $(, $part:expr)* $(,)?) => {{
        let error = $call.expect_err("the call should be refused");
        assert!(matches!(error, $error), "unexpected error: {error:?}");
        $(assert!(error.to_string().contains($part), "{:?} is missing from: {error}", $part);)*
    }};
}
pub(crate) use refused;

/// A queue on a manual clock, with a retention of 4 days. A FIFO one starts without deduplication.
#[derive(Clone)]
pub struct Rig {
    queue: AnyQueue,
    shape: Shape,
    pub clock: ManualClock,
    pub broker: Broker,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    fifo: bool,
    shards: usize,
    on_broker: bool,
}

fn each(wanted: impl Fn(Shape) -> bool, test: impl Fn(Rig)) {
    for (fifo, shards) in [(false, 1), (false, 4), (true, 1), (true, 4)] {
        let shapes = [false, true].map(|on_broker| Shape { fifo, shards, on_broker });
        for shape in shapes.into_iter().filter(|shape| wanted(*shape)) {
            println!("{shape:?}");
            let clock = ManualClock::new();
            let rig = Rig::new("jobs", shape, &clock, &Broker::builder().clock(&clock).build());
            test(rig);
        }
    }
}

/// Runs a test on both kinds of queue, with 1 shard and with 4, alone and on a broker.
pub fn each_queue(test: impl Fn(Rig)) {
    each(|_| true, test);
}

pub fn each_standard(test: impl Fn(Rig)) {
    each(|shape| !shape.fifo, test);
}

pub fn each_fifo(test: impl Fn(Rig)) {
    each(|shape| shape.fifo, test);
}

pub fn each_unsharded(test: impl Fn(Rig)) {
    each(|shape| shape.shards == 1, test);
}

pub fn each_unsharded_fifo(test: impl Fn(Rig)) {
    each(|shape| shape.fifo && shape.shards == 1, test);
}

pub fn each_on_broker(test: impl Fn(Rig)) {
    each(|shape| shape.on_broker, test);
}

impl Rig {
    fn new(stem: &str, shape: Shape, clock: &ManualClock, broker: &Broker) -> Rig {
        let queue = if shape.fifo {
            let name = format!("{stem}.fifo");
            let builder =
                if shape.on_broker { broker.fifo_queue(name) } else { FifoQueue::builder(name) };
            builder
                .clock(clock)
                .shards(shape.shards)
                .retention(4 * DAY)
                .dedup(Dedup::Off)
                .build()
                .unwrap()
                .into()
        } else {
            let builder = if shape.on_broker { broker.queue(stem) } else { Queue::builder(stem) };
            builder.clock(clock).shards(shape.shards).retention(4 * DAY).build().unwrap().into()
        };
        Rig { queue, shape, clock: clock.clone(), broker: broker.clone() }
    }

    /// Another queue of the same shape, on the same clock and broker.
    pub fn sibling(&self, stem: &str) -> Rig {
        Rig::new(stem, self.shape, &self.clock, &self.broker)
    }

    /// Likewise, but of the other kind.
    pub fn other_kind(&self) -> Rig {
        Rig::new("other", Shape { fifo: !self.shape.fifo, ..self.shape }, &self.clock, &self.broker)
    }

    /// Gives the queue a dead-letter queue, and returns that.
    pub fn failing_after(&self, max_receives: u32) -> Rig {
        let failed = self.sibling(&format!("{}-failed", self.name().trim_end_matches(".fifo")));
        self.set_dead_letter_queue(&failed, max_receives).unwrap();
        failed
    }

    #[track_caller]
    pub fn set(&self, edit: impl FnOnce(&mut Config)) {
        self.configure(edit).unwrap();
    }

    /// Has a FIFO queue deduplicate, within each group if its shards require that.
    pub fn deduplicate(&self, dedup: Dedup) {
        let scope = if self.shape.shards > 1 { DedupScope::Group } else { DedupScope::Queue };
        self.set(|c| (c.dedup, c.dedup_scope) = (dedup, scope));
    }

    pub fn pass(&self, span: Duration) {
        self.clock.advance(span);
    }

    pub fn fifo(&self) -> FifoQueue {
        self.queue.clone().try_into().unwrap()
    }

    pub fn standard(&self) -> Queue {
        self.queue.clone().try_into().unwrap()
    }

    /// Sends to either kind of queue: on a FIFO one, to the group `G`.
    pub fn send(&self, message: impl Into<Message>) -> Result<Sent> {
        if self.is_fifo() { self.fifo().send("G", message) } else { self.standard().send(message) }
    }

    pub fn send_wait(&self, message: impl Into<Message>, wait: Duration) -> Result<Sent> {
        if self.is_fifo() {
            self.fifo().send_wait("G", message, wait)
        } else {
            self.standard().send_wait(message, wait)
        }
    }

    pub fn send_batch(&self, batch: impl IntoIterator<Item: Into<Message>>) -> Result<Vec<Sent>> {
        if self.is_fifo() {
            self.fifo().send_batch(batch.into_iter().map(|message| ("G", message)))
        } else {
            self.standard().send_batch(batch)
        }
    }

    /// Sends each word as a message. `H:x` sends `x` to the group `H`.
    #[track_caller]
    pub fn put(&self, words: &str) {
        for word in words.split(' ') {
            match word.split_once(':') {
                Some((group, body)) => self.send_message(Message::new(body).group(group)),
                None => self.send(word),
            }
            .unwrap();
        }
    }

    #[track_caller]
    pub fn take(&self) -> Delivery {
        self.receive().unwrap().expect("a message should be available")
    }

    #[track_caller]
    pub fn take_n<const N: usize>(&self) -> [Delivery; N] {
        self.receive_batch(N).unwrap().try_into().expect("a full batch should be available")
    }

    /// Sends one message, and receives it.
    #[track_caller]
    pub fn hold(&self, message: impl Into<Message>) -> Delivery {
        self.send(message).unwrap();
        self.take()
    }

    /// Sends each word, receives it and moves it to the dead-letter queue.
    #[track_caller]
    pub fn reject(&self, words: &str) {
        for word in words.split(' ') {
            self.put(word);
            self.dead_letter(self.take(), "rejected").unwrap();
        }
    }

    /// Receives up to 10 messages, and returns their bodies as words.
    #[track_caller]
    pub fn words(&self) -> String {
        words(&self.receive_batch(10).unwrap())
    }

    /// How many messages are visible, in flight and delayed.
    pub fn counts(&self) -> [usize; 3] {
        let stats = self.stats();
        [stats.visible, stats.in_flight, stats.delayed]
    }

    /// Asserts that `expected` is delivered after exactly `span`, and nothing before.
    #[track_caller]
    pub fn delivers_after(&self, span: Duration, expected: &str) {
        self.pass(span - TICK);
        assert_eq!(self.words(), "", "delivered early");
        self.pass(TICK);
        assert_eq!(self.words(), expected);
    }

    /// Asserts that the queue's one message is kept for exactly `span` more.
    #[track_caller]
    pub fn expires_after(&self, span: Duration) {
        self.pass(span - TICK);
        assert_eq!(self.counts().iter().sum::<usize>(), 1, "expired early");
        self.pass(TICK);
        assert_eq!(self.counts(), [0, 0, 0]);
    }

    /// Makes a call, and asserts that it left the queue as it was.
    #[track_caller]
    pub fn unchanged<T>(&self, call: impl FnOnce() -> T) -> T {
        let state = || (self.stats(), self.config(), format!("{:?}", self.peek(100)));
        let before = state();
        let outcome = call();
        assert_eq!(state(), before);
        outcome
    }

    /// Starts a call on another thread, and returns once it sleeps.
    #[track_caller]
    pub fn blocked<T: Send + 'static>(
        &self,
        call: impl FnOnce(Rig) -> T + Send + 'static,
    ) -> Task<T> {
        let asleep = (1..).take_while(|&count| self.clock.wait_for_waiters(count, ZERO)).count();
        let rig = self.clone();
        let task = Task::start(move || call(rig));
        self.sleepers(asleep + 1);
        task
    }

    /// Starts a long poll for up to 10 messages.
    #[track_caller]
    pub fn poll(&self) -> Task<Result<String>> {
        self.blocked(|q| Ok(words(&q.receive_batch(ReceiveOptions::max(10).wait(LONG))?)))
    }

    /// Asserts that this many calls are asleep, or go back to sleep.
    #[track_caller]
    pub fn sleepers(&self, count: usize) {
        assert!(self.clock.wait_for_waiters(count, PATIENCE), "{count} calls should be waiting");
    }
}

impl Deref for Rig {
    type Target = AnyQueue;

    fn deref(&self) -> &AnyQueue {
        &self.queue
    }
}

/// A call on another thread, which fails its test instead of hanging it.
pub struct Task<T>(mpsc::Receiver<T>);

impl<T: Send + 'static> Task<T> {
    pub fn start(call: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(call()).is_ok());
        Task(receiver)
    }

    #[track_caller]
    pub fn finish(self) -> T {
        self.0.recv_timeout(PATIENCE).expect("the call should have returned")
    }
}

pub fn words(batch: &[Delivery]) -> String {
    Vec::from_iter(batch.iter().map(|delivery| delivery.text().unwrap())).join(" ")
}

/// The same words in alphabetical order, for where no order is promised.
pub fn sorted(words: &str) -> String {
    let mut words = Vec::from_iter(words.split(' '));
    words.sort_unstable();
    words.join(" ")
}

/// The entries of a batch that failed.
#[track_caller]
pub fn failures(outcome: Result<impl Debug>) -> Vec<(usize, Error)> {
    let Err(Error::Batch { failures, .. }) = outcome else { panic!("no batch error: {outcome:?}") };
    failures.into_iter().map(|failure| (failure.index, failure.error)).collect()
}

/// Every call on a receipt but `delete`, each of which needs the delivery to be current.
pub const ADJUSTMENTS: [fn(&AnyQueue, &Delivery) -> Result<()>; 3] = [
    |q, job| q.change_visibility(job, secs(5)),
    |q, job| q.release(job),
    |q, job| q.dead_letter(job, "rejected"),
];
