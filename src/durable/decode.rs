//! From the parts of a record to the engine's values. `None` is for what no release can have written.

use super::format::{self, Field, Setting, State};
use super::stored_queue::QueueProperties;
use super::timebase::Timebase;
use crate::clock::Time;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope, Kind};
use crate::message::{
    Attribute, DeadLetterSource, MessageState, Metadata, PAYLOAD_MARKER, PayloadRef, SeqNo,
};
use crate::shard::DeliveryState;
use std::sync::Arc;
use std::time::Duration;
use uuid::Uuid;

pub(super) struct Definition {
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) properties: QueueProperties,
}

/// A placeholder for a payload reference. The real one is made from the message's body.
struct UnresolvedRef;

impl PayloadRef for UnresolvedRef {
    fn bucket(&self) -> &str {
        ""
    }

    fn key(&self) -> &str {
        ""
    }
}

pub(super) fn delivery_state(
    delivery_state: &format::DeliveryState,
    retention_start: Time,
    timebase: Timebase,
) -> DeliveryState {
    let time = |difference| timebase.of_store_time(offset(delivery_state.received_at, difference));
    DeliveryState {
        state: match delivery_state.state {
            State::Visible => MessageState::Visible,
            State::InFlight => MessageState::InFlight,
            State::Delayed => MessageState::Delayed,
        },
        visible_at: time(delivery_state.visible_at),
        retention_start,
        delay_ends_at: time(delivery_state.delay_ends_at),
        received_at: time(0),
        first_received_at: timebase
            .of_wall(offset(delivery_state.received_at, delivery_state.first_received_at)),
        receive_count: delivery_state.receive_count,
        inherited_receives: delivery_state.inherited_receives,
        deliveries: delivery_state.deliveries,
    }
}

pub(super) fn is_possible(delivery_state: &format::DeliveryState) -> bool {
    delivery_state.inherited_receives <= delivery_state.receive_count
        && (delivery_state.receive_count > 0 || !matches!(delivery_state.state, State::InFlight))
}

pub(super) fn metadata(kind: Kind, fields: Vec<Field<'_>>) -> Option<Metadata> {
    let mut metadata = Metadata::default();
    for field in fields {
        match field {
            Field::Id(id) => metadata.rare_mut().id = Some(Uuid::from_bytes(id).into()),
            Field::Group(group) => metadata.fields_mut().group = Some(group.into()),
            Field::DedupId(id) => metadata.fields_mut().dedup_id = Some(id.into()),
            Field::TraceHeader(header) => metadata.rare_mut().trace_header = Some(header.into()),
            Field::Origin { queue, reason } => {
                metadata.rare_mut().dlq_source =
                    Some(DeadLetterSource::named(queue_name(kind, queue)?, reason));
            }
            Field::Attribute { name, data_type, value } => {
                metadata.set_attribute(name, Attribute::typed(data_type, value)?);
            }
            Field::Claim(name) => {
                metadata.attribute(name).filter(|it| it.base_type() == "Number")?;
                if name == PAYLOAD_MARKER {
                    metadata.set_payload(Arc::new(UnresolvedRef) as Arc<dyn PayloadRef>);
                }
            }
        }
    }
    Some(metadata)
}

pub(super) fn definition(kind: Kind, name: &str, settings: Vec<Setting<'_>>) -> Option<Definition> {
    let (mut config, mut properties) =
        (Config::defaults(kind, Limits::Sqs), QueueProperties::default());
    // What the format means by a definition with no retention.
    config.retention = Duration::from_secs(4 * 86_400);
    let size = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
    for setting in settings {
        match setting {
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

pub(super) fn offset(base: u64, difference: i64) -> Time {
    Time(base.wrapping_add_signed(difference))
}

pub(super) fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
