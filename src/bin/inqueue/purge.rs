//! `inqueue purge`.

use crate::Result;
use crate::remove::remove;
use crate::selection::Filter;
use crate::store::{self, Consent, StoreArguments};

/// Delete all of a queue's messages, including those that are delayed or in flight
#[derive(clap::Args)]
pub struct Purge {
    #[command(flatten)]
    arguments: StoreArguments,

    /// The queue's name
    queue: String,

    #[command(flatten)]
    consent: Consent,
}

impl Purge {
    pub fn run(self) -> Result<()> {
        remove(&self.arguments, self.consent, |it| store::queue(it, &self.queue), &Filter::All)
    }
}
