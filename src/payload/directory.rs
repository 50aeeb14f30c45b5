//! Payloads as files.

use super::store::{DEFAULT_BUCKET, PayloadKey, PayloadStore};
use crate::util::files::{create_directory, sync_directory};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

/// A [`PayloadStore`] with a file for each body, synced before its pointer is sent.
///
/// Give it a dedicated directory: anyone who can send to the queue can point at any file there.
/// It follows no symbolic link inside the directory, and its files are private to their owner.
#[derive(Clone, Debug)]
pub struct DirectoryStore {
    bucket: String,
    root: PathBuf,
}

impl DirectoryStore {
    /// Opens a directory, which is created if necessary.
    ///
    /// # Errors
    ///
    /// Fails if the directory cannot be created. The error includes the path.
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        let root = create_directory(dir).map_err(|cause| {
            let text = format!("cannot store payloads in {}: {cause}", dir.display());
            io::Error::new(cause.kind(), text)
        })?;
        Ok(Self { bucket: DEFAULT_BUCKET.into(), root })
    }

    /// Sets the bucket name that pointers use for this store: `inqueue` by default.
    #[must_use]
    pub fn in_bucket(self, bucket: impl AsRef<str>) -> Self {
        Self { bucket: bucket.as_ref().into(), ..self }
    }

    /// Returns the path for a key. Fails if a parent is a symbolic link or is not a directory.
    fn path_of(&self, key: &PayloadKey) -> io::Result<PathBuf> {
        let mut path = self.root.clone();
        for (depth, part) in Path::new(key.as_str()).components().enumerate() {
            let is_inside = matches!(part, Component::Normal(_))
                && (depth == 0 || fs::symlink_metadata(&path)?.is_dir());
            if !is_inside {
                return Err(io::ErrorKind::NotFound.into());
            }
            path.push(part);
        }
        Ok(path)
    }

    /// Returns the path of a key's file. Fails unless that is a regular file.
    fn file(&self, key: &PayloadKey) -> io::Result<PathBuf> {
        let path = self.path_of(key)?;
        let is_regular = fs::symlink_metadata(&path)?.is_file();
        if is_regular { Ok(path) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

impl PayloadStore for DirectoryStore {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        let path = self.path_of(key)?;
        let mut options = File::options();
        #[cfg(unix)]
        options.mode(0o600);
        let mut file = options.write(true).create_new(true).open(&path)?;
        file.write_all(&body)?;
        file.sync_all()?;
        path.parent().map_or(Ok(()), sync_directory)
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        fs::read(self.file(key)?).map(Bytes::from)
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        let path = self.file(key)?;
        fs::remove_file(&path)?;
        // A durable broker forgets the payload next, so a power cut must not bring the file back.
        path.parent().map_or(Ok(()), sync_directory)
    }

    fn location(&self) -> &[u8] {
        self.root.as_os_str().as_encoded_bytes()
    }
}
