//! From a store's changes and a queue's settings to records.

use super::format::{self, Field, Record, Setting, State};
use super::timebase::Timebase;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope};
use crate::message::{MessageState, Metadata, PAYLOAD_MARKER};
use crate::shard::{Change, DedupRecord, DeliveryState};
use uuid::Uuid;

pub(super) fn change(change: Change<'_>, timebase: Timebase) -> Record<'_> {
    match change {
        Change::Present(stored, body, delivery_state) => {
            let sent_at = timebase.wall(stored.sent_at);
            let is_fresh = delivery_state == DeliveryState::fresh(delivery_state.retention_start);
            Record::Present {
                seq_no: stored.seq_no.0,
                sent_at,
                retention_start: difference(
                    timebase.store_time(delivery_state.retention_start),
                    sent_at,
                ),
                body,
                fields: fields(&stored.metadata),
                delivery_state: (!is_fresh).then(|| self::delivery_state(delivery_state, timebase)),
            }
        }
        Change::Progressed(seq_no, made) => {
            Record::Progressed { seq_no: seq_no.0, delivery_state: delivery_state(made, timebase) }
        }
        Change::Left(seq_no) => Record::Left { seq_no: seq_no.0 },
        Change::Accepted(DedupRecord { seq_no, at, id, group, dead_letter }) => {
            let at = timebase.store_time(at);
            Record::Accepted { seq_no: seq_no.0, at, id, group, dead_letter }
        }
        Change::Purged(shard) => Record::Purged { shard: shard as u8 },
        Change::Numbered { last, first_dedup } => {
            Record::Numbered { last: last.0, first_dedup: first_dedup.0 }
        }
    }
}

fn delivery_state(delivery_state: DeliveryState, timebase: Timebase) -> format::DeliveryState {
    let received_at = timebase.store_time(delivery_state.received_at);
    format::DeliveryState {
        state: match delivery_state.state {
            MessageState::Visible => State::Visible,
            MessageState::InFlight => State::InFlight,
            MessageState::Delayed => State::Delayed,
        },
        received_at,
        visible_at: difference(timebase.store_time(delivery_state.visible_at), received_at),
        delay_ends_at: difference(timebase.store_time(delivery_state.delay_ends_at), received_at),
        first_received_at: difference(timebase.wall(delivery_state.first_received_at), received_at),
        receive_count: delivery_state.receive_count,
        inherited_receives: delivery_state.inherited_receives,
        deliveries: delivery_state.deliveries,
    }
}

fn difference(time: u64, base: u64) -> i64 {
    time.wrapping_sub(base) as i64
}

fn fields(metadata: &Metadata) -> Vec<Field<'_>> {
    if metadata.is_empty() {
        return Vec::new();
    }
    let singles = [
        metadata.id().map(|id| Field::Id(Uuid::from(id).into_bytes())),
        metadata.group().map(Field::Group),
        metadata.dedup_id().map(Field::DedupId),
        metadata.trace_header().map(Field::TraceHeader),
        metadata
            .dlq_source()
            .map(|from| Field::Origin { queue: &from.name, reason: from.reason.as_deref() }),
    ];
    let payload = metadata.payload().map(|_| Field::Claim(PAYLOAD_MARKER));
    let attributes = metadata.attributes().map(|(name, value)| Field::Attribute {
        name,
        data_type: value.data_type(),
        value: value.as_bytes(),
    });
    singles.into_iter().flatten().chain(attributes).chain(payload).collect()
}

pub(super) fn settings(config: &Config) -> Vec<Setting<'static>> {
    // Taken apart in full, so that a new setting cannot be forgotten here.
    let Config {
        visibility_timeout,
        delay,
        retention,
        default_wait,
        max_message_size,
        max_receives,
        capacity,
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
    settings.extend((limits == Limits::Relaxed).then_some(Setting::RelaxedLimits));
    settings.extend((dedup_scope == DedupScope::Group).then_some(Setting::DedupByGroup));
    settings
}
