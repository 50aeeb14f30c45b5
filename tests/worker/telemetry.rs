//! What reaches `metrics` and `tracing`.

use crate::support::*;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

/// Each metric by its name and label values, with its value or its number of samples.
fn record<T>(action: impl FnOnce() -> T) -> BTreeMap<String, f64> {
    let recorder = DebuggingRecorder::new();
    let _result = metrics::with_local_recorder(&recorder, action);
    let read = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(samples) => samples.len() as f64,
        };
        (format!("{} {}", key.key().name(), labels.join(" ")), value)
    };
    recorder.snapshotter().snapshot().into_vec().into_iter().map(read).collect()
}

fn run_a_flaky_job() -> MessageId {
    let jobs = fifo(ManualClock::new());
    let id = jobs.send("g", "job").unwrap().id();
    let handler = |job: &Job| {
        tracing::info!("working");
        if job.receive_count() < 3 { Err("not yet".into()) } else { Ok(()) }
    };
    Worker::builder(&jobs).run_until_idle(handler).unwrap();
    id
}

#[test]
fn a_queue_publishes_its_statistics_at_each_interval() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let metrics = record(|| {
        let publisher = jobs.publish_metrics(secs(10)).unwrap();
        jobs.send_batch(["one", "two", "three"]).unwrap();
        jobs.receive().unwrap();
        asleep(&clock, 1);
        clock.advance(secs(10));
        asleep(&clock, 1);
        publisher
    });
    assert_eq!(metrics.len(), 19);
    assert_eq!(metrics["inqueue_messages_visible jobs"], 2.0);
    assert_eq!(metrics["inqueue_messages_in_flight jobs"], 1.0);
    assert_eq!(metrics["inqueue_oldest_message_age_seconds jobs"], 10.0);
    assert_eq!(metrics["inqueue_sent_bytes_total jobs"], 11.0);
}

#[test]
fn a_worker_counts_and_times_its_jobs() {
    let metrics = record(run_a_flaky_job);
    assert_eq!(metrics["inqueue_jobs_total jobs.fifo retried"], 2.0);
    assert_eq!(metrics["inqueue_jobs_total jobs.fifo succeeded"], 1.0);
    assert_eq!(metrics["inqueue_job_duration_seconds jobs.fifo"], 3.0);
    assert_eq!(metrics["inqueue_worker_concurrency jobs.fifo"], 0.0);
}

struct Output(Log<u8>);

impl io::Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        bytes.iter().for_each(|&byte| self.0.push(byte));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn each_job_runs_in_a_span_and_each_failure_is_an_event() {
    let (written, log) = Log::pair();
    // Global, as other threads could otherwise mark the call sites as of no interest. So the
    // output has other tests' jobs too.
    let subscriber =
        tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::new(Output(log))).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let id = run_a_flaky_job();

    let output = String::from_utf8(written.all()).unwrap();
    let count =
        |parts: [&str; 2]| output.lines().filter(|l| parts.iter().all(|p| l.contains(p))).count();
    let span = format!("job{{queue=\"jobs.fifo\" id={id} receive_count=3 group=\"g\"}}");
    assert_eq!(count([&span, "working"]), 1);
    assert_eq!(count([&id.to_string(), "reason=\"not yet\""]), 2);
}
