//! Parsing and evaluating policies in the AWS IAM policy language.
//!
//! This module does not touch queues. The server passes it a description of each request.

mod condition;
mod context;
mod evaluate;
mod policy;
mod principal;
pub(super) mod queue_policy;
mod variable;

pub(super) use context::{RequestContext, RequestTags};
pub(super) use evaluate::evaluate;
pub use evaluate::{Decision, PolicyKind, Reason, Statement};
pub(super) use policy::arn_fields;
pub use principal::Principal;
