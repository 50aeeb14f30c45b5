//! Stores on a simulated disk, for the crate's own crash tests. None of it is part of the API.

use super::broker::{Salvage, start};
use super::compaction::Trigger;
use super::disk::Directory;
pub use super::disk::{Disk, DiskFile};
use super::file_system::Access;
use super::store::Store;
use crate::broker::{Broker, BrokerBuilder};
use crate::error::Result;
use std::path::Path;
use std::sync::Arc;

/// Opens a store on `disk`, with its threads.
pub fn open(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Broker> {
    start(builder.open_in(directory(disk), Access::Create)?)
}

/// Opens a store on `disk` without background threads, so that it does I/O only when it is called.
pub fn open_without_threads(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Broker> {
    builder.open_in(directory(disk), Access::Create)
}

/// Opens the store on `disk` for reading.
pub fn open_read_only(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Broker> {
    builder.open_in(directory(disk), Access::ReadOnly)
}

/// Verifies the store on `disk`.
pub fn verify(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<()> {
    builder.verify_in(directory(disk))
}

/// Salvages the store on `disk`.
pub fn salvage(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Salvage> {
    builder.salvage_in(directory(disk))
}

/// Does one round of the maintenance thread's work.
pub fn maintain(broker: &Broker) -> Result<()> {
    let store = Store::of_broker(broker);
    store.map_or(Ok(()), |it| it.shared.report(it.shared.maintain(Trigger::Routine)))
}

fn directory(disk: Arc<dyn Disk>) -> Directory {
    Directory::new(disk, Path::new("simulated"))
}
