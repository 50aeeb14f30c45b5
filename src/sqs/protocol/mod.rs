//! The SQS wire protocol: action names, URLs and ARNs, errors, and the AWS JSON 1.0 encoding.

pub(super) mod action;
pub(super) mod address;
pub(super) mod digest;
pub(super) mod error;
pub(super) mod json;
pub(super) mod message_attributes;
pub(super) mod redrive;
pub(super) mod wire;
