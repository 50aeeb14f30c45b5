//! Queues on disk. `tests/model` also crashes them at every I/O call, and compares with its model.

#![allow(dead_code)]

mod background;
mod disk;
mod fixtures;
mod killed;
mod opening;
#[cfg(feature = "sqs")]
mod protocol;
mod reopening;
mod support;
mod syncing;
