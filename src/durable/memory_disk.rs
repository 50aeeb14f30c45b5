//! A [`Disk`] in memory. A version 1 store that is opened read-only is migrated into one.

use super::disk::{Directory, Disk, DiskFile};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

pub(super) struct MemoryDisk {
    files: Mutex<BTreeMap<String, MemoryFile>>,
    /// The real directory, which stays locked while its copy is open.
    original: Directory,
}

impl MemoryDisk {
    /// An empty disk for a copy of `original`.
    pub(super) fn of(original: &Directory) -> Self {
        Self { files: Mutex::default(), original: original.clone() }
    }
}

#[derive(Clone, Default)]
struct MemoryFile(Arc<Mutex<Vec<u8>>>);

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let files = self.files.lock();
        Ok(files.iter().map(|(name, file)| (name.clone(), file.0.lock().len() as u64)).collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.files.lock().insert(name.into(), MemoryFile::default());
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.files.lock().get(name).ok_or(ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.files.lock();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.lock().remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn unlock(&self) {
        self.original.unlock();
    }
}

impl DiskFile for MemoryFile {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.0.lock().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.0.lock();
        let mut cursor = io::Cursor::new(&mut *contents);
        cursor.set_position(offset);
        io::Write::write_all(&mut cursor, bytes)
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.lock().truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
