//! Small key-value tables for what a store keeps outside its queues. They are held in memory, and
//! written again in each checkpoint.

use super::format::Record;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

/// How many entries one step of a checkpoint writes.
const STEP: usize = 256;

/// The tables. Their numbers are stored, so they must never change.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    /// The large payloads that the store is responsible for freeing.
    Payloads = 0,
    Topics = 1,
    Subscriptions = 2,
    /// The deduplication ids that FIFO topics have seen recently.
    Publishes = 3,
}

/// A table's number, and a key in it.
pub(super) type TableKey = (u8, Box<[u8]>);

#[derive(Default)]
pub(super) struct Tables {
    entries: BTreeMap<TableKey, Box<[u8]>>,
    /// About how many bytes the entries' records take.
    size: u64,
}

impl Tables {
    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Sets an entry or, without a value, removes it.
    pub(super) fn set(&mut self, table: u8, key: &[u8], value: Option<&[u8]>) {
        let size = |value: Option<&[u8]>| value.map_or(0, |it| (key.len() + it.len() + 8) as u64);
        let old = match value {
            Some(value) => self.entries.insert((table, key.into()), value.into()),
            None => self.entries.remove(&(table, key.into())),
        };
        self.size = self.size + size(value) - size(old.as_deref());
    }

    pub(super) fn entries(&self, table: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
        let from_first = self.entries.range((Included((table, Box::default())), Unbounded));
        from_first
            .take_while(move |((found, _), _)| *found == table)
            .map(|((_, k), v)| (&**k, &**v))
    }

    /// Adds the records of a few entries that follow `after`, and returns the last one's key.
    pub(super) fn snapshot_step(
        &self,
        after: Option<TableKey>,
        records: &mut Vec<u8>,
    ) -> Option<TableKey> {
        let entries = self.entries.range((after.map_or(Unbounded, Excluded), Unbounded)).take(STEP);
        let entries = entries.inspect(|((table, key), value)| {
            Record::Entry { table: *table, key, value: Some(value) }.add_to(records);
        });
        entries.last().map(|(key, _)| key.clone())
    }
}
