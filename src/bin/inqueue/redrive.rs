//! `inqueue redrive`.

use crate::output::messages;
use crate::selection::{Filter, Selection};
use crate::store::{self, Consent, StoreArguments};
use crate::{Result, progress};
use inqueue::{AnyQueue, Broker, Error};
use serde_json::json;

/// Move dead letters back to the queues that they came from
///
/// Each gets a new id, and all of its tries again.
#[derive(clap::Args)]
pub struct Redrive {
    #[command(flatten)]
    arguments: StoreArguments,

    #[command(flatten)]
    selection: Selection,

    /// Move every message to this queue instead
    #[arg(long, value_name = "QUEUE", conflicts_with_all = ["ids", "group"])]
    to: Option<String>,

    #[command(flatten)]
    consent: Consent,
}

impl Redrive {
    pub fn run(self) -> Result<()> {
        let store = self.arguments.store()?;
        let reader = store.read()?;
        self.destination(&reader)?;
        let chosen = self.selection.filter().count(&self.selection.queue(&reader)?)?;
        let (mut moved, mut refusal) = (0, None);
        if chosen > 0 {
            store.authorize(self.consent, None)?;
            (moved, refusal) = store.change(reader, |broker| self.redrive(broker, chosen))?;
        }

        let left = chosen.saturating_sub(moved);
        let summary = match left {
            0 => format!("moved {}", messages(moved)),
            _ => format!("moved {}, and left {left}", messages(moved)),
        };
        let printed =
            self.arguments.format.print(&json!({"moved": moved, "left": left}), [summary]);
        match refusal {
            Some(error) => Err(error.into()),
            None if left > 0 => Err("messages that are delayed or in flight cannot be moved, nor \
                                     can those behind them in a FIFO group; try again later"
                .into()),
            None => Ok(printed?),
        }
    }

    fn destination(&self, broker: &Broker) -> Result<Option<AnyQueue>> {
        self.to.as_ref().map(|name| store::queue(broker, name)).transpose()
    }

    /// Returns how many messages moved, and the error if others were refused.
    fn redrive(&self, broker: &Broker, chosen: usize) -> Result<(usize, Option<Error>)> {
        let (queue, destination) = (self.selection.queue(broker)?, self.destination(broker)?);
        let redrive = || match (destination, self.selection.filter()) {
            (Some(destination), _) => queue.redrive_to(&destination),
            (None, Filter::All) => queue.redrive(),
            (None, filter) => queue.redrive_where(|message| filter.matches(message)),
        };
        match progress::counter("moving messages", &queue, chosen, redrive) {
            Ok(moved) => Ok((moved, None)),
            Err(error @ Error::RedriveIncomplete { moved, .. }) => Ok((moved, Some(error))),
            Err(error) => Err(error.into()),
        }
    }
}
