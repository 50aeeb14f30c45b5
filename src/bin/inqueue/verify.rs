//! `inqueue verify`.

use crate::Result;
use crate::store::StoreArguments;
use inqueue::{Error, StoreError};
use serde::Serialize;
use serde_json::json;

/// Check every byte that a store has in use, and exit with 1 if any is damaged
#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    arguments: StoreArguments,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let outcome = self.arguments.store()?.verify();
        let format = self.arguments.format;
        let Err(error) = outcome else {
            return Ok(format.print(&json!({"intact": true}), ["the store is intact".into()])?);
        };
        if let Some(damage) = Damage::reported_by(&error) {
            // The damage decides the exit status, even if nobody reads the output.
            _ = format.print(&json!({"intact": false, "damage": damage}), []);
        }
        Err(error.into())
    }
}

/// The first damage that a check found.
#[derive(Serialize)]
pub struct Damage {
    pub file: String,
    pub offset: u64,
    pub problem: &'static str,
}

impl Damage {
    pub fn reported_by(error: &Error) -> Option<Self> {
        let (file, offset, problem) = match error {
            Error::Store(StoreError::Damaged { file, offset, problem, .. }) => {
                (file, *offset, *problem)
            }
            Error::Store(StoreError::Tampered { file, offset, .. }) => {
                (file, *offset, "the data fails authentication")
            }
            _ => return None,
        };
        Some(Self { file: file.display().to_string(), offset, problem })
    }
}
