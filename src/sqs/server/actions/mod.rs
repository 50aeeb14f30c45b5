//! The action handlers. Each action is a struct of its request parameters with a `run` method,
//! which replies with a struct of its output. The call's codec decodes one and encodes the other.

pub(super) mod attributes;
mod batch;
pub(super) mod move_tasks;
pub(super) mod permissions;
pub(super) mod queues;
pub(crate) mod receive;
pub(super) mod send;
pub(super) mod settle;
pub(super) mod tags;

use super::dispatch::{Call, Input, queue_inputs};
use super::metadata::QueueMetadata;
use super::service::Service;
