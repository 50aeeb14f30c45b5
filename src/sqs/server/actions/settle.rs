//! Deleting messages and changing their visibility.

use super::batch::{Batch, EntryId};
use super::receive::visibility_timeout;
use super::{Call, queue_inputs};
use crate::error::{Error, Quantity};
use crate::message::ReceiptHandle;
use crate::queue::AnyQueue;
use crate::sqs::protocol::error::{ApiError, INVALID_RECEIPT, Result, invalid, required};
use crate::sqs::protocol::{Action, Entries, Int, Parsed, Reply};
use serde::Deserialize;

type Receipt = Parsed<ReceiptHandle>;

queue_inputs! {
    DeleteMessage { receipt_handle: Receipt }
    DeleteMessageBatch { entries: Entries<DeleteEntry> }
    ChangeMessageVisibility { receipt_handle: Receipt, visibility_timeout: Int }
    ChangeMessageVisibilityBatch { entries: Entries<VisibilityEntry> }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeleteEntry {
    id: Option<EntryId>,
    receipt_handle: Option<Receipt>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VisibilityEntry {
    id: Option<EntryId>,
    receipt_handle: Option<Receipt>,
    visibility_timeout: Option<Int>,
}

impl DeleteMessage {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        queue
            .delete(require_receipt(call, self.receipt_handle)?)
            .map_err(|error| receipt_error(call, error))?;
        Ok(Reply::EMPTY)
    }
}

impl DeleteMessageBatch {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let (mut batch, entries) = Batch::open(call, self.entries, |entry| entry.id.take())?;
        let receipts = entries.into_iter().map(|entry| require_receipt(call, entry.receipt_handle));
        let receipts = batch.filter_entries(receipts);
        let mut outcomes: Vec<_> = receipts.iter().map(|_| Ok(())).collect();
        match queue.delete_batch(receipts) {
            Err(Error::Batch { failures }) => {
                for failure in failures {
                    outcomes[failure.index] = Err(receipt_error(call, failure.error));
                }
            }
            outcome => outcome?,
        }
        Ok(batch.reply(outcomes))
    }
}

impl ChangeMessageVisibility {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        change_visibility(call, call.queue()?, self.receipt_handle, self.visibility_timeout)?;
        Ok(Reply::EMPTY)
    }
}

impl ChangeMessageVisibilityBatch {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let (mut batch, entries) = Batch::open(call, self.entries, |entry| entry.id.take())?;
        let entries = batch.filter_entries(entries.into_iter().map(Ok));
        Ok(batch.reply(entries.into_iter().map(|entry| {
            change_visibility(call, queue, entry.receipt_handle, entry.visibility_timeout)
        })))
    }
}

fn change_visibility(
    call: &Call<'_>,
    queue: &AnyQueue,
    receipt: Option<Receipt>,
    seconds: Option<Int>,
) -> Result<()> {
    let receipt = require_receipt(call, receipt)?;
    let seconds = required(seconds, "VisibilityTimeout")?;
    let outcome = queue.change_visibility_as_sqs(receipt, visibility_timeout(seconds)?);
    outcome.map_err(|error| match error {
        Error::OutOfRange { quantity: Quantity::VisibilityExtension, .. } => invalid(
            "VisibilityTimeout",
            seconds,
            "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]",
        ),
        error => receipt_error(call, error),
    })
}

fn require_receipt(call: &Call<'_>, receipt: Option<Receipt>) -> Result<ReceiptHandle> {
    required(receipt, "ReceiptHandle")?.0.map_err(|error| receipt_error(call, *error))
}

/// Converts an engine error about a receipt handle to SQS's error, which differs in a batch.
fn receipt_error(call: &Call<'_>, error: Error) -> ApiError {
    let unusable = |receipt: String, reason: &str| match call.action {
        Action::DeleteMessage | Action::ChangeMessageVisibility => {
            invalid("ReceiptHandle", receipt, reason)
        }
        _ => INVALID_RECEIPT.with(reason),
    };
    match error {
        Error::ReceiptInvalid { receipt, queue: None } => INVALID_RECEIPT
            .with(format!("The input receipt handle \"{receipt}\" is not a valid receipt handle.")),
        Error::ReceiptInvalid { receipt, queue: Some(_) } => INVALID_RECEIPT
            .with(format!("The receipt handle \"{receipt}\" is not valid for this queue.")),
        Error::ReceiptExpired { receipt } => unusable(receipt, "The receipt handle has expired."),
        Error::MessageGone { receipt } => unusable(
            receipt,
            "Message does not exist or is not available for visibility timeout change.",
        ),
        error => error.into(),
    }
}
