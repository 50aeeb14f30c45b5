//! `inqueue salvage`.

use crate::Result;
use crate::output::messages;
use crate::store::{self, Consent, StoreArguments};
use crate::verify::Damage;
use inqueue::{Loss, PayloadKey};
use serde_json::json;

/// Drop what cannot be read from a damaged store, so that it opens again
///
/// Damaged files are kept in the directory, as *.damaged. An intact store is not changed.
#[derive(clap::Args)]
pub struct Salvage {
    #[command(flatten)]
    arguments: StoreArguments,

    #[command(flatten)]
    consent: Consent,
}

impl Salvage {
    pub fn run(self) -> Result<()> {
        let store = self.arguments.store()?;
        let Err(error) = store.verify() else {
            let count = store::queues(&store.read()?).map(|it| store::message_count(&it)).sum();
            return self.print("the store is intact, and holds", count, &[], &[], &[]);
        };
        let Damage { file, offset, problem } = Damage::reported_by(&error).ok_or(error)?;
        let question = format!(
            "{file} is damaged at offset {offset}: {problem}. Drop everything that cannot be read?"
        );
        store.authorize(self.consent, Some(question))?;
        let inqueue::Salvage { messages, losses, renamed, payloads, .. } = store.salvage()?;
        self.print("the store now holds", messages, &losses, &renamed, &payloads)
    }

    fn print(
        &self,
        verdict: &str,
        count: usize,
        losses: &[Loss],
        renamed: &[String],
        payloads: &[PayloadKey],
    ) -> Result<()> {
        let (mut lines, mut entries) = (Vec::new(), Vec::new());
        for Loss { file, bytes, problem, .. } in losses {
            let (file, start, end) = (file.display().to_string(), bytes.start, bytes.end);
            lines.push(format!("lost bytes {start} to {end} of {file}: {problem}"));
            entries.push(json!({"file": file, "start": start, "end": end, "problem": problem}));
        }
        lines.extend(renamed.iter().map(|name| {
            format!("a queue lost its name and is now {name:?}; empty it with `redrive --to`")
        }));
        let payloads = Vec::from_iter(payloads.iter().map(PayloadKey::as_str));
        lines.extend(payloads.iter().map(|key| {
            format!("no message refers to the payload {key:?}, which stays in its store")
        }));
        lines.push(format!("{verdict} {}", messages(count)));
        let value =
            json!({"messages": count, "losses": entries, "renamed": renamed, "payloads": payloads});
        Ok(self.arguments.format.print(&value, lines)?)
    }
}
