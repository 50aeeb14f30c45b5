//! The SQS wire protocol: action names, URLs and ARNs, errors, and the AWS JSON 1.0 and Query
//! encodings.

pub(super) mod action;
pub(super) mod address;
mod digest;
pub(super) mod error;
mod json;
mod json_writer;
pub(super) mod message_attributes;
pub(super) mod query;
pub(super) mod redrive;
mod serializer;
pub(super) mod wire;

pub use action::{Action, BatchAction, SnsAction};
pub(super) use address::{Address, QueueArn};
pub(super) use digest::Digest;
pub(super) use json::{Blob, Entries, Int, Members, Object, Parsed, to_text};
pub(super) use wire::{Codec, Reply, RequestHead};
