//! Reporting errors in terms of the program's options, where the library names its methods.

use crate::output;
use inqueue::{Error, StoreError};
use std::io;

/// Prints an error to standard error.
pub fn report(error: &(dyn std::error::Error + 'static)) {
    let text = error.downcast_ref().map_or_else(|| error.to_string(), describe);
    output::note(&format!("error: {text}"));
}

/// Whether the reader of the output has gone, as `head` does. That is not a failure.
pub fn is_closed_pipe(error: &crate::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

fn describe(error: &Error) -> String {
    match error {
        Error::Store(StoreError::Locked { dir, .. }) => format!(
            "the store in {} is in use by another process; stop that process first",
            dir.display()
        ),
        Error::Store(StoreError::NotAStore { dir, found, .. }) => {
            format!("{} is not a store: it holds {found:?}; check the path", dir.display())
        }
        Error::Store(StoreError::KeyMissing { dir, .. }) => {
            format!("the store in {} is encrypted; give its key with --key-file", dir.display())
        }
        Error::Store(StoreError::KeyRefused { dir, .. }) => format!(
            "the key does not work for the store in {}; check that --key-file names the right file",
            dir.display()
        ),
        Error::Store(StoreError::NotEncrypted { dir, .. }) => {
            format!("the store in {} is not encrypted; leave out --key-file", dir.display())
        }
        Error::NoDestination { queue, .. } => {
            format!("a message in queue {queue:?} has no other queue to go to; name one with --to")
        }
        Error::QueueDeleted { queue, .. } => {
            format!("the source queue {queue:?} has been deleted; name another with --to")
        }
        Error::Full { queue, .. } => {
            format!("queue {queue:?} is full; try again when some of it has been consumed")
        }
        Error::RedriveIncomplete { cause, .. } => {
            format!("not every message could be moved: {}", describe(cause))
        }
        error => error.to_string(),
    }
}
