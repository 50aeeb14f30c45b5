//! From a store's changes and a queue's settings to records.

use super::format::{self, Field, Record, Setting, State};
use super::timebase::Timebase;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope};
use crate::message::{Extras, MessageState};
use crate::shard::{Change, Note, Progress};
use uuid::Uuid;

pub(super) fn change(change: Change<'_>, timebase: Timebase) -> Record<'_> {
    match change {
        Change::Present(entry, body, progress) => {
            let sent_at = timebase.wall(entry.sent_at);
            let is_fresh = progress == Progress::fresh(progress.kept_since);
            Record::Present {
                number: entry.number.0,
                sent_at,
                kept_since: difference(timebase.store_time(progress.kept_since), sent_at),
                body,
                fields: fields(&entry.extras),
                progress: (!is_fresh).then(|| self::progress(progress, timebase)),
            }
        }
        Change::Progressed(number, made) => {
            Record::Progressed { number: number.0, progress: progress(made, timebase) }
        }
        Change::Left(number) => Record::Left { number: number.0 },
        Change::Accepted(Note { number, at, id, group, dead_letter }) => {
            let at = timebase.store_time(at);
            Record::Accepted { number: number.0, at, id, group, dead_letter }
        }
        Change::Purged(shard) => Record::Purged { shard: shard as u8 },
        Change::Numbered { last, first_noted } => {
            Record::Numbered { last: last.0, first_noted: first_noted.0 }
        }
    }
}

fn progress(progress: Progress, timebase: Timebase) -> format::Progress {
    let received_at = timebase.store_time(progress.received_at);
    format::Progress {
        state: match progress.state {
            MessageState::Visible => State::Visible,
            MessageState::InFlight => State::InFlight,
            MessageState::Delayed => State::Delayed,
        },
        received_at,
        turn: difference(timebase.store_time(progress.turn), received_at),
        opening: difference(timebase.store_time(progress.opening), received_at),
        first_received_at: difference(timebase.wall(progress.first_received_at), received_at),
        receive_count: progress.receive_count,
        inherited_receives: progress.inherited_receives,
        deliveries: progress.deliveries,
    }
}

fn difference(time: u64, base: u64) -> i64 {
    time.wrapping_sub(base) as i64
}

fn fields(extras: &Extras) -> Vec<Field<'_>> {
    if extras.is_empty() {
        return Vec::new();
    }
    let singles = [
        extras.id().map(|id| Field::Id(Uuid::from(id).into_bytes())),
        extras.group().map(Field::Group),
        extras.dedup_id().map(Field::DedupId),
        extras.trace_header().map(Field::TraceHeader),
        extras
            .origin()
            .map(|from| Field::Origin { queue: &from.name, reason: from.reason.as_deref() }),
    ];
    let claims = extras.attributes().filter_map(|(name, value)| {
        value.claim()?.note_recorded();
        Some(Field::Claim(name))
    });
    let attributes = extras.attributes().map(|(name, value)| Field::Attribute {
        name,
        data_type: value.data_type(),
        value: value.as_bytes(),
    });
    singles.into_iter().flatten().chain(attributes).chain(claims).collect()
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
