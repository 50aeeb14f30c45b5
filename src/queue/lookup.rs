//! Finding, listing, removing and redriving particular messages.

use super::any::AnyQueue;
use crate::engine::Scanner;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::message::{MessageId, Peeked};
use crate::shard::Found;
use std::iter::FusedIterator;
use std::{fmt, vec};

/// # Working with particular messages
///
/// These methods look only in this queue. A message keeps its id when it is dead-lettered, so look
/// for it in the dead-letter queue too. On a durable queue they read from disk, and fail with
/// [`Error::Store`] if that fails.
impl AnyQueue {
    /// Returns the message with this id, in any state, without receiving it.
    ///
    /// The cost does not depend on the queue's length, except that the first lookup indexes the
    /// messages that are delayed, have a group, have been received or are dead letters.
    ///
    /// ```
    /// use inqueue::{Message, MessageState, Queue};
    /// use std::time::Duration;
    ///
    /// let jobs = Queue::new("jobs")?;
    /// let id = jobs.send(Message::new("remind").delay(Duration::from_secs(60)))?.id();
    /// assert_eq!(jobs.find(id)?.unwrap().state(), MessageState::Delayed);
    /// assert!(jobs.remove(id)?);
    /// assert!(jobs.find(id)?.is_none());
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn find(&self, id: MessageId) -> Result<Option<Peeked>> {
        self.engine.find(id)
    }

    /// Removes the message with this id, in any state. Returns `false` if it is not in the queue.
    ///
    /// If a worker is running the message's job, the job is interrupted as
    /// [`Lost`](crate::Interruption::Lost). A FIFO queue still remembers the deduplication id.
    pub fn remove(&self, id: MessageId) -> Result<bool> {
        self.engine.remove(id)
    }

    /// Returns an iterator over the messages in any state, in the order in which they entered the
    /// queue. With several shards, it goes through one shard after another.
    ///
    /// It holds a few hundred messages at a time, and no lock between calls, so the queue can be
    /// used meanwhile. A message that stays in the queue throughout is returned exactly once, and
    /// one that arrives after this call is not returned. A message that cannot be read yields an
    /// error, and the scan goes on.
    pub fn scan(&self) -> Scan<'_> {
        Scan { queue: self, scanner: Scanner::new(&self.engine), page: vec::IntoIter::default() }
    }

    /// Removes the messages, in any state, for which `predicate` returns `true`. Returns how many
    /// were removed.
    ///
    /// The predicate sees the messages of a [`scan`](Self::scan), and may use the queue. The call is
    /// not atomic: after an error, the messages that were already removed stay removed.
    pub fn remove_where(&self, predicate: impl FnMut(&Peeked) -> bool) -> Result<usize> {
        self.engine.remove_where(predicate)
    }

    /// Like [`redrive`](Self::redrive), but moves only the visible messages for which `predicate`
    /// returns `true`. The predicate may use the queue.
    ///
    /// A message can be taken from the middle of a FIFO group. The chosen messages of a group keep
    /// their order: if one cannot be moved, the later ones stay too.
    ///
    /// ```
    /// use inqueue::{Message, Queue};
    ///
    /// let failed = Queue::new("failed")?;
    /// let jobs = Queue::builder("jobs").dead_letter_queue(&failed, 3).build()?;
    /// for customer in ["customer-7", "customer-8"] {
    ///     jobs.send(Message::new("invoice").group(customer))?;
    ///     jobs.dead_letter(&jobs.receive()?.unwrap(), "no address")?;
    /// }
    /// assert_eq!(failed.redrive_where(|message| message.group() == Some("customer-7"))?, 1);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// Returns [`Error::RedriveIncomplete`] if some of the chosen messages could not be moved, or
    /// if a message could not be read.
    pub fn redrive_where(&self, predicate: impl FnMut(&Peeked) -> bool) -> Result<usize> {
        self.engine.redrive_where(predicate)
    }
}

/// The iterator returned by [`AnyQueue::scan`].
#[must_use = "a scan does nothing until it is iterated"]
pub struct Scan<'q> {
    queue: &'q AnyQueue,
    scanner: Scanner,
    page: vec::IntoIter<Result<Found>>,
}

impl Iterator for Scan<'_> {
    type Item = Result<Peeked>;

    fn next(&mut self) -> Option<Result<Peeked>> {
        while self.page.len() == 0 {
            self.page = self.scanner.next_page(&self.queue.engine)?.into_iter();
        }
        Some(self.page.next()?.map(|found| found.peeked))
    }
}

impl FusedIterator for Scan<'_> {}

impl fmt::Debug for Scan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("queue", self.queue).finish_non_exhaustive()
    }
}
