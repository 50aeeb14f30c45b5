//! Calling one remote queue, and making sense of what goes wrong.

use crate::config::Kind;
use crate::error::{Error, Result};
use crate::sqs::action::Action;
use crate::text::excerpt;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::BatchResultErrorEntry;
use parking_lot::Mutex;
use std::time::Duration;
use std::{iter, thread};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// How long a call may take, the SDK's retries included, beyond any wait that it asks for.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) url: String,
    pub(super) name: String,
    /// The runtime for callers that have none. Its thread ends when the sender is dropped.
    runtime: Mutex<Option<(Handle, oneshot::Sender<()>)>>,
}

impl Connection {
    pub(super) fn new(client: Client, url: &str) -> Self {
        let name = crate::sqs::address::queue_in_url(url).into();
        Self { client, url: url.into(), name, runtime: Mutex::default() }
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::of_name(&self.name)
    }

    pub(super) fn is_fifo(&self) -> bool {
        self.kind() == Kind::Fifo
    }

    /// A runtime that makes progress however its caller blocks.
    pub(super) fn own_runtime(&self) -> Result<Handle> {
        let mut runtime = self.runtime.lock();
        if let Some((handle, _)) = &*runtime {
            return Ok(handle.clone());
        }
        let (started, start) = crossbeam_channel::bounded(1);
        let (in_use, dropped) = oneshot::channel();
        // Built on its thread, since a runtime cannot be dropped inside another.
        let run = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(dropped);
            }
            Err(error) => _ = started.send(Err(error)),
        };
        thread::Builder::new().name("inqueue-remote".into()).spawn(run).map_err(Error::Spawn)?;
        let handle = start.recv().map_err(|_| Error::NoRuntime)?.map_err(Error::Spawn)?;
        Ok(runtime.insert((handle, in_use)).0.clone())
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
            let transient = !matches!(error, SdkError::ConstructionFailure(_));
            return self.error(action, None, &causes.join(": "), transient);
        };
        let (code, status) = (error.code().unwrap_or_default(), answer.raw().status());
        if code.ends_with("NonExistentQueue") || code == "QueueDoesNotExist" {
            return Error::QueueNotFound { queue: excerpt(&self.name) };
        }
        let transient = status.is_server_error() || status.as_u16() == 429 || is_overload(code);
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
            let transient = !entry.sender_fault() || is_overload(entry.code());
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

fn is_overload(code: &str) -> bool {
    code.contains("Throttl") || code == "OverLimit"
}

pub(super) fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Remote { transient: true, .. })
}

/// SQS counts in whole seconds. Rounding up means that nothing happens early.
pub(super) fn whole_seconds(span: Duration) -> i32 {
    span.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
}
