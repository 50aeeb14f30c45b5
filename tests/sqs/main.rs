//! Tests of the SQS protocol. They use the real SDK wherever it can express the case.

mod access;
mod advance;
mod assertions;
mod attributes;
mod batches;
mod connecting;
mod dead_letters;
mod faults;
mod fifo;
mod fuzz;
mod history;
mod move_tasks;
mod native;
mod permissions;
mod query;
mod query_fuzz;
mod queues;
mod receipts;
mod receiving;
mod retention;
mod retry_budget;
mod scripted_faults;
mod sending;
#[cfg(feature = "cli")]
mod serve_command;
#[cfg(feature = "server")]
mod server;
mod support;
mod usage;
mod wire;
