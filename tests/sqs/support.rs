//! Shared test helpers. Every call goes through the SDK, except for the `raw` helpers.

use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::operation::create_queue::builders::CreateQueueFluentBuilder;
use aws_sdk_sqs::operation::delete_message::{DeleteMessageError, DeleteMessageOutput};
use aws_sdk_sqs::operation::receive_message::builders::ReceiveMessageFluentBuilder;
use aws_sdk_sqs::operation::send_message::builders::SendMessageFluentBuilder;
use aws_sdk_sqs::operation::send_message_batch::builders::SendMessageBatchFluentBuilder;
use aws_sdk_sqs::operation::{
    change_message_visibility as visibility, set_queue_attributes as set,
};
use aws_sdk_sqs::types::builders::SendMessageBatchRequestEntryBuilder as EntryBuilder;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, DeleteMessageBatchRequestEntry, MessageAttributeValue,
    MessageSystemAttributeValue, QueueAttributeName, SendMessageBatchRequestEntry,
};
pub use aws_sdk_sqs::{Client, types::Message};
pub use inqueue::sqs::Sqs;
pub use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
pub use std::time::Duration;

pub const INVALID: &str = "InvalidParameterValue";
pub const NO_QUEUE: &str = "AWS.SimpleQueueService.NonExistentQueue";
pub const TRACE: &str =
    "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1";
pub const MIB: usize = 1 << 20;

pub type Pairs<'a> = &'a [(&'a str, &'a str)];
pub type Outcome<T, E> = Result<T, SdkError<E, HttpResponse>>;

/// Advances paused time.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn attribute_map(pairs: Pairs<'_>) -> HashMap<QueueAttributeName, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

pub fn create(sqs: &Sqs, name: &str, attributes: Pairs<'_>) -> CreateQueueFluentBuilder {
    sqs.client().create_queue().queue_name(name).set_attributes(Some(attribute_map(attributes)))
}

pub async fn standard() -> Queue {
    Queue::new(&Sqs::new(), "jobs", &[]).await
}

pub async fn fifo() -> Queue {
    Queue::new(&Sqs::new(), "jobs.fifo", &[]).await
}

pub fn redrive_policy(target: &Queue, max_receives: u32) -> String {
    json!({"deadLetterTargetArn": target.arn, "maxReceiveCount": max_receives}).to_string()
}

/// Creates a queue and its dead-letter queue, with names that end in `suffix`.
pub async fn with_dead_letters(suffix: &str, max_receives: u32) -> (Queue, Queue) {
    let sqs = Sqs::new();
    let failed = Queue::new(&sqs, &format!("failed{suffix}"), &[]).await;
    let policy = redrive_policy(&failed, max_receives);
    (Queue::new(&sqs, &format!("jobs{suffix}"), &[("RedrivePolicy", &policy)]).await, failed)
}

#[derive(Clone)]
pub struct Queue {
    pub sqs: Sqs,
    pub client: Client,
    pub name: String,
    pub url: String,
    pub arn: String,
}

impl Queue {
    /// A name that ends in `.fifo` makes a FIFO queue that deduplicates by content.
    pub async fn new(sqs: &Sqs, name: &str, attributes: Pairs<'_>) -> Self {
        let fifo = [("FifoQueue", "true"), ("ContentBasedDeduplication", "true")];
        let all = [if name.ends_with(".fifo") { &fifo[..] } else { &[] }, attributes].concat();
        let url = create(sqs, name, &all).send().await.unwrap().queue_url.unwrap();
        let (client, arn) = (sqs.client(), sqs.queue_arn(name));
        Self { sqs: sqs.clone(), client, name: name.into(), url, arn }
    }

    pub fn native(&self) -> inqueue::AnyQueue {
        self.sqs.broker().get(&self.name).unwrap()
    }

    /// On a FIFO queue, the group is the body's first letter.
    pub fn message(&self, body: &str) -> SendMessageFluentBuilder {
        let group = body.get(..1).filter(|_| self.name.ends_with(".fifo")).map(Into::into);
        self.client
            .send_message()
            .queue_url(&self.url)
            .message_body(body)
            .set_message_group_id(group)
    }

    pub async fn send(&self, bodies: &[&str]) {
        for body in bodies {
            self.message(body).send().await.unwrap();
        }
    }

    pub fn batch(
        &self,
        entries: impl IntoIterator<Item = EntryBuilder>,
    ) -> SendMessageBatchFluentBuilder {
        let entries = entries.into_iter().map(|entry| entry.build().unwrap()).collect();
        self.client.send_message_batch().queue_url(&self.url).set_entries(Some(entries))
    }

    pub fn poll(&self) -> ReceiveMessageFluentBuilder {
        self.client.receive_message().queue_url(&self.url)
    }

    /// Receives up to `max`, with all attributes.
    pub async fn receive(&self, max: i32) -> Vec<Message> {
        let poll = self.poll().max_number_of_messages(max).message_attribute_names("All");
        messages(poll.message_system_attribute_names("All".into())).await
    }

    pub async fn take(&self) -> Message {
        self.receive(1).await.pop().expect("a message is available")
    }

    pub async fn bodies(&self) -> Vec<String> {
        bodies(&self.receive(10).await)
    }

    pub async fn delete(
        &self,
        message: &Message,
    ) -> Outcome<DeleteMessageOutput, DeleteMessageError> {
        self.client
            .delete_message()
            .queue_url(&self.url)
            .receipt_handle(handle(message))
            .send()
            .await
    }

    /// Returns the entries that failed. An entry's id is its position.
    pub async fn delete_batch(&self, handles: &[&str]) -> Vec<BatchResultErrorEntry> {
        let entry = |(id, handle): (usize, &&str)| {
            let entry = DeleteMessageBatchRequestEntry::builder().id(id.to_string());
            entry.receipt_handle(*handle).build().unwrap()
        };
        let entries = handles.iter().enumerate().map(entry).collect();
        let call = self.client.delete_message_batch().queue_url(&self.url);
        let output = call.set_entries(Some(entries)).send().await.unwrap();
        assert_eq!(output.successful.len() + output.failed.len(), handles.len());
        output.failed
    }

    pub async fn hide(
        &self,
        message: &Message,
        seconds: i32,
    ) -> Outcome<visibility::ChangeMessageVisibilityOutput, visibility::ChangeMessageVisibilityError>
    {
        let call = self.client.change_message_visibility().queue_url(&self.url);
        call.receipt_handle(handle(message)).visibility_timeout(seconds).send().await
    }

    pub async fn set(
        &self,
        attributes: Pairs<'_>,
    ) -> Outcome<set::SetQueueAttributesOutput, set::SetQueueAttributesError> {
        let call = self.client.set_queue_attributes().queue_url(&self.url);
        call.set_attributes(Some(attribute_map(attributes))).send().await
    }

    pub async fn attributes(&self, names: &[&str]) -> BTreeMap<String, String> {
        let names = names.iter().map(|&name| name.into()).collect();
        let call = self.client.get_queue_attributes().queue_url(&self.url);
        let attributes = call.set_attribute_names(Some(names)).send().await.unwrap().attributes;
        attributes.into_iter().flatten().map(|(name, value)| (name.to_string(), value)).collect()
    }

    pub async fn get(&self, name: &str) -> Option<String> {
        self.attributes(&[name]).await.remove(name)
    }

    /// Returns the numbers of visible, in-flight and delayed messages.
    pub async fn counts(&self) -> [usize; 3] {
        let all = self.attributes(&["All"]).await;
        ["", "NotVisible", "Delayed"]
            .map(|state| all[&format!("ApproximateNumberOfMessages{state}")].parse().unwrap())
    }

    pub async fn remove(&self) {
        self.client.delete_queue().queue_url(&self.url).send().await.unwrap();
    }

    pub async fn purge(&self) {
        self.client.purge_queue().queue_url(&self.url).send().await.unwrap();
    }

    /// Receives the queue's messages without deleting them, until none is left.
    pub async fn fail_all(&self) {
        while !messages(self.poll().max_number_of_messages(10).visibility_timeout(0))
            .await
            .is_empty()
        {}
    }
}

pub async fn messages(poll: ReceiveMessageFluentBuilder) -> Vec<Message> {
    poll.send().await.unwrap().messages.unwrap_or_default()
}

pub fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| message.body.clone().unwrap()).collect()
}

pub fn handle(message: &Message) -> &str {
    message.receipt_handle().unwrap()
}

pub fn system<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    message.attributes()?.get(&name.into()).map(String::as_str)
}

pub fn entry(id: &str, body: &str) -> EntryBuilder {
    SendMessageBatchRequestEntry::builder().id(id).message_body(body)
}

pub fn typed(data_type: &str, value: &str) -> MessageAttributeValue {
    let attribute = MessageAttributeValue::builder().data_type(data_type);
    match data_type.starts_with("Binary") {
        true => attribute.binary_value(value.as_bytes().into()),
        false => attribute.string_value(value),
    }
    .build()
    .unwrap()
}

pub fn trace(value: &str) -> MessageSystemAttributeValue {
    MessageSystemAttributeValue::builder().data_type("String").string_value(value).build().unwrap()
}

/// An error, as the SDK reports it and as it was on the wire.
#[derive(Debug)]
pub struct Refused {
    pub status: u16,
    pub shape: String,
    pub code: String,
    pub message: String,
}

#[track_caller]
pub fn refused<T: Debug, E: ProvideErrorMetadata + Debug>(outcome: Outcome<T, E>) -> Refused {
    let error = outcome.unwrap_err();
    let response = error.raw_response().unwrap();
    let body: Value = serde_json::from_slice(response.body().bytes().unwrap()).unwrap();
    Refused {
        status: response.status().as_u16(),
        shape: body["__type"].as_str().unwrap().into(),
        code: error.code().unwrap().into(),
        message: error.message().unwrap().into(),
    }
}

impl Refused {
    #[track_caller]
    pub fn has(&self, code: &str) -> &Self {
        assert_eq!(self.code, code, "{self:?}");
        self
    }

    #[track_caller]
    pub fn is(&self, code: &str, message: &str) -> &Self {
        assert_eq!((&*self.code, &*self.message), (code, message));
        self
    }

    #[track_caller]
    pub fn blames(&self, parameter: &str, value: impl std::fmt::Display, reason: &str) {
        let message =
            format!("Value {value} for parameter {parameter} is invalid. Reason: {reason}");
        self.is(INVALID, &message).shaped(400, "InvalidParameterValueException");
    }

    #[track_caller]
    pub fn shaped(&self, status: u16, shape: &str) {
        let general = ["InvalidParameterValueException", "MissingRequiredParameterException"];
        let namespace =
            if general.contains(&shape) { "com.amazon.coral.service" } else { "com.amazonaws.sqs" };
        assert_eq!((self.status, &self.shape), (status, &format!("{namespace}#{shape}")));
    }
}

pub fn request(action: &str) -> http::request::Builder {
    http::Request::post("/")
        .header("content-type", "application/x-amz-json-1.0")
        .header("x-amz-target", format!("AmazonSQS.{action}"))
}

/// Sends a request without the SDK, and returns the status and body. An empty body is `null`.
pub async fn raw(sqs: &Sqs, action: &str, body: impl ToString) -> (u16, Value) {
    let response = sqs.handle(request(action).body(body.to_string()).unwrap()).await;
    let body = if response.body().is_empty() { b"null" } else { &response.body()[..] };
    (response.status().as_u16(), serde_json::from_slice(body).unwrap())
}
