//! Sending messages.

use super::batch::{Batch, EntryId};
use super::{Call, Input, Service, queue_inputs};
use crate::config::limits;
use crate::error::{Error, NameKind, Quantity};
use crate::message::{Attribute, Delay, Message, MessageId, Sent};
use crate::queue::AnyQueue;
use crate::sqs::protocol::address::queue_in_url;
use crate::sqs::protocol::error::{self, ApiError, INVALID_PARAMETER, Result, invalid, missing};
use crate::sqs::protocol::message_attributes::{SentAttributes, TRACE_HEADER};
use crate::sqs::protocol::{Action, Digest, Entries, Int, Object, Reply};
use crate::util::text::{excerpt, forbidden_character};
use serde::{Deserialize, Serialize};

const WRONG_QUEUE_TYPE: &str =
    "The request include parameter that is not valid for this queue type.";

/// The input of `SendMessage`. Also used for a batch entry, which has an id instead of a URL.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SendMessage {
    queue_url: Option<String>,
    id: Option<EntryId>,
    message_body: Option<String>,
    delay_seconds: Option<Int>,
    message_attributes: Option<SentAttributes>,
    message_system_attributes: Option<SentAttributes>,
    message_deduplication_id: Option<String>,
    message_group_id: Option<String>,
}

impl Input for SendMessage {
    fn queue_name(&self, _: &Service) -> Option<&str> {
        self.queue_url.as_deref().map(queue_in_url)
    }
}

#[derive(Clone, Copy, Serialize)]
struct Digests {
    #[serde(rename = "MD5OfMessageBody")]
    body: Digest,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes: Option<Digest>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_attributes: Option<Digest>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Output {
    message_id: MessageId,
    #[serde(flatten)]
    digests: Digests,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
}

impl Output {
    fn new(sent: Sent, digests: Digests) -> Self {
        let sequence_number = sent.sequence().map(|number| number.to_string());
        Self { message_id: sent.id(), digests, sequence_number }
    }
}

/// A message that failed validation.
struct Rejection {
    error: ApiError,
    /// Whether the error affects FIFO ordering, in which case the whole batch fails.
    fails_batch: bool,
}

impl From<ApiError> for Rejection {
    fn from(error: ApiError) -> Self {
        Self { error, fails_batch: false }
    }
}

impl SendMessage {
    pub(crate) async fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let (message, digests) = self.check(call, queue).map_err(|rejection| rejection.error)?;
        let size = message.size();
        let sent = queue.send_message_async(message).await?;
        call.service.usage.lock().count_payload(size);
        call.service.body_digests.extend([(sent, digests.body)]);
        Ok(call.reply(&Output::new(sent, digests)))
    }

    fn size(&self) -> usize {
        let attributes = self.message_attributes.iter().flatten();
        let body = self.message_body.as_ref().map_or(0, String::len);
        attributes.fold(body, |size, (name, Object(value))| size + name.len() + value.size())
    }

    /// Builds the message and its digests, and checks that the queue would accept it.
    fn check(
        self,
        call: &Call<'_>,
        queue: &AnyQueue,
    ) -> std::result::Result<(Message, Digests), Rejection> {
        let body = self.message_body.unwrap_or_default();
        if let Some(character) = forbidden_character(&body) {
            return Err(invalid_character(character).into());
        }
        let mut message = Message::new(body);
        if let Some(seconds) = self.delay_seconds {
            let delay = seconds.seconds_in(&limits::DELAY).ok_or_else(|| Rejection {
                error: invalid("DelaySeconds", seconds, "DelaySeconds must be >= 0 and <= 900."),
                fails_batch: queue.is_fifo(),
            })?;
            message.delay = if delay.is_zero() { Delay::Own(delay) } else { Delay::Checked(delay) };
        }
        if let Some(group) = self.message_group_id {
            message = message.group(group);
        }
        if let Some(id) = self.message_deduplication_id {
            message = message.dedup_id(id);
        }
        if let Some(attributes) = self.message_attributes {
            message = with_attributes(message, attributes)?;
        }
        let (header, system_attributes) =
            self.message_system_attributes.map_or(Ok(None), trace_header)?.unzip();
        if let Some(header) = header.as_deref().or_else(|| call.request.trace_header()) {
            message = message.trace_header(header);
        }
        queue.check_message(&message).map_err(|error| reject(error, &message, call, queue))?;

        let body = Digest::of_body(message.body());
        let attributes = Digest::of_attributes(message.attributes());
        Ok((message, Digests { body, attributes, system_attributes }))
    }
}

fn invalid_character(character: char) -> ApiError {
    error::INVALID_CONTENTS.with(format!(
        "Invalid binary character '#x{:X}' was found in the message body, the set of allowed \
         characters is #x9 | #xA | #xD | [#x20-#xD7FF] | [#xE000-#xFFFD] | [#x10000-#x10FFFF].",
        u32::from(character)
    ))
}

fn with_attributes(message: Message, attributes: SentAttributes) -> Result<Message> {
    if limits::ATTRIBUTE_COUNT.in_sqs(attributes.len()).is_none() {
        return Err(INVALID_PARAMETER.with(format!(
            "Number of message attributes [{}] exceeds the allowed maximum [10].",
            attributes.len()
        )));
    }
    attributes.into_iter().try_fold(message, |message, (name, Object(value))| {
        Ok(message.attribute(&name, value.check(&name)?))
    })
}

/// Extracts the trace header, the only system attribute that a sender may set, and its digest.
fn trace_header(attributes: SentAttributes) -> Result<Option<(String, Digest)>> {
    let mut found = None;
    for (name, Object(value)) in attributes {
        let is_string = |value: &Attribute| value.data_type() == "String";
        let value = value.check(TRACE_HEADER).ok().filter(is_string);
        let Some(value) = value.filter(|_| name == TRACE_HEADER) else {
            return Err(INVALID_PARAMETER.with(format!(
                "Message system attribute '{}' is invalid. Only {TRACE_HEADER} can be set, to a \
                 non-empty value of type 'String'.",
                excerpt(&name)
            )));
        };
        found = value.as_str().map(Into::into).zip(Digest::of_attributes([(TRACE_HEADER, &value)]));
    }
    Ok(found)
}

/// Converts an engine error to SQS's error, whose wording differs slightly in a batch.
fn reject(error: Error, message: &Message, call: &Call<'_>, queue: &AnyQueue) -> Rejection {
    let in_batch = call.action == Action::SendMessageBatch;
    let fails_batch = queue.is_fifo()
        && matches!(
            error,
            Error::MissingGroup
                | Error::MissingDedupId
                | Error::OutOfRange { quantity: Quantity::FifoMessageDelay, .. }
                | Error::InvalidName { kind: NameKind::Group | NameKind::DedupId, .. }
        );
    let error = match error {
        Error::EmptyBody => missing("MessageBody"),
        Error::MissingGroup if in_batch => {
            INVALID_PARAMETER.with(missing("MessageGroupId").message)
        }
        Error::MissingGroup => missing("MessageGroupId"),
        Error::MissingDedupId => INVALID_PARAMETER.with(
            "The queue should either have ContentBasedDeduplication enabled or \
             MessageDeduplicationId provided explicitly",
        ),
        Error::DedupIdOnStandard { id } => invalid("MessageDeduplicationId", id, WRONG_QUEUE_TYPE),
        Error::OutOfRange { quantity: Quantity::FifoMessageDelay, .. } => invalid(
            "DelaySeconds",
            message.get_delay().unwrap_or_default().as_secs(),
            WRONG_QUEUE_TYPE,
        ),
        Error::MessageTooLarge { limit, .. } => INVALID_PARAMETER.with(format!(
            "One or more parameters {}. Reason: Message must be shorter than {limit} bytes.",
            if in_batch { "cannot be validated" } else { "are invalid" }
        )),
        error => error.into(),
    };
    Rejection { error, fails_batch }
}

queue_inputs! {
    SendMessageBatch { entries: Entries<SendMessage> }
}

impl SendMessageBatch {
    pub(crate) async fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let (mut batch, entries) = Batch::open(call, self.entries, |entry| entry.id.take())?;
        let size = entries.iter().map(SendMessage::size).sum();
        if limits::BATCH_SIZE.in_sqs(size).is_none() {
            return Err(error::BATCH_TOO_LONG.with(format!(
                "Batch requests cannot be longer than 1048576 bytes. You have sent {size} bytes."
            )));
        }
        let check = |entry: SendMessage, position: usize| {
            if entry.message_body.as_deref().is_none_or(str::is_empty) {
                return Ok(Err(error::EMPTY_VALUE.with(format!(
                    "No Value Found for SendMessageBatchRequestEntry.{position}.MessageBody."
                ))));
            }
            match entry.check(call, queue) {
                Err(Rejection { error, fails_batch: true }) => Err(error),
                checked => Ok(checked.map_err(|rejection| rejection.error)),
            }
        };
        let mut checked = Vec::with_capacity(entries.len());
        for (entry, position) in entries.into_iter().zip(1..) {
            checked.push(check(entry, position)?);
        }
        let passed = batch.filter_entries(checked);
        let digests: Vec<_> = passed.iter().map(|&(_, digests)| digests).collect();
        let messages = passed.into_iter().map(|(message, _)| message);
        let sent = if digests.is_empty() {
            Vec::new()
        } else {
            queue.send_message_batch_async(messages).await?
        };
        call.service.usage.lock().count_payload(size);
        call.service
            .body_digests
            .extend(sent.iter().zip(&digests).map(|(&sent, it)| (sent, it.body)));
        let outputs = sent.into_iter().zip(digests).map(|(sent, sums)| Ok(Output::new(sent, sums)));
        Ok(batch.reply(outputs))
    }
}
