//! Turning the parts of a record into the engine's values. `None` means that the input is invalid.

use super::format::{self, Field, Setting, State};
use super::timebase::Timebase;
use crate::clock::Time;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope, Kind};
use crate::engine::QueueProperties;
use crate::message::{DeadLetterSource, MessageState, Metadata, SeqNo};
use crate::shard::{BacklogEntry, DeliveryState, Run, SharedGroups};
use uuid::Uuid;

pub(super) struct Definition {
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) properties: QueueProperties,
}

/// The bucket and the key of a large payload.
pub(super) type PayloadName = Box<(Box<str>, Box<str>)>;

pub(super) fn entry(message: format::Message, timebase: Timebase) -> BacklogEntry {
    BacklogEntry {
        seq_no: SeqNo(message.seq_no),
        sent_at: timebase.of_wall(Time(message.sent_at)),
        retention_start: timebase.of_store_time(message.retention_start()),
        location: message.location,
    }
}

/// Converts a run's store times to the broker's time.
pub(super) fn run(run: Run, timebase: Timebase) -> Run {
    let [oldest, newest] = [run.oldest, run.newest].map(|time| timebase.of_store_time(time));
    Run { oldest, newest, ..run }
}

pub(super) fn delivery_state(
    stored: &format::DeliveryState,
    retention_start: Time,
    timebase: Timebase,
) -> DeliveryState {
    let after_receive = |difference| Time(stored.received_at.wrapping_add_signed(difference));
    DeliveryState {
        state: match stored.state {
            State::Visible => MessageState::Visible,
            State::InFlight => MessageState::InFlight,
            State::Delayed => MessageState::Delayed,
        },
        visible_at: timebase.of_store_time(after_receive(stored.visible_at)),
        retention_start,
        delay_ends_at: timebase.of_store_time(after_receive(stored.delay_ends_at)),
        received_at: timebase.of_store_time(after_receive(0)),
        first_received_at: timebase.of_wall(after_receive(stored.first_received_at)),
        receive_count: stored.receive_count,
        inherited_receives: stored.inherited_receives,
        deliveries: stored.deliveries,
    }
}

pub(super) fn is_valid_state(stored: &format::DeliveryState) -> bool {
    stored.inherited_receives <= stored.receive_count
}

/// Checks a sequence number. No queue counts beyond `i64::MAX`, and going on from there could overflow.
pub(super) fn seq_no(number: u64) -> Option<SeqNo> {
    i64::try_from(number).ok().map(|_| SeqNo(number))
}

pub(super) fn metadata(
    kind: Kind,
    fields: &[Field<'_>],
    groups: &mut SharedGroups,
) -> Option<(Metadata, Option<PayloadName>)> {
    if let [Field::Group(group)] = fields {
        return Some((groups.get(group), None));
    }
    let (mut metadata, mut payload) = (Metadata::default(), None);
    for field in fields {
        match *field {
            Field::Id(id) => metadata.rare_mut().id = Some(Uuid::from_bytes(id).into()),
            Field::Group(group) => metadata.fields_mut().group = Some(group.into()),
            Field::DedupId(id) => metadata.fields_mut().dedup_id = Some(id.into()),
            Field::DeadLetterSource { queue, reason } => {
                let source = DeadLetterSource::named(queue_name(kind, queue)?, reason);
                metadata.rare_mut().dlq_source = Some(source);
            }
            Field::Payload { bucket, key } => payload = Some(Box::new((bucket.into(), key.into()))),
            Field::DeliverAt(_) | Field::UniqueKey(_) if kind == Kind::Fifo => return None,
            Field::DeliverAt(wall) => metadata.scheduling_mut().deliver_at = Some(Time(wall)),
            Field::UniqueKey(key) => metadata.scheduling_mut().unique_key = Some(key.into()),
        }
    }
    Some((metadata, payload))
}

pub(super) fn definition(kind: Kind, name: &str, settings: &[Setting<'_>]) -> Option<Definition> {
    let mut config = Config::defaults(kind, Limits::Sqs);
    let mut properties = QueueProperties::default();
    let size = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
    for setting in settings {
        match *setting {
            Setting::VisibilityTimeout(span) => config.visibility_timeout = span,
            Setting::Delay(span) => config.delay = span,
            Setting::Retention(span) => config.retention = span,
            Setting::DefaultWait(span) => config.default_wait = span,
            Setting::MaxMessageSize(bytes) => config.max_message_size = size(bytes),
            Setting::MaxReceives(count) => config.max_receives = Some(count),
            Setting::DeadLetterQueue(name) => {
                properties.dead_letter_queue = Some(queue_name(kind, name)?.into());
            }
            Setting::Capacity(messages) => config.capacity = Some(size(messages)),
            Setting::CapacityBytes(bytes) => config.capacity_bytes = Some(size(bytes)),
            Setting::RelaxedLimits => config.limits = Limits::Relaxed,
            Setting::Shards(count) => config.shards = count.into(),
            Setting::DedupById => config.dedup = Dedup::ById,
            Setting::DedupByContent => config.dedup = Dedup::ByContent,
            Setting::DedupOff => config.dedup = Dedup::Off,
            Setting::DedupByGroup => config.dedup_scope = DedupScope::Group,
            Setting::DedupWindow(span) => config.dedup_window = span,
            Setting::CreatedAt(wall) => properties.created_at = Time(wall),
            Setting::Attachment(owner, bytes) => {
                properties.attachments.insert(owner.into(), bytes.into());
            }
        }
    }
    require((1..=SeqNo::SHARDS).contains(&config.shards))?;
    Some(Definition { name: queue_name(kind, name)?.into(), config, properties })
}

fn queue_name(kind: Kind, name: &str) -> Option<&str> {
    kind.check_queue_name(name).ok().map(|()| name)
}

pub(super) fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
