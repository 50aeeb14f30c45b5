//! Running background work on a thread or on tokio.
//!
//! Workers and alarms are written once, as futures. On tokio each is a task. Without a runtime
//! each has a thread to itself, which it is free to block.

mod bell;
mod driver;

pub(crate) use bell::Bell;
pub(crate) use driver::{Driver, block_on};
