//! aws-sdk-sns, unmodified, if the feature `enabled` is on.

#[cfg(feature = "enabled")]
pub use aws_sdk_sns::*;
