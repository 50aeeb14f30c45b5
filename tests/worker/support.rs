//! What the tests share.

pub use inqueue::*;
pub use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

pub const ZERO: Duration = Duration::ZERO;
pub const HOUR: Duration = secs(3600);
/// The real time that another thread is given. It is shorter than a long poll.
pub const PATIENCE: Duration = secs(15);

pub type Handled = Result<(), Failure>;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Waits for other threads to make `condition` true.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never came about");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until this many of a worker's parts have dealt with the time that the clock shows.
#[track_caller]
pub fn asleep(clock: &ManualClock, count: usize) {
    assert!(clock.wait_for_waiters(count, PATIENCE));
}

pub fn standard(clock: impl Into<Clock>) -> Queue {
    Queue::builder("jobs").clock(clock).build().unwrap()
}

pub fn fifo(clock: impl Into<Clock>) -> FifoQueue {
    FifoQueue::builder("jobs.fifo").clock(clock).dedup(Dedup::Off).build().unwrap()
}

/// Gives `queue` a dead-letter queue, and returns that.
pub fn with_dead_letters(queue: &AnyQueue, max_receives: u32) -> AnyQueue {
    let failed: AnyQueue = match queue.is_fifo() {
        true => FifoQueue::builder("failed.fifo").clock(queue.clock()).build().unwrap().into(),
        false => Queue::builder("failed").clock(queue.clock()).build().unwrap().into(),
    };
    queue.set_dead_letter_queue(&failed, max_receives).unwrap();
    failed
}

pub fn send_numbers(queue: &Queue, count: usize) {
    (0..count).for_each(|number| _ = queue.send(number.to_string()).unwrap());
}

pub fn bodies(queue: &AnyQueue) -> Vec<String> {
    queue.peek(usize::MAX).iter().map(|message| message.text().unwrap().into()).collect()
}

pub fn text(job: &Job) -> String {
    job.text().unwrap().into()
}

/// A list that handlers on any thread add to.
pub struct Log<T = String>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    /// One to keep and one to move into a handler.
    pub fn pair() -> (Self, Self) {
        let list = Arc::new(Mutex::new(Vec::new()));
        (Self(list.clone()), Self(list))
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// Stops each job inside its handler, until the test says how it ends.
pub struct Gate(Receiver<Running>);

pub struct Running {
    pub job: Job,
    reply: Sender<Handled>,
}

impl Gate {
    pub fn new() -> (Self, impl Fn(&Job) -> Handled + Send + Sync + Clone + 'static) {
        let (arrive, arrivals) = crossbeam_channel::unbounded();
        let handler = move |job: &Job| {
            let (reply, replies) = crossbeam_channel::bounded(1);
            let _ = arrive.send(Running { job: job.clone(), reply });
            replies.recv().unwrap_or(Ok(()))
        };
        (Self(arrivals), handler)
    }

    #[track_caller]
    pub fn next(&self) -> Running {
        self.0.recv_timeout(PATIENCE).expect("a job should start")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Running {
    pub fn end(self, result: Handled) {
        self.reply.send(result).unwrap();
    }
}
