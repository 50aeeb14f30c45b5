//! Giving jobs their large bodies.

use super::failure::Failure;
use super::job::Job;
use super::seat::Context;
use crate::message::Entry;
use crate::payload;

/// What is left over from loading a batch.
#[derive(Default)]
pub(super) struct Loaded {
    /// For each job, why it has no body to give the handler.
    pub(super) failures: Vec<Option<Failure>>,
    /// Kept until the jobs are settled, so that no payload is freed under the desk's lock or on a
    /// runtime's thread.
    pointers: Vec<Entry>,
}

impl Loaded {
    #[inline]
    pub(super) fn is_needed(jobs: &[Job]) -> bool {
        jobs.iter().any(|job| payload::is_pointer(&job.view.entry))
    }

    pub(super) fn has_payloads(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// Replaces the jobs' pointers with their payloads.
    pub(super) async fn load(jobs: &mut [Job], context: &Context) -> Self {
        let mut loaded = Self::default();
        for Job { view, .. } in jobs {
            let mut failure = None;
            if payload::is_pointer(&view.entry) {
                loaded.pointers.push(view.entry.clone());
                let (mut entry, attached) = (view.entry.clone(), context.payloads.clone());
                let load = move || payload::load(&mut entry, attached.as_ref()).map(|()| entry);
                match context.driver.blocking(load).await {
                    Ok(whole) => view.entry = whole,
                    Err(fault) => failure = Some(Failure::new(fault)),
                }
            }
            loaded.failures.push(failure);
        }
        loaded
    }
}
