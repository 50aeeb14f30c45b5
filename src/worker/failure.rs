//! A handler's way of saying that a job did not succeed.

use crate::delivery::shorten_reason;
use std::any::Any;
use std::fmt::Display;
use std::time::Duration;

/// Why a job failed, and whether to try it again.
///
/// Anything that can be displayed converts into a failure that is retried, so `?` works on any
/// error. For that reason `Failure` is not `Display` itself: read its [`reason`](Self::reason).
///
/// ```
/// use inqueue::{Failure, Job};
///
/// fn count_lines(job: &Job) -> Result<(), Failure> {
///     // No retry will make the body text.
///     let path = job.text().map_err(Failure::permanent)?;
///     // The file may be there next time.
///     println!("{}", std::fs::read_to_string(path)?.lines().count());
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(Box<(String, Retry)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retry {
    WithBackoff,
    After(Duration),
    Never,
}

impl Failure {
    /// A failure that is retried after the worker's backoff.
    pub fn new(reason: impl Display) -> Self {
        Self::with(reason, Retry::WithBackoff)
    }

    /// A failure that is retried after `delay`, in place of the worker's backoff.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::with(reason, Retry::After(delay))
    }

    /// A failure that no retry can mend. The message moves to the dead-letter queue at once,
    /// with this reason. Without one it is kept, and offered again every 15 minutes.
    pub fn permanent(reason: impl Display) -> Self {
        Self::with(reason, Retry::Never)
    }

    /// What went wrong, cut to 1,024 bytes.
    pub fn reason(&self) -> &str {
        &self.0.0
    }

    /// Whether it was made by [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.retry() == Retry::Never
    }

    #[cold]
    fn with(reason: impl Display, retry: Retry) -> Self {
        // The alternate form makes anyhow and its kin include their causes.
        Self(Box::new((shorten_reason(&format!("{reason:#}")).into_owned(), retry)))
    }

    pub(super) fn retry(&self) -> Retry {
        self.0.1
    }

    pub(super) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        match text.or_else(|| payload.downcast_ref::<&str>().copied()) {
            Some(text) => Self::new(format_args!("the handler panicked: {text}")),
            None => Self::new("the handler panicked"),
        }
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
