//! A map whose entries expire in insertion order, such as a deduplication window.

use super::index::{Digest, Index};
use super::ring::Ring;
use crate::clock::Time;
use std::hash::Hash;

pub(crate) struct ExpiringMap<T> {
    log: Ring<Item<T>>,
    /// The position of the first entry in `log`. Positions wrap around at `u32::MAX`.
    start: u32,
    /// The position of each key's newest entry.
    latest: Index<u32>,
}

struct Item<T> {
    at: Time,
    digest: Digest,
    value: T,
}

impl<T> Default for ExpiringMap<T> {
    fn default() -> Self {
        Self { log: Ring::default(), start: 0, latest: Index::default() }
    }
}

/// The result of a lookup. An insert takes it, so that the key is hashed only once.
pub(crate) struct Lookup {
    digest: Digest,
    position: Option<u32>,
}

impl<T> ExpiringMap<T> {
    #[inline]
    pub(crate) fn lookup(&self, key: impl Hash, has_key: impl Fn(&T) -> bool) -> Lookup {
        let digest = self.latest.digest(key);
        Lookup { digest, position: self.latest.find(digest, |at| has_key(self.value(at))) }
    }

    #[inline]
    pub(crate) fn get(&self, lookup: &Lookup) -> Option<&T> {
        lookup.position.map(|position| self.value(position))
    }

    /// Inserts an entry. An older entry with the same key can no longer be looked up, but stays in
    /// the log until it expires.
    #[inline]
    pub(crate) fn insert(&mut self, lookup: Lookup, at: Time, value: T) {
        let Lookup { digest, position } = lookup;
        if let Some(superseded) = position {
            self.latest.remove(digest, superseded);
        }
        self.latest.insert(digest, self.start.wrapping_add(self.log.len() as u32));
        self.log.push_back(Item { at, digest, value });
    }

    /// Removes the oldest entries for as long as `is_old` is true of their insertion time.
    #[inline(always)]
    pub(crate) fn remove_expired(&mut self, is_old: impl Fn(Time) -> bool) {
        while self.log.front().is_some_and(|item| is_old(item.at)) {
            self.remove_oldest();
        }
    }

    #[inline(never)]
    fn remove_oldest(&mut self) {
        if let Some(item) = self.log.pop_front() {
            self.latest.remove(item.digest, self.start);
            self.start = self.start.wrapping_add(1);
        }
    }

    /// Consumes the map, and yields its entries oldest first.
    pub(crate) fn into_entries(mut self) -> impl Iterator<Item = (Time, T)> {
        std::iter::from_fn(move || self.log.pop_front()).map(|item| (item.at, item.value))
    }

    pub(crate) fn len(&self) -> usize {
        self.log.len()
    }

    pub(crate) fn last(&self) -> Option<(Time, &T)> {
        let item = &self.log[self.log.len().checked_sub(1)?];
        Some((item.at, &item.value))
    }

    /// Iterates over the entries that follow those for which `early` is true. Every early entry
    /// must precede all the others.
    pub(crate) fn skip(&self, early: impl Fn(&T) -> bool) -> impl Iterator<Item = (Time, &T)> {
        self.log.skip_sorted(move |item| early(&item.value)).map(|item| (item.at, &item.value))
    }

    fn value(&self, position: u32) -> &T {
        &self.log[position.wrapping_sub(self.start) as usize].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    #[test]
    fn lookups_find_the_newest_entry_that_has_not_expired() {
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Values are pairs of a key and a step. Positions wrap around part of the way through.
            let mut map =
                ExpiringMap::<(u32, u64)> { start: u32::MAX - 1_000, ..ExpiringMap::default() };
            let mut model = VecDeque::<(Time, (u32, u64))>::new();
            for step in 0..4_000u64 {
                let key = rng.u32(..300);
                let found = map.lookup(key, |value| value.0 == key);
                let newest = model.iter().map(|(_, value)| value).rfind(|value| value.0 == key);
                assert_eq!(map.get(&found), newest, "seed {seed}");

                if rng.u32(..300) == 0 {
                    let cutoff = Time(step.saturating_sub(rng.u64(..1_000)));
                    map.remove_expired(|at| at < cutoff);
                    model.retain(|&(at, _)| at >= cutoff);

                    let skipped = rng.u64(cutoff.0..=step);
                    let later = model.iter().filter(|(_, value)| value.1 >= skipped);
                    let later = later.map(|(at, value)| (*at, value));
                    assert!(map.skip(|value| value.1 < skipped).eq(later), "seed {seed}");
                } else {
                    map.insert(found, Time(step), (key, step));
                    model.push_back((Time(step), (key, step)));
                }
                assert_eq!(map.len(), model.len(), "seed {seed}");
                assert_eq!(map.last(), model.back().map(|(at, value)| (*at, value)), "seed {seed}");
            }
            assert!(map.into_entries().eq(model), "seed {seed}");
        }
    }
}
