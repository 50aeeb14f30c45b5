//! The arguments that choose a queue and some of its messages.

use crate::{Result, progress, store};
use inqueue::{AnyQueue, Broker, MessageId, Peeked};
use std::collections::BTreeSet;

#[derive(clap::Args)]
pub struct Selection {
    /// The queue's name
    queue: String,

    /// Only the messages with these ids
    #[arg(value_name = "ID", value_delimiter = ',', value_parser = parse_id)]
    ids: Vec<MessageId>,

    /// Only the messages of this group
    #[arg(long, conflicts_with = "ids")]
    group: Option<String>,
}

pub enum Filter {
    All,
    Ids(BTreeSet<MessageId>),
    Group(String),
}

impl Selection {
    /// Returns the queue, once it has checked that every id is there.
    pub fn queue(&self, broker: &Broker) -> Result<AnyQueue> {
        let queue = store::queue(broker, &self.queue)?;
        // A message that cannot be read is there all the same.
        let Some(&id) = self.ids.iter().find(|&&id| matches!(queue.find(id), Ok(None))) else {
            return Ok(queue);
        };
        let advice = match store::queues(broker).find(|it| matches!(it.find(id), Ok(Some(_)))) {
            Some(other) => format!("it is in {:?}", other.name()),
            None => "it has been deleted, or has a new id after a redrive".into(),
        };
        Err(format!("queue {:?} has no message {id}; {advice}", queue.name()).into())
    }

    pub fn filter(&self) -> Filter {
        match &self.group {
            Some(group) => Filter::Group(group.trim().into()),
            None if self.ids.is_empty() => Filter::All,
            None => Filter::Ids(self.ids.iter().copied().collect()),
        }
    }
}

impl Filter {
    pub fn matches(&self, message: &Peeked) -> bool {
        match self {
            Self::All => true,
            Self::Ids(ids) => ids.contains(&message.id()),
            Self::Group(group) => message.group() == Some(group),
        }
    }

    /// Returns how many of the queue's messages match.
    pub fn count(&self, queue: &AnyQueue) -> inqueue::Result<usize> {
        match self {
            Self::All => Ok(store::message_count(queue)),
            Self::Ids(ids) => Ok(ids.len()),
            Self::Group(_) => progress::spinner("counting messages", || {
                queue.scan().map(|message| Ok(usize::from(self.matches(&message?)))).sum()
            }),
        }
    }
}

/// An id that was copied from JSON may still have its quotes.
fn parse_id(text: &str) -> std::result::Result<MessageId, &'static str> {
    text.trim().trim_matches('"').parse().map_err(|_| "expected a UUID, as `inqueue peek` shows")
}
