//! Copying a version 1 store into a new log.
//!
//! The old files are read twice. The first pass finds which messages are live, and keeps only
//! ranges of their sequence numbers. The second copies those messages. Nothing old is changed until
//! the new manifest replaces the old one, in one step, so a migration can be interrupted anywhere.

use super::journal::Journal;
use super::{Field, Present, Record, is_segment};
use crate::config::Kind;
use crate::config::limits::check_name;
use crate::durable::cipher::Provider;
use crate::durable::decode::{self, is_valid_state, require};
use crate::durable::disk::Directory;
use crate::durable::format::{self, Record as NewRecord, Setting};
use crate::durable::log::{Log, LogOptions, Loss, Mode};
use crate::durable::replay::{is_message, kind};
use crate::durable::{Result, Table, blobs};
use crate::engine::SQS_ATTACHMENT;
use crate::error::{NameKind, StoreError};
use crate::message::{Attribute, QueueKey, SeqNo, StoredMessage};
use crate::payload;
use crate::shard::{Location, Position, RUN_LENGTH, SharedGroups};
use bytes::Bytes;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// The retention that version 1 stored for a queue that named none.
const DEFAULT_RETENTION: Duration = Duration::from_secs(4 * 86_400);

/// The most that a record without text takes, with the record that names its queue.
const SMALL_RECORD: u64 = 32;

/// The size of a manifest, unless its wrapped key is very long.
const MANIFEST_SIZE: u64 = 8 << 10;

/// A version 1 store that has been read once, and found to be whole or salvageable.
pub(in crate::durable) struct Migration {
    journal: Journal,
    /// By queue key and shard.
    shards: BTreeMap<(u64, usize), LiveMessages>,
    /// What a salvage has to skip.
    pub(in crate::durable) losses: Vec<Loss>,
}

#[derive(Default)]
struct LiveMessages {
    last: SeqNo,
    /// Those that belong in the backlog, and have not been copied yet.
    queued: SeqNos,
    /// Those that need a slot.
    slotted: SeqNos,
    /// The first message of each run that `queued` is divided into, and the run's length.
    runs: Vec<(SeqNo, usize)>,
    /// The copied messages of the runs that are not complete. Version 1's compaction wrote old
    /// messages between new ones, so they do not come in order.
    partial_runs: HashMap<usize, Vec<format::Message>>,
}

/// A set of one shard's sequence numbers, as the first and the last of each unbroken range.
#[derive(Default)]
struct SeqNos(BTreeMap<u64, u64>);

impl SeqNos {
    const STEP: u64 = SeqNo::SHARDS as u64;

    fn range_with(&self, seq_no: u64) -> Option<(u64, u64)> {
        let (&first, &last) = self.0.range(..=seq_no).next_back()?;
        (seq_no <= last).then_some((first, last))
    }

    fn insert(&mut self, seq_no: u64) {
        if self.range_with(seq_no).is_none() {
            let first = self.range_with(seq_no - Self::STEP).map_or(seq_no, |(first, _)| first);
            let last = self.0.remove(&(seq_no + Self::STEP)).unwrap_or(seq_no);
            self.0.insert(first, last);
        }
    }

    fn remove(&mut self, seq_no: u64) -> bool {
        let Some((first, last)) = self.range_with(seq_no) else { return false };
        self.0.remove(&first);
        self.0.extend((first < seq_no).then(|| (first, seq_no - Self::STEP)));
        self.0.extend((seq_no < last).then(|| (seq_no + Self::STEP, last)));
        true
    }

    fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|(&first, &last)| (first..=last).step_by(SeqNo::SHARDS))
    }
}

/// Passes each well-formed record of a frame to `apply`, with the queue that it is about. Returns
/// `false` at the first that is not.
fn for_each_record(
    mut records: &[u8],
    mut apply: impl FnMut(QueueKey, Record<'_>) -> Result<()>,
) -> Result<bool> {
    let mut queue = None;
    while !records.is_empty() {
        let Ok((record, rest)) = postcard::take_from_bytes(records) else { return Ok(false) };
        records = rest;
        match (record, queue) {
            (Record::Queue(key), _) => queue = Some(QueueKey(key).identity()),
            (record @ Record::Clock { .. }, _) => apply(QueueKey(0), record)?,
            (record, Some(key)) if check(kind(key), &record).is_some() => apply(key, record)?,
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// Returns `None` for a malformed record.
fn check(kind: Kind, record: &Record<'_>) -> Option<()> {
    match record {
        Record::Defined { name, settings } => _ = decode::definition(kind, name, settings)?,
        Record::Present(present) => {
            require(!present.body.is_empty() && is_message(present.seq_no))?;
            require(present.delivery_state.as_ref().is_none_or(is_valid_state))?;
            decode::metadata(kind, &resident_fields(present), &mut SharedGroups::default())?;
            contents(present, Bytes::new())?;
        }
        Record::Updated { delivery_state, .. } => require(is_valid_state(delivery_state))?,
        Record::Accepted(accepted) => check_name(NameKind::DedupId, accepted.id).ok()?,
        _ => {}
    }
    seq_no_in(record).map_or(Some(()), |seq_no| decode::seq_no(seq_no).map(drop))
}

fn seq_no_in(record: &Record<'_>) -> Option<u64> {
    match *record {
        Record::Present(Present { seq_no, .. })
        | Record::Updated { seq_no, .. }
        | Record::Removed { seq_no }
        | Record::Accepted(format::Accepted { seq_no, .. })
        | Record::Numbered { last: seq_no, .. } => Some(seq_no),
        Record::Purged { shard } => Some(shard.into()),
        _ => None,
    }
}

/// The parts of a message that go into its blob.
fn contents(present: &Present<'_>, body: Bytes) -> Option<StoredMessage> {
    let mut message = StoredMessage::from(body);
    let metadata = &mut message.metadata;
    for field in &present.fields {
        match *field {
            Field::DedupId(id) => metadata.fields_mut().dedup_id = Some(id.into()),
            Field::TraceHeader(header) => metadata.rare_mut().trace_header = Some(header.into()),
            Field::Attribute { name, data_type, value } => {
                metadata.set_attribute(name, &Attribute::typed(data_type, value)?);
            }
            _ => {}
        }
    }
    Some(message)
}

/// The parts of a message that go into its record, except its payload.
fn resident_fields<'a>(present: &Present<'a>) -> Vec<format::Field<'a>> {
    let resident = |field: &Field<'a>| match *field {
        Field::Id(id) => Some(format::Field::Id(id)),
        Field::Group(group) => Some(format::Field::Group(group)),
        Field::DeadLetterSource { queue, reason } => {
            Some(format::Field::DeadLetterSource { queue, reason })
        }
        _ => None,
    };
    present.fields.iter().filter_map(resident).collect()
}

/// The length of a value's encoding.
fn length(value: &impl serde::Serialize) -> u64 {
    let mut bytes = Vec::new();
    format::append(value, &mut bytes);
    bytes.len() as u64
}

fn owns_payload(present: &Present<'_>) -> bool {
    present.fields.iter().any(|field| matches!(field, Field::OwnsPayload(_)))
}

impl Migration {
    /// Reads and checks the whole store. It changes nothing.
    pub(in crate::durable) fn read(
        directory: Directory,
        listing: &[(String, u64)],
        provider: Option<&Provider>,
        mode: Mode,
    ) -> Result<Self> {
        let journal = Journal::open(directory, listing, provider, mode)?;
        let mut shards = BTreeMap::new();
        let losses = journal.replay(|records| {
            for_each_record(records, |key, record| {
                track(&mut shards, key, &record);
                Ok(())
            })
        })?;
        for shard in shards.values_mut() {
            for (index, seq_no) in shard.queued.iter().enumerate() {
                match shard.runs.last_mut() {
                    Some((_, len)) if index % RUN_LENGTH != 0 => *len += 1,
                    _ => shard.runs.push((SeqNo(seq_no), 1)),
                }
            }
        }
        Ok(Self { journal, shards, losses })
    }

    /// About how many bytes of free space the migration needs.
    pub(in crate::durable) fn space_needed(&self, options: LogOptions) -> Result<u64> {
        let (mut blobs, mut records, mut largest) = (0, 0, 0);
        self.journal.replay(|frame| {
            for_each_record(frame, |key, record| {
                match record {
                    Record::Present(present) => {
                        let shard = self.shards.get(&(key.0, SeqNo(present.seq_no).shard()));
                        let is_in = |set: &SeqNos| set.range_with(present.seq_no).is_some();
                        if let Some(shard) =
                            shard.filter(|it| is_in(&it.queued) || is_in(&it.slotted))
                        {
                            let extras = contents(&present, Bytes::new());
                            let extras = extras.as_ref().map_or(0, blobs::contents_size);
                            let blob = (present.body.len() + extras) as u64 + Location::OVERHEAD;
                            (blobs, largest) = (blobs + blob, largest.max(blob));
                            if is_in(&shard.slotted) {
                                records += Location::OVERHEAD + length(&resident_fields(&present));
                            }
                        }
                    }
                    Record::Updated { seq_no, .. } => {
                        let shard = self.shards.get(&(key.0, SeqNo(seq_no).shard()));
                        let is_live =
                            shard.is_some_and(|it| it.slotted.range_with(seq_no).is_some());
                        records += if is_live { Location::OVERHEAD } else { 0 };
                    }
                    Record::Removed { .. } => {}
                    Record::Defined { name, settings } => {
                        records += Location::OVERHEAD + length(&(name, settings));
                    }
                    Record::Accepted(accepted) => records += SMALL_RECORD + length(&accepted),
                    _ => records += SMALL_RECORD,
                }
                Ok(())
            })
        })?;
        // The end of a segment is unused if the next message does not fit there. A store's first
        // segments, of which there are about 64, are smaller than the rest.
        let unused = (blobs + records).min(largest * (64 + blobs / options.segment_size));
        let log = blobs + records + unused;
        Ok(log + Log::reserve_for(log, records, options) + MANIFEST_SIZE)
    }

    /// Writes the new log into `target`, and last of all its manifest.
    pub(in crate::durable) fn copy_to(
        mut self,
        target: Directory,
        options: LogOptions,
    ) -> Result<()> {
        let log = Log::create(target, self.journal.key(), options);
        self.journal.replay(|records| {
            for_each_record(records, |key, record| copy(&log, &mut self.shards, key, record))
        })?;
        for (&(key, _), shard) in &self.shards {
            append(
                &log,
                QueueKey(key),
                &NewRecord::Numbered { last: shard.last.0, first_dedup: 0 },
            )?;
        }
        log.finish_checkpoint(Position(0)).map(drop)
    }
}

/// Applies a record to the sets of live messages.
fn track(shards: &mut BTreeMap<(u64, usize), LiveMessages>, key: QueueKey, record: &Record<'_>) {
    if let Record::Deleted = record {
        let gone = Vec::from_iter(shards.range((key.0, 0)..=(key.0, usize::MAX)).map(|it| *it.0));
        gone.iter().for_each(|shard| _ = shards.remove(shard));
    }
    let Some(seq_no) = seq_no_in(record) else { return };
    let shard = shards.entry((key.0, SeqNo(seq_no).shard())).or_default();
    shard.last = shard.last.max(SeqNo(seq_no));
    match record {
        Record::Purged { .. } => *shard = LiveMessages { last: shard.last, ..Default::default() },
        Record::Present(present) => {
            let is_plain = kind(key) == Kind::Standard
                && present.delivery_state.is_none()
                && resident_fields(present).is_empty()
                && !owns_payload(present);
            let (set, other) = match is_plain {
                true => (&mut shard.queued, &mut shard.slotted),
                false => (&mut shard.slotted, &mut shard.queued),
            };
            other.remove(seq_no);
            set.insert(seq_no);
        }
        Record::Updated { .. } if shard.queued.remove(seq_no) => shard.slotted.insert(seq_no),
        Record::Removed { .. } => _ = shard.queued.remove(seq_no) || shard.slotted.remove(seq_no),
        _ => {}
    }
}

/// Appends what a record says, unless it is about a message that has gone.
fn copy(
    log: &Log,
    shards: &mut BTreeMap<(u64, usize), LiveMessages>,
    key: QueueKey,
    record: Record<'_>,
) -> Result<()> {
    let shard = seq_no_in(&record).and_then(|it| shards.get_mut(&(key.0, SeqNo(it).shard())));
    let record = match (record, shard) {
        (Record::Clock { time, wall }, _) => NewRecord::Clock { time, wall },
        (Record::Defined { name, settings }, _) => {
            NewRecord::Defined { name, settings: with_retention(settings) }
        }
        (Record::Deleted, _) => NewRecord::Deleted,
        (Record::Numbered { last, first_dedup }, _) => NewRecord::Numbered { last, first_dedup },
        (Record::Purged { shard }, _) => NewRecord::Purged { shard },
        (Record::Accepted(accepted), _) => NewRecord::Accepted(accepted),
        (Record::Updated { seq_no, delivery_state }, Some(shard))
            if shard.slotted.range_with(seq_no).is_some() =>
        {
            NewRecord::Updated { seq_no, delivery_state }
        }
        (Record::Present(present), Some(shard)) => return copy_message(log, key, shard, &present),
        _ => return Ok(()),
    };
    append(log, key, &record)
}

/// Version 1 stored a retention whether or not the program had named one. Its default is taken as
/// unnamed, except on a queue that the SQS protocol has metadata for.
fn with_retention(mut settings: Vec<Setting<'_>>) -> Vec<Setting<'_>> {
    let stored = settings.iter().rev().find_map(|setting| match setting {
        Setting::Retention(retention) => Some(*retention),
        _ => None,
    });
    let is_from_sqs =
        settings.iter().any(|it| matches!(it, Setting::Attachment(SQS_ATTACHMENT, _)));
    let retention = stored.unwrap_or(DEFAULT_RETENTION);
    let is_named = is_from_sqs || retention != DEFAULT_RETENTION;
    settings.retain(|setting| !matches!(setting, Setting::Retention(_)));
    settings.push(Setting::Retention(if is_named { retention } else { Duration::MAX }));
    settings
}

fn copy_message(
    log: &Log,
    key: QueueKey,
    shard: &mut LiveMessages,
    present: &Present<'_>,
) -> Result<()> {
    let Present { seq_no, sent_at, retention_start, delivery_state, .. } = *present;
    let is_queued = shard.queued.remove(seq_no);
    if !is_queued && shard.slotted.range_with(seq_no).is_none() {
        return Ok(());
    }
    let Some(stored) = contents(present, Bytes::copy_from_slice(present.body)) else {
        return Ok(());
    };
    log.allocate_for(blobs::contents_size(&stored) as u64)?;
    let location = blobs::store_contents(log, &stored);
    let message = format::Message { seq_no, sent_at, retention_start, location };
    if is_queued {
        // Only a salvage needs this record, to do without the run's index.
        append(log, key, &NewRecord::Queued(message))?;
        let index = shard.runs.partition_point(|&(first, _)| first.0 <= seq_no) - 1;
        let run = shard.partial_runs.entry(index).or_default();
        run.push(message);
        if run.len() < shard.runs[index].1 {
            return Ok(());
        }
        run.sort_unstable_by_key(|message| message.seq_no);
        let run = blobs::store_run(log, run);
        shard.partial_runs.remove(&index);
        return append(log, key, &blobs::run_record(&run));
    }
    let mut fields = resident_fields(present);
    let payload = owns_payload(present).then(|| payload::recovery::name_in(&stored)).flatten();
    if let Some((bucket, name)) = &payload {
        fields.push(format::Field::Payload { bucket, key: name });
        let entry = payload::entry_key(bucket, name);
        let table = Table::Payloads as u8;
        append(log, key, &NewRecord::Entry { table, key: &entry, value: Some(&[]) })?;
    }
    append(log, key, &NewRecord::Present { message, fields, delivery_state })
}

fn append(log: &Log, key: QueueKey, record: &NewRecord<'_>) -> Result<(), StoreError> {
    let mut records = Vec::new();
    crate::durable::encode::add(key, record, &mut records);
    log.allocate_for(records.len() as u64)?;
    log.append(&records, &[]);
    if log.has_full_buffer() { log.write() } else { Ok(()) }
}

/// Removes the segments of a store that has been migrated, and renames those that `losses` name.
pub(in crate::durable) fn remove_segments(directory: &Directory, losses: &[Loss]) -> Result<()> {
    for (name, _) in directory.list()?.iter().filter(|(name, _)| is_segment(name)) {
        if losses.iter().any(|loss| loss.file.ends_with(name)) {
            directory.set_aside(name)?;
        } else {
            directory.remove(name)?;
        }
    }
    Ok(())
}
