//! AWS's policy language, and how it judges a call. Nothing here knows a queue or the protocol.

mod condition;
mod context;
mod decision;
mod element;
mod glob;
mod judge;
mod principal;
mod rules;

pub(super) use context::{Request, RequestTags};
pub use decision::{Decision, PolicyKind, Reason, Statement};
pub(super) use element::Flaw;
pub(super) use judge::judge;
pub use principal::Principal;
pub(super) use rules::Rules;
