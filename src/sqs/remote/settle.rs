//! The calls that settle a remote queue's messages.

use super::connection::{Connection, is_transient, whole_seconds};
use super::convert::{self, complete};
use super::terms::DeadLetters;
use crate::delivery::View;
use crate::error::{Error, Result};
use crate::sqs::action::Action;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
};
use std::time::Duration;

impl Connection {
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

    /// Returns whether the dead-letter queue is there.
    pub(super) async fn copy_to_dead_letters(
        &self,
        target: &DeadLetters,
        message: &View,
        reason: &str,
    ) -> Result<bool> {
        let request = self.client.get_queue_url().queue_name(&target.name);
        let request = request.queue_owner_aws_account_id(&target.account).send();
        let url = match self.call(Action::GetQueueUrl, Duration::ZERO, request).await {
            Err(Error::QueueNotFound { .. }) => return Ok(false),
            answer => answer?.queue_url.unwrap_or_default(),
        };
        let letter = convert::dead_letter(message);
        let explained = convert::with_reason(letter.clone(), &self.name, reason);
        match self.send_one(&url, explained).await {
            // The reason may have been one attribute, or one byte, too many.
            Err(error) if !is_transient(&error) => self.send_one(&url, letter).await,
            outcome => outcome,
        }
        .map(|_| true)
    }
}
