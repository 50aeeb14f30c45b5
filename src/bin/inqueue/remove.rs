//! `inqueue remove`.

use crate::output::messages;
use crate::selection::{Filter, Selection};
use crate::store::{Consent, StoreArguments};
use crate::{Result, progress};
use clap::ArgGroup;
use inqueue::{AnyQueue, Broker};
use serde_json::json;

/// Delete messages by id or by group, in any state
#[derive(clap::Args)]
#[command(group = ArgGroup::new("messages").args(["ids", "group"]).required(true))]
#[command(override_usage = "inqueue remove [OPTIONS] <DIR> <QUEUE> <ID...|--group <GROUP>>")]
pub struct Remove {
    #[command(flatten)]
    arguments: StoreArguments,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    consent: Consent,
}

impl Remove {
    pub fn run(self) -> Result<()> {
        let queue = |broker: &Broker| self.selection.queue(broker);
        remove(&self.arguments, self.consent, queue, &self.selection.filter())
    }
}

/// Deletes a queue's messages that match `filter`, after asking.
pub fn remove(
    arguments: &StoreArguments,
    consent: Consent,
    find_queue: impl Fn(&Broker) -> Result<AnyQueue>,
    filter: &Filter,
) -> Result<()> {
    let store = arguments.store()?;
    let reader = store.read()?;
    let queue = find_queue(&reader)?;
    let chosen = filter.count(&queue)?;
    let mut removed = 0;
    if chosen > 0 {
        let question = format!("Permanently delete {} from {:?}?", messages(chosen), queue.name());
        store.authorize(consent, Some(question))?;
        drop(queue);
        removed = store.change(reader, |broker| {
            let queue = find_queue(broker)?;
            Ok(progress::counter("deleting messages", &queue, chosen, || delete(&queue, filter))?)
        })?;
    }
    let summary = format!("removed {}", messages(removed));
    Ok(arguments.format.print(&json!({"removed": removed}), [summary])?)
}

fn delete(queue: &AnyQueue, filter: &Filter) -> inqueue::Result<usize> {
    match filter {
        Filter::All => filter.count(queue).and_then(|count| queue.purge().map(|()| count)),
        Filter::Ids(ids) => ids.iter().map(|&id| queue.remove(id).map(usize::from)).sum(),
        Filter::Group(_) => queue.remove_where(|message| filter.matches(message)),
    }
}
