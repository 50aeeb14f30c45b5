//! Everything that the journal asks of a file system, so that a test can stand in for one.

use super::Result;
use crate::error::StoreError;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// One directory of files.
pub trait Disk: Send + Sync {
    /// The names in the directory.
    fn list(&self) -> io::Result<Vec<String>>;
    /// The whole of a file.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file in one step, in place of any that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the directory's names survive a power cut.
    fn sync(&self) -> io::Result<()>;
    /// Lets another broker open the directory.
    fn unlock(&self);
}

/// A file that is open for writing.
pub trait DiskFile: Send + Sync {
    /// Writes all of `bytes` at `offset`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Cuts the file to `length`, or extends it with zeros.
    fn resize(&self, length: u64) -> io::Result<()>;
    /// Makes the file's contents survive a power cut.
    fn sync(&self) -> io::Result<()>;
}

/// A [`Disk`] whose errors say what was being done to which file.
pub(crate) struct Folder {
    disk: Arc<dyn Disk>,
    pub(super) path: PathBuf,
}

/// The same for a [`DiskFile`].
pub(super) struct File {
    file: Box<dyn DiskFile>,
    pub(super) path: PathBuf,
}

pub(super) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| StoreError::Io { action, path: path.into(), cause: Arc::new(cause) }
}

impl Folder {
    pub(crate) fn on(disk: Arc<dyn Disk>, path: &Path) -> Self {
        Self { disk, path: path.into() }
    }

    pub(super) fn list(&self) -> Result<Vec<String>> {
        self.disk.list().map_err(failed("list", &self.path))
    }

    /// `None` if there is no such file.
    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.disk.read(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).map_err(failed("read", &self.path.join(name))),
        }
    }

    /// Makes a file that holds `bytes`, and syncs it.
    pub(super) fn create(&self, name: &str, bytes: &[u8]) -> Result<File> {
        let path = self.path.join(name);
        let file = File { file: self.disk.create(name).map_err(failed("create", &path))?, path };
        file.write(0, bytes)?;
        file.sync()?;
        Ok(file)
    }

    /// Makes `bytes` the end of a file from `offset` on, and syncs it.
    pub(super) fn replace_end(&self, name: &str, offset: usize, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let file = File { file: self.disk.open(name).map_err(failed("open", &path))?, path };
        file.resize((offset + bytes.len()) as u64)?;
        file.write(offset as u64, bytes)?;
        file.sync()
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.disk.rename(from, to).map_err(failed("rename", &self.path.join(from)))
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        match self.disk.remove(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(failed("remove", &self.path.join(name))),
        }
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.disk.sync().map_err(failed("sync", &self.path))
    }

    pub(super) fn unlock(&self) {
        self.disk.unlock();
    }

    pub(super) fn damaged(&self, name: &str, offset: usize, problem: &'static str) -> StoreError {
        StoreError::Damaged { file: self.path.join(name), offset: offset as u64, problem }
    }
}

impl File {
    #[inline(always)]
    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write(offset, bytes).map_err(failed("write", &self.path))
    }

    pub(super) fn resize(&self, length: u64) -> Result<()> {
        self.file.resize(length).map_err(failed("resize", &self.path))
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(failed("sync", &self.path))
    }
}
