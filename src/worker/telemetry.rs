//! A worker's `metrics` and `tracing` output. Without those features, this code does nothing.

#![cfg_attr(not(all(feature = "metrics", feature = "tracing")), allow(unused_variables))]

use super::job::Job;
#[cfg(feature = "tracing")]
use super::trace::{SpanHook, TraceParent};
use crate::error::Error;
use crate::message::MessageView;

pub(super) struct Telemetry {
    #[cfg(feature = "tracing")]
    queue: Box<str>,
    #[cfg(feature = "metrics")]
    metrics: Metrics,
}

#[cfg(feature = "metrics")]
struct Metrics {
    /// One counter for each `Disposition`, in declaration order.
    jobs: [metrics::Counter; 7],
    queue_errors: metrics::Counter,
    duration: metrics::Histogram,
    concurrency: metrics::Gauge,
}

/// Covers one call of a handler, and records how long it took when dropped.
pub(super) struct Call<'t> {
    #[cfg(feature = "tracing")]
    span: tracing::Span,
    #[cfg(feature = "metrics")]
    started: std::time::Instant,
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    telemetry: &'t Telemetry,
}

impl Telemetry {
    pub(super) fn new(queue: &str) -> Self {
        Self {
            #[cfg(feature = "tracing")]
            queue: queue.into(),
            #[cfg(feature = "metrics")]
            metrics: Metrics::new(queue),
        }
    }

    /// Starts a call on `jobs`, which is not empty.
    #[inline]
    pub(super) fn call(&self, jobs: &[Job]) -> Call<'_> {
        let (first, count) = (&jobs[0].view, jobs.len());
        Call {
            #[cfg(feature = "tracing")]
            span: tracing::info_span!(
                target: "inqueue",
                "job",
                queue = &*self.queue,
                id = %first.stored.id(first.queue_id.key),
                receive_count = first.receive_count,
                group = first.stored.metadata.group(),
                batch = (count > 1).then_some(count),
                trace_id = TraceParent::of(&jobs[0]).map(|parent| parent.trace_id),
                parent_id = TraceParent::of(&jobs[0]).map(|parent| parent.parent_id),
            ),
            #[cfg(feature = "metrics")]
            started: std::time::Instant::now(),
            telemetry: self,
        }
    }

    #[inline]
    pub(super) fn settled(&self, disposition: usize, count: u64) {
        #[cfg(feature = "metrics")]
        self.metrics.jobs[disposition].increment(count);
    }

    pub(super) fn job_failed(&self, job: &MessageView, reason: &str) {
        #[cfg(feature = "tracing")]
        tracing::warn!(
            target: "inqueue",
            queue = &*self.queue,
            id = %job.stored.id(job.queue_id.key),
            receive_count = job.receive_count,
            reason,
            "job failed"
        );
    }

    pub(super) fn queue_failed(&self, error: &Error) {
        #[cfg(feature = "tracing")]
        tracing::warn!(target: "inqueue", queue = &*self.queue, %error, "queue call failed");
        #[cfg(feature = "metrics")]
        self.metrics.queue_errors.increment(1);
    }

    /// Adjusts the slot gauge by `change` instead of setting it, so that the values from several
    /// workers on one queue add up.
    pub(super) fn slots_changed(&self, change: f64) {
        #[cfg(feature = "metrics")]
        self.metrics.concurrency.increment(change);
    }
}

impl Call<'_> {
    /// Passes the span to the user's hook, if there is one and the span is enabled.
    #[cfg(feature = "tracing")]
    #[inline]
    pub(super) fn prepare_span(&self, hook: Option<&SpanHook>, jobs: &[Job]) {
        if let Some(hook) = hook.filter(|_| !self.span.is_disabled()) {
            hook.call(&self.span, jobs);
        }
    }

    /// Runs a part of the call inside its span.
    #[inline]
    pub(super) fn within<T>(&self, part: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tracing")]
        let _inside = self.span.enter();
        part()
    }
}

#[cfg(feature = "metrics")]
impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.telemetry.metrics.duration.record(self.started.elapsed());
    }
}

#[cfg(feature = "metrics")]
impl Metrics {
    fn new(queue: &str) -> Self {
        use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};
        describe_counter!("inqueue_jobs_total", Unit::Count, "Jobs that have ended, by outcome");
        describe_counter!(
            "inqueue_worker_queue_errors_total",
            Unit::Count,
            "Calls of workers on the queue that failed"
        );
        describe_histogram!(
            "inqueue_job_duration_seconds",
            Unit::Seconds,
            "Duration of each call of a handler"
        );
        describe_gauge!(
            "inqueue_worker_concurrency",
            Unit::Count,
            "Handler calls that the queue's workers can run at once"
        );
        let labels = [("queue", queue.to_owned())];
        let jobs = |outcome| metrics::counter!("inqueue_jobs_total", "queue" => queue.to_owned(), "outcome" => outcome);
        Self {
            jobs: [
                "succeeded",
                "retried",
                "dead_lettered",
                "kept",
                "released",
                "postponed",
                "lost",
            ]
            .map(jobs),
            queue_errors: metrics::counter!("inqueue_worker_queue_errors_total", &labels),
            duration: metrics::histogram!("inqueue_job_duration_seconds", &labels),
            concurrency: metrics::gauge!("inqueue_worker_concurrency", &labels),
        }
    }
}
