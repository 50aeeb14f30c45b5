//! General-purpose code that knows nothing about queues.

#[cfg(any(feature = "aws-sdk", feature = "object-store"))]
pub(crate) mod background;
pub(crate) mod cleanup;
pub(crate) mod collections;
pub(crate) mod extensions;
pub(crate) mod files;
pub(crate) mod json;
pub(crate) mod notify;
pub(crate) mod runtime;
pub(crate) mod search;
pub(crate) mod sync;
pub(crate) mod text;
