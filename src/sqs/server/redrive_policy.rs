//! Parsing and validating the `RedrivePolicy` and `RedriveAllowPolicy` attributes.

use super::metadata::{QueueMetadata, RedriveAllowPolicy, RedrivePermission};
use super::service::Service;
use crate::config::Kind;
use crate::config::limits::MAX_RECEIVES;
use crate::queue::AnyQueue;
use crate::sqs::protocol::error::{Result, invalid};
use crate::sqs::protocol::redrive::{COUNT, RedriveFields, TARGET};
use crate::sqs::protocol::{Int, Object, QueueArn};
use crate::util::text::excerpt;

const MAX_SOURCES: usize = 10;

pub(crate) struct RedrivePolicy {
    pub(crate) target: AnyQueue,
    pub(crate) max_receives: u32,
}

impl RedrivePolicy {
    /// Parses the redrive policy of the queue `source`, and checks that the dead-letter queue
    /// accepts that source.
    pub(crate) fn parse(text: &str, service: &Service, source: &str, kind: Kind) -> Result<Self> {
        let reject = |reason: &str| invalid("RedrivePolicy", text, reason);
        let RedriveFields { count, target_arn: arn, has_unknown_members } =
            RedriveFields::parse(text).map_err(|reason| reject(&reason))?;
        if has_unknown_members {
            return Err(reject(&format!(
                "Only following attributes are supported: [{TARGET}, {COUNT}]."
            )));
        }
        let max_receives = count.parse().ok().and_then(|count| Int(count).count_in(&MAX_RECEIVES));
        let max_receives = max_receives.ok_or_else(|| {
            reject(&format!(
                "Invalid value for {COUNT}: {}, valid values are from 1 to 1000 both inclusive.",
                excerpt(&count)
            ))
        })? as u32;

        QueueArn::parse(&arn).ok_or_else(|| reject(&format!("Invalid value for {TARGET}.")))?;
        let target = service.address.queue_in_arn(&arn).and_then(|name| service.broker.get(name));
        let Some(target) = target else {
            explain_missing_target(service, source, &arn);
            return Err(reject("Dead letter target does not exist."));
        };
        if target.kind() != kind {
            return Err(reject("Dead-letter queue must be same type of queue as the source.."));
        }
        let metadata = QueueMetadata::of(&target);
        metadata.require_readable()?;
        let allowed = metadata.attributes.redrive_allow_policy.as_ref();
        if allowed.is_some_and(|policy| !policy.allows(&service.address.arn(source))) {
            return Err(invalid(
                "RedrivePolicy",
                format_args!("RedrivePolicy({COUNT}={max_receives}, {TARGET}={arn})"),
                "The value for the dead-letter queue's RedriveAllowPolicy attribute prevents you \
                 from completing this request.",
            ));
        }
        drop(metadata);
        Ok(Self { target, max_receives })
    }
}

/// Notes in the report which parts of `arn` are wrong, if a queue of its name exists.
fn explain_missing_target(service: &Service, source: &str, arn: &str) {
    let Some(queue) = arn.rsplit(':').next().and_then(|name| service.broker.get(name)) else {
        return;
    };
    let actual = service.address.arn(queue.name());
    let parts = ["prefix", "partition", "service", "region", "account"].into_iter();
    let differences: Vec<_> = parts
        .zip(arn.split(':').zip(actual.split(':')))
        .filter(|(_, (given, actual))| given != actual)
        .map(|(part, _)| format!("the {part} differs"))
        .collect();
    service.calls.note(format!(
        "The RedrivePolicy of {source} names {}, but that queue's ARN is {actual}: {}. Use \
         `Sqs::queue_arn`, or set the service's account and region to match.",
        excerpt(arn),
        differences.join(" and ")
    ));
}

impl RedriveAllowPolicy {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let reject = |reason: &str| invalid("RedriveAllowPolicy", text, reason);
        let Object::<Self>(policy) =
            serde_json::from_str(text).map_err(|cause| reject(&excerpt(&cause.to_string())))?;
        let sources = policy.sources();
        if policy.redrive_permission != RedrivePermission::ByQueue {
            if !sources.is_empty() {
                return Err(reject("sourceQueueArns needs the redrivePermission byQueue."));
            }
        } else if !(1..=MAX_SOURCES).contains(&sources.len()) {
            return Err(reject("The redrivePermission byQueue needs 1 to 10 sourceQueueArns."));
        } else if !sources.iter().all(|arn| QueueArn::parse(arn).is_some()) {
            return Err(reject("Invalid value for sourceQueueArns."));
        }
        Ok(policy)
    }

    fn sources(&self) -> &[String] {
        self.source_queue_arns.as_deref().unwrap_or_default()
    }

    fn allows(&self, source_arn: &str) -> bool {
        self.redrive_permission == RedrivePermission::AllowAll
            || self.sources().iter().any(|arn| arn == source_arn)
    }
}
