//! A hash index that stores only small values, such as slab keys, and the hashes of their keys.
//!
//! The keys are stored elsewhere, so a lookup takes a closure that compares them.

use hashbrown::HashTable;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::mem;

/// At this length the index splits into [`TABLES`] tables. Each then resizes independently, so no
/// insert rehashes the whole index.
const SPLIT_AT: usize = 4096;
const TABLES: usize = 256;

/// How many entries [`Index::recent`] holds.
const RECENT: usize = 8;

/// A key's hash. It is stored with the value, so that rehashing never reads a key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest(u32);

impl Digest {
    /// For a key that is already hashed, and that no outside input can choose.
    pub(crate) fn from_hash(hash: u64) -> Self {
        Self(hash as u32)
    }

    /// Expands the digest to the 64-bit hash that `HashTable` expects. The low bits select the
    /// table and are the same throughout it, so they are rotated out of the way first.
    #[inline]
    fn spread(self) -> u64 {
        u64::from(self.0.rotate_right(TABLES.ilog2())).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

pub(crate) struct Index<V> {
    /// The newest entries, which move to the tables together. A nearly empty index then never
    /// touches a table, and in a large one the cache misses of several inserts overlap.
    recent: Vec<(Digest, V)>,
    /// One table before the split, and [`TABLES`] after it.
    tables: Vec<HashTable<(Digest, V)>>,
    /// The number of entries in the tables.
    len: usize,
    /// Randomly keyed to resist hash flooding, since group names and deduplication ids often come
    /// from outside the program.
    hasher: RandomState,
}

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self {
            recent: Vec::new(),
            tables: vec![HashTable::new()],
            len: 0,
            hasher: RandomState::new(),
        }
    }
}

impl<V: Copy + PartialEq> Index<V> {
    #[inline]
    pub(crate) fn digest(&self, key: impl Hash) -> Digest {
        Digest(self.hasher.hash_one(key) as u32)
    }

    /// A faster [`digest`](Self::digest), for an index whose keys are all single strings.
    #[inline]
    pub(crate) fn digest_text(&self, key: &str) -> Digest {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.as_bytes());
        Digest(hasher.finish() as u32)
    }

    #[inline]
    pub(crate) fn find(&self, digest: Digest, has_key: impl Fn(V) -> bool) -> Option<V> {
        let matches = |&(other, value): &(Digest, V)| other == digest && has_key(value);
        let table = (self.len > 0).then(|| &self.tables[self.table_of(digest)]);
        let found = table.and_then(|table| table.find(digest.spread(), matches));
        found.or_else(|| self.recent.iter().find(|entry| matches(entry))).map(|&(_, value)| value)
    }

    /// Inserts a value. The caller must know that its key is not already in the index.
    #[inline]
    pub(crate) fn insert(&mut self, digest: Digest, value: V) {
        if self.recent.len() == RECENT {
            self.flush_recent();
        }
        self.recent.push((digest, value));
    }

    /// Removes a value if it is present.
    #[inline]
    pub(crate) fn remove(&mut self, digest: Digest, value: V) {
        match self.recent.iter().position(|&(_, other)| other == value) {
            Some(index) if index + 1 == self.recent.len() => self.recent.truncate(index),
            Some(index) => _ = self.recent.swap_remove(index),
            None => self.remove_from_table(digest, value),
        }
    }

    #[inline(never)]
    fn flush_recent(&mut self) {
        if self.len >= SPLIT_AT && self.tables.len() == 1 {
            self.split();
        }
        self.len += self.recent.len();
        while let Some((digest, value)) = self.recent.pop() {
            self.place(digest, value);
        }
    }

    /// Also shrinks the table if it is mostly empty.
    fn remove_from_table(&mut self, digest: Digest, value: V) {
        let table = self.table_of(digest);
        let table = &mut self.tables[table];
        let Ok(entry) = table.find_entry(digest.spread(), |&(_, other)| other == value) else {
            return;
        };
        entry.remove();
        if table.capacity() > 8 * (table.len() + 8) {
            table.shrink_to(2 * table.len(), |(digest, _)| digest.spread());
        }
        self.len -= 1;
        if self.len == 0 && self.tables.len() > 1 {
            self.tables = vec![HashTable::new()];
        }
    }

    #[inline]
    fn table_of(&self, digest: Digest) -> usize {
        digest.0 as usize & (self.tables.len() - 1)
    }

    #[inline]
    fn place(&mut self, digest: Digest, value: V) {
        let table = self.table_of(digest);
        self.tables[table].insert_unique(digest.spread(), (digest, value), |(d, _)| d.spread());
    }

    #[cold]
    fn split(&mut self) {
        let whole = mem::replace(&mut self.tables, vec![HashTable::new(); TABLES]);
        for (digest, value) in whole.into_iter().flatten() {
            self.place(digest, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    /// Each value is its own key. The digests are fixed so that a seed is repeatable, and four keys
    /// share each one so that lookups meet collisions.
    fn digest(key: u32) -> Digest {
        Digest((key / 4).wrapping_mul(0x9e37_79b9))
    }

    #[test]
    fn an_index_agrees_with_a_hash_set_across_splits() {
        const KEYS: u32 = 2 * SPLIT_AT as u32;
        for seed in 0..4 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut index, mut model) = (Index::default(), HashSet::new());
            for _ in 0..2 {
                for _ in 0..3 * KEYS {
                    let key = rng.u32(..KEYS);
                    let found = index.find(digest(key), |value| value == key);
                    assert_eq!(found, model.get(&key).copied(), "seed {seed}");
                    if rng.u32(..5) == 0 {
                        index.remove(digest(key), key);
                        model.remove(&key);
                    } else if model.insert(key) {
                        index.insert(digest(key), key);
                    }
                    assert_eq!(index.len + index.recent.len(), model.len(), "seed {seed}");
                }
                assert_eq!(index.tables.len(), TABLES, "seed {seed}");

                for key in 0..KEYS {
                    let found = index.find(digest(key), |value| value == key);
                    assert_eq!(found, model.take(&key), "seed {seed}");
                    index.remove(digest(key), key);
                }
                assert_eq!((index.len, index.tables.len()), (0, 1), "seed {seed}");
            }
        }
    }
}
