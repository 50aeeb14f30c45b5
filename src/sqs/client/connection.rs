//! The SDK calls on one remote queue.

use super::convert::{self, complete, whole_seconds};
use super::error::{ErrorContext, is_retryable};
use super::queue::RemoteSent;
use crate::config::Kind;
use crate::config::limits::{self, Limits};
use crate::error::{Error, Result};
use crate::message::{Message, MessageView};
use crate::sqs::protocol::action::Action;
use crate::sqs::protocol::address::queue_in_url;
use crate::sqs::protocol::redrive::RedriveFields;
use crate::util::background::BackgroundRuntime;
use crate::util::text::hex;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName, QueueAttributeName as Name, SendMessageBatchRequestEntry,
    SendMessageBatchResultEntry,
};
use std::collections::HashMap;
use std::slice;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;

/// Runs the calls of blocking sends and of workers.
pub(super) static RUNTIME: BackgroundRuntime = BackgroundRuntime::new("inqueue-remote");

/// The time limit for a call, including the SDK's retries. A long poll's wait is added to it.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// An SDK client and the queue that it calls.
pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) url: String,
    pub(super) name: String,
}

/// The queue attributes that a worker needs.
pub(super) struct RemoteAttributes {
    pub(super) visibility_timeout: Duration,
    pub(super) redrive: Option<Redrive>,
}

/// A queue's `RedrivePolicy`.
pub(super) struct Redrive {
    pub(super) max_receives: u32,
    /// The dead-letter queue.
    pub(super) target: Arc<Connection>,
}

impl Connection {
    pub(super) fn new(client: Client, url: &str) -> Self {
        let name = queue_in_url(url).into();
        Self { client, url: url.into(), name }
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::of_name(&self.name)
    }

    pub(super) fn is_fifo(&self) -> bool {
        self.kind() == Kind::Fifo
    }

    pub(super) async fn send_one(&self, message: Message) -> Result<RemoteSent> {
        let entry = self.entries(slice::from_ref(&message)).await?.remove(0);
        let request = (self.client.send_message().queue_url(&self.url))
            .message_body(entry.message_body)
            .set_delay_seconds(entry.delay_seconds)
            .set_message_group_id(entry.message_group_id)
            .set_message_deduplication_id(entry.message_deduplication_id)
            .set_message_attributes(entry.message_attributes)
            .set_message_system_attributes(entry.message_system_attributes);
        let response = self.call(Action::SendMessage, Duration::ZERO, request.send()).await?;
        Ok(RemoteSent::new(response.message_id().unwrap_or_default(), response.sequence_number()))
    }

    /// Returns a result for each message.
    pub(super) async fn send_batch(&self, messages: &[Message]) -> Result<Vec<Result<RemoteSent>>> {
        let entries = self.entries(messages).await?;
        limits::BATCH_SIZE.check(Limits::Sqs, messages.iter().map(Message::size).sum())?;
        let request =
            self.client.send_message_batch().queue_url(&self.url).set_entries(Some(entries));
        let response = self.call(Action::SendMessageBatch, Duration::ZERO, request.send()).await?;
        let sent = |entry: &SendMessageBatchResultEntry| {
            RemoteSent::new(entry.message_id(), entry.sequence_number())
        };
        let successful = response.successful().iter().map(|entry| (entry.id(), sent(entry)));
        Ok(self.context(Action::SendMessageBatch).batch_results(
            messages.len(),
            successful,
            response.failed(),
        ))
    }

    /// Converts messages for a send. The server would deduplicate an exported message by its
    /// pointer, which is unique, so it gets the id that its original body would have had.
    async fn entries(&self, messages: &[Message]) -> Result<Vec<SendMessageBatchRequestEntry>> {
        let entry = |(index, message)| convert::entry(index, message, self.kind());
        let mut entries: Vec<_> = messages.iter().enumerate().map(entry).collect::<Result<_>>()?;
        let digest = |it: &Message| it.exported_digest().filter(|_| it.get_dedup_id().is_none());
        if self.is_fifo()
            && messages.iter().any(|message| digest(message).is_some())
            && self.dedups_by_content().await?
        {
            for (entry, message) in entries.iter_mut().zip(messages) {
                if let Some(digest) = digest(message) {
                    entry.message_deduplication_id = Some(hex(&digest, &mut [0; 64]).into());
                }
            }
        }
        Ok(entries)
    }

    /// Returns `false` if the server will not say, because a sender may be allowed only to send.
    async fn dedups_by_content(&self) -> Result<bool> {
        match self.get_attributes(vec![Name::ContentBasedDeduplication]).await {
            Ok(values) => {
                Ok(values.get(&Name::ContentBasedDeduplication).is_some_and(|it| it == "true"))
            }
            Err(Error::Remote { transient: false, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn receive(
        &self,
        max: usize,
        wait: Duration,
        visibility_timeout: Duration,
        attempt_id: Option<String>,
    ) -> Result<Vec<aws_sdk_sqs::types::Message>> {
        let request = (self.client.receive_message())
            .queue_url(&self.url)
            .max_number_of_messages(max as i32)
            .wait_time_seconds(whole_seconds(wait))
            .visibility_timeout(whole_seconds(visibility_timeout))
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::All)
            .set_receive_request_attempt_id(attempt_id);
        let response = self.call(Action::ReceiveMessage, wait, request.send()).await?;
        Ok(response.messages.unwrap_or_default())
    }

    /// Returns a result for each receipt handle.
    pub(super) async fn delete(&self, receipts: &[&str]) -> Result<Vec<Result<()>>> {
        let action = Action::DeleteMessageBatch;
        let mut request = self.client.delete_message_batch().queue_url(&self.url);
        for (index, &receipt) in receipts.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
            request = request.entries(complete(entry.receipt_handle(receipt).build()));
        }
        let response = self.call(action, Duration::ZERO, request.send()).await?;
        let successful = response.successful().iter().map(|entry| (entry.id(), ()));
        Ok(self.context(action).batch_results(receipts.len(), successful, response.failed()))
    }

    /// Returns a result for each receipt handle.
    pub(super) async fn change_visibility(
        &self,
        changes: &[(&str, Duration)],
    ) -> Result<Vec<Result<()>>> {
        let action = Action::ChangeMessageVisibilityBatch;
        let mut request = self.client.change_message_visibility_batch().queue_url(&self.url);
        for (index, &(receipt, timeout)) in changes.iter().enumerate() {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(index.to_string())
                .receipt_handle(receipt)
                .visibility_timeout(whole_seconds(timeout));
            request = request.entries(complete(entry.build()));
        }
        let response = self.call(action, Duration::ZERO, request.send()).await?;
        let successful = response.successful().iter().map(|entry| (entry.id(), ()));
        Ok(self.context(action).batch_results(changes.len(), successful, response.failed()))
    }

    /// Sends this queue a copy of a message that failed permanently in the queue `source`.
    pub(super) async fn send_dead_letter(
        &self,
        message: &MessageView,
        source: &str,
        reason: &str,
    ) -> Result<()> {
        let copy = convert::dead_letter(message);
        match self.send_one(convert::with_reason(copy.clone(), source, reason)).await {
            // The reason may have taken the message over the limit on attributes or on size.
            Err(error) if !is_retryable(&error) => self.send_one(copy).await,
            result => result,
        }
        .map(drop)
    }

    pub(super) async fn attributes(&self) -> Result<RemoteAttributes> {
        let values =
            self.get_attributes(vec![Name::VisibilityTimeout, Name::RedrivePolicy]).await?;
        let seconds = values.get(&Name::VisibilityTimeout).and_then(|text| text.parse().ok());
        Ok(RemoteAttributes {
            visibility_timeout: Duration::from_secs(seconds.unwrap_or(0)),
            redrive: values.get(&Name::RedrivePolicy).and_then(|text| self.parse_redrive(text)),
        })
    }

    /// The approximate number of visible messages.
    pub(super) async fn backlog(&self) -> Result<usize> {
        let values = self.get_attributes(vec![Name::ApproximateNumberOfMessages]).await?;
        let count = values.get(&Name::ApproximateNumberOfMessages);
        Ok(count.and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    async fn get_attributes(&self, names: Vec<Name>) -> Result<HashMap<Name, String>> {
        let request = self.client.get_queue_attributes().queue_url(&self.url);
        let request = request.set_attribute_names(Some(names)).send();
        let response = self.call(Action::GetQueueAttributes, Duration::ZERO, request).await?;
        Ok(response.attributes.unwrap_or_default())
    }

    /// Unlike the server, the client checks no ranges and ignores unknown members.
    fn parse_redrive(&self, policy: &str) -> Option<Redrive> {
        let policy = RedriveFields::parse(policy).ok()?;
        let max_receives = policy.count.trim().parse().ok()?;
        let name = policy.target_arn.rsplit(':').next()?;
        // A dead-letter queue is in the same account and region as its source, so their URLs
        // differ only in the name. `GetQueueUrl` would need a further permission, and without it
        // reports that the queue does not exist.
        let path = self.url.split(['?', '#']).next()?.trim_end_matches('/');
        let url = format!("{}{name}", path.strip_suffix(&self.name)?);
        Some(Redrive { max_receives, target: Arc::new(Connection::new(self.client.clone(), &url)) })
    }

    /// Awaits an SDK request, with a time limit. `wait` is how long the server was asked to wait.
    async fn call<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: Action,
        wait: Duration,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T> {
        Handle::try_current().map_err(|_| Error::NoRuntime)?;
        // The SDK's futures are large, so they are boxed.
        match tokio::time::timeout(CALL_TIMEOUT + wait, Box::pin(request)).await {
            Ok(result) => result.map_err(|error| self.context(action).convert(&error)),
            Err(_) => Err(self.context(action).timed_out()),
        }
    }

    fn context(&self, action: Action) -> ErrorContext<'_> {
        ErrorContext { queue: &self.name, action }
    }
}
