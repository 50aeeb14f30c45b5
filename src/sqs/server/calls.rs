//! The log of protocol calls.

use super::faults::AnyAction;
use crate::sqs::protocol::error::ApiError;
use crate::util::text::excerpt;
use compact_str::CompactString;
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

/// The number of calls that a report lists. They are kept whatever the history limit is.
pub(super) const RECENT_CALLS: usize = 20;

/// The number of distinct failures, and of distinct notes, that are kept for a report.
const MAX_DISTINCT: usize = 50;

/// A protocol call that has ended, as listed by [`Sqs::calls`](crate::sqs::Sqs::calls).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub(super) action: AnyAction,
    pub(super) queue: Option<CompactString>,
    pub(super) error: Option<&'static str>,
    pub(super) ending: Ending,
}

/// What became of a call's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Replied,
    ReplyLost,
    Cancelled,
}

impl Call {
    /// Returns the action's name, such as `SendMessage`.
    pub fn action(&self) -> &str {
        self.action.name()
    }

    /// Returns the name of the queue that the call named, whether or not it exists. For an SNS call
    /// it is the name of the topic.
    pub fn queue(&self) -> Option<&str> {
        self.queue.as_deref()
    }

    /// Returns the error code that the SDK reports, if the call was refused. A batch with failed
    /// entries is not refused.
    pub fn error(&self) -> Option<&str> {
        self.error
    }

    /// Returns `true` if a scripted fault dropped the reply.
    pub fn reply_lost(&self) -> bool {
        self.ending == Ending::ReplyLost
    }

    /// Returns `true` if the caller gave up before the reply, as on an abandoned long poll.
    pub fn cancelled(&self) -> bool {
        self.ending == Ending::Cancelled
    }
}

/// One kind of failure. Its first message stands for all of them.
#[derive(Clone)]
pub(super) struct Failure {
    pub(super) call: Call,
    pub(super) is_entry: bool,
    pub(super) message: String,
}

/// Counts how often each item occurred. Once it is full, a new item replaces the oldest.
#[derive(Clone)]
pub(super) struct Tally<T>(pub(super) VecDeque<(T, u64)>);

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Tally<T> {
    fn add(&mut self, item: T, is_same: impl Fn(&T, &T) -> bool) {
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| is_same(known, &item)) {
            *count += 1;
            return;
        }
        if self.0.len() == MAX_DISTINCT {
            self.0.pop_front();
        }
        self.0.push_back((item, 1));
    }
}

#[derive(Default)]
pub(super) struct Entries {
    /// The latest calls, oldest first.
    pub(super) calls: VecDeque<Call>,
    /// The number of calls, including those no longer listed.
    pub(super) total: usize,
    pub(super) failures: Tally<Failure>,
    pub(super) notes: Tally<String>,
}

pub(crate) struct CallLog {
    pub(super) limit: usize,
    entries: Mutex<Entries>,
    /// How often the log has been cleared. Written under the lock.
    generation: AtomicU64,
}

impl CallLog {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, entries: Mutex::default(), generation: AtomicU64::new(0) }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock()
    }

    /// Empties the log. Calls that are still open will not be logged.
    pub(super) fn clear(&self) {
        let mut entries = self.lock();
        self.generation.fetch_add(1, Ordering::Relaxed);
        *entries = Entries::default();
    }

    /// Starts a call. It is logged when the returned value is dropped.
    pub(super) fn begin(&self, action: impl Into<AnyAction>) -> OpenCall<'_> {
        let (action, ending) = (action.into(), Ending::Cancelled);
        let generation = self.generation.load(Ordering::Relaxed);
        OpenCall { log: self, generation, call: Call { action, queue: None, error: None, ending } }
    }

    /// Adds an explanation to the report, for a cause that the reply to the caller cannot give.
    pub(crate) fn note(&self, text: String) {
        self.lock().notes.add(text, String::eq);
    }

    /// Adds a failed entry of a batch on `queue` to the report.
    pub(crate) fn entry_failed(&self, action: AnyAction, queue: Option<&str>, error: &ApiError) {
        let (queue, ending) = (queue.map(Into::into), Ending::Replied);
        self.failed(Call { action, queue, error: Some(error.kind.code), ending }, true, error);
    }

    fn failed(&self, call: Call, is_entry: bool, error: &ApiError) {
        let failure = Failure { call, is_entry, message: error.message.clone() };
        self.lock().failures.add(failure, |a, b| (&a.call, a.is_entry) == (&b.call, b.is_entry));
    }
}

/// A call in progress. Unless it is [finished](Self::finish), it is logged as cancelled.
pub(super) struct OpenCall<'a> {
    log: &'a CallLog,
    generation: u64,
    pub(super) call: Call,
}

impl OpenCall<'_> {
    /// Returns `false` if the service has been reset since the call began.
    pub(super) fn is_current(&self) -> bool {
        self.generation == self.log.generation.load(Ordering::Relaxed)
    }

    pub(super) fn set_queue(&mut self, name: Option<&str>) {
        // Only a name that no queue or topic can have is long enough to need shortening.
        let max = if let AnyAction::Sns(_) = self.call.action { 256 } else { 80 };
        let shorten =
            |name: &str| if name.len() > max { excerpt(name).into() } else { name.into() };
        self.call.queue = name.map(shorten);
    }

    pub(super) fn finish(mut self, error: Option<&ApiError>, ending: Ending) {
        (self.call.error, self.call.ending) = (error.map(|error| error.kind.code), ending);
        if let Some(error) = error.filter(|_| self.is_current()) {
            self.log.failed(self.call.clone(), false, error);
        }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut entries = self.log.lock();
        if !self.is_current() {
            return;
        }
        entries.total = entries.total.saturating_add(1);
        entries.calls.push_back(Call { queue: self.call.queue.take(), ..self.call });
        // An incomplete list is of no use to an assertion, so keep only what a report shows.
        if entries.total > self.log.limit && entries.calls.len() > RECENT_CALLS {
            let excess = entries.calls.len() - RECENT_CALLS;
            entries.calls.drain(..excess);
            entries.calls.shrink_to(2 * RECENT_CALLS);
        }
    }
}
