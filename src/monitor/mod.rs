//! Watching a queue from outside, so that it does not matter whether any consumer is alive.

mod alarm;
#[cfg(feature = "metrics")]
mod publish;
mod ticker;

pub use alarm::{Alarm, AlarmChange, AlarmState, Watch};
#[cfg(feature = "metrics")]
pub use publish::MetricsPublisher;
