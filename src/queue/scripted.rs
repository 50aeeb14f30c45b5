//! Faults that a test orders one at a time.

use super::any::AnyQueue;
use super::injector::Cue;
use crate::faults::QueueCall;

/// # Scripted faults
///
/// Each strikes once, as [`Error::Injected`](crate::Error::Injected), and they strike in the
/// order given. [`set_faults`](Self::set_faults) cancels any that have not.
///
/// ```
/// use inqueue::{Queue, QueueCall};
///
/// let jobs = Queue::new("jobs")?;
/// jobs.lose_next_reply(QueueCall::Send);
/// jobs.send("charge the card").or_else(|_| jobs.send("charge the card"))?;
/// assert_eq!(jobs.stats().visible, 2);
/// # inqueue::Result::<()>::Ok(())
/// ```
impl AnyQueue {
    /// Makes the next call of this kind fail, and do nothing.
    pub fn fail_next(&self, call: QueueCall) {
        self.engine.injector.script(call, Cue::Fail);
    }

    /// Makes the entry at `index` fail, in the next batch of this kind that has one. The other
    /// entries go ahead, except in a send, which stores all or nothing. A receive has no entries.
    pub fn fail_next_entry(&self, call: QueueCall, index: usize) {
        self.engine.injector.script(call, Cue::FailEntry(index));
    }

    /// Makes the next call of this kind that succeeds report failure. For a receive, that is
    /// the next one that takes a message, which stays hidden until its timeout ends.
    pub fn lose_next_reply(&self, call: QueueCall) {
        self.engine.injector.script(call, Cue::LoseReply);
    }
}
