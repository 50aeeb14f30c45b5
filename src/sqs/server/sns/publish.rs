//! Publishing messages.

use super::error::{self, invalid, missing};
use super::message_attributes::PublishedAttribute;
use super::subscription_attributes::address;
use super::{Call, inputs, topic_attributes};
use crate::config::limits::check_name;
use crate::config::{Dedup, Kind, invalid_config};
use crate::error::{Error, NameKind};
use crate::message::{Attribute, Message, MessageId};
use crate::queue::AnyQueue;
use crate::sqs::iam::Principal;
use crate::sqs::protocol::error::{ApiError, Result};
use crate::sqs::protocol::{Reply, SnsAction};
use crate::topic::publish::{ProtocolRequest, Request, Skipped};
use crate::topic::state::{Subscriber, TopicInner};
use crate::util::text::{excerpt, forbidden_character};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_ENTRIES: usize = 10;
const MAX_ENTRY_ID: usize = 80;
const MAX_SUBJECT: usize = 100;

/// The input of `Publish`. Also used for a batch entry, which has an id instead of an ARN.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Publish {
    topic_arn: Option<String>,
    target_arn: Option<String>,
    phone_number: Option<String>,
    id: Option<String>,
    message: Option<String>,
    subject: Option<String>,
    message_structure: Option<String>,
    message_attributes: Option<BTreeMap<String, PublishedAttribute>>,
    message_group_id: Option<String>,
    message_deduplication_id: Option<String>,
}

inputs! {
    PublishBatch(topic_arn) { publish_batch_request_entries: Vec<Publish> }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Output {
    /// Only in a batch.
    id: Option<String>,
    message_id: MessageId,
    sequence_number: Option<String>,
}

/// A message whose attributes have been checked.
struct Draft {
    input: Publish,
    attributes: Vec<(String, Attribute)>,
}

/// A message that has passed every check.
struct Checked {
    message: Message,
    subject: Option<String>,
    is_structured: bool,
}

/// A topic, with the settings that apply to one call.
struct Publisher<'a> {
    call: &'a Call<'a>,
    topic: Arc<TopicInner>,
    arn: &'a str,
    dedup: Dedup,
    max_size: usize,
    signature_version: &'static str,
}

impl Publish {
    pub(super) fn topic(&self) -> Option<&str> {
        self.topic_arn.as_deref().or(self.target_arn.as_deref())
    }

    pub(super) fn run(mut self, call: &Call<'_>) -> Result<Reply> {
        let arn = match (self.topic_arn.take(), self.target_arn.take()) {
            (Some(arn), None) => arn,
            (None, Some(arn)) => {
                if call.resource("TargetArn", Some(&arn))?.is_some_and(|it| it.contains('/')) {
                    let reason = "No endpoint found for the target arn specified";
                    return Err(invalid("TargetArn").because(reason));
                }
                arn
            }
            (Some(_), Some(_)) => {
                let reason = "Both TopicArn and TargetArn specified. Use only one or the other.";
                return Err(invalid("TopicArn").because(reason));
            }
            (None, None) if self.phone_number.is_some() => {
                return Err(invalid("PhoneNumber").because("inqueue publishes only to topics"));
            }
            (None, None) => return Err(missing("TopicArn or TargetArn")),
        };
        let publisher = Publisher::new(call, &arn)?;
        let checked = publisher.check(self.into_draft(None)?)?;
        call.reply(&publisher.publish(checked)?)
    }

    fn into_draft(mut self, position: Option<usize>) -> Result<Draft> {
        let check = |(name, value): (String, PublishedAttribute)| {
            value.check(&name, position).map(|value| (name, value))
        };
        let attributes = self.message_attributes.take().into_iter().flatten();
        Ok(Draft { attributes: attributes.map(check).collect::<Result<_>>()?, input: self })
    }
}

impl Draft {
    fn size(&self) -> usize {
        let attributes = self.attributes.iter().map(|(name, value)| value.size(name));
        attributes.sum::<usize>() + self.input.message.as_ref().map_or(0, String::len)
    }
}

impl<'a> Publisher<'a> {
    fn new(call: &'a Call<'a>, arn: &'a str) -> Result<Self> {
        let topic = call.topic(Some(arn))?.inner;
        let settings = topic.settings.read();
        let value = |name| topic_attributes::value(&settings, name);
        let max_size = value("MaximumMessageSize").parse().unwrap_or(usize::MAX);
        let signature_version = if value("SignatureVersion") == "2" { "2" } else { "1" };
        let dedup = settings.dedup;
        drop(settings);
        Ok(Self { call, topic, arn, dedup, max_size, signature_version })
    }

    fn check(&self, draft: Draft) -> Result<Checked> {
        let size = draft.size();
        let Publish {
            message,
            subject,
            message_structure,
            message_group_id,
            message_deduplication_id,
            ..
        } = draft.input;
        let text = message.filter(|it| !it.is_empty()).ok_or_else(|| invalid("Empty message"))?;
        if size > self.max_size {
            return Err(invalid("Message too long"));
        }
        let is_valid = |subject: &String| {
            (1..=MAX_SUBJECT).contains(&subject.encode_utf16().count())
                && !subject.contains(char::is_control)
        };
        if !subject.iter().all(is_valid) {
            return Err(invalid("Subject"));
        }
        let for_queues = match message_structure.as_deref() {
            None => None,
            Some("json") => Some(text_for_queues(&text)?),
            Some(_) => return Err(invalid("MessageStructure")),
        };
        let mut message = self.with_ids(text.into(), message_group_id, message_deduplication_id)?;
        let is_structured = for_queues.is_some();
        if let Some(text) = for_queues {
            message.stored.body = text.into();
        }
        for (name, value) in draft.attributes {
            message = message.attribute(name, value);
        }
        if let Some(header) = self.call.request.trace_header() {
            message = message.trace_header(header);
        }
        Ok(Checked { message, subject, is_structured })
    }

    fn with_ids(
        &self,
        mut message: Message,
        group: Option<String>,
        dedup_id: Option<String>,
    ) -> Result<Message> {
        let is_fifo = self.topic.kind == Kind::Fifo;
        let check_id = |parameter, id| {
            check_name(NameKind::Group, id).map_err(|_| {
                invalid(format_args!(
                    "The {parameter} parameter can only include alphanumeric and punctuation \
                     characters. 1 to 128 in length"
                ))
            })
        };
        if let Some(group) = &group {
            check_id("MessageGroupId", group)?;
            message = message.group(group);
        } else if is_fifo {
            return Err(invalid("The MessageGroupId parameter is required for FIFO topics"));
        }
        match (&dedup_id, self.dedup) {
            (Some(_), _) if !is_fifo => {
                return Err(invalid("MessageDeduplicationId").because(
                    "The request includes MessageDeduplicationId parameter that is not valid for \
                     this topic type",
                ));
            }
            (Some(id), _) => {
                check_id("MessageDeduplicationId", id)?;
                message = message.dedup_id(id);
            }
            (None, Dedup::ById) => {
                return Err(invalid(
                    "The topic should either have ContentBasedDeduplication enabled or \
                     MessageDeduplicationId provided explicitly",
                ));
            }
            // A structured message is hashed whole, before its text for queues is picked.
            (None, Dedup::ByContent) => message.set_content_dedup_id(),
            (None, Dedup::Off) => {}
        }
        Ok(message)
    }

    fn publish(&self, Checked { mut message, subject, is_structured }: Checked) -> Result<Output> {
        let service = self.call.service;
        let sender = service
            .check_topic_policies
            .then(|| Principal::topic(self.arn, &service.address.account));
        let admit = |queue: &AnyQueue, message: &Message| {
            sender.as_ref().map_or(Ok(()), |sender| service.authorize_delivery(sender, queue))?;
            match str::from_utf8(message.body()).ok().and_then(forbidden_character) {
                Some(it) => Err(invalid_config(queue.name(), format!("SQS does not allow {it:?}"))),
                None => Ok(()),
            }
        };
        let protocol = ProtocolRequest {
            topic_arn: self.arn,
            signature_version: self.signature_version,
            is_structured,
            admit: &admit,
            report: &|subscriber, skipped| self.report(subscriber, &skipped),
        };
        let request =
            Request { subject: subject.as_deref(), sender: None, protocol: Some(protocol) };
        let published = self.topic.publish(&mut message, request)?;
        let sequence = (self.topic.kind == Kind::Fifo).then(|| published.seq_no.sequence());
        let sequence_number = sequence.map(|number| number.to_string());
        Ok(Output { id: None, message_id: published.id(), sequence_number })
    }

    /// Explains in the report what SNS does not tell a publisher.
    fn report(&self, subscriber: &Subscriber, skipped: &Skipped<'_>) {
        let (protocol, endpoint) = address(self.call, subscriber);
        let outcome = match *skipped {
            Skipped::Filtered(policy, reason) => format!(
                "was filtered out for {endpoint} by the policy {} on {}: {reason}",
                String::from_iter(policy.text.chars().take(500)),
                policy.scope.name(),
            ),
            Skipped::External => format!(
                "was not sent to the {protocol} endpoint {}: only this service's queues are \
                 delivered to",
                excerpt(&endpoint)
            ),
            Skipped::Refused { queue, error: error @ Error::AccessDenied { .. } } => format!(
                "was denied by {queue}: {error}, or skip the check with \
                 `check_topic_policies(false)` or `--no-topic-policies`"
            ),
            Skipped::Refused { queue, error: Error::InvalidConfig { problem, .. } } => {
                format!("was not delivered to {queue}: {problem}")
            }
            Skipped::Refused { queue, error } => format!("was not delivered to {queue}: {error}"),
        };
        self.call.service.calls.note(format!("A message on {} {outcome}.", self.topic.name));
    }
}

/// Picks the text that queues get from a message with `MessageStructure=json`.
fn text_for_queues(json: &str) -> Result<String> {
    let Ok(Value::Object(mut texts)) = serde_json::from_str(json) else {
        return Err(invalid("Message Structure - JSON message body failed to parse"));
    };
    let text = match (texts.remove("sqs"), texts.remove("default")) {
        (_, None | Some(Value::Object(_) | Value::Array(_))) => {
            return Err(invalid("Message Structure - No default entry in JSON message body"));
        }
        (Some(Value::String(text)), _) | (_, Some(Value::String(text))) => text,
        (_, Some(scalar)) => scalar.to_string(),
    };
    if text.is_empty() { Err(invalid("Empty message")) } else { Ok(text) }
}

impl PublishBatch {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        #[derive(Default, Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct BatchOutput {
            successful: Vec<Output>,
            failed: Vec<Failed>,
        }

        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Failed {
            id: String,
            code: &'static str,
            message: String,
            sender_fault: bool,
        }

        let arn = self.topic_arn.ok_or_else(|| missing("TopicArn"))?;
        let publisher = Publisher::new(call, &arn)?;
        let mut entries = self.publish_batch_request_entries.unwrap_or_default();
        let ids = take_ids(&mut entries)?;
        let drafts =
            entries.into_iter().zip(1..).map(|(it, position)| it.into_draft(Some(position)));
        let drafts = drafts.collect::<Result<Vec<_>>>()?;
        if drafts.iter().map(Draft::size).sum::<usize>() > publisher.max_size {
            return Err(error::BATCH_TOO_LONG
                .with("The length of all the messages put together is more than the limit."));
        }
        // On a FIFO topic one bad entry fails the call, since skipping it would break the order.
        let check = |draft| match publisher.check(draft) {
            Err(error) if publisher.topic.kind == Kind::Fifo => Err(error),
            checked => Ok(checked),
        };
        let checked = drafts.into_iter().map(check).collect::<Result<Vec<_>>>()?;

        let mut output = BatchOutput::default();
        for (id, checked) in ids.into_iter().zip(checked) {
            match checked {
                Ok(it) => output.successful.push(Output { id: Some(id), ..publisher.publish(it)? }),
                Err(error) => {
                    let (action, topic) = (SnsAction::PublishBatch.into(), &publisher.topic.name);
                    call.service.calls.entry_failed(action, Some(topic), &error);
                    let ApiError { kind, message } = error;
                    output.failed.push(Failed { id, code: kind.code, message, sender_fault: true });
                }
            }
        }
        call.reply(&output)
    }
}

/// Checks the number of entries and their ids, and moves the ids out.
fn take_ids(entries: &mut [Publish]) -> Result<Vec<String>> {
    if entries.is_empty() {
        return Err(error::EMPTY_BATCH.with("The batch request doesn't contain any entries."));
    }
    if entries.len() > MAX_ENTRIES {
        return Err(error::TOO_MANY_ENTRIES
            .with("The batch request contains more entries than permissible."));
    }
    let mut ids = Vec::with_capacity(entries.len());
    for id in entries.iter_mut().map(|entry| entry.id.take().unwrap_or_default()) {
        let refuse = |problem| {
            let id = String::from_iter(id.chars().take(4 * MAX_ENTRY_ID));
            error::INVALID_BATCH_ID
                .with(format!("The Id of a batch entry in the batch request {problem}: {id}"))
        };
        if id.len() > MAX_ENTRY_ID {
            return Err(refuse("is too long"));
        }
        // Entry ids have the same characters as queue names.
        if check_name(NameKind::Queue, &id).is_err() {
            return Err(refuse("contains an impermissible character"));
        }
        if ids.contains(&id) {
            return Err(error::BATCH_IDS_REPEAT
                .with("Two or more batch entries in the request have the same Id."));
        }
        ids.push(id);
    }
    Ok(ids)
}
