//! The in-process SQS server.
//!
//! A request arrives through [`Sqs::handle`], the SDK transport in `sdk` or the listener in `http`.
//! `dispatch` decodes it, applies any scripted fault, authorizes it, runs its handler in `actions`
//! and logs it in `calls`. Handlers use the broker's queues, and keep SQS-only state such as tags
//! and policies in `metadata`. `testing` and `report` show a test what happened. `sns` has the
//! handlers of SNS's actions.

pub(super) mod actions;
mod authorize;
mod calls;
mod digest_cache;
mod dispatch;
mod faults;
#[cfg(feature = "server")]
mod http;
mod limits;
mod metadata;
mod redrive_policy;
mod report;
#[cfg(feature = "aws-sdk")]
mod sdk;
mod service;
mod sns;
mod testing;
mod usage;

pub use calls::Call;
pub use faults::{AnyAction, FaultBuilder, LostReply, Refusal};
#[cfg(feature = "server")]
pub use http::{Server, ServerBuilder};
pub use service::{Sqs, SqsBuilder};
pub use usage::Usage;
