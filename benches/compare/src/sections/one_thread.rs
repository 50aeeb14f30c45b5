//! The cycle on one thread, against a channel.

use inqueue::Dedup;

use super::{MILLION, Section};
use crate::peers::channel;
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{Workload, fifo, standard};

pub fn section() -> Section {
    Section {
        title: "One thread",
        note: "Time for a message with a fresh 64-byte body: inqueue's send + receive + delete, \
               and a channel's send + recv. FIFO messages go to 1,000 groups in turn.",
        rows: vec![
            single("Standard", standard::cycle).target(Target::within(2.2, 1.8)).charted(),
            batched("Standard, batches of 10", standard::batches)
                .target(Target::within(2.5, 1.5))
                .charted(),
            single("FIFO, no deduplication", || fifo::cycle(Dedup::Off))
                .target(Target::within(3.5, 3.0))
                .charted(),
            single("FIFO, 1M live ids", || fifo::live_ids(MILLION))
                .target(Target::within(8.0, 6.0))
                .charted(),
            single("FIFO, deduplication by content", || fifo::cycle(Dedup::ByContent)),
            batched("FIFO, no deduplication, batches of 10", fifo::batches),
        ],
    }
}

fn single(case: &str, ours: fn() -> Workload) -> Row {
    Row::compare(case, ours, channel::NAME, channel::cycle)
}

fn batched(case: &str, ours: fn() -> Workload) -> Row {
    Row::compare(case, ours, channel::NAME, channel::batches)
}
