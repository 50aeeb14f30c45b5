//! A [`Disk`] on the real file system, and the locks that keep other brokers out of it.

use super::Result;
use super::disk::{Directory, Disk, DiskFile, failed};
use crate::error::StoreError;
use crate::util::files::create_directory;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
#[cfg(unix)]
use std::os::unix::fs::{FileExt, OpenOptionsExt};
#[cfg(windows)]
use std::os::windows::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(super) const LOCK_FILE: &str = "inqueue.lock";

/// How a store's directory is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// For reading and writing. The directory and the store are created if they do not exist.
    Create,
    /// For reading and writing a store that must exist.
    Existing,
    /// For reading a store that must exist. Other readers may have it open too.
    ReadOnly,
}

/// Two locks are held, and the system releases both when the process ends. The lock on a file
/// works between the hosts of a network file system. The lock on the directory is the only one
/// that releases which wrote format version 1 take.
struct FileSystem {
    /// Absolute, in case the program changes its working directory.
    path: PathBuf,
    access: Access,
    /// The locked directory. Only Unix can open one.
    directory: Option<File>,
    lock_file: OnceLock<File>,
}

/// Locks the directory at `given`. A missing lock file is not created until the first write, so
/// that a directory which turns out to be unusable is left as it was.
pub(super) fn lock(given: &Path, access: Access) -> Result<Directory> {
    let path = path::absolute(given).map_err(failed("open", given))?;
    if access == Access::Create {
        create_directory(&path).map_err(failed("create the directory", given))?;
    } else if !path.try_exists().map_err(failed("open", given))? {
        return Err(StoreError::NotFound { dir: given.into() });
    }
    let directory = cfg!(unix).then(|| File::open(&path)).transpose();
    let directory = directory.map_err(failed("open", given))?;
    let system = FileSystem { path, access, directory, lock_file: OnceLock::new() };
    if let Some(directory) = &system.directory {
        system.try_lock(directory)?;
    }
    match system.options().open(system.path.join(LOCK_FILE)) {
        Ok(file) => system.try_lock(system.lock_file.get_or_init(|| file))?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(failed("open", &given.join(LOCK_FILE))(error)),
    }
    Ok(Directory::new(Arc::new(system), given))
}

impl FileSystem {
    fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.read(true).write(self.access != Access::ReadOnly);
        #[cfg(unix)]
        options.mode(0o600);
        options
    }

    fn try_lock(&self, file: &File) -> Result<()> {
        let is_shared = self.access == Access::ReadOnly;
        match if is_shared { file.try_lock_shared() } else { file.try_lock() } {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked { dir: self.path.clone() }),
            Err(TryLockError::Error(error)) => Err(failed("lock", &self.path)(error)),
        }
    }
}

impl Disk for FileSystem {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.path)?.map(describe).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.options().create(true).truncate(true).open(self.path.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.options().open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    /// Uses the handle that is already open, so that it cannot fail for lack of file descriptors.
    fn sync(&self) -> io::Result<()> {
        self.directory.as_ref().map_or(Ok(()), File::sync_all)
    }

    fn lock_for_writing(&self) -> Result<()> {
        if self.lock_file.get().is_some() {
            return Ok(());
        }
        let path = self.path.join(LOCK_FILE);
        match self.options().create_new(true).open(&path) {
            Ok(file) => self.try_lock(self.lock_file.get_or_init(|| file)),
            // Another host created it while this one was reading the store.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(StoreError::Locked { dir: self.path.clone() })
            }
            Err(error) => Err(failed("create", &path)(error)),
        }
    }

    fn unlock(&self) {
        for file in self.directory.iter().chain(self.lock_file.get()) {
            // If this fails, closing the file releases the lock.
            _ = file.unlock();
        }
    }
}

impl Drop for FileSystem {
    /// Closing the files is not enough: a child process that is being started shares their locks.
    fn drop(&mut self) {
        self.unlock();
    }
}

impl DiskFile for File {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        return self.read_at(buffer, offset);
        #[cfg(windows)]
        return self.seek_read(buffer, offset);
    }

    #[cfg(target_os = "linux")]
    fn will_read(&self, offset: u64, length: u64) {
        // Only speed depends on the hint.
        _ = rustix::fs::fadvise(self, offset, length.try_into().ok(), rustix::fs::Advice::WillNeed);
    }

    fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // Going through the C library would add a few percent to every call on a queue.
            #[cfg(unix)]
            let count = rustix::io::retry_on_intr(|| rustix::io::pwrite(self, bytes, offset))?;
            #[cfg(windows)]
            let count = self.seek_write(bytes, offset)?;
            if count == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            (bytes, offset) = (&bytes[count..], offset + count as u64);
        }
        Ok(())
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            match rustix::io::retry_on_intr(|| fallocate(self, FallocateFlags::empty(), 0, length))
            {
                Err(rustix::io::Errno::OPNOTSUPP) => {}
                outcome => return Ok(outcome?),
            }
        }
        io::copy(&mut io::Read::take(io::repeat(0), length), &mut &*self).map(drop)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
