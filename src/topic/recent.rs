//! Deduplication for a FIFO topic's subscribers that do none of their own.

use crate::clock::Time;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

const WINDOW: Duration = Duration::from_secs(5 * 60);

/// The deduplication ids that one queue was sent in the last five minutes.
#[derive(Default)]
pub(super) struct Recent {
    ids: HashSet<Arc<str>>,
    expiries: VecDeque<(Time, Arc<str>)>,
}

impl Recent {
    pub(super) fn contains(&mut self, id: &str, now: Time) -> bool {
        while let Some((_, old)) = self.expiries.front().filter(|(expiry, _)| *expiry <= now) {
            self.ids.remove(old);
            self.expiries.pop_front();
        }
        self.ids.contains(id)
    }

    pub(super) fn note(&mut self, id: &str, now: Time) {
        let id: Arc<str> = id.into();
        self.ids.insert(id.clone());
        self.expiries.push_back((now.plus(WINDOW), id));
    }
}
