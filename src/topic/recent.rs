//! Deduplication for a FIFO topic's subscribers that do none of their own.

use crate::clock::Time;
use crate::collections::{Lookup, Window};
use crate::limits::DEFAULT_DEDUP_WINDOW;
use compact_str::CompactString;

/// The deduplication ids that one queue was sent in the last five minutes.
#[derive(Default)]
pub(super) struct Recent(Window<CompactString>);

impl Recent {
    pub(super) fn contains(&mut self, id: &str, now: Time) -> bool {
        self.0.forget(|at| at.plus(DEFAULT_DEDUP_WINDOW) <= now);
        self.0.get(&self.look_up(id)).is_some()
    }

    pub(super) fn note(&mut self, id: &str, now: Time) {
        self.0.note(self.look_up(id), now, id.into());
    }

    fn look_up(&self, id: &str) -> Lookup {
        self.0.look_up(id, |noted| noted == id)
    }
}
