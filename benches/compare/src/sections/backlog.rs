//! The cycle on a loaded queue, against the same calls on an empty one.

use super::{MILLION, Section};
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{Workload, backlog, fifo};

const TARGET: Target = Target::within(2.0, 1.2);

pub fn section() -> Section {
    Section {
        title: "Backlogs",
        note: "Time for a message's send + receive + delete on a queue that holds many others. \
               Delays and timeouts vary between messages. In the turnover case, every receive sets \
               its own timeout and the oldest in-flight message is the one deleted.",
        rows: vec![
            loaded("1M queued", backlog::queued, MILLION).target(TARGET),
            loaded("1M delayed", backlog::delayed, MILLION).target(TARGET),
            loaded("100,000 in flight", backlog::in_flight, 100_000).target(TARGET),
            loaded("100,000 in flight, turning over", backlog::in_flight_turnover, 100_000)
                .target(TARGET),
            loaded("FIFO, 1M queued in 1,000 groups", fifo::queued, MILLION),
        ],
    }
}

fn loaded(case: &str, workload: fn(usize) -> Workload, count: usize) -> Row {
    Row::compare(case, move || workload(count), "an empty queue", move || workload(0))
}
