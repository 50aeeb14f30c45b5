//! Tests of the SNS protocol, through the unmodified SDK.

#![cfg(feature = "_test-deps")]

mod controls;
#[cfg(feature = "durable")]
mod durable;
mod publishing;
mod rare_cases;
mod scenario;
mod subscriptions;
mod support;
mod topics;
