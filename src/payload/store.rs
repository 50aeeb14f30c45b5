//! The interface of a payload store.

use crate::error::PayloadFault;
use crate::util::text::excerpt;
use bytes::Bytes;
use std::{fmt, io};
use uuid::Uuid;

/// The default bucket name of a memory or directory store.
pub(super) const DEFAULT_BUCKET: &str = "inqueue";

/// Storage for large bodies. Its methods may block, and may be called from any thread.
pub trait PayloadStore: Send + Sync + 'static {
    /// The bucket name that pointers use for this store. A pointer with another name is refused.
    fn bucket(&self) -> &str;

    /// Stores a body under a new key. The pointer is sent as soon as this returns, so by then
    /// the body must be as durable as the store can make it.
    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()>;

    /// Reads a body, or fails with [`io::ErrorKind::NotFound`].
    fn get(&self, key: &PayloadKey) -> io::Result<Bytes>;

    /// Removes a body. If there is none, it may succeed or fail with [`io::ErrorKind::NotFound`].
    /// After a crash, a durable broker may delete a key again, or one that was never written.
    fn delete(&self, key: &PayloadKey) -> io::Result<()>;

    /// Distinguishes this store from others with the same bucket name. A durable broker concludes
    /// that a missing payload is gone only if it is missing from the store that it was written to.
    #[doc(hidden)]
    fn location(&self) -> &[u8] {
        self.bucket().as_bytes()
    }
}

/// The name of a body in its store.
///
/// It may have come from anyone who can send to the queue, but has been checked: it is up to
/// 1024 bytes of names with single `/` between them. No name is `.` or `..`, or contains a `\` or
/// a control character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PayloadKey(Box<str>);

impl PayloadKey {
    /// The key's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn random() -> Self {
        Self(Uuid::new_v4().to_string().into())
    }
}

impl std::str::FromStr for PayloadKey {
    type Err = PayloadFault;

    fn from_str(key: &str) -> Result<Self, PayloadFault> {
        let is_safe = key.len() <= 1024
            && key.split('/').all(|name| !matches!(name, "" | "." | ".."))
            && !key.contains(|c: char| c == '\\' || c.is_control());
        if is_safe {
            Ok(Self(key.into()))
        } else {
            Err(PayloadFault::InvalidKey { key: excerpt(key) })
        }
    }
}

impl fmt::Display for PayloadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
