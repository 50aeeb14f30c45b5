//! Amazon SQS's own protocol, served from a [`Broker`](crate::Broker)'s queues.
//!
//! [`Sqs::handle`] answers all 23 actions over AWS JSON 1.0. With the feature `aws-sdk`,
//! `Sqs::client` gives a real `aws_sdk_sqs::Client` that reaches it with no socket, credentials
//! or environment.
//!
//! | To | Use |
//! |---|---|
//! | seed and inspect the same queues natively | [`Sqs::broker`] |
//! | choose the account, the region or the clock | [`SqsBuilder`] |
//! | have queues duplicate and reorder as SQS does | [`Sqs::set_faults`] |
//! | fail one call or one batch entry, or lose a reply | [`Sqs::fail_next`] and its neighbours |
//! | have calls judged by access policies | [`Principal`], [`Sqs::explain`] |
//! | count calls | [`Sqs::usage`] |
//! | run a [`Worker`](crate::Worker) on real SQS | `RemoteQueue`, with the feature `aws-sdk` |

mod access;
mod account;
mod action;
mod actions;
mod address;
mod call;
mod digest;
mod dispatch;
mod error;
mod guard;
mod head;
mod json;
#[cfg(feature = "lambda")]
mod lambda;
mod mover;
mod policy;
mod record;
mod redrive_policy;
#[cfg(feature = "aws-sdk")]
mod remote;
mod script;
#[cfg(feature = "aws-sdk")]
mod sdk;
mod service;
mod settings;
mod usage;
mod wire;

pub use access::{Decision, PolicyKind, Principal, Reason, Statement};
pub use action::{Action, BatchAction};
#[cfg(feature = "lambda")]
pub use lambda::LambdaWorkerBuilder;
#[cfg(feature = "aws-sdk")]
pub use remote::{RemoteQueue, RemoteSent};
pub use script::{LostReply, Refusal};
pub use service::{Sqs, SqsBuilder};
pub use usage::Usage;
