//! Scripted faults: failures that a test injects into individual calls.

use crate::sqs::protocol::error::{self, ApiError};
use crate::sqs::protocol::{Action, wire};
use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;

/// An error that SQS can return for a valid call. See [`fail_next`](crate::sqs::Sqs::fail_next).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// `InternalError`, status 500. The SDK retries it.
    Internal,
    /// `ServiceUnavailable`, status 503. The SDK retries it.
    Unavailable,
    /// `RequestThrottled`, status 403. The SDK retries it.
    Throttled,
    /// `AccessDenied`, status 403.
    AccessDenied,
    /// `OverLimit`, status 403.
    OverLimit,
    /// `KmsAccessDenied`, status 400.
    KmsAccessDenied,
    /// `KmsDisabled`, status 400.
    KmsDisabled,
    /// `KmsThrottled`, status 400.
    KmsThrottled,
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Internal => error::INTERNAL,
            Refusal::Unavailable => error::UNAVAILABLE,
            Refusal::Throttled => error::THROTTLED,
            Refusal::AccessDenied => error::ACCESS_DENIED,
            Refusal::OverLimit => error::OVER_LIMIT,
            Refusal::KmsAccessDenied => error::KMS_ACCESS_DENIED,
            Refusal::KmsDisabled => error::KMS_DISABLED,
            Refusal::KmsThrottled => error::KMS_THROTTLED,
        };
        kind.with("This failure was scripted by the test.")
    }
}

/// A response extension that marks a reply [to be dropped](crate::sqs::Sqs::lose_next_reply).
///
/// A server should close the connection instead of sending the response. If it is sent anyway, the
/// client sees a gateway timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the call was performed, but its reply was dropped by a scripted fault")]
#[non_exhaustive]
pub struct LostReply;

impl LostReply {
    pub(super) fn into_response(self) -> Response<Bytes> {
        let mut response = wire::error_response(&error::TIMEOUT.with(self.to_string()));
        response.extensions_mut().insert(self);
        response
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ScriptedFault {
    Refuse(Refusal),
    LoseReply,
    FailEntry(usize),
}

/// The pending scripted faults, in the order they were added.
#[derive(Default)]
pub(crate) struct FaultScript(Mutex<Vec<(Action, ScriptedFault)>>);

impl FaultScript {
    pub(crate) fn add(&self, action: Action, fault: ScriptedFault) {
        self.0.lock().push((action, fault));
    }

    /// Removes and returns the next fault that applies to a whole call of this action.
    pub(crate) fn take_call_fault(&self, action: Action) -> Option<ScriptedFault> {
        self.take(action, |fault| !matches!(fault, ScriptedFault::FailEntry(_)))
    }

    /// Removes the next fault for the batch entry at `index`. Returns `true` if there was one.
    pub(crate) fn take_entry_fault(&self, action: Action, index: usize) -> bool {
        self.take(action, |fault| matches!(fault, ScriptedFault::FailEntry(at) if at == index))
            .is_some()
    }

    fn take(
        &self,
        action: Action,
        applies: impl Fn(ScriptedFault) -> bool,
    ) -> Option<ScriptedFault> {
        let mut faults = self.0.lock();
        let position = faults.iter().position(|&(of, fault)| of == action && applies(fault))?;
        Some(faults.remove(position).1)
    }
}
