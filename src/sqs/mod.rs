//! The Amazon SQS protocol, served from a [`Broker`](crate::Broker)'s queues.
//!
//! [`Sqs::handle`] implements all 23 actions over AWS JSON 1.0 and over the older Query protocol.
//! With the `aws-sdk` feature, `Sqs::client` returns a real `aws_sdk_sqs::Client` that calls it in
//! process, and needs no socket, credentials or environment variables.
//!
//! | To | Use |
//! |---|---|
//! | serve other processes over HTTP | `Sqs::serve`, with the `server` feature |
//! | create a queue, move time, start afresh | [`Sqs::create_queue`], [`Sqs::advance`], [`Sqs::reset`] |
//! | assert on what happened | [`Sqs::sent`], [`Sqs::calls`], [`Sqs::wait_until`], [`Sqs::report`] |
//! | seed and inspect the same queues through the native API | [`Sqs::broker`] |
//! | choose the account, the region or the clock | [`SqsBuilder`] |
//! | duplicate and reorder messages as SQS does | [`Sqs::set_faults`] |
//! | refuse or delay a call, or lose its reply | [`Sqs::fault`] |
//! | check calls against access policies | [`Principal`], [`Sqs::explain`] |
//! | test code that publishes to SNS | `Sqs::sdk_config`, [`SnsAction`], [`SqsBuilder::check_topic_policies`] |
//! | count calls | [`Sqs::usage`] |
//! | run a [`Worker`](crate::Worker) on real SQS | `RemoteQueue`, with the `aws-sdk` feature |

#[cfg(feature = "aws-sdk")]
mod client;
mod iam;
#[cfg(feature = "lambda")]
mod lambda;
mod protocol;
mod server;

#[cfg(feature = "aws-sdk")]
pub use client::{RemoteQueue, RemoteSent};
pub use iam::{Decision, PolicyKind, Principal, Reason, Statement};
#[cfg(feature = "lambda")]
pub use lambda::LambdaWorkerBuilder;
pub use protocol::{Action, BatchAction, SnsAction};
pub use server::{AnyAction, Call, FaultBuilder, LostReply, Refusal, Sqs, SqsBuilder, Usage};
#[cfg(feature = "server")]
pub use server::{Server, ServerBuilder};
