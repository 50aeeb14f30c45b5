//! Showing progress on standard error, if that is a terminal.

use crate::store::message_count;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use inqueue::AnyQueue;
use std::fmt::Write;
use std::time::Duration;

/// Runs `work` while showing what is being done, and for how long.
pub fn spinner<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    show(activity, style("{spinner} {msg} ({elapsed})"), work)
}

/// Runs `work`, which takes `total` messages out of `queue`, while showing how many have gone.
pub fn counter<T>(
    activity: &'static str,
    queue: &AnyQueue,
    total: usize,
    work: impl FnOnce() -> T,
) -> T {
    let (queue, before) = (queue.clone(), message_count(queue));
    let count = move |_: &ProgressState, out: &mut dyn Write| {
        _ = write!(out, "{} of {total}", before.saturating_sub(message_count(&queue)));
    };
    show(activity, style("{spinner} {msg}: {count} ({elapsed})").with_key("count", count), work)
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

fn show<T>(activity: &'static str, style: ProgressStyle, work: impl FnOnce() -> T) -> T {
    let bar = ProgressBar::new_spinner().with_style(style).with_message(activity);
    bar.enable_steady_tick(Duration::from_millis(100));
    let outcome = work();
    bar.finish_and_clear();
    outcome
}
