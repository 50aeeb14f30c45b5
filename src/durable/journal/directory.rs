//! The real file system.

use super::Result;
use super::disk::{Disk, DiskFile, Folder, failed};
use crate::error::StoreError;
use crate::util::files::{create_directory, sync_directory};
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

/// Stands in for the directory where that cannot be locked itself.
pub(super) const LOCK_FILE: &str = "inqueue.lock";

struct Directory {
    /// Absolute, in case the program changes its working directory.
    path: PathBuf,
    /// The system releases it when the process ends, however that happens.
    lock: File,
}

impl Folder {
    /// Locks a real directory, which is created if need be.
    pub(crate) fn lock(path: &Path) -> Result<Self> {
        Ok(Self::on(Arc::new(Directory::lock(path)?), path))
    }

    pub(crate) fn lock_existing(path: &Path) -> Result<Self> {
        path.metadata().map_err(failed("open", path))?;
        Self::lock(path)
    }
}

impl Directory {
    pub(super) fn lock(given: &Path) -> Result<Self> {
        let path = path::absolute(given).map_err(failed("open", given))?;
        create_directory(&path).map_err(failed("create the directory", given))?;
        let lock = if cfg!(unix) { File::open(&path) } else { File::create(path.join(LOCK_FILE)) };
        let lock = lock.map_err(failed("open", given))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked { dir: given.into() }),
            Err(TryLockError::Error(error)) => Err(failed("lock", given)(error)),
        }
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path.join(name))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        options.mode(0o600);
        Ok(Box::new(options.write(true).create(true).truncate(true).open(self.path.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OpenOptions::new().write(true).open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        sync_directory(&self.path)
    }

    fn unlock(&self) {
        // Closing the file releases it too, in the end.
        _ = self.lock.unlock();
    }
}

impl Drop for Directory {
    /// Closing alone would leave the lock with a child process that is just being started.
    fn drop(&mut self) {
        self.unlock();
    }
}

impl DiskFile for File {
    /// Going through the C library would add a few percent to every call on a queue.
    #[cfg(unix)]
    fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::io::retry_on_intr(|| rustix::io::pwrite(self, bytes, offset))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => (bytes, offset) = (&bytes[count..], offset + count as u64),
            }
        }
        Ok(())
    }

    #[cfg(not(unix))]
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut file = self;
        io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
        io::Write::write_all(&mut file, bytes)
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
