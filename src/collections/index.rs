//! A hash index of values whose keys are stored elsewhere.

use hashbrown::HashTable;
use std::hash::{BuildHasher, Hash, RandomState};
use std::mem;

/// An index this large splits into [`TABLES`] tables, which then rehash one at a time.
const SPLIT_AT: usize = 4096;
const TABLES: usize = 256;

/// A key's hash. It is stored with the value, so that rehashing never reads a key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest(u32);

impl Digest {
    /// Widens the bits that did not choose the table to the 64 that a table expects.
    #[inline]
    fn spread(self) -> u64 {
        u64::from(self.0.rotate_right(TABLES.ilog2())).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

pub(crate) struct Index<V> {
    /// One table, or [`TABLES`].
    tables: Vec<HashTable<(Digest, V)>>,
    len: usize,
    /// Keyed, since group names and deduplication ids often come from outside the program.
    hasher: RandomState,
}

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self { tables: vec![HashTable::new()], len: 0, hasher: RandomState::new() }
    }
}

impl<V: Copy + PartialEq> Index<V> {
    #[inline]
    pub(crate) fn digest(&self, key: impl Hash) -> Digest {
        Digest(self.hasher.hash_one(key) as u32)
    }

    #[inline]
    pub(crate) fn find(&self, digest: Digest, has_key: impl Fn(V) -> bool) -> Option<V> {
        self.tables[self.table_of(digest)]
            .find(digest.spread(), |&(other, value)| other == digest && has_key(value))
            .map(|&(_, value)| value)
    }

    /// Adds a value whose key is not in the index.
    #[inline]
    pub(crate) fn insert(&mut self, digest: Digest, value: V) {
        if self.len == SPLIT_AT && self.tables.len() == 1 {
            self.split();
        }
        self.len += 1;
        self.place(digest, value);
    }

    /// Removes a value, if it is there.
    #[inline]
    pub(crate) fn remove(&mut self, digest: Digest, value: V) {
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
