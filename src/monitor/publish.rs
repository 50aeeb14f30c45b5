//! A queue's statistics, through the `metrics` facade.

use super::publish_thread::Registration;
use super::ticker::check_interval;
use crate::error::Result;
use crate::queue::AnyQueue;
use crate::shard::Stats;
use metrics::Unit;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

struct Metric<T> {
    name: &'static str,
    unit: Unit,
    description: &'static str,
    read: fn(&Stats) -> T,
}

const GAUGES: [Metric<f64>; 11] = [
    Metric {
        name: "inqueue_messages_visible",
        unit: Unit::Count,
        description: "Messages waiting to be received",
        read: |stats| stats.visible as f64,
    },
    Metric {
        name: "inqueue_messages_in_flight",
        unit: Unit::Count,
        description: "Messages that have been received and are still hidden",
        read: |stats| stats.in_flight as f64,
    },
    Metric {
        name: "inqueue_messages_delayed",
        unit: Unit::Count,
        description: "Messages whose delay has not ended",
        read: |stats| stats.delayed as f64,
    },
    Metric {
        name: "inqueue_oldest_message_age_seconds",
        unit: Unit::Seconds,
        description: "Age of the oldest message, excluding those that keep failing on a standard queue",
        read: |stats| seconds(stats.oldest_age),
    },
    Metric {
        name: "inqueue_oldest_message_age_with_retries_seconds",
        unit: Unit::Seconds,
        description: "Age of the oldest message, including those that keep failing",
        read: |stats| seconds(stats.oldest_age_with_retries),
    },
    Metric {
        name: "inqueue_groups_in_flight",
        unit: Unit::Count,
        description: "FIFO groups that have a message in flight",
        read: |stats| stats.groups_in_flight as f64,
    },
    Metric {
        name: "inqueue_noisy_groups",
        unit: Unit::Count,
        description: "Tenants that hold a large share of the messages in flight",
        read: |stats| stats.noisy_groups as f64,
    },
    Metric {
        name: "inqueue_quiet_messages_visible",
        unit: Unit::Count,
        description: "Messages waiting to be received, excluding noisy tenants",
        read: |stats| stats.quiet.visible as f64,
    },
    Metric {
        name: "inqueue_quiet_messages_in_flight",
        unit: Unit::Count,
        description: "Messages in flight, excluding noisy tenants",
        read: |stats| stats.quiet.in_flight as f64,
    },
    Metric {
        name: "inqueue_quiet_messages_delayed",
        unit: Unit::Count,
        description: "Delayed messages, excluding noisy tenants",
        read: |stats| stats.quiet.delayed as f64,
    },
    Metric {
        name: "inqueue_quiet_oldest_message_age_seconds",
        unit: Unit::Seconds,
        description: "Age of the oldest message, excluding noisy tenants",
        read: |stats| seconds(stats.quiet.oldest_age),
    },
];

const COUNTERS: [Metric<u64>; 8] = [
    Metric {
        name: "inqueue_messages_sent_total",
        unit: Unit::Count,
        description: "Messages sent",
        read: |stats| stats.sent,
    },
    Metric {
        name: "inqueue_sent_bytes_total",
        unit: Unit::Bytes,
        description: "Total size of the messages sent",
        read: |stats| stats.sent_bytes,
    },
    Metric {
        name: "inqueue_messages_received_total",
        unit: Unit::Count,
        description: "Deliveries, including redeliveries",
        read: |stats| stats.received,
    },
    Metric {
        name: "inqueue_messages_deleted_total",
        unit: Unit::Count,
        description: "Deletes that succeeded",
        read: |stats| stats.deleted,
    },
    Metric {
        name: "inqueue_empty_receives_total",
        unit: Unit::Count,
        description: "Receives that returned no message",
        read: |stats| stats.empty_receives,
    },
    Metric {
        name: "inqueue_messages_deduplicated_total",
        unit: Unit::Count,
        description: "Sends that were recognized as duplicates",
        read: |stats| stats.deduplicated,
    },
    Metric {
        name: "inqueue_messages_dead_lettered_total",
        unit: Unit::Count,
        description: "Messages moved to the dead-letter queue",
        read: |stats| stats.dead_lettered,
    },
    Metric {
        name: "inqueue_messages_expired_total",
        unit: Unit::Count,
        description: "Messages dropped at the end of their retention",
        read: |stats| stats.expired,
    },
];

fn seconds(age: Option<Duration>) -> f64 {
    age.unwrap_or_default().as_secs_f64()
}

/// Publishes a queue's statistics until it is dropped. See [`AnyQueue::publish_metrics`].
#[must_use = "publishing stops when this is dropped"]
pub struct MetricsPublisher {
    _registration: Registration,
}

impl AnyQueue {
    /// Gives every figure of [`stats`](Self::stats) to the [`metrics`] recorder, labelled with
    /// the queue's name: now, and then at each `interval`. One background thread publishes for all
    /// queues, and ends when the last publisher is dropped.
    ///
    /// It needs the feature `metrics`. Install the recorder first.
    pub fn publish_metrics(&self, interval: Duration) -> Result<MetricsPublisher> {
        check_interval(interval)?;
        let labels = [("queue", self.name().to_owned())];
        let gauges = GAUGES.map(|Metric { name, unit, description, read }| {
            metrics::describe_gauge!(name, unit, description);
            (metrics::gauge!(name, &labels), read)
        });
        let counters = COUNTERS.map(|Metric { name, unit, description, read }| {
            metrics::describe_counter!(name, unit, description);
            (metrics::counter!(name, &labels), read)
        });
        let queue = self.clone();
        let publish = move || {
            let stats = queue.stats();
            gauges.iter().for_each(|(gauge, read)| gauge.set(read(&stats)));
            counters.iter().for_each(|(counter, read)| counter.absolute(read(&stats)));
        };
        publish();
        let _registration = Registration::new(self.clock(), interval, Arc::new(publish))?;
        Ok(MetricsPublisher { _registration })
    }
}

impl fmt::Debug for MetricsPublisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricsPublisher").finish_non_exhaustive()
    }
}
