//! The file operations that a store needs, behind traits so that tests can simulate a disk.

use super::Result;
use crate::error::StoreError;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// One directory of files.
pub trait Disk: Send + Sync {
    /// Returns the name and the length of each file.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Creates an empty file, replacing any file of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens an existing file.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file atomically, replacing any file that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the directory's entries survive a power cut.
    fn sync(&self) -> io::Result<()>;
    /// Completes the lock on the directory. It is called once, before the first write.
    fn lock_for_writing(&self) -> Result<()> {
        Ok(())
    }
    /// Lets another broker open the directory.
    fn unlock(&self) {}
}

/// An open file.
pub trait DiskFile: Send + Sync {
    /// Reads into `buffer` from `offset`. Returns the number of bytes read, which is 0 at the end.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Hints that these bytes are about to be read.
    fn will_read(&self, _offset: u64, _length: u64) {}
    /// Writes all of `bytes` at `offset`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Extends an empty file to `length` with zeros, and reserves the disk space for them.
    fn allocate(&self, length: u64) -> io::Result<()>;
    /// Shortens the file to `length`.
    fn truncate(&self, length: u64) -> io::Result<()>;
    /// Makes the file's contents survive a power cut.
    fn sync(&self) -> io::Result<()>;
}

/// A [`Disk`] whose errors name the operation and the file.
#[derive(Clone)]
pub(super) struct Directory {
    disk: Arc<dyn Disk>,
    pub(super) path: PathBuf,
}

/// A [`DiskFile`] whose errors name the operation and the file.
pub(super) struct File {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

/// The `action` of a failed sync, which is the one failure that stops a store.
pub(super) const SYNC: &str = "sync";

/// Returns a function that converts an I/O error on `path` into a [`StoreError`].
pub(super) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded if action != SYNC => {
            StoreError::DiskFull { path: path.into(), needed: None }
        }
        _ => StoreError::Io { action, path: path.into(), cause: Arc::new(cause) },
    }
}

impl Directory {
    pub(super) fn new(disk: Arc<dyn Disk>, path: &Path) -> Self {
        Self { disk, path: path.into() }
    }

    /// Returns the name and the length of each file, sorted by name.
    pub(super) fn list(&self) -> Result<Vec<(String, u64)>> {
        let mut files = self.disk.list().map_err(failed("list", &self.path))?;
        files.sort_unstable();
        Ok(files)
    }

    pub(super) fn create(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        Ok(File { file: self.disk.create(name).map_err(failed("create", &path))?, path })
    }

    /// Opens a file that the store depends on, so that a missing one is reported as damage.
    pub(super) fn open(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        match self.disk.open(name) {
            Ok(file) => Ok(File { file, path }),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(self.damaged(name, 0, "the file is missing"))
            }
            Err(error) => Err(failed("open", &path)(error)),
        }
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.disk.rename(from, to).map_err(failed("rename", &self.path.join(from)))
    }

    /// Keeps a damaged file for inspection, under a name that the store ignores.
    pub(super) fn set_aside(&self, name: &str) -> Result<()> {
        self.rename(name, &format!("{name}.damaged"))
    }

    /// Renames an open file, so that its errors have the new name too.
    pub(super) fn rename_open(&self, file: &mut File, from: &str, to: &str) -> Result<()> {
        self.rename(from, to)?;
        file.path = self.path.join(to);
        Ok(())
    }

    /// Removes a file if it exists.
    pub(super) fn remove(&self, name: &str) -> Result<()> {
        match self.disk.remove(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(failed("remove", &self.path.join(name))),
        }
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.disk.sync().map_err(failed(SYNC, &self.path))
    }

    pub(super) fn lock_for_writing(&self) -> Result<()> {
        self.disk.lock_for_writing()
    }

    pub(super) fn unlock(&self) {
        self.disk.unlock();
    }

    pub(super) fn damaged(&self, name: &str, offset: u64, problem: &'static str) -> StoreError {
        StoreError::Damaged { file: self.path.join(name), offset, problem }
    }
}

impl File {
    /// Reads `length` bytes from `offset`, or fewer if the file ends first.
    pub(super) fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; length as usize], 0);
        while filled < bytes.len() {
            match self.file.read(offset + filled as u64, &mut bytes[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failed("read", &self.path)(error)),
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    pub(super) fn will_read(&self, offset: u64, length: u64) {
        self.file.will_read(offset, length);
    }

    #[inline(always)]
    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write(offset, bytes).map_err(failed("write", &self.path))
    }

    pub(super) fn allocate(&self, length: u64) -> Result<()> {
        self.file.allocate(length).map_err(failed("allocate", &self.path))
    }

    pub(super) fn truncate(&self, length: u64) -> Result<()> {
        self.file.truncate(length).map_err(failed("truncate", &self.path))
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(failed(SYNC, &self.path))
    }
}
