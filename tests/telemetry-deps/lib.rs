//! metrics-util and tracing-subscriber, each if the feature of that name is on.

#[cfg(feature = "metrics-util")]
pub use metrics_util;
#[cfg(feature = "tracing-subscriber")]
pub use tracing_subscriber;
