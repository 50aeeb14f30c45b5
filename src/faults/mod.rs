//! Fault injection: lets a test enable the duplicates, reordering and failures of real SQS.

#[cfg(feature = "tokio")]
mod abandoned_polls;
mod engine;
mod injector;
mod shard;

pub(crate) use injector::{Injector, ScriptedFault};

use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};

/// A kind of call that a [scripted fault](crate::AnyQueue#scripted-faults) can apply to. Each kind
/// includes its batch, waiting and async variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueCall {
    /// `send`.
    Send,
    /// `receive`. This excludes `iter` and `stream`.
    Receive,
    /// `delete`.
    Delete,
    /// `change_visibility`.
    ChangeVisibility,
}

/// The SQS faults that a queue simulates, and how often.
///
/// Use these to test that a consumer handles what SQS does in production. Every fault is behaviour
/// that SQS permits, so none breaks a FIFO queue's order or duplicates its messages. Probabilities
/// range from 0 (never) to 1 (always).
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
    /// No faults. This is the default.
    pub fn none() -> Self {
        Self::default()
    }

    /// Starts with no faults, and sets the random seed for those that are added.
    pub fn seeded(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// The faults that every consumer should tolerate, at much higher rates than in SQS: duplicates
    /// at 0.1, reordering and short polls at 0.25, and stale deletes and swallowed polls at 0.5.
    /// Throttling stays off.
    pub fn usual(seed: u64) -> Self {
        let faults = Self::seeded(seed).duplicates(0.1).reordering(0.25).short_polls(0.25);
        faults.stale_deletes(0.5).swallowed_polls(0.5)
    }

    /// Sets the probability that a standard queue duplicates a message on its first delivery. The
    /// copy has the same id, is visible immediately, and must be deleted separately.
    pub fn duplicates(mut self, probability: f64) -> Self {
        self.duplicates = probability;
        self
    }

    /// Sets the probability that a receive skips the first few messages, and returns them last or
    /// not at all. A FIFO queue skips whole groups.
    pub fn reordering(mut self, probability: f64) -> Self {
        self.reordering = probability;
        self
    }

    /// Sets the probability that a receive with no wait returns fewer messages than requested, or
    /// none, even though more are available.
    pub fn short_polls(mut self, probability: f64) -> Self {
        self.short_polls = probability;
        self
    }

    /// Sets the probability that a standard queue reports success but keeps the message, when it is
    /// deleted with a receipt handle from before its latest receive.
    pub fn stale_deletes(mut self, probability: f64) -> Self {
        self.stale_deletes = probability;
        self
    }

    /// Sets the probability that an async long poll stays open after its future is dropped, as a
    /// request does on SQS's servers. Messages sent during the rest of its wait are received and
    /// never returned to a caller, so they stay hidden until their visibility timeout ends.
    pub fn swallowed_polls(mut self, probability: f64) -> Self {
        self.swallowed_polls = probability;
        self
    }

    /// Sets whether a FIFO queue rejects more than 300 calls per second with
    /// [`Error::Throttled`](crate::Error::Throttled). Sends, receives and deletes are counted
    /// separately. A batch counts as one call, and `iter` and `stream` are not counted.
    ///
    /// A queue that was put in high-throughput mode through the SQS protocol allows 70,000 calls of
    /// each kind per second, and 300 sends per second to each group.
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
