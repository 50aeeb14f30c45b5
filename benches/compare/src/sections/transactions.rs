//! A transaction of one delete and one send, against the separate calls.

use std::hint::black_box;
use std::mem;
use std::time::Instant;

use inqueue::{Broker, Delivery, Queue, Transaction};

use super::Section;
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{Workload, fresh_body};

/// Finishes a job of the first queue, and sends the next to the second.
type Step = fn(&Queue, &Delivery, &Queue);

pub fn section() -> Section {
    let in_memory = |step: Step| move || stepping(Broker::new(), 100, step);
    #[cfg(feature = "durable")]
    let on_disk = |step: Step| {
        move || super::durable::in_store(Broker::builder(), |broker| stepping(broker, 20, step))
    };
    Section {
        title: "Transactions",
        note: "Time to delete a message from one queue and send a message to another. The receive \
               is not timed.",
        rows: vec![
            Row::compare("In memory", in_memory(together), "the two calls", in_memory(separately))
                .target(Target::ratio(1.5)),
            #[cfg(feature = "durable")]
            Row::compare("On disk", on_disk(together), "one synced send", on_disk(only_send))
                .target(Target::ratio(1.1)),
        ],
    }
}

fn together(from: &Queue, job: &Delivery, to: &Queue) {
    black_box(Transaction::new().delete(from, job).send(to, fresh_body()).commit().unwrap());
}

fn separately(from: &Queue, job: &Delivery, to: &Queue) {
    only_send(from, job, to);
    from.delete(job).unwrap();
}

fn only_send(_: &Queue, _: &Delivery, to: &Queue) {
    black_box(to.send(fresh_body()).unwrap());
}

/// Passes `count` messages back and forth between two queues.
fn stepping(broker: Broker, count: usize, step: Step) -> Workload {
    let [mut from, mut to] = ["a", "b"].map(|name| broker.queue(name).build().unwrap());
    (0..count).for_each(|_| _ = from.send(fresh_body()).unwrap());
    Workload::new(count, move |steps| {
        let pass = |_| {
            let jobs: Vec<_> = (0..count).map(|_| from.receive().unwrap().unwrap()).collect();
            let start = Instant::now();
            jobs.iter().for_each(|job| step(&from, job, &to));
            let elapsed = start.elapsed();
            jobs.iter().for_each(|job| from.delete(job).unwrap());
            mem::swap(&mut from, &mut to);
            elapsed
        };
        (0..steps).map(pass).sum()
    })
}
