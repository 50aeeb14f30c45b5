//! The cycle on one thread, against other in-memory queues that acknowledge messages.

use inqueue::Dedup;

use super::Section;
use crate::peers::{dog_queue, rustack};
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{fifo, standard};

pub fn section() -> Section {
    let fifo_cycle = || fifo::cycle(Dedup::ById);
    Section {
        title: "Other queues",
        note: "Time for a message's send + receive + delete on one thread. The peers are async and \
               run on a single-threaded tokio runtime. FIFO messages go to 1,000 groups in turn.",
        rows: vec![
            Row::compare("Standard", standard::cycle, rustack::NAME, rustack::cycle)
                .target(Target::faster(20.0, 40.0))
                .charted(),
            Row::compare(
                "FIFO, deduplication by id",
                fifo_cycle,
                rustack::NAME,
                rustack::fifo_cycle,
            )
            .target(Target::faster(4.0, 10.0))
            .charted(),
            Row::compare(
                "Standard, batches of 10",
                standard::batches,
                rustack::NAME,
                rustack::batches,
            ),
            Row::compare("Standard", standard::cycle, dog_queue::NAME, dog_queue::cycle).charted(),
        ],
    }
}
