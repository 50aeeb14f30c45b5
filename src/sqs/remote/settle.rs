//! The calls that settle a remote queue's messages.

use super::connection::{Connection, is_retryable, whole_seconds};
use super::convert::{self, complete};
use crate::delivery::View;
use crate::error::Result;
use crate::sqs::protocol::action::Action;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName,
};
use std::time::Duration;

impl Connection {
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
        let answer = self.call(Action::ReceiveMessage, wait, request.send()).await?;
        Ok(answer.messages.unwrap_or_default())
    }

    /// Returns a result for each of the server's receipts.
    pub(super) async fn delete(&self, receipts: &[&str]) -> Result<Vec<Result<()>>> {
        let action = Action::DeleteMessageBatch;
        let mut request = self.client.delete_message_batch().queue_url(&self.url);
        for (index, &receipt) in receipts.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
            request = request.entries(complete(entry.receipt_handle(receipt).build()));
        }
        let answer = self.call(action, Duration::ZERO, request.send()).await?;
        let successful = answer.successful().iter().map(|entry| (entry.id(), ()));
        Ok(self.entries(action, receipts.len(), successful, answer.failed()))
    }

    /// Returns a result for each of the server's receipts.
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
        let answer = self.call(action, Duration::ZERO, request.send()).await?;
        let successful = answer.successful().iter().map(|entry| (entry.id(), ()));
        Ok(self.entries(action, changes.len(), successful, answer.failed()))
    }

    /// Sends this queue a copy of a message that failed permanently in the queue `source`.
    pub(super) async fn send_dead_letter(
        &self,
        message: &View,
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
}
