//! Running background work on a thread or on tokio.
//!
//! Workers and alarms are written once, as futures. On tokio each is a task. Without a runtime
//! each has a thread to itself, which it is free to block.

#[cfg(any(feature = "aws-sdk", feature = "object-store"))]
mod background;
mod bell;
mod driver;

#[cfg(any(feature = "aws-sdk", feature = "object-store"))]
pub(crate) use background::BackgroundRuntime;
pub(crate) use bell::Bell;
pub(crate) use driver::{Driver, block_on};
