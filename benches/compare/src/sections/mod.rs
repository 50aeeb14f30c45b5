//! The tables, in the order that they are printed.

mod asynchronous;
mod backlog;
mod calls;
#[cfg(feature = "durable")]
pub mod disk_backlog;
#[cfg(feature = "durable")]
mod durable;
mod fairness;
mod features;
#[cfg(feature = "sdk")]
mod management;
mod memory;
mod one_thread;
mod operations;
mod other_queues;
mod pauses;
mod scale;
#[cfg(feature = "sdk")]
mod sdk;
#[cfg(feature = "server")]
mod server;
mod threads;
mod transactions;
mod waking;
mod workers;

use crate::row::Row;

const MILLION: usize = 1_000_000;

pub struct Section {
    pub title: &'static str,
    /// What the figures mean.
    pub note: &'static str,
    pub rows: Vec<Row>,
}

pub fn all() -> Vec<Section> {
    vec![
        one_thread::section(),
        threads::section(),
        other_queues::section(),
        backlog::section(),
        waking::section(),
        memory::section(),
        pauses::section(),
        operations::section(),
        calls::section(),
        scale::section(),
        fairness::section(),
        asynchronous::section(),
        asynchronous::other_workloads(),
        workers::section(),
        workers::other_workloads(),
        #[cfg(feature = "durable")]
        durable::section(),
        #[cfg(feature = "durable")]
        disk_backlog::section(),
        #[cfg(feature = "durable")]
        durable::other_workloads(),
        features::section(),
        transactions::section(),
        #[cfg(feature = "sdk")]
        sdk::section(),
        #[cfg(feature = "sdk")]
        sdk::other_workloads(),
        #[cfg(feature = "sdk")]
        management::section(),
        #[cfg(feature = "server")]
        server::section(),
    ]
}
