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
    let read =
        |(key, unit, description, value): (metrics_util::CompositeKey, Option<_>, Option<_>, _)| {
            assert!(unit.is_some() && description.is_some(), "{key:?} is not described");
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

#[test]
fn each_queue_of_a_worker_has_its_own_counts() {
    let broker = Broker::builder().clock(ManualClock::new()).build();
    let [urgent, bulk] = ["urgent", "bulk"].map(|name| broker.queue(name).build().unwrap());
    send_numbers(&urgent, 1);
    send_numbers(&bulk, 2);
    let postpone = |_: &Job| Err(Failure::postpone(HOUR));
    let metrics = record(|| Worker::builder([urgent, bulk]).run_for(ZERO, postpone).unwrap());
    assert_eq!(metrics["inqueue_jobs_total urgent postponed"], 1.0);
    assert_eq!(metrics["inqueue_jobs_total bulk postponed"], 2.0);
}

#[test]
fn one_thread_publishes_for_queues_on_different_clocks() {
    let clocks: Vec<_> = (0..20).map(|_| ManualClock::new()).collect();
    let metrics = record(|| {
        let publish = |(number, clock)| {
            let queue = Queue::builder(format!("q{number}")).clock(clock).build().unwrap();
            let publisher = queue.publish_metrics(secs(10)).unwrap();
            queue.send("job").unwrap();
            publisher
        };
        let publishers: Vec<_> = clocks.iter().enumerate().map(publish).collect();
        clocks[7].advance(secs(10));
        asleep(&clocks[7], 1);
        #[cfg(target_os = "linux")]
        eventually(|| {
            let name =
                |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
            let names = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
            names.filter(|name| name.trim() == "inqueue-metrics").count() == 1
        });
        publishers
    });
    assert_eq!(metrics["inqueue_messages_visible q7"], 1.0);
    assert_eq!(metrics["inqueue_messages_visible q8"], 0.0);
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

    spans_continue_the_senders_trace(&written);
}

/// Part of the test above, since a process has only one global subscriber.
fn spans_continue_the_senders_trace(written: &Log<u8>) {
    let (trace, parent) = ("0123456789abcdef0123456789abcdef", "00000000000000a7");
    let headers = [
        ("traceparent", format!("00-{trace}-{parent}-01"), true),
        ("Traceparent", format!(" 01-{trace}-{parent}-00-more "), true),
        ("traceparent", format!("00-{trace}-{parent}-01-more"), false),
        ("traceparent", format!("ff-{trace}-{parent}-01"), false),
        ("traceparent", format!("00-{}-{parent}-01", "0".repeat(32)), false),
        ("traceparent", format!("00-{trace}-é{}-01", &parent[2..]), false),
    ];
    for (name, header, is_valid) in headers {
        let jobs = standard(ManualClock::new());
        let id = jobs.send(Message::new("job").attribute(name, header.clone())).unwrap().id();
        let (hooked, log) = Log::pair();
        let builder = Worker::builder(&jobs).on_span(move |span, jobs| {
            log.push((jobs[0].id(), span.id()));
            assert!(is_valid, "a hook that panics does not fail its job");
        });
        let handler = |_: &Job| {
            assert_eq!(hooked.all(), [(id, tracing::Span::current().id())]);
            tracing::info!("traced");
            Ok(())
        };
        assert_eq!(builder.run_until_idle(handler).unwrap().succeeded, 1);
        let ids = if is_valid {
            format!(" trace_id=\"{trace}\" parent_id=\"{parent}\"")
        } else {
            String::new()
        };
        let expected = format!("id={id} receive_count=1{ids}}}");
        assert!(String::from_utf8_lossy(&written.all()).contains(&expected), "{header}");
    }
}
