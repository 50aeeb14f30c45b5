//! Connecting a job's span to the trace of its sender.

use super::job::Job;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use tracing::Span;

/// The ids in a W3C Trace Context `traceparent` header.
pub(super) struct TraceParent<'a> {
    pub(super) trace_id: &'a str,
    pub(super) parent_id: &'a str,
}

impl<'a> TraceParent<'a> {
    /// Reads the job's `traceparent` attribute. As in HTTP, the case of its name is ignored.
    pub(super) fn of(job: &'a Job) -> Option<Self> {
        let (_, value) =
            job.attributes().find(|(name, _)| name.eq_ignore_ascii_case("traceparent"))?;
        Self::parse(value.as_str()?)
    }

    fn parse(header: &'a str) -> Option<Self> {
        let mut fields = header.trim().split('-');
        let mut hex_field = |length: usize| {
            let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            fields.next().filter(|field| field.len() == length && field.bytes().all(is_hex))
        };
        let (version, trace_id, parent_id, _flags) =
            (hex_field(2)?, hex_field(32)?, hex_field(16)?, hex_field(2)?);
        let is_zero = |id: &str| id.bytes().all(|byte| byte == b'0');
        // Later versions may add fields.
        let is_valid = version != "ff" && (version != "00" || fields.next().is_none());
        (is_valid && !is_zero(trace_id) && !is_zero(parent_id))
            .then_some(Self { trace_id, parent_id })
    }
}

/// The closure given to [`WorkerBuilder::on_span`](crate::WorkerBuilder::on_span).
#[derive(Clone)]
pub(super) struct SpanHook(pub(super) Arc<HookFn>);

type HookFn = dyn Fn(&Span, &[Job]) + Send + Sync;

impl SpanHook {
    pub(super) fn call(&self, span: &Span, jobs: &[Job]) {
        // A fault in tracing must not fail the job. The panic hook has already reported it.
        let _panicked = catch_unwind(AssertUnwindSafe(|| (self.0)(span, jobs)));
    }
}

impl fmt::Debug for SpanHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpanHook").finish_non_exhaustive()
    }
}
