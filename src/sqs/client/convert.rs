//! Converts messages to and from the SDK's types.

use crate::clock::Time;
use crate::config::Kind;
use crate::config::limits::{self, Limits};
use crate::error::{Error, Result};
use crate::message::{
    Attribute, DeadLetterSource, Delivery, Message, MessageId, MessageView, QueueId, SeqNo,
};
use crate::util::text::{excerpt, forbidden_character, sqs_text};
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{
    self as sdk, MessageSystemAttributeName as System, MessageSystemAttributeNameForSends,
};
use md5::{Digest, Md5};
use std::time::Duration;
use uuid::Uuid;

/// The attribute that a worker adds to a dead letter. Its value is `<source queue>: <reason>`.
const DEAD_LETTER: &str = "inqueue.dead-letter";

/// Checks a message against SQS's limits, and converts it to the entry at `index` of a batch.
pub(super) fn entry(
    index: usize,
    message: &Message,
    kind: Kind,
) -> Result<sdk::SendMessageBatchRequestEntry> {
    message.check_form(kind)?;
    let (size, limit) = (message.size(), limits::MAX_MESSAGE_SIZE.max(Limits::Sqs));
    if size > limit {
        return Err(Error::MessageTooLarge { size, limit });
    }
    limits::ATTRIBUTE_COUNT.check(Limits::Sqs, message.attributes().len())?;
    let delay = delay(message)?;

    let metadata = &message.stored.metadata;
    let mut entry = sdk::SendMessageBatchRequestEntry::builder()
        .id(index.to_string())
        .message_body(sqs_text(message.body()).ok_or(Error::BodyNotSqsText)?)
        .set_delay_seconds(delay.filter(|_| kind == Kind::Standard).map(whole_seconds))
        .set_message_group_id(metadata.group().map(Into::into))
        .set_message_deduplication_id(metadata.dedup_id().map(Into::into));
    for (name, attribute) in message.attributes() {
        let value = sdk::MessageAttributeValue::builder().data_type(attribute.data_type());
        let value = match attribute.as_str() {
            Some(text) => value.string_value(text),
            None => value.binary_value(attribute.as_bytes().into()),
        };
        entry = entry.message_attributes(name, complete(value.build()));
    }
    if let Some(header) = metadata.trace_header() {
        let value = sdk::MessageSystemAttributeValue::builder().data_type("String");
        let name = MessageSystemAttributeNameForSends::AwsTraceHeader;
        entry = entry.message_system_attributes(name, complete(value.string_value(header).build()));
    }
    Ok(complete(entry.build()))
}

/// Returns the delay to ask SQS for, and refuses the scheduling options that no delay can express.
fn delay(message: &Message) -> Result<Option<Duration>> {
    let refuse = |option| Err(Error::UnsupportedOption { option, queue_kind: "an SQS queue" });
    if message.get_unique_key().is_some() {
        return refuse("`unique_key`");
    }
    let Some(time) = message.get_deliver_at() else {
        limits::DELAY.check(Limits::Sqs, message.get_delay().unwrap_or_default())?;
        return Ok(message.get_delay());
    };
    let delay = time.duration_since(std::time::SystemTime::now()).unwrap_or_default();
    if delay > limits::DELAY.max(Limits::Sqs) {
        return refuse("a `deliver_at` that is more than 15 minutes ahead");
    }
    Ok(Some(delay))
}

/// Unwraps the result of an SDK builder, which fails only if a required member was never set.
pub(super) fn complete<T>(built: Result<T, aws_sdk_sqs::error::BuildError>) -> T {
    built.expect("every required member is set")
}

/// Parses a message id. One that is not a UUID, from a server other than SQS, is hashed into one.
pub(super) fn message_id(id: &str) -> MessageId {
    id.parse().unwrap_or_else(|_| Uuid::from_bytes(Md5::digest(id).into()).into())
}

/// Converts a received message. The last two arguments make up its local receipt handle.
pub(super) fn delivery(message: sdk::Message, queue_id: QueueId, number: SeqNo) -> Delivery {
    let system = message.attributes.unwrap_or_default();
    let text = |name| system.get(&name).map(String::as_str);
    let integer = |name| text(name).and_then(|value| value.parse::<u128>().ok());
    let time = |name| Time::ZERO.plus(Duration::from_millis(integer(name).unwrap_or(0) as u64));

    let mut delivery = Delivery::blank(queue_id);
    let MessageView { stored, receive_count, first_received_at, .. } = &mut delivery.view;
    (stored.body, stored.seq_no) = (message.body.unwrap_or_default().into(), number);
    stored.sent_at = time(System::SentTimestamp);
    *first_received_at = time(System::ApproximateFirstReceiveTimestamp);
    *receive_count =
        integer(System::ApproximateReceiveCount).unwrap_or(1).try_into().unwrap_or(u32::MAX);

    let mut attributes = message.message_attributes.unwrap_or_default();
    let annotation = attributes.remove(DEAD_LETTER).and_then(|annotation| annotation.string_value);
    for (name, value) in attributes {
        stored.metadata.set_attribute(&name, &attribute(value));
    }
    let fields = stored.metadata.fields_mut();
    fields.group = text(System::MessageGroupId).map(Into::into);
    fields.dedup_id = text(System::MessageDeduplicationId).map(Into::into);
    let rare = stored.metadata.rare_mut();
    rare.id = Some(message_id(&message.message_id.unwrap_or_default()));
    rare.sequence = integer(System::SequenceNumber).map(Box::new);
    rare.trace_header = text(System::AwsTraceHeader).map(Into::into);
    rare.dlq_source = match text(System::DeadLetterQueueSourceArn) {
        Some(arn) => arn.rsplit(':').next().map(|name| DeadLetterSource::named(name, None)),
        None => (annotation.as_ref().and_then(|annotation| annotation.split_once(": ")))
            .map(|(name, reason)| DeadLetterSource::named(name, Some(reason))),
    };
    delivery
}

/// Converts an attribute. A data type that SQS does not have is treated as binary.
fn attribute(value: sdk::MessageAttributeValue) -> Attribute {
    let text = value.string_value.map(String::into_bytes);
    let bytes = value.binary_value.map(Blob::into_inner).or(text).unwrap_or_default();
    Attribute::typed(&value.data_type, &bytes).unwrap_or_else(|| bytes.into())
}

/// Copies a received message, to send it to a dead-letter queue.
pub(super) fn dead_letter(view: &MessageView) -> Message {
    let mut copy = Message::from_stored(view.stored.clone());
    match view.queue_id.kind() {
        // SQS also uses the message id as the deduplication id when it moves a message. It keeps
        // a retried send from making a second copy.
        Kind::Fifo => copy.dedup_id(view.stored.id(view.queue_id.key).to_text()),
        Kind::Standard => {
            copy.stored.metadata.fields_mut().dedup_id = None;
            copy
        }
    }
}

/// Adds the attribute that says which queue a dead letter came from, and why.
pub(super) fn with_reason(message: Message, source: &str, reason: &str) -> Message {
    let is_allowed =
        |character: char| forbidden_character(character.encode_utf8(&mut [0; 4])).is_none();
    let reason = excerpt(reason).replace(|character| !is_allowed(character), "\u{fffd}");
    message.attribute(DEAD_LETTER, format!("{source}: {reason}"))
}

/// Converts to SQS's whole seconds, rounding up so that nothing happens early.
pub(super) fn whole_seconds(span: Duration) -> i32 {
    span.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
}
