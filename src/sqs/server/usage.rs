//! Counting calls the way SQS bills them.

use super::faults::AnyAction;
use crate::sqs::protocol::{Action, SnsAction};
use std::fmt;

/// SQS bills one request per 64 KiB of message data in a call, rounded up.
const BILLED_CHUNK: usize = 64 * 1024;

/// Counts of the calls made to an [`Sqs`](crate::sqs::Sqs), including failed calls and SDK retries.
///
/// Native calls on its queues are not counted.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Usage {
    calls: [u64; Action::ALL.len()],
    sns_calls: [u64; SnsAction::ALL.len()],
    empty_receives: u64,
    short_polls: u64,
    extra_chunks: u64,
}

impl Usage {
    /// Returns the number of calls of one action. A batch counts as one call.
    pub fn calls(&self, action: impl Into<AnyAction>) -> u64 {
        match action.into() {
            AnyAction::Sqs(action) => self.calls[action as usize],
            AnyAction::Sns(action) => self.sns_calls[action as usize],
        }
    }

    /// Returns the number of calls of all actions, SNS's included.
    pub fn total_calls(&self) -> u64 {
        self.calls.iter().chain(&self.sns_calls).sum()
    }

    /// Returns the number of successful receives that returned no message.
    pub fn empty_receives(&self) -> u64 {
        self.empty_receives
    }

    /// Returns the number of successful receives whose wait time, from the request or the queue's
    /// default, was zero.
    pub fn short_polls(&self) -> u64 {
        self.short_polls
    }

    /// Returns the number of requests that SQS would bill. Each call is one request, but a call
    /// that sends or receives more than 64 KiB of messages is one per 64 KiB, rounded up.
    pub fn billable_requests(&self) -> u64 {
        self.calls.iter().sum::<u64>() + self.extra_chunks
    }

    pub(crate) fn count_call(&mut self, action: impl Into<AnyAction>) {
        match action.into() {
            AnyAction::Sqs(action) => self.calls[action as usize] += 1,
            AnyAction::Sns(action) => self.sns_calls[action as usize] += 1,
        }
    }

    pub(crate) fn count_payload(&mut self, bytes: usize) {
        self.extra_chunks += (bytes.saturating_sub(1) / BILLED_CHUNK) as u64;
    }

    pub(crate) fn count_receive(&mut self, short: bool, empty: bool) {
        self.short_polls += u64::from(short);
        self.empty_receives += u64::from(empty);
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Usage");
        for &action in Action::ALL.iter().filter(|&&action| self.calls(action) > 0) {
            fields.field(action.name(), &self.calls(action));
        }
        for &action in SnsAction::ALL.iter().filter(|&&action| self.calls(action) > 0) {
            fields.field(&format!("sns:{action}"), &self.calls(action));
        }
        fields
            .field("empty_receives", &self.empty_receives)
            .field("short_polls", &self.short_polls)
            .field("billable_requests", &self.billable_requests())
            .finish()
    }
}
