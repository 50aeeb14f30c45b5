//! Deduplication for a FIFO topic's subscribers that do none of their own, now or for a time.

use crate::clock::Time;
use crate::collections::{Lookup, Window};
use crate::limits::DEFAULT_DEDUP_WINDOW;
use compact_str::CompactString;

/// The deduplication ids that one queue was sent in the last five minutes.
#[derive(Default)]
pub(super) struct Recent(Window<Noted>);

struct Noted {
    id: CompactString,
    /// Whether the queue was deduplicating, and so has its own record of the id.
    queue_dedups: bool,
}

impl Recent {
    /// Whether `id` is a repeat that the queue would not recognise. One that it would is left to
    /// the queue's own window and scope.
    pub(super) fn is_repeat(&mut self, id: &str, now: Time, queue_dedups: bool) -> bool {
        self.0.forget(|at| at.plus(DEFAULT_DEDUP_WINDOW) <= now);
        self.0.get(&self.look_up(id)).is_some_and(|noted| !(noted.queue_dedups && queue_dedups))
    }

    pub(super) fn note(&mut self, id: &str, now: Time, queue_dedups: bool) {
        self.0.note(self.look_up(id), now, Noted { id: id.into(), queue_dedups });
    }

    fn look_up(&self, id: &str) -> Lookup {
        self.0.look_up(id, |noted| noted.id == id)
    }
}
