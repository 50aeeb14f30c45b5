//! Notes that can be looked up by key, and are forgotten oldest first.

use super::index::{Digest, Index};
use super::ring::Ring;
use crate::clock::Time;
use std::hash::Hash;

pub(crate) struct Window<T> {
    log: Ring<Note<T>>,
    /// The position of the log's front. Positions wrap.
    start: u32,
    /// The position of the latest note of each key.
    latest: Index<u32>,
}

struct Note<T> {
    at: Time,
    digest: Digest,
    value: T,
}

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self { log: Ring::default(), start: 0, latest: Index::default() }
    }
}

/// The result of a search, which lets a note be added without hashing its key again.
pub(crate) struct Lookup {
    digest: Digest,
    position: Option<u32>,
}

impl<T> Window<T> {
    #[inline]
    pub(crate) fn look_up(&self, key: impl Hash, has_key: impl Fn(&T) -> bool) -> Lookup {
        let digest = self.latest.digest(key);
        Lookup { digest, position: self.latest.find(digest, |at| has_key(self.value(at))) }
    }

    #[inline]
    pub(crate) fn get(&self, lookup: &Lookup) -> Option<&T> {
        lookup.position.map(|position| self.value(position))
    }

    /// Adds a note, which supersedes the one that `lookup` found.
    #[inline]
    pub(crate) fn note(&mut self, lookup: Lookup, at: Time, value: T) {
        let Lookup { digest, position } = lookup;
        if let Some(superseded) = position {
            self.latest.remove(digest, superseded);
        }
        self.latest.insert(digest, self.start.wrapping_add(self.log.len() as u32));
        self.log.push_back(Note { at, digest, value });
    }

    /// Drops notes from the front for as long as their time `is_old`.
    #[inline(always)]
    pub(crate) fn forget(&mut self, is_old: impl Fn(Time) -> bool) {
        while self.log.front().is_some_and(|note| is_old(note.at)) {
            self.forget_oldest();
        }
    }

    #[inline(never)]
    fn forget_oldest(&mut self) {
        if let Some(note) = self.log.pop_front() {
            self.latest.remove(note.digest, self.start);
            self.start = self.start.wrapping_add(1);
        }
    }

    /// The notes, oldest first.
    pub(crate) fn into_notes(mut self) -> impl Iterator<Item = (Time, T)> {
        std::iter::from_fn(move || self.log.pop_front()).map(|note| (note.at, note.value))
    }

    pub(crate) fn len(&self) -> usize {
        self.log.len()
    }

    pub(crate) fn last(&self) -> Option<(Time, &T)> {
        let note = &self.log[self.log.len().checked_sub(1)?];
        Some((note.at, &note.value))
    }

    /// The notes after those that are `early`, all of which must come first.
    pub(crate) fn skip(&self, early: impl Fn(&T) -> bool) -> impl Iterator<Item = (Time, &T)> {
        self.log.skip_sorted(move |note| early(&note.value)).map(|note| (note.at, &note.value))
    }

    fn value(&self, position: u32) -> &T {
        &self.log[position.wrapping_sub(self.start) as usize].value
    }
}
