//! [`RemoteQueue`]: a queue on Amazon SQS, or on any server that speaks its protocol.
//!
//! | Module | Subject |
//! |---|---|
//! | `queue` | The public handle, and sending |
//! | `connection` | The SDK calls on one queue |
//! | `error` | Converting the SDK's errors, and deciding which to retry |
//! | `convert` | Converting messages to and from the SDK's types |
//! | `backend` | The interface through which a worker uses the modules below |
//! | `receiver` | Long polls, shared by the worker's slots |
//! | `buffer` | Messages that have been received but not started |
//! | `leases` | The messages that the worker holds, with the server's receipt handles |
//! | `outbox` | Deletes, heartbeats and dead letters, sent in batches and retried |

mod backend;
mod buffer;
mod connection;
mod convert;
mod error;
mod leases;
mod outbox;
mod queue;
mod receiver;

pub use queue::{RemoteQueue, RemoteSent};
