//! Directories that are private to their owner and survive a power cut.

use std::fs::{DirBuilder, File};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// Creates `dir` and any missing parents, syncs the name of each, and returns its canonical path.
pub(crate) fn create_directory(dir: &Path) -> io::Result<PathBuf> {
    let missing = dir.ancestors().take_while(|dir| *dir != Path::new("") && !dir.exists()).count();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(dir)?;
    let root = dir.canonicalize()?;
    root.ancestors().skip(1).take(missing).try_for_each(sync_directory)?;
    Ok(root)
}

/// Syncs the directory entries of `dir` to disk. This is only possible on Unix.
pub(crate) fn sync_directory(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}
