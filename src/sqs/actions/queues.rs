//! Creating, finding, purging and deleting queues.

use super::tags::{self, Tags};
use crate::config::Kind;
use crate::queue::AnyQueue;
use crate::sqs::access::RequestTags;
use crate::sqs::call::{Call, Input, Service, queue_inputs};
use crate::sqs::error::{self, Result, no_such_queue, required};
use crate::sqs::record::{Record, is_settling};
use crate::sqs::settings::{Setting, Settings, boolean};
use crate::sqs::wire::Reply;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in crate::sqs) struct CreateQueue {
    queue_name: Option<String>,
    attributes: Option<BTreeMap<String, String>>,
    #[serde(rename = "tags")]
    tags: Option<Tags>,
}

impl Input for CreateQueue {
    fn queue_name(&self, _: &Service) -> Option<&str> {
        self.queue_name.as_deref()
    }

    fn tags(&self) -> RequestTags<'_> {
        RequestTags { set: self.tags.as_ref(), removed: &[] }
    }
}

impl CreateQueue {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let service = call.service;
        let name = required(self.queue_name, "QueueName")?;
        let attributes = self.attributes.unwrap_or_default();
        let is_fifo = attributes.get(Setting::FifoQueue.name()).and_then(|text| boolean(text));
        let kind = if is_fifo == Some(true) { Kind::Fifo } else { Kind::Standard };
        kind.check_queue_name(&name)?;
        let tags = tags::merge(&Tags::new(), self.tags.unwrap_or_default())?;

        let deletions = service.account().administer();
        let existing = match service.broker.get(&name) {
            Some(existing) => Some(existing),
            None if service.quotas && deletions.is_recent(&name, service.now()) => {
                return Err(error::DELETED_RECENTLY.with(
                    "You must wait 60 seconds after deleting a queue before you can create \
                     another with the same name.",
                ));
            }
            None => {
                let mut settings = Settings::defaults(service, &name, kind);
                settings.apply(&attributes)?;
                let draft = service.broker.registry().draft(&name, kind)?;
                settings.store(&draft, None)?;
                Record::of(&draft).tags = tags;
                // A native declaration may have got there first.
                let attachment = || Record::of(&draft).to_json();
                Some(service.broker.registry().publish(&draft, attachment)?)
                    .filter(|queue| *queue != draft)
            }
        };
        if let Some(existing) = existing {
            require_agreement(service, &existing, &attributes)?;
        }
        Ok(Reply::member("QueueUrl", call.urls()(&name)))
    }
}

fn require_agreement(
    service: &Service,
    queue: &AnyQueue,
    attributes: &BTreeMap<String, String>,
) -> Result<()> {
    match Settings::of(service, queue).first_difference(attributes)? {
        None => Ok(()),
        Some(setting) => Err(error::QUEUE_EXISTS.with(format!(
            "A queue already exists with the same name and a different value for attribute {}",
            setting.name()
        ))),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in crate::sqs) struct GetQueueUrl {
    queue_name: Option<String>,
    #[serde(rename = "QueueOwnerAWSAccountId")]
    owner: Option<String>,
}

impl Input for GetQueueUrl {
    fn queue_name(&self, service: &Service) -> Option<&str> {
        let is_ours = self.owner.as_ref().is_none_or(|owner| *owner == service.address.account);
        self.queue_name.as_deref().filter(|_| is_ours)
    }
}

impl GetQueueUrl {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        required(self.queue_name, "QueueName")?;
        // Without an owner, SQS looks in the caller's own account.
        if self.owner.is_none() && !call.caller.is_of(&call.service.address.account) {
            return Err(no_such_queue());
        }
        Ok(Reply::member("QueueUrl", call.urls()(call.queue()?.name())))
    }
}

queue_inputs! {
    DeleteQueue {}
    PurgeQueue {}
}

impl DeleteQueue {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (service, queue) = (call.service, call.queue()?);
        let mut deletions = service.account().administer();
        if service.broker.get(queue.name()).as_ref() != Some(queue) {
            return Err(no_such_queue());
        }
        service.broker.delete_queue(queue.name())?;
        deletions.note(queue.name(), service.now());
        Ok(Reply::NOTHING)
    }
}

impl PurgeQueue {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (queue, now) = (call.queue()?, call.service.now());
        let mut record = Record::of(queue);
        if call.service.quotas && record.purged_at.is_some_and(|at| is_settling(at, now)) {
            return Err(error::PURGE_IN_PROGRESS.with(format!(
                "Only one PurgeQueue operation on {} is allowed every 60 seconds.",
                queue.name()
            )));
        }
        record.purged_at = Some(now);
        drop(record);
        queue.purge()?;
        Ok(Reply::NOTHING)
    }
}
