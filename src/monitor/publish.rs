//! A queue's statistics, through the `metrics` facade.

use super::ticker::Ticker;
use crate::error::Result;
use crate::queue::AnyQueue;
use crate::shard::Stats;
use crate::util::runtime::Executor;
use metrics::{Counter, Gauge};
use std::fmt;
use std::time::Duration;

type Reader<T> = (&'static str, fn(&Stats) -> T);

const GAUGES: [Reader<f64>; 11] = [
    ("inqueue_messages_visible", |stats| stats.visible as f64),
    ("inqueue_messages_in_flight", |stats| stats.in_flight as f64),
    ("inqueue_messages_delayed", |stats| stats.delayed as f64),
    ("inqueue_oldest_message_age_seconds", |stats| seconds(stats.oldest_age)),
    ("inqueue_oldest_message_age_with_retries_seconds", |stats| {
        seconds(stats.oldest_age_with_retries)
    }),
    ("inqueue_groups_in_flight", |stats| stats.groups_in_flight as f64),
    ("inqueue_noisy_groups", |stats| stats.noisy_groups as f64),
    ("inqueue_quiet_messages_visible", |stats| stats.quiet.visible as f64),
    ("inqueue_quiet_messages_in_flight", |stats| stats.quiet.in_flight as f64),
    ("inqueue_quiet_messages_delayed", |stats| stats.quiet.delayed as f64),
    ("inqueue_quiet_oldest_message_age_seconds", |stats| seconds(stats.quiet.oldest_age)),
];

const COUNTERS: [Reader<u64>; 8] = [
    ("inqueue_messages_sent_total", |stats| stats.sent),
    ("inqueue_sent_bytes_total", |stats| stats.sent_bytes),
    ("inqueue_messages_received_total", |stats| stats.received),
    ("inqueue_messages_deleted_total", |stats| stats.deleted),
    ("inqueue_empty_receives_total", |stats| stats.empty_receives),
    ("inqueue_messages_deduplicated_total", |stats| stats.deduplicated),
    ("inqueue_messages_dead_lettered_total", |stats| stats.dead_lettered),
    ("inqueue_messages_expired_total", |stats| stats.expired),
];

fn seconds(age: Option<Duration>) -> f64 {
    age.unwrap_or_default().as_secs_f64()
}

/// Publishes a queue's statistics until it is dropped. See [`AnyQueue::publish_metrics`].
#[must_use = "publishing stops when this is dropped"]
pub struct MetricsPublisher {
    _ticker: Ticker,
}

impl AnyQueue {
    /// Gives every figure of [`stats`](Self::stats) to the [`metrics`] recorder, labelled with
    /// the queue's name: now, and then at each `interval` from a thread of its own.
    ///
    /// It needs the feature `metrics`. Install the recorder first.
    pub fn publish_metrics(&self, interval: Duration) -> Result<MetricsPublisher> {
        let labels = [("queue", self.name().to_owned())];
        let gauges: [Gauge; _] = GAUGES.map(|(name, _)| metrics::gauge!(name, &labels));
        let counters: [Counter; _] = COUNTERS.map(|(name, _)| metrics::counter!(name, &labels));
        let queue = self.clone();
        let publish = move || {
            let stats = queue.stats();
            gauges.iter().zip(GAUGES).for_each(|(gauge, (_, read))| gauge.set(read(&stats)));
            for (counter, (_, read)) in counters.iter().zip(COUNTERS) {
                counter.absolute(read(&stats));
            }
        };
        let _ticker = Ticker::start(Executor::Threads, self.clock().clone(), interval, publish)?;
        Ok(MetricsPublisher { _ticker })
    }
}

impl fmt::Debug for MetricsPublisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricsPublisher").finish_non_exhaustive()
    }
}
