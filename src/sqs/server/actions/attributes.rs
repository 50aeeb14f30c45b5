//! Getting and setting queue attributes, which map to the engine's `Config` and the queue's
//! metadata.

use super::{Call, Service, queue_inputs};
use crate::config::limits::{self, Limits};
use crate::config::{Config, Dedup, DedupScope, Kind};
use crate::queue::AnyQueue;
use crate::sqs::iam::queue_policy::Policy;
use crate::sqs::protocol::action::named_enum;
use crate::sqs::protocol::error::{
    ApiError, INVALID_ATTRIBUTE_NAME, Result, invalid_attribute_value, required,
};
use crate::sqs::protocol::redrive::{COUNT, TARGET};
use crate::sqs::protocol::{Int, Members, Reply, to_text};
use crate::sqs::server::metadata::{
    Attributes, COOLDOWN, QueueMetadata, RedriveAllowPolicy, since_epoch,
};
use crate::sqs::server::redrive_policy::RedrivePolicy;
use crate::util::text::excerpt;
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

queue_inputs! {
    GetQueueAttributes { attribute_names: Vec<String> }
    SetQueueAttributes { attributes: BTreeMap<String, String> }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Output {
    #[serde(skip_serializing_if = "Members::is_empty")]
    attributes: Members<&'static str, String>,
}

impl GetQueueAttributes {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let (stats, created) = (queue.stats(), queue.created_at());
        let modified = QueueMetadata::of(queue).modified_at.unwrap_or(created);
        let read_only = [
            ("QueueArn", call.service.address.arn(queue.name())),
            ("ApproximateNumberOfMessages", stats.visible.to_string()),
            ("ApproximateNumberOfMessagesNotVisible", stats.in_flight.to_string()),
            ("ApproximateNumberOfMessagesDelayed", stats.delayed.to_string()),
            ("CreatedTimestamp", since_epoch(created).as_secs().to_string()),
            ("LastModifiedTimestamp", since_epoch(modified).as_secs().to_string()),
        ];

        let names = self.attribute_names.unwrap_or_default();
        let is_known = |name: &str| {
            name == "All"
                || Setting::from_name(name).is_some()
                || read_only.iter().any(|&(known, _)| known == name)
        };
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            return Err(unknown_attribute(name));
        }

        let settings = Settings::of(call.service, queue);
        let shown = Setting::ALL.iter().filter(|&&setting| settings.is_reported(setting));
        let values = shown.filter_map(|&setting| Some((setting.name(), settings.get(setting)?)));
        let is_wanted = |name: &str| names.iter().any(|wanted| wanted == name || wanted == "All");
        let attributes: Members<_, _> =
            read_only.into_iter().chain(values).filter(|(name, _)| is_wanted(name)).collect();
        Ok(call.reply(&Output { attributes }))
    }
}

impl SetQueueAttributes {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let attributes = required(self.attributes.filter(|map| !map.is_empty()), "Attributes")?;
        let _guard = call.service.account().lock_admin();
        let mut settings = Settings::of(call.service, queue);
        settings.apply(&attributes)?;
        settings.update(queue)?;
        Ok(Reply::EMPTY)
    }
}

const KMS_REUSE_SECONDS: RangeInclusive<u32> = 60..=86_400;
const MAX_KMS_KEY: usize = 2048;

named_enum! {
    /// The attributes that can be set.
    pub(crate) enum Setting {
        VisibilityTimeout,
        MaximumMessageSize,
        MessageRetentionPeriod,
        DelaySeconds,
        ReceiveMessageWaitTimeSeconds,
        Policy,
        RedrivePolicy,
        RedriveAllowPolicy,
        KmsMasterKeyId,
        KmsDataKeyReusePeriodSeconds,
        SqsManagedSseEnabled,
        FifoQueue,
        ContentBasedDeduplication,
        DeduplicationScope,
        FifoThroughputLimit,
    }
}

pub(crate) fn unknown_attribute(name: &str) -> ApiError {
    INVALID_ATTRIBUTE_NAME.with(format!("Unknown Attribute {}.", excerpt(name)))
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

/// A working copy of a queue's attributes. Changes have no effect until they are stored.
#[derive(Clone)]
pub(crate) struct Settings<'a> {
    service: &'a Service,
    name: &'a str,
    kind: Kind,
    /// Holds the pending deduplication scope, if there is one, rather than the current one.
    config: Config,
    attributes: Attributes,
    dead_letter_name: Option<String>,
    /// The dead-letter queue, if this request sets one.
    new_dead_letter: Option<AnyQueue>,
}

impl<'a> Settings<'a> {
    /// Returns the default attributes of a new queue.
    pub(crate) fn defaults(service: &'a Service, name: &'a str, kind: Kind) -> Self {
        let mut config = Config::defaults(kind, Limits::Sqs);
        config.max_message_size = limits::MAX_MESSAGE_SIZE.max(Limits::Sqs);
        config.retention = limits::SQS_DEFAULT_RETENTION;
        let attributes = Attributes::default();
        Self {
            service,
            name,
            kind,
            config,
            attributes,
            dead_letter_name: None,
            new_dead_letter: None,
        }
    }

    pub(crate) fn of(service: &'a Service, queue: &'a AnyQueue) -> Self {
        let (mut config, dead_letter_name) = (queue.config(), queue.dead_letter_name());
        let attributes = QueueMetadata::of(queue).attributes.clone();
        config.dedup_scope =
            attributes.pending_scope.map_or(config.dedup_scope, |(scope, _)| scope);
        let (name, kind) = (queue.name(), queue.kind());
        Self { service, name, kind, config, attributes, dead_letter_name, new_dead_letter: None }
    }

    /// Whether `GetQueueAttributes` reports the setting when it has a value.
    pub(crate) fn is_reported(&self, setting: Setting) -> bool {
        setting != Setting::KmsDataKeyReusePeriodSeconds || self.attributes.kms_key.is_some()
    }

    pub(crate) fn get(&self, setting: Setting) -> Option<String> {
        let Self { config, attributes, .. } = self;
        let fifo_only = |value: &dyn ToString| (self.kind == Kind::Fifo).then(|| value.to_string());
        Some(match setting {
            Setting::VisibilityTimeout => config.visibility_timeout.as_secs().to_string(),
            Setting::MaximumMessageSize => config.max_message_size.to_string(),
            // SQS cannot express unlimited retention, so report its maximum.
            Setting::MessageRetentionPeriod if config.retention == Duration::MAX => {
                limits::RETENTION.max(Limits::Sqs).as_secs().to_string()
            }
            Setting::MessageRetentionPeriod => config.retention.as_secs().to_string(),
            Setting::DelaySeconds => config.delay.as_secs().to_string(),
            Setting::ReceiveMessageWaitTimeSeconds => config.default_wait.as_secs().to_string(),
            Setting::Policy => attributes.policy.as_ref()?.text.clone(),
            Setting::RedrivePolicy => {
                let target = self.service.address.arn(self.dead_letter_name.as_ref()?);
                json!({ TARGET: target, COUNT: config.max_receives? }).to_string()
            }
            Setting::RedriveAllowPolicy => to_text(attributes.redrive_allow_policy.as_ref()?),
            Setting::KmsMasterKeyId => attributes.kms_key.clone()?,
            Setting::KmsDataKeyReusePeriodSeconds => attributes.kms_reuse_seconds.to_string(),
            Setting::SqsManagedSseEnabled => attributes.managed_sse.to_string(),
            Setting::FifoQueue => fifo_only(&true)?,
            Setting::ContentBasedDeduplication => fifo_only(&(config.dedup == Dedup::ByContent))?,
            Setting::DeduplicationScope => fifo_only(&match config.dedup_scope {
                DedupScope::Queue => "queue",
                DedupScope::Group => "messageGroup",
            })?,
            Setting::FifoThroughputLimit => fifo_only(&match attributes.throughput_per_group {
                false => "perQueue",
                true => "perMessageGroupId",
            })?,
        })
    }

    /// Returns the first attribute in `request` whose value differs from the current one.
    pub(crate) fn first_difference(
        &self,
        request: &BTreeMap<String, String>,
    ) -> Result<Option<Setting>> {
        let mut requested = self.clone();
        let settings = requested.set_each(request)?;
        Ok(settings.into_iter().find(|&setting| requested.get(setting) != self.get(setting)))
    }

    /// Sets each attribute in `request`, and returns the settings that it named.
    fn set_each(&mut self, request: &BTreeMap<String, String>) -> Result<Vec<Setting>> {
        // Attributes are applied in name order. A KMS key therefore disables SQS-managed encryption
        // first, and a request that also enables it is rejected by `apply`.
        let set = |(name, value): (&String, &String)| {
            let setting = Setting::from_name(name).ok_or_else(|| unknown_attribute(name))?;
            self.require_applicable(setting)?;
            self.set(setting, value).map(|()| setting)
        };
        request.iter().map(set).collect()
    }

    /// Applies the attributes in `request`, and checks that the result is consistent.
    pub(crate) fn apply(&mut self, request: &BTreeMap<String, String>) -> Result<()> {
        self.set_each(request)?;
        if self.attributes.kms_key.is_some() && self.attributes.managed_sse {
            return Err(INVALID_ATTRIBUTE_NAME.with(
                "You can use one type of server-side encryption (SSE) at one time. You can either \
                 enable KMS SSE or SQS SSE.",
            ));
        }
        if self.attributes.throughput_per_group && self.config.dedup_scope != DedupScope::Group {
            return Err(invalid_attribute_value(Setting::FifoThroughputLimit.name())
                .because("perMessageGroupId needs the DeduplicationScope messageGroup."));
        }
        Ok(())
    }

    fn require_applicable(&self, setting: Setting) -> Result<()> {
        match setting {
            _ if self.kind == Kind::Fifo => Ok(()),
            Setting::FifoQueue | Setting::ContentBasedDeduplication => {
                Err(unknown_attribute(setting.name()))
            }
            Setting::DeduplicationScope | Setting::FifoThroughputLimit => {
                Err(INVALID_ATTRIBUTE_NAME.with(format!(
                    "You can specify the {} only when FifoQueue is set to true.",
                    setting.name()
                )))
            }
            _ => Ok(()),
        }
    }

    fn set(&mut self, setting: Setting, text: &str) -> Result<()> {
        let Self { config, attributes, .. } = self;
        let invalid_value = || invalid_attribute_value(setting.name());
        let number = || text.parse().map(Int).map_err(|_| invalid_value());
        let seconds = |range| number()?.seconds_in(range).ok_or_else(invalid_value);
        let flag = || boolean(text).ok_or_else(invalid_value);
        let non_empty = Some(text).filter(|text| !text.is_empty());
        match setting {
            Setting::VisibilityTimeout => {
                config.visibility_timeout = seconds(&limits::VISIBILITY_TIMEOUT)?;
            }
            Setting::MaximumMessageSize => {
                config.max_message_size =
                    number()?.count_in(&limits::MAX_MESSAGE_SIZE).ok_or_else(invalid_value)?;
            }
            Setting::MessageRetentionPeriod => config.retention = seconds(&limits::RETENTION)?,
            Setting::DelaySeconds => config.delay = seconds(&limits::DELAY)?,
            Setting::ReceiveMessageWaitTimeSeconds => config.default_wait = seconds(&limits::WAIT)?,
            Setting::Policy => attributes.policy = non_empty.map(Policy::parse).transpose()?,
            Setting::RedrivePolicy => {
                let parse = |text| RedrivePolicy::parse(text, self.service, self.name, self.kind);
                let policy = non_empty.map(parse).transpose()?;
                config.max_receives = policy.as_ref().map(|policy| policy.max_receives);
                self.dead_letter_name = policy.as_ref().map(|policy| policy.target.name().into());
                self.new_dead_letter = policy.map(|policy| policy.target);
            }
            Setting::RedriveAllowPolicy => {
                attributes.redrive_allow_policy =
                    non_empty.map(RedriveAllowPolicy::parse).transpose()?;
            }
            Setting::KmsMasterKeyId if text.len() > MAX_KMS_KEY => return Err(invalid_value()),
            Setting::KmsMasterKeyId => {
                attributes.kms_key = non_empty.map(str::to_owned);
                attributes.managed_sse &= attributes.kms_key.is_none();
            }
            Setting::KmsDataKeyReusePeriodSeconds => {
                let period = text.parse().ok().filter(|period| KMS_REUSE_SECONDS.contains(period));
                attributes.kms_reuse_seconds = period.ok_or_else(invalid_value)?;
            }
            Setting::SqsManagedSseEnabled => attributes.managed_sse = flag()?,
            Setting::FifoQueue if flag()? => {}
            Setting::FifoQueue => {
                return Err(invalid_value().because("Modifying queue type is not supported."));
            }
            Setting::ContentBasedDeduplication => match (flag()?, config.dedup) {
                (true, _) => config.dedup = Dedup::ByContent,
                (false, Dedup::ByContent) => config.dedup = Dedup::ById,
                (false, _) => {}
            },
            Setting::DeduplicationScope => {
                config.dedup_scope = match text {
                    "queue" => DedupScope::Queue,
                    "messageGroup" => DedupScope::Group,
                    _ => return Err(invalid_value()),
                };
            }
            Setting::FifoThroughputLimit => {
                attributes.throughput_per_group = match text {
                    "perQueue" => false,
                    "perMessageGroupId" => true,
                    _ => return Err(invalid_value()),
                };
            }
        }
        Ok(())
    }

    /// Writes the attributes to the queue atomically. On error, nothing changes.
    pub(crate) fn store(self, queue: &AnyQueue, modified_at: Option<SystemTime>) -> Result<()> {
        let is_high_throughput = self.attributes.throughput_per_group;
        let edit = |config: &mut Config| {
            // Keep the settings that have no SQS attribute: a native call may have changed them.
            let Config { capacity, capacity_bytes, limits, dedup_window, .. } = *config;
            *config = Config { capacity, capacity_bytes, limits, dedup_window, ..self.config };
            let mut metadata = QueueMetadata::of(queue);
            move || {
                (metadata.attributes, metadata.modified_at) = (self.attributes, modified_at);
                metadata.stage();
            }
        };
        queue.configure_as_sqs(edit, self.new_dead_letter.as_ref())?;
        queue.set_high_throughput(is_high_throughput);
        Ok(())
    }

    /// Like [`store`](Self::store), but a new deduplication scope takes effect after a delay, as in
    /// SQS.
    pub(crate) fn update(mut self, queue: &AnyQueue) -> Result<()> {
        let (now, wanted) = (self.service.now(), self.config.dedup_scope);
        let current = queue.config().dedup_scope;
        let pending = self.attributes.pending_scope.take();
        if self.service.quotas && wanted != current {
            self.config.check_as_sqs(self.name, self.kind)?;
            self.attributes.pending_scope = pending.or(Some((wanted, now + COOLDOWN)));
            self.config.dedup_scope = current;
        }
        self.store(queue, Some(now))
    }
}

/// Returns the pending deduplication scope if it is due.
pub(crate) fn due_scope(service: &Service, metadata: &QueueMetadata) -> Option<DedupScope> {
    let (scope, from) = metadata.attributes.pending_scope?;
    (from <= service.now()).then_some(scope)
}

/// Applies the pending deduplication scope if it is due. The metadata must not be locked.
pub(crate) fn apply_pending_scope(service: &Service, queue: &AnyQueue) -> Result<()> {
    let _guard = service.account().lock_admin();
    let Some(scope) = due_scope(service, &QueueMetadata::of(queue)) else { return Ok(()) };
    let edit = |config: &mut Config| {
        config.dedup_scope = scope;
        || ()
    };
    let outcome = queue.configure_as_sqs(edit, None);
    QueueMetadata::of(queue).attributes.pending_scope = None;
    Ok(outcome?)
}
