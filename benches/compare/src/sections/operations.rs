//! The other operations, each against the simplest comparable one.

use inqueue::Broker;

use super::{MILLION, Section};
use crate::peers::channel;
use crate::row::Row;
use crate::target::Target;
use crate::workloads::lookup::{self, Held};
use crate::workloads::{BATCH, BODY_LEN, Workload, backlog, failure, standard};

pub fn section() -> Section {
    Section {
        title: "Other operations",
        note: "Time for a message, a call or a queue. A shared body is one `Bytes` that every \
               message clones. Redelivery and dead-lettering cover a message's whole life; \
               redrive is the move alone.",
        rows: vec![
            beside_cycle("Shared 64-byte body", || standard::shared_body(BODY_LEN)),
            large_body("Shared 1 KiB body", 1024),
            large_body("Shared 256 KiB body", 256 * 1024),
            beside_cycle("Three attributes", standard::attributes).target(Target::within(1.8, 1.5)),
            beside_cycle("One redelivery", failure::redelivery),
            beside_cycle("Dead-lettered by receive count", failure::dead_letter_by_count)
                .target(Target::within(4.0, 3.0)),
            beside_cycle("Dead-lettered by `dead_letter`", failure::dead_letter_by_call)
                .target(Target::within(4.0, 3.0)),
            beside_cycle("Redrive, 1,000 at a time", failure::redrive),
            large_queue("`stats`, 1M queued", backlog::stats),
            large_queue("`peek(10)`, 1M queued", backlog::peek),
            by_id("`find`, 1M queued", lookup::find, Held::Visible),
            by_id("`find`, 1M delayed", lookup::find, Held::Delayed),
            by_id("`remove`, 1M queued", lookup::remove, Held::Visible),
            by_id("`remove`, 1M delayed", lookup::remove, Held::Delayed),
            Row::compare(
                "Building one of 10,000 idle queues",
                standard::building,
                channel::NAME,
                channel::building,
            ),
        ],
    }
}

fn beside_cycle(case: &str, workload: fn() -> Workload) -> Row {
    Row::compare(case, workload, "the plain cycle", standard::cycle)
}

fn large_body(case: &str, len: usize) -> Row {
    let with_body = |len| move || standard::shared_body(len);
    Row::compare(case, with_body(len), "a shared 64 bytes", with_body(BODY_LEN))
}

fn large_queue(case: &str, workload: fn(usize) -> Workload) -> Row {
    Row::compare(case, move || workload(MILLION), "10 queued", move || workload(BATCH))
}

fn by_id(case: &str, call: fn(&Broker, Held, usize) -> Workload, held: Held) -> Row {
    let among = move |count| move || call(&Broker::new(), held, count);
    Row::compare(case, among(MILLION), "10 queued", among(BATCH))
        .target(Target::at_most(10_000.0, None))
}
