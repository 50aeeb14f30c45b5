//! Monitoring a queue independently of its consumers: alarms and metrics.

mod alarm;
#[cfg(feature = "metrics")]
mod publish;
#[cfg(feature = "metrics")]
mod publish_thread;
mod ticker;

pub use alarm::{Alarm, AlarmChange, AlarmState, Watch};
#[cfg(feature = "metrics")]
pub use publish::MetricsPublisher;
