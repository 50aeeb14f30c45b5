//! Settings, statistics and reports can be deserialized from documents that lack some fields.

use inqueue::{Config, Queue, Report, Stats};
use serde_json::from_str;

#[test]
fn missing_settings_take_a_standard_queues_defaults() {
    let queue = Queue::builder("jobs").capacity(5).build().unwrap();
    assert_eq!(from_str::<Config>(r#"{"capacity": 5}"#).unwrap(), queue.config());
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
