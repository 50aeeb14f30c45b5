//! Settings, statistics and reports can be deserialized from documents that lack some fields.

use inqueue::{Config, FifoQueue, Queue, Report, Stats};
use serde_json::from_str;

#[test]
fn missing_settings_take_their_defaults() {
    let queue = Queue::builder("jobs").capacity(5).build().unwrap();
    assert_eq!(from_str::<Config>(r#"{"capacity": 5, "dedup": "Off"}"#).unwrap(), queue.config());
    let fifo = FifoQueue::new("jobs.fifo").unwrap();
    assert_eq!(from_str::<Config>(r#"{"dedup": "ById"}"#).unwrap(), fifo.config());
}

#[test]
fn settings_that_do_not_say_how_to_deduplicate_are_refused() {
    let error = from_str::<Config>(r#"{"capacity": 5}"#).unwrap_err();
    assert!(error.to_string().starts_with("missing field `dedup`"), "{error}");
}

#[test]
fn missing_statistics_are_zero() {
    let mut expected = Stats::default();
    expected.sent = 3;
    expected.quiet.visible = 2;
    assert_eq!(from_str::<Stats>(r#"{"sent": 3, "quiet": {"visible": 2}}"#).unwrap(), expected);
}

#[test]
fn missing_report_totals_are_zero() {
    let mut expected = Report::default();
    expected.retried = 4;
    assert_eq!(from_str::<Report>(r#"{"retried": 4}"#).unwrap(), expected);
}
