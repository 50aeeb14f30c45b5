//! From the parts of a record to the engine's values. `None` is for what no release can have written.

use super::format::{self, Field, Setting, State};
use super::stored_queue::Particulars;
use super::timebase::Timebase;
use crate::clock::Time;
use crate::config::limits::Limits;
use crate::config::{Config, Dedup, DedupScope, Kind};
use crate::message::{Attribute, Claim, Extras, MessageState, Number, Origin};
use crate::shard::Progress;
use std::any::Any;
use std::sync::Arc;
use std::time::Duration;
use uuid::Uuid;

pub(super) struct Definition {
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) particulars: Particulars,
}

/// A claim that has been read back, until the floor that made it takes it up again.
struct Dormant(Box<str>);

impl Claim for Dormant {
    fn number(&self) -> &str {
        &self.0
    }

    fn marks(&self, _: &str, _: &[u8]) -> bool {
        false
    }

    fn belongs_to(&self, _: &dyn Any) -> bool {
        false
    }

    fn note_recorded(&self) {}
}

pub(super) fn progress(
    progress: &format::Progress,
    kept_since: Time,
    timebase: Timebase,
) -> Progress {
    let time = |difference| timebase.of_store_time(offset(progress.received_at, difference));
    Progress {
        state: match progress.state {
            State::Visible => MessageState::Visible,
            State::InFlight => MessageState::InFlight,
            State::Delayed => MessageState::Delayed,
        },
        turn: time(progress.turn),
        kept_since,
        opening: time(progress.opening),
        received_at: time(0),
        first_received_at: timebase
            .of_wall(offset(progress.received_at, progress.first_received_at)),
        receive_count: progress.receive_count,
        inherited_receives: progress.inherited_receives,
        deliveries: progress.deliveries,
    }
}

pub(super) fn is_possible(progress: &format::Progress) -> bool {
    progress.inherited_receives <= progress.receive_count
        && (progress.receive_count > 0 || !matches!(progress.state, State::InFlight))
}

pub(super) fn extras(kind: Kind, fields: Vec<Field<'_>>) -> Option<Extras> {
    let mut extras = Extras::default();
    for field in fields {
        match field {
            Field::Id(id) => extras.edit_history().id = Some(Uuid::from_bytes(id).into()),
            Field::Group(group) => extras.edit().group = Some(group.into()),
            Field::DedupId(id) => extras.edit().dedup_id = Some(id.into()),
            Field::TraceHeader(header) => extras.edit_history().trace_header = Some(header.into()),
            Field::Origin { queue, reason } => {
                extras.edit_history().origin =
                    Some(Origin::named(queue_name(kind, queue)?, reason));
            }
            Field::Attribute { name, data_type, value } => {
                extras.set_attribute(name, Attribute::typed(data_type, value)?);
            }
            Field::Claim(name) => {
                let number = extras.attribute(name).filter(|it| it.base_type() == "Number")?;
                let claimed = number.reclaimed(Arc::new(Dormant(number.as_str()?.into())));
                extras.set_attribute(name, claimed);
            }
        }
    }
    Some(extras)
}

pub(super) fn definition(kind: Kind, name: &str, settings: Vec<Setting<'_>>) -> Option<Definition> {
    let (mut config, mut particulars) =
        (Config::defaults(kind, Limits::Sqs), Particulars::default());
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
                particulars.dead_letter_queue = Some(queue_name(kind, name)?.into());
            }
            Setting::Capacity(messages) => config.capacity = Some(size(messages)),
            Setting::RelaxedLimits => config.limits = Limits::Relaxed,
            Setting::Shards(count) => config.shards = count.into(),
            Setting::DedupById => config.dedup = Dedup::ById,
            Setting::DedupByContent => config.dedup = Dedup::ByContent,
            Setting::DedupOff => config.dedup = Dedup::Off,
            Setting::DedupByGroup => config.dedup_scope = DedupScope::Group,
            Setting::DedupWindow(span) => config.dedup_window = span,
            Setting::CreatedAt(wall) => particulars.created_at = Time(wall),
            Setting::Attachment(owner, bytes) => {
                particulars.attachments.insert(owner.into(), bytes.into());
            }
        }
    }
    require((1..=Number::SHARDS).contains(&config.shards))?;
    Some(Definition { name: queue_name(kind, name)?.into(), config, particulars })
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
