//! Receiving messages.

use super::{Call, Service, queue_inputs};
use crate::config::ReceiveOptions;
use crate::config::limits::{self, IN_FLIGHT_QUOTA};
use crate::message::{Delivery, MessageId, ReceiptHandle};
use crate::queue::AnyQueue;
use crate::sqs::protocol::error::{self, ApiError, INVALID_CONTENTS, Result, invalid};
use crate::sqs::protocol::message_attributes::{ReceivedAttribute, TRACE_HEADER};
use crate::sqs::protocol::{Address, Digest, Int, Members, Reply};
use crate::sqs::server::metadata::{elapsed, since_epoch};
use crate::util::text::sqs_text;
use serde::Serialize;
use std::time::{Duration, SystemTime};

/// The administrator's IAM user id, reported as the `SenderId` of every message.
const SENDER_ID: &str = "AIDAINQUEUEADMINUSER0";

/// How often a long poll checks whether the queue is back under the in-flight quota.
const QUOTA_RECHECK: Duration = Duration::from_millis(250);

queue_inputs! {
    ReceiveMessage {
        max_number_of_messages: Int,
        visibility_timeout: Int,
        wait_time_seconds: Int,
        message_attribute_names: Vec<String>,
        message_system_attribute_names: Vec<String>,
        attribute_names: Vec<String>,
        receive_request_attempt_id: String,
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Output<'a> {
    messages: Vec<ReceivedMessage<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ReceivedMessage<'a> {
    message_id: MessageId,
    receipt_handle: ReceiptHandle,
    #[serde(rename = "MD5OfBody")]
    body_digest: Digest,
    body: &'a str,
    #[serde(skip_serializing_if = "Members::is_empty")]
    attributes: Members<&'static str, String>,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_digest: Option<Digest>,
    #[serde(skip_serializing_if = "Members::is_empty")]
    message_attributes: Members<&'a str, ReceivedAttribute<'a>>,
}

impl ReceiveMessage {
    pub(crate) async fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (service, queue) = (call.service, call.queue()?);
        let mut options = self.options()?;
        let wait = *options.wait.get_or_insert_with(|| queue.config().default_wait);
        let deliveries = if !service.quotas || wait_for_quota(service, queue, &mut options).await? {
            let retry = options.follow_up();
            keep_text_bodies(queue, queue.receive_batch_async(options).await?, retry)?
        } else {
            Vec::new()
        };
        service.usage.lock().count_receive(wait.is_zero(), deliveries.is_empty());

        let mut messages = Vec::with_capacity(deliveries.len());
        for delivery in &deliveries {
            messages.push(self.to_output(service, delivery)?);
        }
        service.usage.lock().count_payload(messages.iter().map(ReceivedMessage::size).sum());
        if messages.is_empty() {
            return Ok(call.codec.reply_without_members());
        }
        Ok(call.reply(&Output { messages }))
    }

    fn options(&self) -> Result<ReceiveOptions> {
        let max = self.max_number_of_messages.unwrap_or(Int(1));
        let mut options =
            ReceiveOptions::max(max.count_in(&limits::BATCH_LENGTH).ok_or_else(|| {
                invalid("MaxNumberOfMessages", max, "Must be between 1 and 10, if provided.")
            })?);
        if let Some(wait) = self.wait_time_seconds {
            options = options.wait(wait.seconds_in(&limits::WAIT).ok_or_else(|| {
                invalid("WaitTimeSeconds", wait, "Must be >= 0 and <= 20, if provided.")
            })?);
        }
        if let Some(timeout) = self.visibility_timeout {
            options = options.visibility_timeout(visibility_timeout(timeout)?);
        }
        if let Some(id) = &self.receive_request_attempt_id {
            options = options.attempt_id(id);
        }
        Ok(options)
    }

    fn to_output<'a>(
        &self,
        service: &Service,
        delivery: &'a Delivery,
    ) -> Result<ReceivedMessage<'a>> {
        let attributes = delivery.attributes().filter(|(name, _)| self.wants_attribute(name));
        let attributes: Members<_, _> =
            attributes.map(|(name, value)| (name, ReceivedAttribute(value))).collect();
        Ok(ReceivedMessage {
            body: delivery.text()?,
            message_id: delivery.id(),
            receipt_handle: delivery.receipt_handle(),
            body_digest: service.body_digests.get_or_compute(delivery),
            attributes: self.system_attributes(&service.address, delivery),
            attributes_digest: Digest::of_attributes(
                attributes.0.iter().map(|(name, value)| (*name, value.0)),
            ),
            message_attributes: attributes,
        })
    }

    fn wants_attribute(&self, name: &str) -> bool {
        self.message_attribute_names.iter().flatten().any(|pattern| {
            matches!(&**pattern, "All" | "*")
                || pattern == name
                || pattern.strip_suffix(".*").is_some_and(|prefix| name.starts_with(prefix))
        })
    }

    fn system_attributes(
        &self,
        address: &Address,
        delivery: &Delivery,
    ) -> Members<&'static str, String> {
        let wanted =
            || self.message_system_attribute_names.iter().chain(&self.attribute_names).flatten();
        if wanted().next().is_none() {
            return Members(Vec::new());
        }
        system_attributes(address, delivery, |name| wanted().any(|it| it == name || it == "All"))
    }
}

pub(crate) fn system_attributes(
    address: &Address,
    delivery: &Delivery,
    is_wanted: impl Fn(&str) -> bool,
) -> Members<&'static str, String> {
    let millis = |time: SystemTime| Some(since_epoch(time).as_millis().to_string());
    let readers: [(_, &dyn Fn() -> Option<String>); _] = [
        ("SenderId", &|| Some(SENDER_ID.into())),
        ("SentTimestamp", &|| millis(delivery.sent_at())),
        ("ApproximateReceiveCount", &|| Some(delivery.receive_count().to_string())),
        ("ApproximateFirstReceiveTimestamp", &|| millis(delivery.first_received_at())),
        ("MessageGroupId", &|| delivery.group().map(Into::into)),
        ("MessageDeduplicationId", &|| delivery.dedup_id().map(Into::into)),
        ("SequenceNumber", &|| delivery.sequence().map(|number| number.to_string())),
        (TRACE_HEADER, &|| delivery.trace_header().map(Into::into)),
        ("DeadLetterQueueSourceArn", &|| {
            delivery.dead_letter_source().map(|name| address.arn(name))
        }),
    ];
    let selected = readers.into_iter().filter(|&(name, _)| is_wanted(name));
    selected.filter_map(|(name, read)| Some((name, read()?))).collect()
}

impl ReceivedMessage<'_> {
    fn size(&self) -> usize {
        let attributes = self.message_attributes.0.iter();
        self.body.len() + attributes.map(|(name, value)| value.0.size(name)).sum::<usize>()
    }
}

pub(super) fn visibility_timeout(seconds: Int) -> Result<Duration> {
    seconds.seconds_in(&limits::VISIBILITY_TIMEOUT).ok_or_else(|| {
        invalid("VisibilityTimeout", seconds, "Must be between 0 and 43200, if provided.")
    })
}

/// Waits until the queue is under the in-flight quota, then limits `options` to the remaining quota
/// and wait time. Returns `false` if the quota is still exhausted.
async fn wait_for_quota(
    service: &Service,
    queue: &AnyQueue,
    options: &mut ReceiveOptions,
) -> Result<bool> {
    let room = || IN_FLIGHT_QUOTA.saturating_sub(queue.in_flight());
    let (mut free, mut wait) = (room(), options.wait.unwrap_or_default());
    if free == 0 && wait.is_zero() && !queue.is_fifo() {
        return Err(error::OVER_LIMIT.with(format!(
            "The queue has reached its limit of {IN_FLIGHT_QUOTA} messages in flight. Delete \
             messages once they are processed."
        )));
    }
    while free == 0 && !wait.is_zero() {
        let (start, pause) = (service.now(), wait.min(QUOTA_RECHECK));
        service.broker.clock().sleep_async(pause).await;
        wait = wait.saturating_sub(pause.max(elapsed(start, service.now())));
        free = room();
    }
    (options.max, options.wait) = (options.max.min(free), Some(wait));
    Ok(free > 0)
}

/// The minimum time that an undeliverable message is hidden, so that it does not block others.
const BINARY_HIDE_TIME: Duration = Duration::from_secs(30);

/// Filters out natively sent messages whose bodies are not valid SQS text. They stay hidden, and
/// their receive count still increases.
///
/// The first receive of such a message returns an error, so that it is noticed. Later receives try
/// again with `retry`, and fail only if there are no other messages.
pub(super) fn keep_text_bodies(
    queue: &AnyQueue,
    mut deliveries: Vec<Delivery>,
    retry: ReceiveOptions,
) -> Result<Vec<Delivery>> {
    let mut skipped = None;
    while !deliveries.iter().all(is_text) {
        let (text, binary) = hide_binary(queue, deliveries);
        if binary.iter().any(|delivery| delivery.receive_count() == 1) {
            for delivery in &text {
                undo_receive(queue, delivery);
            }
            return Err(binary_body_error(&binary));
        }
        deliveries = if text.is_empty() { queue.receive_batch(retry.clone())? } else { text };
        skipped = Some(binary);
    }
    match skipped {
        Some(binary) if deliveries.is_empty() => Err(binary_body_error(&binary)),
        _ => Ok(deliveries),
    }
}

fn is_text(delivery: &Delivery) -> bool {
    sqs_text(delivery.body()).is_some()
}

/// Hides the binary messages, and releases the messages behind them in the same FIFO group. Returns
/// the remaining text messages and the hidden ones.
fn hide_binary(queue: &AnyQueue, deliveries: Vec<Delivery>) -> (Vec<Delivery>, Vec<Delivery>) {
    let (mut text, mut binary) = (Vec::new(), Vec::<Delivery>::new());
    for delivery in deliveries {
        if queue.is_fifo() && binary.iter().any(|ahead| ahead.group() == delivery.group()) {
            undo_receive(queue, &delivery);
        } else if is_text(&delivery) {
            text.push(delivery);
        } else {
            queue.keep_hidden(delivery.receipt_handle(), BINARY_HIDE_TIME);
            binary.push(delivery);
        }
    }
    (text, binary)
}

/// Makes a message visible again and restores its receive count.
fn undo_receive(queue: &AnyQueue, delivery: &Delivery) {
    // Only a hidden message can be released, and a timeout of 0 would have left it visible.
    queue.keep_hidden(delivery.receipt_handle(), BINARY_HIDE_TIME);
    // This fails only if another consumer has since received the message.
    _ = queue.release(delivery);
}

fn binary_body_error(binary: &[Delivery]) -> ApiError {
    let ids: Vec<_> = binary.iter().map(|delivery| delivery.id().to_string()).collect();
    INVALID_CONTENTS.with(format!(
        "The body of message {} was sent through the native API and is not valid SQS text. It is \
         hidden for now, so receive again to get the other messages. Receive it through the \
         native API, or encode such bodies in base64.",
        ids.join(", ")
    ))
}
