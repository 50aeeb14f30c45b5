//! The deduplication ids that a FIFO queue has accepted lately.

use super::change::Note;
use crate::clock::Time;
use crate::config::{Config, Dedup, DedupScope};
use crate::message::{Extras, Number};
use crate::util::collections::{Lookup, Window};
use compact_str::CompactString;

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
    text: CompactString,
    id_len: u8,
}

impl Accepted {
    pub(super) fn id(&self) -> &str {
        &self.text[..self.id_len.into()]
    }

    #[inline]
    fn new(number: Number, id: &str, group: &str, dead_letter: bool) -> Self {
        let mut text = CompactString::with_capacity(id.len() + group.len());
        text.extend([id, group]);
        Self { number, dead_letter, text, id_len: id.len() as u8 }
    }

    fn group(&self) -> &str {
        &self.text[self.id_len.into()..]
    }

    fn identity(&self, scope: DedupScope) -> Identity<'_> {
        Identity::new(self.id(), self.group(), scope)
    }

    fn as_note((at, accepted): (Time, &Self)) -> Note<&str> {
        let Self { number, dead_letter, .. } = *accepted;
        Note { number, at, id: accepted.id(), group: accepted.group(), dead_letter }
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
        self.note(lookup, now, Accepted::new(number, id, group, extras.origin().is_some()));
    }

    pub(super) fn newest(&self) -> Option<Note<&str>> {
        self.last().map(Accepted::as_note)
    }

    /// The sends with higher numbers, in order.
    pub(super) fn after(&self, number: Number) -> impl Iterator<Item = Note<&str>> {
        self.skip(move |accepted| accepted.number <= number).map(Accepted::as_note)
    }

    #[cfg(feature = "durable")]
    pub(super) fn restore(&mut self, note: Note<Box<str>>, scope: DedupScope) {
        let accepted = Accepted::new(note.number, &note.id, &note.group, note.dead_letter);
        self.note(self.search(accepted.identity(scope), scope), note.at, accepted);
    }

    pub(super) fn change_scope(&mut self, scope: DedupScope) {
        for (at, accepted) in std::mem::take(self).into_notes() {
            let lookup = self.search(accepted.identity(scope), scope);
            self.note(lookup, at, accepted);
        }
    }
}
