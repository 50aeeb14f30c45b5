//! Payloads as files.

use super::store::{DEFAULT_BUCKET, PayloadKey, PayloadStore};
use bytes::Bytes;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

/// A [`PayloadStore`] with a file for each body, synced before its pointer is sent.
///
/// Give it a directory of its own: whoever can send to the queue can point at any file there.
/// It follows no symbolic link inside the directory, and its files are private to their owner.
#[derive(Clone, Debug)]
pub struct DirectoryStore {
    bucket: String,
    root: PathBuf,
}

impl DirectoryStore {
    /// Opens a directory, which is created if need be.
    ///
    /// # Errors
    ///
    /// The system's, with the path added.
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        let root = create(dir).map_err(|cause| {
            let text = format!("cannot keep payloads in {}: {cause}", dir.display());
            io::Error::new(cause.kind(), text)
        })?;
        Ok(Self { bucket: DEFAULT_BUCKET.into(), root })
    }

    /// Names the bucket that the store stands for: `inqueue` by default.
    #[must_use]
    pub fn in_bucket(self, bucket: impl AsRef<str>) -> Self {
        Self { bucket: bucket.as_ref().into(), ..self }
    }

    /// Where a key's file is or would be, if only plain directories lead there.
    fn place(&self, key: &PayloadKey) -> io::Result<PathBuf> {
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

    /// A key's file, if that is a plain one.
    fn file(&self, key: &PayloadKey) -> io::Result<PathBuf> {
        let path = self.place(key)?;
        let is_plain = fs::symlink_metadata(&path)?.is_file();
        if is_plain { Ok(path) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

impl PayloadStore for DirectoryStore {
    fn bucket(&self) -> &str {
        &self.bucket
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        let path = self.place(key)?;
        let mut options = File::options();
        #[cfg(unix)]
        options.mode(0o600);
        let mut file = options.write(true).create_new(true).open(&path)?;
        file.write_all(&body)?;
        file.sync_all()?;
        sync_name(&path)
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        fs::read(self.file(key)?).map(Bytes::from)
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        fs::remove_file(self.file(key)?)
    }
}

fn create(dir: &Path) -> io::Result<PathBuf> {
    let missing = dir.ancestors().take_while(|dir| *dir != Path::new("") && !dir.exists()).count();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(dir)?;
    let root = dir.canonicalize()?;
    root.ancestors().take(missing).try_for_each(sync_name)?;
    Ok(root)
}

/// Makes a new name in a directory survive a power cut. Only Unix needs, or allows, this.
fn sync_name(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(dir) if cfg!(unix) => File::open(dir)?.sync_all(),
        _ => Ok(()),
    }
}
