//! `inqueue list`.

use crate::Result;
use crate::output::cell;
use crate::store::{self, StoreArguments};
use inqueue::AnyQueue;
use serde::Serialize;
use std::time::Duration;

/// List a store's queues, with their message counts
#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    arguments: StoreArguments,
}

impl List {
    pub fn run(self) -> Result<()> {
        let broker = self.arguments.store()?.read()?;
        let summaries = store::queues(&broker).map(Summary::new);
        Ok(self.arguments.format.print_all(summaries, &Summary::HEADINGS, Summary::cells)?)
    }
}

#[derive(Serialize)]
struct Summary {
    name: String,
    kind: &'static str,
    visible: usize,
    in_flight: usize,
    delayed: usize,
    oldest_age_seconds: Option<u64>,
    dead_letter_queue: Option<String>,
    max_receives: Option<u32>,
}

impl Summary {
    const HEADINGS: [&str; 8] =
        ["QUEUE", "KIND", "VISIBLE", "IN FLIGHT", "DELAYED", "OLDEST", "TRIES", "DEAD LETTERS TO"];

    fn new(queue: AnyQueue) -> Self {
        let stats = queue.stats();
        Self {
            name: queue.name().into(),
            kind: if queue.is_fifo() { "fifo" } else { "standard" },
            visible: stats.visible,
            in_flight: stats.in_flight,
            delayed: stats.delayed,
            oldest_age_seconds: stats.oldest_age_with_retries.map(|age| age.as_secs()),
            dead_letter_queue: queue.dead_letter_queue().map(|it| it.name().into()),
            max_receives: queue.config().max_receives,
        }
    }

    fn cells(&self) -> Vec<String> {
        let age = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
        vec![
            cell(Some(&self.name)),
            self.kind.into(),
            self.visible.to_string(),
            self.in_flight.to_string(),
            self.delayed.to_string(),
            cell(self.oldest_age_seconds.map(age)),
            cell(self.max_receives.map(|count| count.to_string())),
            cell(self.dead_letter_queue.as_ref()),
        ]
    }
}
