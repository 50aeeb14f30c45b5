//! Tests of the SNS protocol, through the unmodified SDK.

#![cfg(feature = "aws-sdk")]

mod controls;
mod publishing;
mod subscriptions;
mod support;
mod topics;
