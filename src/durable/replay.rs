//! From records to an image of each queue.
//!
//! The journal may start in the middle of a queue's life, so a record about something unknown is
//! no error: whatever was still there has been restated further on.

use super::decode::{self, Definition, is_possible, offset, require};
use super::format::{self, Record};
use super::journal::Unreadable;
use super::stored_queue::Particulars;
use super::timebase::{Anchor, Anchors, Timebase};
use crate::clock::{Clock, Time};
use crate::config::limits::{Limits, check_name};
use crate::config::{Config, Dedup, Kind};
use crate::error::NameKind;
use crate::message::{Entry, Home, Number, QueueKey};
use crate::shard::{Note, Progress};
use bytes::Bytes;
use std::collections::{BTreeMap, HashSet};

/// The times in here are still those of the records.
#[derive(Default)]
pub(super) struct Replay {
    queues: BTreeMap<u64, Records>,
    anchors: Option<Anchors>,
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
    pub(super) is_foundling: bool,
    pub(crate) config: Config,
    pub(crate) particulars: Particulars,
    pub(crate) shards: Vec<ShardImage>,
}

#[derive(Default)]
pub(super) struct ShardImage {
    /// The highest number seen.
    pub(super) last: Number,
    messages: BTreeMap<Number, Saved>,
    notes: BTreeMap<Number, Note<Box<str>>>,
}

struct Saved {
    entry: Entry,
    kept_since: Time,
    progress: Option<Box<format::Progress>>,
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
                    let anchor = Anchor { time, wall };
                    self.anchors.get_or_insert(Anchors::new(anchor)).note(anchor);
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
            Record::Numbered { last, first_noted } => {
                let shard = queue.shard_of(last)?;
                shard.notes = shard.notes.split_off(&Number(first_noted));
            }
            Record::Purged { shard } => {
                let shard = queue.shard_of(shard.into())?;
                (shard.messages, shard.notes) = Default::default();
            }
            Record::Present { number, sent_at, kept_since, body, fields, progress } => {
                require(!body.is_empty() && number >= Number::SHARDS as u64)?;
                require(progress.as_ref().is_none_or(is_possible))?;
                let (body, extras) =
                    (Bytes::copy_from_slice(body), decode::extras(kind(key), fields)?);
                let saved = Saved {
                    entry: Entry { body, extras, sent_at: Time(sent_at), number: Number(number) },
                    kept_since: offset(sent_at, kept_since),
                    progress: progress.map(Box::new),
                };
                queue.shard_of(number)?.messages.insert(Number(number), saved);
            }
            Record::Progressed { number, progress } => {
                require(is_possible(&progress))?;
                if let Some(saved) = queue.shard_of(number)?.messages.get_mut(&Number(number)) {
                    saved.progress = Some(Box::new(progress));
                }
            }
            Record::Left { number } => _ = queue.shard_of(number)?.messages.remove(&Number(number)),
            Record::Accepted { number, at, id, group, dead_letter } => {
                check_name(NameKind::DedupId, id).ok()?;
                let (id, group, at) = (id.into(), group.into(), Time(at));
                let note = Note { number: Number(number), at, id, group, dead_letter };
                queue.shard_of(number)?.notes.insert(note.number, note);
            }
        }
        Some(())
    }

    /// The queues, and what their times mean on `clock`.
    pub(crate) fn finish(self, clock: &Clock) -> (Vec<QueueImage>, Timebase, Anchors) {
        let mut queues = Vec::from_iter(self.queues);
        // Only a lost deletion leaves two queues with one name. The later one keeps it.
        queues.sort_by_key(|(_, queue)| queue.definition.as_ref().map(|(order, _)| *order));
        let mut names = HashSet::new();
        let images =
            queues.into_iter().rev().filter_map(|(key, Records { definition, mut shards })| {
                let key = QueueKey(key);
                let definition =
                    definition.map(|(_, it)| it).filter(|it| names.insert(it.name.clone()));
                let is_foundling = definition.is_none();
                require(!is_foundling || shards.iter().any(|shard| !shard.messages.is_empty()))?;
                let Definition { name, mut config, particulars } =
                    definition.unwrap_or_else(|| foundling(key, clock));
                config.shards = config.shards.max(shards.len());
                shards.resize_with(config.shards, ShardImage::default);
                Some(QueueImage { key, name, is_foundling, config, particulars, shards })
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
    fn shard_of(&mut self, number: u64) -> Option<&mut ShardImage> {
        // No queue counts this far, and numbering on from here could overflow.
        let number = Number(i64::try_from(number).ok()? as u64);
        if self.shards.len() <= number.shard() {
            self.shards.resize_with(number.shard() + 1, ShardImage::default);
        }
        let shard = &mut self.shards[number.shard()];
        shard.last = shard.last.max(number);
        Some(shard)
    }
}

impl ShardImage {
    /// The messages and the deduplication window, in the broker's time.
    pub(super) fn contents(
        self,
        timebase: Timebase,
    ) -> (impl Iterator<Item = (Entry, Progress)>, impl Iterator<Item = Note<Box<str>>>) {
        let message = move |Saved { mut entry, kept_since, progress }| {
            entry.sent_at = timebase.of_wall(entry.sent_at);
            let kept_since = timebase.of_store_time(kept_since);
            let restored =
                progress.map(|progress| decode::progress(&progress, kept_since, timebase));
            (entry, restored.unwrap_or_else(|| Progress::fresh(kept_since)))
        };
        let note = move |note: Note<_>| Note { at: timebase.of_store_time(note.at), ..note };
        (self.messages.into_values().map(message), self.notes.into_values().map(note))
    }
}

/// Settings under which none of a nameless queue's messages expires.
fn foundling(key: QueueKey, clock: &Clock) -> Definition {
    let suffix = if kind(key) == Kind::Fifo { ".fifo" } else { "" };
    Definition {
        name: format!("salvaged-{:016x}{suffix}", key.0),
        config: Config { dedup: Dedup::Off, ..Config::defaults(kind(key), Limits::Relaxed) },
        particulars: Particulars { created_at: clock.now().into(), ..Particulars::default() },
    }
}

fn kind(key: QueueKey) -> Kind {
    Home { key }.kind()
}
