//! Building an image of each queue from the records since the latest checkpoint.
//!
//! A checkpoint is written while the queues keep changing, so a record may be about a message or a
//! queue that is not known yet. That is no error: if it is still there, a later record describes it.

use super::decode::{self, Definition, PayloadName, is_valid_state, require};
use super::format::{self, Accepted, Record};
use super::fragments::Fragments;
use super::log::{Log, Mode};
use super::tables::Tables;
use super::timebase::{ClockReading, ClockReadings};
use super::{Result, blobs};
use crate::clock::{Clock, Time};
use crate::config::limits::{Limits, check_name};
use crate::config::{Config, Dedup, Kind};
use crate::engine::QueueProperties;
use crate::error::{NameKind, StoreError};
use crate::message::{Metadata, QueueId, QueueKey, SeqNo};
use crate::shard::{Location, RUN_LENGTH, Run, SharedGroups};
use std::collections::{BTreeMap, HashSet};

/// The state of a store as its records describe it. All of its times are those of the records.
pub(super) struct Replay {
    mode: Mode,
    queues: BTreeMap<u64, PartialQueue>,
    definitions: u64,
    groups: SharedGroups,
    clock: Option<ClockReadings>,
    tables: Tables,
    fragments: Fragments,
    /// The indexes that a salvage could not read. It went on without their runs.
    pub(super) damaged_indexes: Vec<Location>,
}

#[derive(Default)]
struct PartialQueue {
    /// The latest definition, and how many definitions of any queue came before it.
    definition: Option<(u64, Definition)>,
    shards: Vec<ShardImage>,
}

/// The outcome of a replay.
pub(super) struct Image {
    pub(super) queues: Vec<QueueImage>,
    pub(super) clock: Option<ClockReadings>,
    pub(super) tables: Tables,
}

pub(super) struct QueueImage {
    pub(super) key: QueueKey,
    pub(super) definition: Definition,
    /// Whether its definition was lost, so that its name and settings are made up.
    pub(super) is_orphan: bool,
    pub(super) shards: Vec<ShardImage>,
}

#[derive(Default)]
pub(super) struct ShardImage {
    /// The highest sequence number seen.
    pub(super) last: SeqNo,
    /// The backlog's messages that are not in one of `runs`.
    pub(super) queued: BTreeMap<SeqNo, format::Message>,
    /// By their first message.
    pub(super) runs: BTreeMap<SeqNo, Run>,
    pub(super) slots: BTreeMap<SeqNo, SlotImage>,
    pub(super) dedup: BTreeMap<SeqNo, Accepted<Box<str>>>,
}

pub(super) struct SlotImage {
    pub(super) message: format::Message,
    pub(super) metadata: Metadata,
    pub(super) payload: Option<PayloadName>,
    pub(super) delivery_state: Option<Box<format::DeliveryState>>,
}

/// Why a record could not be applied.
enum Failure {
    /// It is malformed.
    Malformed,
    Store(StoreError),
}

fn valid<T>(value: Option<T>) -> Result<T, Failure> {
    value.ok_or(Failure::Malformed)
}

impl Replay {
    pub(super) fn new(mode: Mode) -> Self {
        Self {
            mode,
            queues: BTreeMap::new(),
            definitions: 0,
            groups: SharedGroups::default(),
            clock: None,
            tables: Tables::default(),
            fragments: Fragments::default(),
            damaged_indexes: Vec::new(),
        }
    }

    /// Applies the records of one frame, and returns whether they were well formed.
    pub(super) fn apply(&mut self, log: &Log, records: &[u8]) -> Result<bool> {
        self.apply_records(log, records, true)
    }

    fn apply_records(&mut self, log: &Log, mut records: &[u8], is_frame: bool) -> Result<bool> {
        let mut queue = None;
        while !records.is_empty() {
            let Ok((record, rest)) = postcard::take_from_bytes(records) else { return Ok(false) };
            records = rest;
            match record {
                Record::Clock { time, wall } => {
                    let reading = ClockReading { time, wall };
                    self.clock.get_or_insert(ClockReadings::new(reading)).observe(reading);
                }
                Record::Entry { table, key, value } => self.tables.set(table, key, value),
                Record::Fragment { .. } if !is_frame => return Ok(false),
                Record::Fragment { id, offset, is_last, bytes } => {
                    if let Some(change) = self.fragments.add(id, offset, is_last, bytes)
                        && !self.apply_records(log, &change, false)?
                    {
                        return Ok(false);
                    }
                }
                Record::Queue(key) => queue = Some(QueueKey(key).identity()),
                record => match valid(queue).and_then(|key| self.change(log, key, record)) {
                    Ok(()) => {}
                    Err(Failure::Malformed) => return Ok(false),
                    Err(Failure::Store(error)) => return Err(error),
                },
            }
        }
        Ok(true)
    }

    fn change(&mut self, log: &Log, key: QueueKey, record: Record<'_>) -> Result<(), Failure> {
        let (queue, kind) = (self.queues.entry(key.0).or_default(), kind(key));
        match record {
            Record::Clock { .. }
            | Record::Queue(_)
            | Record::Entry { .. }
            | Record::Fragment { .. } => {}
            Record::Defined { name, settings } => {
                self.definitions += 1;
                let definition = valid(decode::definition(kind, name, &settings))?;
                queue.definition = Some((self.definitions, definition));
            }
            Record::Deleted => _ = self.queues.remove(&key.0),
            Record::Numbered { last, first_dedup } => {
                let shard = queue.shard_of(last)?;
                shard.dedup = shard.dedup.split_off(&SeqNo(first_dedup));
            }
            Record::Purged { shard } => {
                let shard = queue.shard_of(shard.into())?;
                *shard = ShardImage { last: shard.last, ..ShardImage::default() };
            }
            Record::Queued(message) => {
                valid(require(kind == Kind::Standard && is_message(message.seq_no)))?;
                let (shard, seq_no) = (queue.shard_of(message.seq_no)?, SeqNo(message.seq_no));
                if shard.run_with(seq_no).is_none() {
                    shard.queued.insert(seq_no, message);
                }
            }
            Record::Run { first, last, len, oldest, newest, index, segments } => {
                let is_valid = kind == Kind::Standard
                    && is_message(first)
                    && first <= last
                    && SeqNo(first).shard() == SeqNo(last).shard()
                    && (1..=RUN_LENGTH).contains(&(len as usize))
                    && segments.len() <= RUN_LENGTH
                    && segments.iter().all(|&(_, bytes)| bytes < 1 << 42);
                valid(require(is_valid))?;
                let (oldest, newest) = (Time(oldest), Time(oldest.wrapping_add_signed(newest)));
                let (first, last, segments) = (SeqNo(first), SeqNo(last), segments.into());
                let run = Run { first, last, len, oldest, newest, index, segments };
                let shard = queue.shard_of(last.0)?;
                // Without the run, a salvage keeps whatever earlier records said of its messages.
                match (self.mode == Mode::Salvage).then(|| blobs::read_run(log, &run)) {
                    Some(Err(StoreError::Damaged { .. })) => self.damaged_indexes.push(index),
                    Some(Err(error)) => return Err(Failure::Store(error)),
                    _ => shard.add_run(run),
                }
            }
            Record::Dequeued { seq_no, delivery_state } => {
                valid(require(is_valid_state(&delivery_state)))?;
                let (shard, seq_no) = (queue.shard_of(seq_no)?, SeqNo(seq_no));
                shard.load_run_with(log, seq_no)?;
                if let Some(message) = shard.queued.remove(&seq_no) {
                    let (metadata, delivery_state) =
                        (Metadata::default(), Some(delivery_state.into()));
                    shard.slots.insert(
                        seq_no,
                        SlotImage { message, metadata, payload: None, delivery_state },
                    );
                }
            }
            Record::Trimmed { through } => {
                let (shard, next) = (queue.shard_of(through)?, SeqNo(through + 1));
                if shard.run_with(next).is_some_and(|run| run.first < next) {
                    shard.load_run_with(log, next)?;
                }
                shard.runs = shard.runs.split_off(&next);
                shard.queued = shard.queued.split_off(&next);
            }
            Record::Present { message, fields, delivery_state } => {
                valid(require(is_message(message.seq_no)))?;
                valid(require(delivery_state.as_ref().is_none_or(is_valid_state)))?;
                let (metadata, payload) = valid(decode::metadata(kind, &fields, &mut self.groups))?;
                let delivery_state = delivery_state.map(Box::new);
                let slot = SlotImage { message, metadata, payload, delivery_state };
                queue.shard_of(message.seq_no)?.slots.insert(SeqNo(message.seq_no), slot);
            }
            Record::Updated { seq_no, delivery_state } => {
                valid(require(is_valid_state(&delivery_state)))?;
                if let Some(slot) = queue.shard_of(seq_no)?.slots.get_mut(&SeqNo(seq_no)) {
                    slot.delivery_state = Some(Box::new(delivery_state));
                }
            }
            Record::Removed { seq_no } => _ = queue.shard_of(seq_no)?.slots.remove(&SeqNo(seq_no)),
            Record::Accepted(Accepted { seq_no, at, id, group, dead_letter }) => {
                valid(check_name(NameKind::DedupId, id).ok())?;
                let accepted =
                    Accepted { seq_no, at, id: id.into(), group: group.into(), dead_letter };
                queue.shard_of(seq_no)?.dedup.insert(SeqNo(seq_no), accepted);
            }
        }
        Ok(())
    }

    pub(super) fn finish(self, clock: &Clock) -> Image {
        let mut queues = Vec::from_iter(self.queues);
        // Only a lost deletion leaves two queues with one name. The later one keeps it.
        queues.sort_by_key(|(_, queue)| queue.definition.as_ref().map(|(order, _)| *order));
        let mut names = HashSet::new();
        let image = |(key, PartialQueue { definition, mut shards })| {
            let key = QueueKey(key);
            let definition =
                definition.map(|(_, it)| it).filter(|it| names.insert(it.name.clone()));
            let is_orphan = definition.is_none();
            require(!is_orphan || shards.iter().any(|shard: &ShardImage| shard.len() > 0))?;
            let mut definition = definition.unwrap_or_else(|| orphan(key, clock));
            definition.config.shards = definition.config.shards.max(shards.len());
            shards.resize_with(definition.config.shards, ShardImage::default);
            Some(QueueImage { key, definition, is_orphan, shards })
        };
        let queues = queues.into_iter().rev().filter_map(image).collect();
        Image { queues, clock: self.clock, tables: self.tables }
    }
}

impl PartialQueue {
    #[inline]
    fn shard_of(&mut self, seq_no: u64) -> Result<&mut ShardImage, Failure> {
        let seq_no = valid(decode::seq_no(seq_no))?;
        if self.shards.len() <= seq_no.shard() {
            self.shards.resize_with(seq_no.shard() + 1, ShardImage::default);
        }
        let shard = &mut self.shards[seq_no.shard()];
        shard.last = shard.last.max(seq_no);
        Ok(shard)
    }
}

impl QueueImage {
    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(ShardImage::len).sum()
    }
}

impl ShardImage {
    fn len(&self) -> usize {
        let in_runs: usize = self.runs.values().map(|run| run.len as usize).sum();
        self.queued.len() + in_runs + self.slots.len()
    }

    /// The run whose range includes `seq_no`.
    #[inline]
    fn run_with(&self, seq_no: SeqNo) -> Option<&Run> {
        self.runs.range(..=seq_no).next_back().map(|(_, run)| run).filter(|run| seq_no <= run.last)
    }

    /// Replaces the run whose range includes `seq_no`, if there is one, with its messages.
    fn load_run_with(&mut self, log: &Log, seq_no: SeqNo) -> Result<(), Failure> {
        let first = self.run_with(seq_no).map(|run| run.first);
        if let Some(run) = first.and_then(|first| self.runs.remove(&first)) {
            let messages = blobs::read_run(log, &run).map_err(Failure::Store)?;
            self.queued.extend(messages.into_iter().map(|it| (SeqNo(it.seq_no), it)));
        }
        Ok(())
    }

    /// Adds a run, in place of anything else in its range.
    fn add_run(&mut self, run: Run) {
        remove_range(&mut self.queued, run.first, run.last);
        // Compaction replaces runs in the middle of a backlog, where splitting the map is slow.
        while let Some((&first, _)) = self.runs.range(run.first..=run.last).next() {
            self.runs.remove(&first);
        }
        self.runs.insert(run.first, run);
    }
}

fn remove_range<V>(map: &mut BTreeMap<SeqNo, V>, first: SeqNo, last: SeqNo) {
    if map.range(first..=last).next().is_some() {
        let later = map.split_off(&first).split_off(&SeqNo(last.0 + 1));
        map.extend(later);
    }
}

/// Whether a message can have this sequence number. The lowest numbers are reserved, one for each
/// shard.
pub(super) fn is_message(seq_no: u64) -> bool {
    seq_no >= SeqNo::SHARDS as u64
}

/// A name for a queue whose definition was lost, and settings under which nothing expires.
fn orphan(key: QueueKey, clock: &Clock) -> Definition {
    let suffix = if kind(key) == Kind::Fifo { ".fifo" } else { "" };
    Definition {
        name: format!("salvaged-{:016x}{suffix}", key.0),
        config: Config { dedup: Dedup::Off, ..Config::defaults(kind(key), Limits::Relaxed) },
        properties: QueueProperties {
            created_at: clock.now().into(),
            ..QueueProperties::default()
        },
    }
}

pub(super) fn kind(key: QueueKey) -> Kind {
    QueueId { key }.kind()
}
