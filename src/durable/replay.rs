//! From records to an image of each queue.
//!
//! The journal may start in the middle of a queue's life, so a record about something unknown is
//! no error: whatever was still there has been restated further on.

use super::decode::{self, Definition, is_possible, offset, require};
use super::format::{self, Record};
use super::journal::Unreadable;
use super::stored_queue::QueueProperties;
use super::timebase::{ClockCheckpoint, ClockCheckpoints, Timebase};
use crate::clock::{Clock, Time};
use crate::config::limits::{Limits, check_name};
use crate::config::{Config, Dedup, Kind};
use crate::error::NameKind;
use crate::message::{QueueId, QueueKey, SeqNo, StoredMessage};
use crate::shard::{DedupRecord, DeliveryState};
use bytes::Bytes;
use std::collections::{BTreeMap, HashSet};

/// The times in here are still those of the records.
#[derive(Default)]
pub(super) struct Replay {
    queues: BTreeMap<u64, Records>,
    anchors: Option<ClockCheckpoints>,
    definitions: u64,
}

#[derive(Default)]
struct Records {
    /// With how many definitions came before it.
    definition: Option<(u64, Definition)>,
    shards: Vec<ShardImage>,
}

/// A queue as the journal left it.
pub(super) struct QueueImage {
    pub(crate) key: QueueKey,
    pub(crate) name: String,
    /// Whether its definition was lost, so that its name and settings are made up.
    pub(super) is_orphan: bool,
    pub(crate) config: Config,
    pub(crate) properties: QueueProperties,
    pub(crate) shards: Vec<ShardImage>,
}

#[derive(Default)]
pub(super) struct ShardImage {
    /// The highest number seen.
    pub(super) last: SeqNo,
    messages: BTreeMap<SeqNo, Saved>,
    dedup_records: BTreeMap<SeqNo, DedupRecord<Box<str>>>,
}

struct Saved {
    stored: StoredMessage,
    retention_start: Time,
    delivery_state: Option<Box<format::DeliveryState>>,
}

impl Replay {
    /// Applies the records of one frame.
    pub(crate) fn apply(&mut self, mut frame: &[u8]) -> Result<(), Unreadable> {
        let mut subject = None;
        while !frame.is_empty() {
            let record;
            (record, frame) = postcard::take_from_bytes(frame).map_err(|_| Unreadable)?;
            match record {
                Record::Clock { time, wall } => {
                    let anchor = ClockCheckpoint { time, wall };
                    self.anchors.get_or_insert(ClockCheckpoints::new(anchor)).observe(anchor);
                }
                Record::Queue(key) => subject = Some(QueueKey(key).identity()),
                record => subject.and_then(|key| self.change(key, record)).ok_or(Unreadable)?,
            }
        }
        Ok(())
    }

    /// `None` for a record that no release can have written.
    fn change(&mut self, key: QueueKey, record: Record<'_>) -> Option<()> {
        let queue = self.queues.entry(key.0).or_default();
        match record {
            Record::Clock { .. } | Record::Queue(_) => {}
            Record::Defined { name, settings } => {
                self.definitions += 1;
                queue.definition =
                    Some((self.definitions, decode::definition(kind(key), name, settings)?));
            }
            Record::Deleted => _ = self.queues.remove(&key.0),
            Record::Numbered { last, first_dedup } => {
                let shard = queue.shard_of(last)?;
                shard.dedup_records = shard.dedup_records.split_off(&SeqNo(first_dedup));
            }
            Record::Purged { shard } => {
                let shard = queue.shard_of(shard.into())?;
                (shard.messages, shard.dedup_records) = Default::default();
            }
            Record::Present { seq_no, sent_at, retention_start, body, fields, delivery_state } => {
                require(!body.is_empty() && seq_no >= SeqNo::SHARDS as u64)?;
                require(delivery_state.as_ref().is_none_or(is_possible))?;
                let (body, metadata) =
                    (Bytes::copy_from_slice(body), decode::metadata(kind(key), fields)?);
                let saved = Saved {
                    stored: StoredMessage {
                        body,
                        metadata,
                        sent_at: Time(sent_at),
                        seq_no: SeqNo(seq_no),
                    },
                    retention_start: offset(sent_at, retention_start),
                    delivery_state: delivery_state.map(Box::new),
                };
                queue.shard_of(seq_no)?.messages.insert(SeqNo(seq_no), saved);
            }
            Record::Progressed { seq_no, delivery_state } => {
                require(is_possible(&delivery_state))?;
                if let Some(saved) = queue.shard_of(seq_no)?.messages.get_mut(&SeqNo(seq_no)) {
                    saved.delivery_state = Some(Box::new(delivery_state));
                }
            }
            Record::Left { seq_no } => _ = queue.shard_of(seq_no)?.messages.remove(&SeqNo(seq_no)),
            Record::Accepted { seq_no, at, id, group, dead_letter } => {
                check_name(NameKind::DedupId, id).ok()?;
                let (id, group, at) = (id.into(), group.into(), Time(at));
                let dedup_record =
                    DedupRecord { seq_no: SeqNo(seq_no), at, id, group, dead_letter };
                queue.shard_of(seq_no)?.dedup_records.insert(dedup_record.seq_no, dedup_record);
            }
        }
        Some(())
    }

    /// The queues, and what their times mean on `clock`.
    pub(crate) fn finish(self, clock: &Clock) -> (Vec<QueueImage>, Timebase, ClockCheckpoints) {
        let mut queues = Vec::from_iter(self.queues);
        // Only a lost deletion leaves two queues with one name. The later one keeps it.
        queues.sort_by_key(|(_, queue)| queue.definition.as_ref().map(|(order, _)| *order));
        let mut names = HashSet::new();
        let images =
            queues.into_iter().rev().filter_map(|(key, Records { definition, mut shards })| {
                let key = QueueKey(key);
                let definition =
                    definition.map(|(_, it)| it).filter(|it| names.insert(it.name.clone()));
                let is_orphan = definition.is_none();
                require(!is_orphan || shards.iter().any(|shard| !shard.messages.is_empty()))?;
                let Definition { name, mut config, properties } =
                    definition.unwrap_or_else(|| orphan(key, clock));
                config.shards = config.shards.max(shards.len());
                shards.resize_with(config.shards, ShardImage::default);
                Some(QueueImage { key, name, is_orphan, config, properties, shards })
            });
        let images: Vec<_> = images.collect();
        let can_expire = images.iter().any(|image| {
            image.config.has_retention() && image.shards.iter().any(|it| !it.messages.is_empty())
        });
        let (timebase, anchors) = Timebase::resume(clock, self.anchors, can_expire);
        (images, timebase, anchors)
    }
}

impl Records {
    fn shard_of(&mut self, seq_no: u64) -> Option<&mut ShardImage> {
        // No queue counts this far, and numbering on from here could overflow.
        let seq_no = SeqNo(i64::try_from(seq_no).ok()? as u64);
        if self.shards.len() <= seq_no.shard() {
            self.shards.resize_with(seq_no.shard() + 1, ShardImage::default);
        }
        let shard = &mut self.shards[seq_no.shard()];
        shard.last = shard.last.max(seq_no);
        Some(shard)
    }
}

impl ShardImage {
    /// The messages and the deduplication window, in the broker's time.
    pub(super) fn contents(
        self,
        timebase: Timebase,
    ) -> (
        impl Iterator<Item = (StoredMessage, DeliveryState)>,
        impl Iterator<Item = DedupRecord<Box<str>>>,
    ) {
        let message = move |Saved { mut stored, retention_start, delivery_state }| {
            stored.sent_at = timebase.of_wall(stored.sent_at);
            let retention_start = timebase.of_store_time(retention_start);
            let restored = delivery_state.map(|delivery_state| {
                decode::delivery_state(&delivery_state, retention_start, timebase)
            });
            (stored, restored.unwrap_or_else(|| DeliveryState::fresh(retention_start)))
        };
        let dedup_record = move |dedup_record: DedupRecord<_>| DedupRecord {
            at: timebase.of_store_time(dedup_record.at),
            ..dedup_record
        };
        (
            self.messages.into_values().map(message),
            self.dedup_records.into_values().map(dedup_record),
        )
    }
}

/// Settings under which none of a nameless queue's messages expires.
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

fn kind(key: QueueKey) -> Kind {
    QueueId { key }.kind()
}
