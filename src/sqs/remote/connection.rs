//! Calling one remote queue, and making sense of what goes wrong.

use crate::config::Kind;
use crate::drive::BackgroundRuntime;
use crate::error::{Error, Result};
use crate::sqs::protocol::action::Action;
use crate::text::excerpt;
use aws_runtime::retries::classifiers::{THROTTLING_ERRORS, TRANSIENT_ERRORS};
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::BatchResultErrorEntry;
use std::iter;
use std::time::Duration;
use tokio::runtime::Handle;

/// Runs the calls of blocking sends and of workers.
pub(super) static RUNTIME: BackgroundRuntime = BackgroundRuntime::new("inqueue-remote");

/// How long a call may take, the SDK's retries included, beyond any wait that it asks for.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) url: String,
    pub(super) name: String,
}

impl Connection {
    pub(super) fn new(client: Client, url: &str) -> Self {
        let name = crate::sqs::protocol::address::queue_in_url(url).into();
        Self { client, url: url.into(), name }
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::of_name(&self.name)
    }

    pub(super) fn is_fifo(&self) -> bool {
        self.kind() == Kind::Fifo
    }

    pub(super) async fn call<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: Action,
        wait: Duration,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T> {
        Handle::try_current().map_err(|_| Error::NoRuntime)?;
        // Boxed, as the SDK's futures are large.
        match tokio::time::timeout(CALL_TIMEOUT + wait, Box::pin(request)).await {
            Ok(outcome) => outcome.map_err(|error| self.explain(action, &error)),
            Err(_) => Err(self.error(action, None, "the server did not answer in time", true)),
        }
    }

    fn explain<E>(&self, action: Action, error: &SdkError<E>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let SdkError::ServiceError(answer) = error else {
            let causes = iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
            let causes: Vec<_> = causes.map(ToString::to_string).collect();
            let transient = match error {
                SdkError::ConstructionFailure(_) => false,
                // This includes a missing region or missing credentials. The SDK's own retry
                // classifier accepts only these three kinds.
                SdkError::DispatchFailure(failure) => {
                    failure.is_io() || failure.is_timeout() || failure.as_other().is_some()
                }
                _ => true,
            };
            return self.error(action, None, &causes.join(": "), transient);
        };
        let (code, status) = (error.code().unwrap_or_default(), answer.raw().status());
        if code.ends_with("NonExistentQueue") || code == "QueueDoesNotExist" {
            return Error::QueueNotFound { queue: excerpt(&self.name) };
        }
        let transient = status.is_server_error()
            || matches!(status.as_u16(), 408 | 429)
            || is_transient_code(code);
        let message = error.message().map_or_else(|| format!("status {status}"), Into::into);
        self.error(action, error.code(), &message, transient)
    }

    /// How each of a batch's `count` entries fared. Their ids are their positions.
    pub(super) fn entries<'r, T>(
        &self,
        action: Action,
        count: usize,
        successful: impl IntoIterator<Item = (&'r str, T)>,
        failed: &[BatchResultErrorEntry],
    ) -> Vec<Result<T>> {
        let mut results: Vec<_> = iter::repeat_with(|| None).take(count).collect();
        let refusal = |entry: &BatchResultErrorEntry| {
            let transient = !entry.sender_fault() || is_transient_code(entry.code());
            self.error(action, Some(entry.code()), entry.message().unwrap_or_default(), transient)
        };
        let mut note = |id: &str, result| {
            if let Some(place) = id.parse().ok().and_then(|index: usize| results.get_mut(index)) {
                *place = Some(result);
            }
        };
        successful.into_iter().for_each(|(id, value)| note(id, Ok(value)));
        failed.iter().for_each(|entry| note(entry.id(), Err(refusal(entry))));
        let omitted = || Err(self.error(action, None, "the answer left this entry out", true));
        results.into_iter().map(|result| result.unwrap_or_else(omitted)).collect()
    }

    pub(super) fn error(
        &self,
        action: Action,
        code: Option<&str>,
        message: &str,
        transient: bool,
    ) -> Error {
        Error::Remote {
            queue: excerpt(&self.name),
            code: code.map(excerpt),
            message: format!("{action:?}: {}", excerpt(message)),
            transient,
        }
    }
}

/// The SDK's lists, and SQS's own codes such as `KmsThrottled`.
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

pub(super) fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Remote { transient: true, .. })
}

/// SQS counts in whole seconds. Rounding up means that nothing happens early.
pub(super) fn whole_seconds(span: Duration) -> i32 {
    span.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
}
