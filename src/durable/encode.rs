//! Turning a shard's changes and a queue's settings into records.

use super::blobs;
use super::expiries::{EventSource, Expiries};
use super::format::{self, Accepted, Field, Record, Setting, State};
use super::log::Log;
use super::timebase::Timebase;
use crate::clock::Time;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope};
use crate::engine::{QueueProperties, StoredQueue};
use crate::message::{MessageState, Metadata, QueueKey, SeqNo, StoredMessage};
use crate::shard::{
    BacklogEntry, Change, DedupRecord, DeliveryState, Expired, Location, Recorder, Run, ShardState,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use uuid::Uuid;

/// Connects one shard to the log.
pub(super) struct ShardRecorder {
    pub(super) log: Arc<Log>,
    pub(super) source: Arc<EventSource>,
    pub(super) timebase: Timebase,
    pub(super) expiries: Arc<Expiries>,
    pub(super) is_dequeuing_paused: Arc<AtomicBool>,
}

impl Recorder for ShardRecorder {
    fn store(&self, message: &StoredMessage) -> Location {
        blobs::store_contents(&self.log, message)
    }

    fn contents_len(&self, message: &StoredMessage) -> u64 {
        blobs::contents_len(message) as u64
    }

    fn framing_len(&self) -> u64 {
        blobs::framing_len(&self.log) as u64
    }

    fn store_run(&self, entries: &[BacklogEntry]) -> Run {
        let messages: Vec<_> = entries.iter().map(|it| entry(it, self.timebase)).collect();
        super::decode::run(blobs::store_run(&self.log, &messages), self.timebase)
    }

    fn encode(&self, change: Change<'_>, records: &mut Vec<u8>) {
        add(self.source.key, &record(change, self.timebase), records);
    }

    fn is_cached(&self, location: Location) -> bool {
        self.log.is_cached(location)
    }

    fn load_cached(&self, location: Location, message: &mut StoredMessage) {
        // A damaged blob leaves the body empty, and is reported when it is read again.
        self.log.read_cached(location).and_then(|blob| blobs::restore_contents(blob, message));
    }

    fn report_expiry(&self, expired: Expired) {
        self.expiries.add(&self.log, &self.source, expired);
    }

    fn can_dequeue(&self) -> bool {
        !self.is_dequeuing_paused.load(Relaxed)
    }
}

/// Adds a record to those of the queue with this key.
#[inline]
pub(super) fn add(key: QueueKey, record: &Record<'_>, records: &mut Vec<u8>) {
    if records.is_empty() {
        Record::Queue(key.0).add_to(records);
    }
    record.add_to(records);
}

#[inline]
fn record(change: Change<'_>, timebase: Timebase) -> Record<'_> {
    match change {
        Change::Queued(queued) => Record::Queued(entry(queued, timebase)),
        Change::Run(run) => {
            let [oldest, newest] = [run.oldest, run.newest].map(|it| Time(timebase.store_time(it)));
            blobs::run_record(&Run { oldest, newest, ..run.clone() })
        }
        Change::Dequeued(SeqNo(seq_no), state) => {
            Record::Dequeued { seq_no, delivery_state: delivery_state(state, timebase) }
        }
        Change::Trimmed(SeqNo(through)) => Record::Trimmed { through },
        Change::Present(stored, location, state) => {
            let (seq_no, sent_at) = (stored.seq_no, stored.sent_at);
            let retention_start = state.retention_start;
            let is_fresh = state == DeliveryState::fresh(retention_start);
            Record::Present {
                message: entry(
                    &BacklogEntry { seq_no, sent_at, retention_start, location },
                    timebase,
                ),
                fields: fields(&stored.metadata),
                delivery_state: (!is_fresh).then(|| delivery_state(state, timebase)),
            }
        }
        Change::Updated(SeqNo(seq_no), state) => {
            Record::Updated { seq_no, delivery_state: delivery_state(state, timebase) }
        }
        Change::Removed(SeqNo(seq_no)) => Record::Removed { seq_no },
        Change::Accepted(DedupRecord { seq_no: SeqNo(seq_no), at, id, group, dead_letter }) => {
            Record::Accepted(Accepted {
                seq_no,
                at: timebase.store_time(at),
                id,
                group,
                dead_letter,
            })
        }
        Change::Purged(shard) => Record::Purged { shard: shard as u8 },
        Change::Numbered { last, first_dedup } => {
            Record::Numbered { last: last.0, first_dedup: first_dedup.0 }
        }
    }
}

#[inline]
fn entry(entry: &BacklogEntry, timebase: Timebase) -> format::Message {
    let sent_at = timebase.wall(entry.sent_at);
    let retention_start = difference(timebase.store_time(entry.retention_start), sent_at);
    format::Message { seq_no: entry.seq_no.0, sent_at, retention_start, location: entry.location }
}

#[inline]
fn delivery_state(state: DeliveryState, timebase: Timebase) -> format::DeliveryState {
    let received_at = timebase.store_time(state.received_at);
    format::DeliveryState {
        state: match state.state {
            MessageState::Visible => State::Visible,
            MessageState::InFlight => State::InFlight,
            MessageState::Delayed => State::Delayed,
        },
        received_at,
        visible_at: difference(timebase.store_time(state.visible_at), received_at),
        delay_ends_at: difference(timebase.store_time(state.delay_ends_at), received_at),
        first_received_at: difference(timebase.wall(state.first_received_at), received_at),
        receive_count: state.receive_count,
        inherited_receives: state.inherited_receives,
        deliveries: state.deliveries,
    }
}

fn difference(time: u64, base: u64) -> i64 {
    time.wrapping_sub(base) as i64
}

fn fields(metadata: &Metadata) -> Vec<Field<'_>> {
    let fields = [
        metadata.id().map(|id| Field::Id(Uuid::from(id).into_bytes())),
        metadata.group().map(Field::Group),
        metadata.dedup_id().map(Field::DedupId),
        metadata.dlq_source().map(|source| Field::DeadLetterSource {
            queue: &source.queue.name,
            reason: source.reason.as_deref(),
        }),
        metadata.payload().map(|it| Field::Payload { bucket: it.bucket(), key: it.key() }),
        metadata.deliver_at().map(|time| Field::DeliverAt(time.0)),
        metadata.unique_key().map(Field::UniqueKey),
    ];
    fields.into_iter().flatten().collect()
}

/// Adds a queue's definition to the pending records of its `first` shard.
pub(super) fn define(queue: &StoredQueue, first: &mut ShardState) {
    let properties = queue.properties.lock();
    let QueueProperties { created_at, dead_letter_queue, attachments } = &*properties;
    let mut settings: Vec<Setting<'_>> = settings(first.config());
    settings.push(Setting::CreatedAt(created_at.0));
    settings.extend(dead_letter_queue.as_deref().map(Setting::DeadLetterQueue));
    settings.extend(attachments.iter().map(|(owner, bytes)| Setting::Attachment(owner, bytes)));
    if let Some(pending) = first.pending_records() {
        let before = pending.bytes.len();
        add(queue.key, &Record::Defined { name: &queue.name, settings }, &mut pending.bytes);
        queue.definition_size.store((pending.bytes.len() - before) as u64, Relaxed);
    }
}

fn settings(config: &Config) -> Vec<Setting<'static>> {
    // Destructured in full, so that a new setting cannot be forgotten here.
    let Config {
        visibility_timeout,
        delay,
        retention,
        default_wait,
        max_message_size,
        max_receives,
        capacity,
        capacity_bytes,
        limits,
        shards,
        dedup,
        dedup_scope,
        dedup_window,
    } = *config;
    let mut settings = vec![
        Setting::VisibilityTimeout(visibility_timeout),
        Setting::Delay(delay),
        Setting::Retention(retention),
        Setting::DefaultWait(default_wait),
        Setting::MaxMessageSize(max_message_size as u64),
        Setting::Shards(shards as u16),
        Setting::DedupWindow(dedup_window),
        match dedup {
            Dedup::ById => Setting::DedupById,
            Dedup::ByContent => Setting::DedupByContent,
            Dedup::Off => Setting::DedupOff,
        },
    ];
    settings.extend(max_receives.map(Setting::MaxReceives));
    settings.extend(capacity.map(|capacity| Setting::Capacity(capacity as u64)));
    settings.extend(capacity_bytes.map(|bytes| Setting::CapacityBytes(bytes as u64)));
    settings.extend((limits == Limits::Relaxed).then_some(Setting::RelaxedLimits));
    settings.extend((dedup_scope == DedupScope::Group).then_some(Setting::DedupByGroup));
    settings
}
