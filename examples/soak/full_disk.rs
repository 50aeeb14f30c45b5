//! A pipeline on a disk that fills up and is emptied again.
//!
//! The files are real, and a quota on their directory stands in for the size of the disk. This uses
//! the crate's hook for its own crash tests, which is no part of the API.

use crate::ledger::Ledger;
use crate::pipeline::Pipeline;
use crate::{Outcome, builder};
use fastrand::Rng;
use inqueue::simulation::{self, Disk, DiskFile};
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub fn round(store: &Path, ledger: &mut Ledger, mut rng: Rng) -> Outcome {
    fs::create_dir_all(store)?;
    let quota = rng.u64(1 << 20..2 << 20);
    let disk = SmallDisk { dir: store.into(), quota: Arc::new(Mutex::new(quota)) };
    let builder = builder(&mut rng).sync_sends(false);
    let open = || simulation::open(builder.clone(), Arc::new(disk.clone()));
    let (mut broker, ledger) = (open()?, Mutex::new(ledger));
    let publish = |broker: &_, count: u64| {
        let first = ledger.lock().next;
        let numbers = first..first.saturating_add(count);
        Pipeline::declare(broker)?.run(numbers, |event| ledger.lock().record(event))
    };
    publish(&broker, u64::MAX)?;

    if rng.bool() {
        // Another program takes every byte that becomes free.
        *disk.quota.lock() = 0;
    }
    if rng.bool() {
        broker.close()?;
        broker = open()?;
    }
    ledger.lock().settle(Pipeline::declare(&broker)?.drain()?);

    *disk.quota.lock() = quota;
    let refusals = ledger.lock().tally.full_disks;
    publish(&broker, 50)?;
    if ledger.lock().tally.full_disks > refusals {
        return Err("a publish was refused after the queues had been emptied".into());
    }
    ledger.lock().settle(Pipeline::declare(&broker)?.drain()?);
    broker.close()?;
    Ok(inqueue::Broker::verify(store)?)
}

#[derive(Clone)]
struct SmallDisk {
    dir: PathBuf,
    /// The most that the files may take together. It is locked while one grows or changes its name.
    quota: Arc<Mutex<u64>>,
}

struct SmallFile {
    file: File,
    disk: SmallDisk,
}

impl SmallDisk {
    fn open_file(&self, name: &str, is_new: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut options = File::options();
        options.read(true).write(true).create(is_new).truncate(is_new);
        Ok(Box::new(SmallFile { file: options.open(self.dir.join(name))?, disk: self.clone() }))
    }

    /// The caller has locked the quota.
    fn sizes(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.dir)?.map(describe).collect()
    }
}

impl Disk for SmallDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let _quota = self.quota.lock();
        self.sizes()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, true)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, false)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let _quota = self.quota.lock();
        fs::rename(self.dir.join(from), self.dir.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let _quota = self.quota.lock();
        fs::remove_file(self.dir.join(name))
    }

    /// There are no power cuts here, so nothing needs to be synced.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl DiskFile for SmallFile {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        DiskFile::read(&self.file, offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.allocate(offset + bytes.len() as u64)?;
        DiskFile::write(&self.file, offset, bytes)
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        let quota = self.disk.quota.lock();
        let growth = length.saturating_sub(self.file.metadata()?.len());
        if growth == 0 {
            return Ok(());
        }
        let used: u64 = self.disk.sizes()?.iter().map(|(_, size)| size).sum();
        if used + growth > *quota {
            return Err(ErrorKind::StorageFull.into());
        }
        self.file.set_len(length)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
