//! How queues behave, seen through the public API. Except in `real_clock`, time moves by hand.

mod any_queue;
#[cfg(feature = "tokio")]
mod asynchronous;
mod batches;
mod broker;
mod by_id;
mod callbacks;
mod capacity;
mod dead_letters;
mod deduplication;
mod delay;
mod ending;
mod errors;
mod events;
mod fairness;
mod faults;
mod fifo;
mod fifo_backlog;
mod handles;
mod limits;
mod polling;
mod real_clock;
mod receipts;
mod receiving;
mod redrive;
mod retention;
mod scheduling;
mod sending;
mod serialization;
mod statistics;
mod support;
mod transactions;
mod visibility;
