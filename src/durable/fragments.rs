//! Splitting the records of a very large change, such as the expiry of a whole FIFO queue.
//!
//! What is appended in one piece must fit in one segment. On a full disk no larger file can be
//! made than the spares that exist, so a longer piece could never be written. Instead it is
//! appended as *fragments*, which a replay puts together again. Without the last of them the others
//! have no effect, so a crash still keeps the whole change or none of it.

use super::format::Record;
use super::log::Log;
use crate::shard::Position;
use std::collections::HashMap;

/// Like [`Log::append`], for records of any length. The shards that they describe must be locked.
#[inline]
pub(super) fn append(log: &Log, records: &[u8], references: &[(Position, u64)]) {
    if records.len() <= log.max_append() {
        log.append(records, references);
    } else {
        append_fragments(log, records, references);
    }
}

/// If a checkpoint begins between two fragments, a replay ignores the rest. Nothing is lost, as the
/// checkpoint can only visit the shards afterwards.
#[cold]
fn append_fragments(log: &Log, records: &[u8], references: &[(Position, u64)]) {
    let (id, _) = uuid::Uuid::new_v4().as_u64_pair();
    let (mut offset, mut record) = (0, Vec::new());
    for bytes in records.chunks(log.max_append()) {
        let is_last = offset + bytes.len() == records.len();
        record.clear();
        Record::Fragment { id, offset: offset as u64, is_last, bytes }.add_to(&mut record);
        log.append(&record, if is_last { references } else { &[] });
        offset += bytes.len();
    }
}

/// The changes whose last fragment has not been replayed yet, by id.
#[derive(Default)]
pub(super) struct Fragments(HashMap<u64, Vec<u8>>);

impl Fragments {
    /// Adds a fragment. Returns the records of its change if it is the last, and none is missing.
    pub(super) fn add(
        &mut self,
        id: u64,
        offset: u64,
        is_last: bool,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let mut records = self.0.remove(&id).unwrap_or_default();
        if records.len() as u64 != offset {
            return None;
        }
        records.extend_from_slice(bytes);
        if is_last {
            return Some(records);
        }
        self.0.insert(id, records);
        None
    }
}
