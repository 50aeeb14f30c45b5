//! Stores on a simulated disk, for the crate's own crash tests. None of it is part of the API.

use super::broker::{Salvage, start};
pub use super::journal::{Disk, DiskFile};
use super::journal::{Folder, Mode};
use crate::broker::{Broker, BrokerBuilder};
use crate::error::Result;
use std::path::Path;
use std::sync::Arc;

/// Opens a store on `disk`, with its threads.
pub fn open(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Broker> {
    start(builder.restore(folder(disk), Mode::Refuse)?, Path::new(NAME))
}

/// Opens a store on `disk` that does nothing unless it is called.
pub fn open_by_hand(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Broker> {
    Ok(Broker { registry: builder.restore(folder(disk), Mode::Refuse)?.registry })
}

/// Salvages the store on `disk`.
pub fn salvage(builder: BrokerBuilder, disk: Arc<dyn Disk>) -> Result<Salvage> {
    builder.salvage_in(folder(disk))
}

/// Does the reclaiming that is due.
pub fn tend(broker: &Broker) -> Result<()> {
    broker.registry.storage.iter().try_for_each(|storage| storage.report(storage.tend()))
}

const NAME: &str = "simulated";

fn folder(disk: Arc<dyn Disk>) -> Folder {
    Folder::on(disk, Path::new(NAME))
}
