//! Queues on disk. `tests/model` also crashes them at every I/O call, and compares with its model.

#[cfg(feature = "tokio")]
mod async_space;
mod background;
mod backlog;
mod buffering;
mod by_id;
mod capacity_bytes;
#[cfg(feature = "tokio")]
mod cold_reads;
mod damage;
mod damaged_messages;
mod disk;
#[cfg(feature = "encryption")]
mod encryption;
mod failures;
mod fixtures;
mod full_disk;
mod fuzz;
mod killed;
mod killed_chain;
mod migration;
mod opening;
#[cfg(feature = "sqs")]
mod protocol;
mod read_only;
mod reclaiming;
mod reopening;
mod scheduling;
mod shortages;
mod support;
mod syncing;
mod transactions;
