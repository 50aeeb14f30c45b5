//! The in-process SQS server.
//!
//! A request arrives through [`Sqs::handle`] or the SDK transport in `sdk`. `dispatch` decodes it,
//! applies any scripted fault, authorizes it and runs its handler in `actions`. Handlers use the
//! broker's queues, and keep SQS-only state such as tags and policies in `metadata`.

pub(super) mod actions;
mod authorize;
mod dispatch;
mod faults;
mod metadata;
mod redrive_policy;
#[cfg(feature = "aws-sdk")]
mod sdk;
mod service;
mod usage;

pub use faults::{LostReply, Refusal};
pub use service::{Sqs, SqsBuilder};
pub use usage::Usage;
