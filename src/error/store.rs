//! Errors from a store on disk.

use crate::message::MessageId;
use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Why a store could not be opened or written, as carried by [`Error::Store`](crate::Error::Store).
///
/// An `open` that is refused for anything but [`Io`](Self::Io) has changed no file.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The system refused an operation on a file.
    ///
    /// Only the calls of that moment fail, and one that failed may or may not have taken effect.
    /// The exception is a failed `sync`, after which the system may have dropped data. The store
    /// then stops, and every call that would change it fails with this error until it is reopened.
    #[error("cannot {action} {}: {cause}; {}", path.display(), remedy(action))]
    #[non_exhaustive]
    Io {
        /// What was being done, such as `write` or `sync`.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        #[source]
        cause: Arc<io::Error>,
    },

    /// There is no disk space for a send, or for migrating a store from an earlier format.
    ///
    /// An open store keeps running. Receives, deletes and purges go on, and sends succeed again
    /// once there is room.
    #[error(
        "the disk that holds {} is full{}; free some space or consume messages, and try again",
        path.display(),
        needed.map_or(String::new(), |bytes| format!(
            ", and upgrading the store needs about {bytes} bytes of free space"
        ))
    )]
    #[non_exhaustive]
    DiskFull {
        /// The file or directory.
        path: PathBuf,
        /// For a migration, about how many bytes of free space it needs.
        needed: Option<u64>,
    },

    /// There is no store in the directory, and none was to be created.
    #[error("there is no store in {}; check the path", dir.display())]
    #[non_exhaustive]
    NotFound {
        /// The directory.
        dir: PathBuf,
    },

    /// The call would change a store that is open read-only.
    #[error("the store in {} is open read-only; use `Broker::open` to change it", dir.display())]
    #[non_exhaustive]
    ReadOnly {
        /// The store's directory.
        dir: PathBuf,
    },

    /// A receive found that a message's body is damaged, and removed the message from its queue.
    /// The next receive continues with the other messages.
    #[error(
        "message {id} of the queue {queue:?} is damaged and has been set aside{}{}; receive again \
         to continue with the other messages",
        saved_as.as_ref().map_or(String::new(), |file| format!(" in {}", file.display())),
        payload.as_ref().map_or(String::new(), |key| format!(", and its payload {key:?} is kept"))
    )]
    #[non_exhaustive]
    DamagedMessage {
        /// The queue's name.
        queue: String,
        /// The message's id.
        id: MessageId,
        /// Where the damage is, and what is wrong.
        #[source]
        damage: Box<StoreError>,
        /// The file that holds the bytes that were found, unless they could not be saved.
        saved_as: Option<PathBuf>,
        /// The key of the message's large payload, if it has one. That stays in its store.
        payload: Option<Box<str>>,
    },

    /// Another broker has the store open.
    #[error(
        "the store in {} is already open, in this process or another; share that broker, or \
         close it first",
        dir.display()
    )]
    #[non_exhaustive]
    Locked {
        /// The store's directory.
        dir: PathBuf,
    },

    /// The broker has been closed, so nothing more can be recorded.
    #[error("the store in {} has been closed; open it again", dir.display())]
    #[non_exhaustive]
    Closed {
        /// The store's directory.
        dir: PathBuf,
    },

    /// The directory holds something else.
    #[error("{} is not a store: it holds {found:?}; name a new or empty directory", dir.display())]
    #[non_exhaustive]
    NotAStore {
        /// The directory.
        dir: PathBuf,
        /// The name of one thing in it.
        found: String,
    },

    /// A later release wrote the store.
    #[error(
        "{} is in format version {version}, which this release cannot read; upgrade inqueue",
        file.display()
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The file that says so.
        file: PathBuf,
        /// Its version.
        version: u16,
    },

    /// Something that had reached the disk is now missing or different.
    #[error(
        "{} is damaged at offset {offset}: {problem}; restore a backup, or recover what is \
         readable with `salvage`",
        file.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The file.
        file: PathBuf,
        /// Where the damage starts, in bytes.
        offset: u64,
        /// What is wrong there.
        problem: &'static str,
    },

    /// Data in an encrypted store has a good checksum, but was not written with the store's key.
    #[error(
        "{} has been tampered with at offset {offset}: the data there fails authentication; \
         restore a backup, or recover what is authentic with `salvage`",
        file.display()
    )]
    #[non_exhaustive]
    Tampered {
        /// The file.
        file: PathBuf,
        /// Where the data starts, in bytes.
        offset: u64,
    },

    /// The store is encrypted, and no key was given.
    #[error(
        "the store in {} is encrypted; give its key to `BrokerBuilder::encryption`, which needs \
         the feature `encryption`",
        dir.display()
    )]
    #[non_exhaustive]
    KeyMissing {
        /// The store's directory.
        dir: PathBuf,
    },

    /// The key is not the store's, or its provider failed.
    #[error(
        "the key does not work for the store in {}: {cause}; check that it is the right one, \
         and that its provider can be reached",
        dir.display()
    )]
    #[non_exhaustive]
    KeyRefused {
        /// The store's directory.
        dir: PathBuf,
        /// The provider's error.
        #[source]
        cause: Arc<dyn Error + Send + Sync>,
    },

    /// A key was given for a store that was created without one.
    #[error(
        "the store in {} is not encrypted; open it without a key, or send its messages to a new \
         store that has one",
        dir.display()
    )]
    #[non_exhaustive]
    NotEncrypted {
        /// The store's directory.
        dir: PathBuf,
    },
}

fn remedy(action: &str) -> &'static str {
    match action {
        "sync" => "fix the problem, then close the broker and open the store again",
        _ => "fix the problem and try again",
    }
}

impl StoreError {
    /// Whether the store is still running, so that the same call may succeed later.
    pub(super) fn is_temporary(&self) -> bool {
        match self {
            Self::Io { action, .. } => *action != "sync",
            Self::DiskFull { .. } | Self::DamagedMessage { .. } => true,
            _ => false,
        }
    }
}
