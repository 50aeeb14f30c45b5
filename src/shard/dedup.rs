//! The deduplication window: the ids that a FIFO queue has recently accepted.

use super::persist::DedupRecord;
use crate::clock::Time;
use crate::config::{Config, Dedup, DedupScope};
use crate::message::{Metadata, SeqNo};
use crate::util::collections::{ExpiringMap, Lookup};
use compact_str::CompactString;
use std::hash::{Hash, Hasher};

/// The deduplication key. Two sends with equal keys are duplicates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DedupKey<'a> {
    id: &'a str,
    /// Empty if ids are compared across groups.
    group: &'a str,
}

impl Hash for DedupKey<'_> {
    /// Most keys have no group, and then take a single write.
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        if !self.group.is_empty() {
            self.group.hash(hasher);
        }
        hasher.write(self.id.as_bytes());
    }
}

impl<'a> DedupKey<'a> {
    /// Returns the message's key, or `None` if the queue does not deduplicate.
    #[inline]
    pub(super) fn of(metadata: &'a Metadata, config: &Config) -> Option<Self> {
        let id = metadata.dedup_id().filter(|_| config.dedup != Dedup::Off)?;
        Some(Self::new(id, metadata.group()?, config.dedup_scope))
    }

    fn new(id: &'a str, group: &'a str, scope: DedupScope) -> Self {
        Self { id, group: if scope == DedupScope::Group { group } else { "" } }
    }
}

/// The record of an accepted send, kept for the length of the deduplication window.
pub(super) struct DedupEntry {
    pub(super) seq_no: SeqNo,
    /// Whether the entry is for an arriving dead letter, whose deduplication id is its message id.
    pub(super) dead_letter: bool,
    /// The deduplication id followed by the group. The group is kept in case the scope changes.
    text: CompactString,
    id_len: u8,
}

impl DedupEntry {
    pub(super) fn id(&self) -> &str {
        &self.text[..self.id_len.into()]
    }

    #[inline]
    fn new(seq_no: SeqNo, id: &str, group: &str, dead_letter: bool) -> Self {
        let mut text = CompactString::with_capacity(id.len() + group.len());
        text.extend([id, group]);
        Self { seq_no, dead_letter, text, id_len: id.len() as u8 }
    }

    fn group(&self) -> &str {
        &self.text[self.id_len.into()..]
    }

    fn dedup_key(&self, scope: DedupScope) -> DedupKey<'_> {
        DedupKey::new(self.id(), self.group(), scope)
    }

    fn as_record((at, entry): (Time, &Self)) -> DedupRecord<&str> {
        let Self { seq_no, dead_letter, .. } = *entry;
        DedupRecord { seq_no, at, id: entry.id(), group: entry.group(), dead_letter }
    }
}

impl ExpiringMap<DedupEntry> {
    #[inline]
    pub(super) fn search(&self, dedup_key: DedupKey<'_>, scope: DedupScope) -> Lookup {
        self.lookup(dedup_key, |entry| entry.dedup_key(scope) == dedup_key)
    }

    #[inline]
    pub(super) fn add(&mut self, lookup: Lookup, now: Time, metadata: &Metadata, seq_no: SeqNo) {
        let (id, group) = (metadata.dedup_id().unwrap_or(""), metadata.group().unwrap_or(""));
        self.insert(
            lookup,
            now,
            DedupEntry::new(seq_no, id, group, metadata.dlq_source().is_some()),
        );
    }

    pub(super) fn newest(&self) -> Option<DedupRecord<&str>> {
        self.last().map(DedupEntry::as_record)
    }

    /// Returns the entries with a sequence number above `seq_no`, in order.
    pub(super) fn after(&self, seq_no: SeqNo) -> impl Iterator<Item = DedupRecord<&str>> {
        self.skip(move |entry| entry.seq_no <= seq_no).map(DedupEntry::as_record)
    }

    pub(super) fn restore(&mut self, dedup_record: DedupRecord<Box<str>>, scope: DedupScope) {
        let entry = DedupEntry::new(
            dedup_record.seq_no,
            &dedup_record.id,
            &dedup_record.group,
            dedup_record.dead_letter,
        );
        self.insert(self.search(entry.dedup_key(scope), scope), dedup_record.at, entry);
    }

    pub(super) fn change_scope(&mut self, scope: DedupScope) {
        for (at, entry) in std::mem::take(self).into_entries() {
            let lookup = self.search(entry.dedup_key(scope), scope);
            self.insert(lookup, at, entry);
        }
    }
}
