//! The deduplication ids that a FIFO queue has accepted lately.

use super::window::{Lookup, Window};
use crate::clock::Time;
use crate::config::{Config, Dedup, DedupScope};
use crate::message::{Extras, Number};

/// What two sends must share to be duplicates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity<'a> {
    id: &'a str,
    /// Empty if ids are compared across groups.
    group: &'a str,
}

impl<'a> Identity<'a> {
    /// `None` if the queue does not deduplicate.
    #[inline]
    pub(super) fn of(extras: &'a Extras, config: &Config) -> Option<Self> {
        let id = extras.dedup_id().filter(|_| config.dedup != Dedup::Off)?;
        Some(Self::new(id, extras.group()?, config.dedup_scope))
    }

    fn new(id: &'a str, group: &'a str, scope: DedupScope) -> Self {
        Self { id, group: if scope == DedupScope::Group { group } else { "" } }
    }
}

/// An accepted send.
pub(super) struct Accepted {
    pub(super) number: Number,
    /// Whether it was a dead letter arriving, whose deduplication id is its message id.
    pub(super) dead_letter: bool,
    /// The id, then the group, which is kept in case the scope changes.
    text: Box<str>,
    id_len: u8,
}

impl Accepted {
    pub(super) fn id(&self) -> &str {
        &self.text[..self.id_len.into()]
    }

    fn identity(&self, scope: DedupScope) -> Identity<'_> {
        Identity::new(self.id(), &self.text[self.id_len.into()..], scope)
    }
}

impl Window<Accepted> {
    #[inline]
    pub(super) fn search(&self, identity: Identity<'_>, scope: DedupScope) -> Lookup {
        self.look_up(identity, |accepted| accepted.identity(scope) == identity)
    }

    #[inline]
    pub(super) fn accept(&mut self, lookup: Lookup, now: Time, extras: &Extras, number: Number) {
        let (id, group) = (extras.dedup_id().unwrap_or(""), extras.group().unwrap_or(""));
        let dead_letter = extras.origin().is_some();
        let text = [id, group].concat().into();
        self.note(lookup, now, Accepted { number, dead_letter, text, id_len: id.len() as u8 });
    }

    pub(super) fn change_scope(&mut self, scope: DedupScope) {
        for (at, accepted) in std::mem::take(self).into_notes() {
            let lookup = self.search(accepted.identity(scope), scope);
            self.note(lookup, at, accepted);
        }
    }
}
