//! Entry validation and output shared by the three batch actions.

use super::Call;
use crate::config::limits::check_name;
use crate::error::NameKind;
use crate::queue::AnyQueue;
use crate::sqs::protocol::error::{self, ApiError, Result};
use crate::sqs::protocol::{Entries, Parsed, Reply};
use crate::sqs::server::faults::Refusal;
use compact_str::CompactString;
use serde::Serialize;

pub(super) type EntryId = Parsed<CompactString>;

/// The id of each entry in a batch, with its error if it has already failed.
pub(super) struct Batch<'a> {
    call: &'a Call<'a>,
    entries: Vec<(CompactString, Option<Box<ApiError>>)>,
}

impl<'a> Batch<'a> {
    /// Validates the batch as a whole, and moves the ids out of its entries.
    pub(super) fn open<E>(
        call: &'a Call<'a>,
        entries: Option<Entries<E>>,
        take_id: impl Fn(&mut E) -> Option<EntryId>,
    ) -> Result<(Self, Vec<E>)> {
        let Some(Entries { mut kept, excess }) = entries.filter(|list| !list.kept.is_empty())
        else {
            return Err(error::EMPTY_BATCH.with(format!(
                "There should be at least one {}RequestEntry in the request.",
                call.action
            )));
        };
        if excess > 0 {
            return Err(error::TOO_MANY_ENTRIES.with(format!(
                "Maximum number of entries per request are 10. You have sent {}.",
                kept.len() + excess
            )));
        }
        let mut entries = Vec::with_capacity(kept.len());
        for entry in &mut kept {
            let id = take_id(entry).and_then(|Parsed(id)| id.ok()).unwrap_or_default();
            // Entry ids follow the same rules as queue names.
            if check_name(NameKind::Queue, &id).is_err() {
                return Err(error::INVALID_BATCH_ID.with(
                    "A batch entry id can only contain alphanumeric characters, hyphens and \
                     underscores. It can be at most 80 letters long.",
                ));
            }
            if entries.iter().any(|(earlier, _)| *earlier == id) {
                return Err(error::BATCH_IDS_REPEAT.with(format!("Id {id} repeated.")));
            }
            entries.push((id, None));
        }
        Ok((Self { call, entries }, kept))
    }

    /// Records the entries that failed validation or have a scripted fault, and returns the rest.
    pub(super) fn filter_entries<T>(
        &mut self,
        checked: impl IntoIterator<Item = Result<T>>,
    ) -> Vec<T> {
        let Call { service, action, queue, .. } = self.call;
        let (queue, faults) = (queue.as_ref().map(AnyQueue::name), &service.faults);
        let has_faults = faults.pending() > 0;
        let mut passed = Vec::with_capacity(self.entries.len());
        for (index, ((_, failure), entry)) in self.entries.iter_mut().zip(checked).enumerate() {
            match entry {
                _ if has_faults && faults.fails_entry((*action).into(), queue, index) => {
                    *failure = Some(Box::new(Refusal::Internal.into()));
                }
                Ok(entry) => passed.push(entry),
                Err(error) => *failure = Some(Box::new(error)),
            }
        }
        passed
    }

    /// Builds the reply. `outcomes` has one item, in order, for each entry that
    /// [`filter_entries`](Self::filter_entries) returned.
    pub(super) fn reply<T: Serialize>(
        mut self,
        outcomes: impl IntoIterator<Item = Result<T>>,
    ) -> Reply {
        let mut outcomes = outcomes.into_iter();
        let successful = Vec::with_capacity(self.entries.len());
        let mut output = Output { successful, failed: Vec::new() };
        for (id, failure) in &mut self.entries {
            let id = id.as_str();
            match failure.take().map(|error| Err(*error)).or_else(|| outcomes.next()) {
                Some(Ok(result)) => output.successful.push(Successful { id, result }),
                Some(Err(error)) => {
                    let Call { service, action, queue, .. } = self.call;
                    let queue = queue.as_ref().map(AnyQueue::name);
                    service.calls.entry_failed((*action).into(), queue, &error);
                    let ApiError { kind, message } = error;
                    let (sender_fault, code) = (kind.is_sender_fault(), kind.code);
                    output.failed.push(Failed { id, sender_fault, code, message });
                }
                None => unreachable!("every entry that ran has an outcome"),
            }
        }
        self.call.reply(&output)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Output<'a, T> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    successful: Vec<Successful<'a, T>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed: Vec<Failed<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Successful<'a, T> {
    id: &'a str,
    #[serde(flatten)]
    result: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failed<'a> {
    id: &'a str,
    sender_fault: bool,
    code: &'static str,
    message: String,
}
