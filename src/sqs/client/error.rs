//! Converts the SDK's errors, and decides which calls are worth retrying.

use crate::error::{Error, Result};
use crate::sqs::protocol::action::Action;
use crate::util::text::excerpt;
use aws_runtime::retries::classifiers::{THROTTLING_ERRORS, TRANSIENT_ERRORS};
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::BatchResultErrorEntry;
use std::iter;

/// The call that an error is about.
#[derive(Clone, Copy)]
pub(super) struct ErrorContext<'a> {
    pub(super) queue: &'a str,
    pub(super) action: Action,
}

impl ErrorContext<'_> {
    pub(super) fn convert<E>(self, error: &SdkError<E>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let SdkError::ServiceError(response) = error else {
            let causes = iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
            let causes: Vec<_> = causes.map(ToString::to_string).collect();
            let transient = match error {
                SdkError::ConstructionFailure(_) => false,
                // The SDK's own classifier retries only these three kinds. The others include a
                // missing region and missing credentials.
                SdkError::DispatchFailure(failure) => {
                    failure.is_io() || failure.is_timeout() || failure.as_other().is_some()
                }
                _ => true,
            };
            return self.error(None, &causes.join(": "), transient);
        };
        let (code, status) = (error.code().unwrap_or_default(), response.raw().status());
        if code.ends_with("NonExistentQueue") || code == "QueueDoesNotExist" {
            return Error::QueueNotFound { queue: excerpt(self.queue) };
        }
        let transient = status.is_server_error()
            || matches!(status.as_u16(), 408 | 429)
            || is_transient_code(code);
        let message = error.message().map_or_else(|| format!("status {status}"), Into::into);
        self.error(error.code(), &message, transient)
    }

    pub(super) fn timed_out(self) -> Error {
        self.error(None, "the server did not respond in time", true)
    }

    /// Returns the result of each of a batch's `count` entries, whose ids are their indexes.
    pub(super) fn batch_results<'r, T>(
        self,
        count: usize,
        successful: impl IntoIterator<Item = (&'r str, T)>,
        failed: &'r [BatchResultErrorEntry],
    ) -> Vec<Result<T>> {
        let successful = successful.into_iter().map(|(id, value)| (id, Ok(value)));
        let failed = failed.iter().map(|entry| {
            let transient = !entry.sender_fault() || is_transient_code(entry.code());
            let message = entry.message().unwrap_or_default();
            (entry.id(), Err(self.error(Some(entry.code()), message, transient)))
        });
        let mut results: Vec<_> = iter::repeat_with(|| None).take(count).collect();
        for (id, result) in successful.chain(failed) {
            if let Some(entry) = id.parse().ok().and_then(|index: usize| results.get_mut(index)) {
                *entry = Some(result);
            }
        }
        let omitted = || Err(self.error(None, "the response has no result for this entry", true));
        results.into_iter().map(|result| result.unwrap_or_else(omitted)).collect()
    }

    fn error(self, code: Option<&str>, message: &str, transient: bool) -> Error {
        Error::Remote {
            queue: excerpt(self.queue),
            code: code.map(excerpt),
            message: format!("{:?}: {}", self.action, excerpt(message)),
            transient,
        }
    }
}

/// Whether the code is one that the SDK retries, or one of SQS's own codes such as `KmsThrottled`.
fn is_transient_code(code: &str) -> bool {
    THROTTLING_ERRORS.contains(&code)
        || TRANSIENT_ERRORS.contains(&code)
        || code.contains("Throttl")
        || code == "OverLimit"
}

/// Whether to repeat a call about a message that has been received. The client worked a moment
/// ago, so credentials that have expired or could not be loaded are probably being renewed.
pub(super) fn is_retryable(error: &Error) -> bool {
    let Error::Remote { code, transient, .. } = error else { return false };
    let is_expired =
        |code| matches!(code, "ExpiredToken" | "ExpiredTokenException" | "RequestExpired");
    *transient || code.as_deref().is_none_or(is_expired)
}

/// Whether the error is throttling, a timeout or an outage.
pub(super) fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Remote { transient: true, .. })
}
