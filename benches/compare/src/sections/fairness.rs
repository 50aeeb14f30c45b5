//! A quiet tenant's wait behind a noisy one's flood.

use std::hint::black_box;

use inqueue::Message;

use super::{MILLION, Section};
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{Workload, fresh_body, standard};

pub fn section() -> Section {
    Section {
        title: "Fair queues",
        note: "Time for a quiet tenant's send + receive + delete on a standard queue. The flood is \
               a backlog that one noisy tenant sent earlier.",
        rows: vec![
            Row::compare("Behind a flood of 1M", || quiet(MILLION), "an empty queue", || quiet(0))
                .target(Target::ratio(2.0)),
            Row::compare("With a tenant", || quiet(0), "a message without one", standard::cycle)
                .target(Target::within(2.3, 1.8)),
        ],
    }
}

fn quiet(flood: usize) -> Workload {
    let queue = standard::queue();
    for _ in 0..flood {
        queue.send(Message::new(fresh_body()).group("noisy")).unwrap();
    }
    while flood > 0 && queue.stats().noisy_groups == 0 {
        queue.receive().unwrap();
    }
    Workload::repeating(1, move || {
        black_box(queue.send(Message::new(fresh_body()).group("quiet")).unwrap());
        let delivery = queue.receive().unwrap().unwrap();
        assert_eq!(delivery.group(), Some("quiet"));
        queue.delete(&delivery).unwrap();
    })
}
