//! Errors from storing and loading large payloads.

use std::io;

/// Why a large body could not be stored or read, as carried by
/// [`Error::Payload`](crate::Error::Payload).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PayloadFault {
    /// The store has nothing under the pointer's key.
    #[error(
        "payload {key:?} is not in its store; restore it, or delete or dead-letter the message"
    )]
    #[non_exhaustive]
    Missing {
        /// The pointer's key.
        key: String,
    },

    /// The payload is not as long as the message says.
    #[error(
        "payload {key:?} has {found} bytes, but its message says {expected}; restore it, or \
         delete or dead-letter the message"
    )]
    #[non_exhaustive]
    WrongSize {
        /// The pointer's key.
        key: String,
        /// The size in the marker attribute.
        expected: usize,
        /// The size in the store.
        found: usize,
    },

    /// The pointer is to another store.
    #[error(
        "the payload is in bucket {bucket:?}, but the store is {store:?}; read the message \
         through a store of that bucket"
    )]
    #[non_exhaustive]
    OtherBucket {
        /// The pointer's bucket.
        bucket: String,
        /// The store's bucket.
        store: String,
    },

    /// The pointer's key could name something outside the store.
    #[error(
        "{key:?} is not a payload key: it must be up to 1024 bytes of names with single `/` \
         between them, and no `.`, `..`, `\\` or control character; dead-letter the message"
    )]
    #[non_exhaustive]
    InvalidKey {
        /// The pointer's key.
        key: String,
    },

    /// A message has the marker attribute, but is not a pointer.
    #[error(
        "the message is marked as a large payload, but {problem}; leave the attributes \
         `ExtendedPayloadSize` and `SQSLargePayloadSize` to the library that stores the body"
    )]
    #[non_exhaustive]
    NotAPointer {
        /// What is wrong with it.
        problem: String,
    },

    /// A [`PayloadQueue`](crate::PayloadQueue) was sent the text of a pointer without its marker
    /// attribute, and a message in this process owns that payload.
    #[error(
        "the body is only a pointer to payload {key:?}, which is freed with its original message; \
         receive that message through a `PayloadQueue`, or use `Payloads::load`, and send the \
         whole body"
    )]
    #[non_exhaustive]
    BarePointer {
        /// The pointer's key.
        key: String,
    },

    /// A large message has no room for the marker attribute.
    #[error("a large message needs one of its 10 attributes for its size; use at most 9")]
    TooManyAttributes,

    /// A body that was to be [exported](crate::Payloads::export) is not UTF-8.
    #[error(
        "the body is not UTF-8 from byte {valid_up_to}, and AWS's Extended Clients would corrupt \
         it by reading it as text; encode it first, for example as Base64"
    )]
    #[non_exhaustive]
    NotText {
        /// How many of its first bytes are UTF-8.
        valid_up_to: usize,
    },

    /// The store failed. Trying again may succeed.
    #[error("cannot {action} payload {key:?}: {cause}; fix the payload store, and try again")]
    #[non_exhaustive]
    Io {
        /// `write`, `read` or `delete`.
        action: &'static str,
        /// The payload's key.
        key: String,
        /// The store's error.
        #[source]
        cause: io::Error,
    },
}
