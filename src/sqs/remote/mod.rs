//! A queue on Amazon SQS, or on any server that speaks its protocol, behind the SDK's client.

mod buffer;
mod connection;
mod convert;
mod feed;
mod leases;
mod line;
mod outbox;
mod queue;
mod settle;
mod terms;

pub use queue::{RemoteQueue, RemoteSent};
