//! The ways in which real SQS is less than a perfect queue, for a test to switch on.

#[cfg(feature = "tokio")]
mod abandoned_polls;
mod engine;
mod injector;
mod shard;

pub(crate) use injector::{Injector, ScriptedFault};

use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};

/// A kind of call that a [scripted fault](crate::AnyQueue#scripted-faults) can strike. Each
/// includes its batch, waiting and async forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueCall {
    /// `send`.
    Send,
    /// `receive`, though not through `iter` or `stream`.
    Receive,
    /// `delete`.
    Delete,
    /// `change_visibility`.
    ChangeVisibility,
}

/// Which of SQS's imperfections a queue imitates, and how often.
///
/// A consumer that passes only on a perfect queue fails in production. Each fault here is
/// something that SQS is allowed to do, so none breaks a FIFO queue's order or delivers its
/// messages twice. A probability runs from 0 (never) to 1 (always).
///
/// The same seed, queue name and sequence of calls give the same faults.
///
/// ```
/// use inqueue::{Faults, Queue};
///
/// let jobs = Queue::builder("jobs").faults(Faults::seeded(7).duplicates(1.0)).build()?;
/// let sent = jobs.send("charge the card")?;
///
/// jobs.delete(&jobs.receive()?.unwrap())?;
/// assert_eq!(jobs.receive()?.unwrap().id(), sent.id()); // again, though it was deleted
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Faults {
    pub(crate) seed: u64,
    pub(crate) duplicates: f64,
    pub(crate) reordering: f64,
    pub(crate) short_polls: f64,
    pub(crate) stale_deletes: f64,
    pub(crate) swallowed_polls: f64,
    pub(crate) fifo_throttling: bool,
}

impl Faults {
    /// A perfect queue, which is the default.
    pub fn none() -> Self {
        Self::default()
    }

    /// No faults yet, and the seed for those that are added.
    pub fn seeded(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// What every consumer should survive, far more often than SQS does it: duplicates at
    /// 0.1, reordering at 0.25, short polls at 0.25, and stale deletes and swallowed polls at
    /// 0.5. Throttling stays off.
    pub fn usual(seed: u64) -> Self {
        let faults = Self::seeded(seed).duplicates(0.1).reordering(0.25).short_polls(0.25);
        faults.stale_deletes(0.5).swallowed_polls(0.5)
    }

    /// How likely a standard queue is to make a second copy of a message as it first delivers
    /// it. The copy has the same id, is visible at once, and must be deleted separately.
    pub fn duplicates(mut self, probability: f64) -> Self {
        self.duplicates = probability;
        self
    }

    /// How likely a receive is to pass over the first few messages, and take them last or
    /// leave them. A FIFO queue passes over whole groups.
    pub fn reordering(mut self, probability: f64) -> Self {
        self.reordering = probability;
        self
    }

    /// How likely a receive that does not wait is to return fewer messages than it asked for,
    /// or none, though more are available.
    pub fn short_polls(mut self, probability: f64) -> Self {
        self.short_polls = probability;
        self
    }

    /// How likely a standard queue is to keep a message, and still report success, when it is
    /// deleted with a receipt from before its latest receive.
    pub fn stale_deletes(mut self, probability: f64) -> Self {
        self.stale_deletes = probability;
        self
    }

    /// How likely an async long poll is to stay open when its future is dropped, as a request
    /// does on SQS's side. Messages that are sent in the rest of its wait are then received by
    /// nobody, and stay hidden until their visibility timeout ends.
    pub fn swallowed_polls(mut self, probability: f64) -> Self {
        self.swallowed_polls = probability;
        self
    }

    /// Whether a FIFO queue refuses calls beyond 300 a second, for each of send, receive and
    /// delete, with [`Error::Throttled`](crate::Error::Throttled). A batch is one call, and
    /// `iter` and `stream` are not counted.
    ///
    /// A queue that the SQS protocol has put in high-throughput mode takes 70,000 calls of each
    /// kind, and 300 sends to each group.
    pub fn fifo_throttling(mut self, on: bool) -> Self {
        self.fifo_throttling = on;
        self
    }

    pub(crate) fn any(&self) -> bool {
        *self != Self::seeded(self.seed)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { duplicates, reordering, short_polls, stale_deletes, swallowed_polls, .. } =
            *self;
        let probability = [duplicates, reordering, short_polls, stale_deletes, swallowed_polls];
        match probability.into_iter().find(|probability| !(0.0..=1.0).contains(probability)) {
            Some(probability) => {
                Err(out_of_range(Quantity::Probability, probability, "from 0 to 1"))
            }
            None => Ok(()),
        }
    }
}
