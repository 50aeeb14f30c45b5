//! Tests of the SNS protocol, through the unmodified SDK.

#![cfg(feature = "aws-sdk")]

mod controls;
#[cfg(feature = "durable")]
mod durable;
mod publishing;
mod rare_cases;
mod scenario;
mod subscriptions;
mod support;
mod topics;
