//! The two kinds of blob that queues store: a message's contents, and the index of a run.

use super::Result;
use super::format::{self, IndexEntry, Record, Trailer};
use super::log::Log;
use crate::clock::Time;
use crate::message::{SeqNo, StoredMessage};
use crate::shard::{Location, Position, Run};

/// The most that a trailer and the bytes that end a blob add to the texts in them.
const MAX_FRAMING: usize = 24;

/// The last byte of a message's blob, which says whether there is a trailer.
const PLAIN: u8 = 0;
const WITH_TRAILER: u8 = 1;

/// An upper bound on the length of a message's blob.
#[inline]
pub(super) fn contents_size(message: &StoredMessage) -> usize {
    let Trailer { attributes, dedup_id, trace_header } = trailer(message);
    let texts = dedup_id.map_or(0, str::len) + trace_header.map_or(0, str::len);
    message.body.len() + attributes.len() + texts + MAX_FRAMING
}

/// The exact length of a message's blob, without its [framing](framing_len).
pub(super) fn contents_len(message: &StoredMessage) -> usize {
    let trailer_len = match trailer(message) {
        Trailer { attributes: [], dedup_id: None, trace_header: None } => 0,
        trailer => {
            let size = postcard::ser_flavors::Size::default();
            postcard::serialize_with_flavor(&trailer, size).unwrap_or(0) + size_of::<u32>()
        }
    };
    message.body.len() + trailer_len
}

/// The length of the last byte of a message's blob, and of the checksum or tag that follows it.
pub(super) fn framing_len(log: &Log) -> usize {
    size_of_val(&PLAIN) + log.seal_len()
}

#[inline]
fn trailer(message: &StoredMessage) -> Trailer<'_> {
    Trailer {
        attributes: message.metadata.packed_attributes(),
        dedup_id: message.metadata.dedup_id(),
        trace_header: message.metadata.trace_header(),
    }
}

/// Appends a message's body, attributes, deduplication id and trace header.
#[inline]
pub(super) fn store_contents(log: &Log, message: &StoredMessage) -> Location {
    log.append_blob(contents_size(message), |blob| {
        // The body comes first, so that a reader gets it by shortening the blob.
        blob.extend_from_slice(&message.body);
        match trailer(message) {
            Trailer { attributes: [], dedup_id: None, trace_header: None } => blob.push(PLAIN),
            trailer => {
                format::append(&trailer, blob);
                blob.extend((message.body.len() as u32).to_le_bytes());
                blob.push(WITH_TRAILER);
            }
        }
    })
}

/// Gives `message` the contents of its blob. Returns `None` if the blob is malformed.
#[inline]
pub(super) fn restore_contents(mut blob: Vec<u8>, message: &mut StoredMessage) -> Option<()> {
    match blob.pop()? {
        PLAIN => {}
        WITH_TRAILER => {
            let (rest, length) = blob.split_last_chunk()?;
            let length = u32::from_le_bytes(*length) as usize;
            let trailer: Trailer = postcard::from_bytes(rest.get(length..)?).ok()?;
            let metadata = &mut message.metadata;
            if !trailer.attributes.is_empty() {
                metadata.set_packed_attributes(trailer.attributes)?;
            }
            // A dead letter has another deduplication id, which is kept in memory.
            if let Some(id) = trailer.dedup_id.filter(|_| metadata.dedup_id().is_none()) {
                metadata.fields_mut().dedup_id = Some(id.into());
            }
            if let Some(header) = trailer.trace_header {
                metadata.rare_mut().trace_header = Some(header.into());
            }
            blob.truncate(length);
        }
        _ => return None,
    }
    message.body = blob.into_boxed_slice().into();
    (!message.body.is_empty()).then_some(())
}

/// Reads a message's blob into `message`.
pub(super) fn read_contents(
    log: &Log,
    location: Location,
    message: &mut StoredMessage,
) -> Result<()> {
    let restored = restore_contents(log.read(location)?, message);
    restored.ok_or_else(|| log.damaged(location.position, "a message is malformed"))
}

/// Appends the index of one or more messages. The times in the run are store times.
pub(super) fn store_run(log: &Log, messages: &[format::Message]) -> Run {
    let mut previous = [0; 4];
    let delta = |message: &format::Message| -> IndexEntry {
        let format::Message { seq_no, sent_at, retention_start, location } = *message;
        let values = [seq_no, sent_at, retention_start as u64, location.position.0];
        let deltas =
            std::array::from_fn(|field| values[field].wrapping_sub(previous[field]) as i64);
        previous = values;
        (deltas, location.len)
    };
    let mut index = Vec::new();
    format::append(&Vec::from_iter(messages.iter().map(delta)), &mut index);

    let segments = log.footprints(messages.iter().map(|message| message.location));
    let (first, last) = (messages[0], messages[messages.len() - 1]);
    Run {
        first: SeqNo(first.seq_no),
        last: SeqNo(last.seq_no),
        len: messages.len() as u32,
        oldest: first.retention_start(),
        newest: last.retention_start(),
        index: log.append_blob(index.len(), |blob| blob.extend(&index)),
        segments: segments.into_iter().collect(),
    }
}

/// Reads the index of a run.
pub(super) fn read_run(log: &Log, run: &Run) -> Result<Vec<format::Message>> {
    let malformed = || log.damaged(run.index.position, "an index is malformed");
    let index: Vec<IndexEntry> =
        postcard::from_bytes(&log.read(run.index)?).map_err(|_| malformed())?;
    let mut values = [0u64; 4];
    let message = |(deltas, len): IndexEntry| {
        values = std::array::from_fn(|field| values[field].wrapping_add_signed(deltas[field]));
        let [seq_no, sent_at, retention_start, position] = values;
        let location = Location { position: Position(position), len };
        format::Message { seq_no, sent_at, retention_start: retention_start as i64, location }
    };
    let messages: Vec<_> = index.into_iter().map(message).collect();
    let seq_nos = || messages.iter().map(|message| SeqNo(message.seq_no));
    let matches_summary = messages.len() == run.len as usize
        && (seq_nos().next(), seq_nos().next_back()) == (Some(run.first), Some(run.last))
        && seq_nos().is_sorted_by(|a, b| a < b)
        && seq_nos().all(|seq_no| seq_no.shard() == run.first.shard());
    if matches_summary { Ok(messages) } else { Err(malformed()) }
}

/// The record of a run whose times are store times.
pub(super) fn run_record(run: &Run) -> Record<'static> {
    Record::Run {
        first: run.first.0,
        last: run.last.0,
        len: run.len,
        oldest: run.oldest.0,
        newest: run.newest.0.wrapping_sub(run.oldest.0) as i64,
        index: run.index,
        segments: run.segments.to_vec(),
    }
}

impl format::Message {
    /// The store time at which its retention started.
    pub(super) fn retention_start(self) -> Time {
        Time(self.sent_at.wrapping_add_signed(self.retention_start))
    }
}
