//! The actions. Each is a struct of its request's members, with a method `run`.

pub(super) mod attributes;
mod batch;
mod binary;
pub(super) mod listing;
mod message_attributes;
pub(super) mod moves;
pub(super) mod permissions;
pub(super) mod queues;
pub(super) mod receive;
pub(super) mod send;
pub(super) mod settle;
pub(super) mod tags;
