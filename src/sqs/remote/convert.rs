//! Between our messages and the SDK's.

use super::connection::whole_seconds;
use crate::clock::Time;
use crate::config::Kind;
use crate::delivery::{Delivery, View};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::limits::{self, Limits};
use crate::message::{Attribute, Message, MessageId, Number, Origin};
use crate::text::{excerpt, forbidden_character, sqs_text};
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{
    self as sdk, MessageSystemAttributeName as System, MessageSystemAttributeNameForSends,
};
use md5::{Digest, Md5};
use std::time::Duration;
use uuid::Uuid;

/// The attribute of a message that a worker dead-lettered: its queue's name, `: ` and the reason.
const DEAD_LETTER: &str = "inqueue.dead-letter";

/// Checks a message against SQS's limits, and makes it entry `index` of a batch.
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
    limits::DELAY.check(Limits::Sqs, message.delay.unwrap_or_default())?;

    let extras = &message.entry.extras;
    let mut entry = sdk::SendMessageBatchRequestEntry::builder()
        .id(index.to_string())
        .message_body(sqs_text(message.body()).ok_or(Error::BodyNotSqsText)?)
        .set_delay_seconds(message.delay.filter(|_| kind == Kind::Standard).map(whole_seconds))
        .set_message_group_id(extras.group().map(Into::into))
        .set_message_deduplication_id(extras.dedup_id().map(Into::into));
    for (name, attribute) in message.attributes() {
        let value = sdk::MessageAttributeValue::builder().data_type(attribute.data_type());
        let value = match attribute.as_str() {
            Some(text) => value.string_value(text),
            None => value.binary_value(attribute.as_bytes().into()),
        };
        entry = entry.message_attributes(name, complete(value.build()));
    }
    if let Some(header) = extras.trace_header() {
        let value = sdk::MessageSystemAttributeValue::builder().data_type("String");
        let name = MessageSystemAttributeNameForSends::AwsTraceHeader;
        entry = entry.message_system_attributes(name, complete(value.string_value(header).build()));
    }
    Ok(complete(entry.build()))
}

/// The SDK's builders fail only if a required member was never set.
pub(super) fn complete<T>(built: Result<T, aws_sdk_sqs::error::BuildError>) -> T {
    built.expect("every required member is set")
}

/// A server whose ids are not UUIDs has each one hashed into a UUID.
pub(super) fn message_id(id: &str) -> MessageId {
    id.parse().unwrap_or_else(|_| Uuid::from_bytes(Md5::digest(id).into()).into())
}

/// A received message as delivery `number` of `home`.
pub(super) fn delivery(message: sdk::Message, home: Home, number: Number) -> Delivery {
    let system = message.attributes.unwrap_or_default();
    let text = |name| system.get(&name).map(String::as_str);
    let whole = |name| text(name).and_then(|value| value.parse::<u128>().ok());
    let time = |name| Time::ZERO.plus(Duration::from_millis(whole(name).unwrap_or(0) as u64));

    let mut delivery = Delivery::blank(home);
    let View { entry, receive_count, first_received_at, .. } = &mut delivery.view;
    (entry.body, entry.number) = (message.body.unwrap_or_default().into(), number);
    entry.sent_at = time(System::SentTimestamp);
    *first_received_at = time(System::ApproximateFirstReceiveTimestamp);
    *receive_count =
        whole(System::ApproximateReceiveCount).unwrap_or(1).try_into().unwrap_or(u32::MAX);

    let mut attributes = message.message_attributes.unwrap_or_default();
    let note = attributes.remove(DEAD_LETTER).and_then(|note| note.string_value);
    for (name, value) in attributes {
        entry.extras.set_attribute(&name, attribute(value));
    }
    let fields = entry.extras.edit();
    fields.group = text(System::MessageGroupId).map(Into::into);
    fields.dedup_id = text(System::MessageDeduplicationId).map(Into::into);
    let history = entry.extras.edit_history();
    history.id = Some(message_id(&message.message_id.unwrap_or_default()));
    history.sequence = whole(System::SequenceNumber).map(Box::new);
    history.trace_header = text(System::AwsTraceHeader).map(Into::into);
    history.origin = match text(System::DeadLetterQueueSourceArn) {
        Some(arn) => arn.rsplit(':').next().map(|name| Origin::named(name, None)),
        None => (note.as_ref().and_then(|note| note.split_once(": ")))
            .map(|(name, reason)| Origin::named(name, Some(reason))),
    };
    delivery
}

/// A server that is not SQS may have types that SQS does not.
fn attribute(value: sdk::MessageAttributeValue) -> Attribute {
    let text = value.string_value.map(String::into_bytes);
    let bytes = value.binary_value.map(Blob::into_inner).or(text).unwrap_or_default();
    Attribute::typed(&value.data_type, &bytes).unwrap_or_else(|| bytes.into())
}

/// A copy of a received message, to send to a dead-letter queue.
pub(super) fn dead_letter(view: &View) -> Message {
    let mut copy = Message { entry: view.entry.clone(), delay: None };
    match view.home.kind() {
        // As in SQS's own move. It also keeps a repeated send from making a second copy.
        Kind::Fifo => copy.dedup_id(view.entry.id(view.home.key).to_text()),
        Kind::Standard => {
            copy.entry.extras.edit().dedup_id = None;
            copy
        }
    }
}

/// `letter`, with an attribute that says where it came from and why.
pub(super) fn with_reason(letter: Message, source: &str, reason: &str) -> Message {
    let carried =
        |character: char| forbidden_character(character.encode_utf8(&mut [0; 4])).is_none();
    let reason = excerpt(reason).replace(|character| !carried(character), "\u{fffd}");
    letter.attribute(DEAD_LETTER, format!("{source}: {reason}"))
}
