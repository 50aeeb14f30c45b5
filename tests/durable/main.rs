//! Queues on disk. `tests/model` also crashes them at every I/O call, and compares with its model.

mod background;
mod by_id;
mod capacity_bytes;
mod damage;
mod disk;
#[cfg(feature = "encryption")]
mod encryption;
mod failures;
mod fixtures;
mod fuzz;
mod killed;
mod opening;
#[cfg(feature = "sqs")]
mod protocol;
mod reclaiming;
mod reopening;
mod support;
mod syncing;
mod transactions;
