//! Creating, looking up, listing, purging and deleting queues.

use super::attributes::{Setting, Settings, boolean};
use super::tags::{self, Tags};
use super::{Call, Input, Service, queue_inputs};
use crate::config::Kind;
use crate::queue::AnyQueue;
use crate::sqs::iam::RequestTags;
use crate::sqs::protocol::error::{
    self, INVALID_PARAMETER, Result, invalid, no_such_queue, required,
};
use crate::sqs::protocol::{Int, Reply};
use crate::sqs::server::metadata::{QueueMetadata, in_cooldown};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct CreateQueue {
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

/// The output of `CreateQueue` and `GetQueueUrl`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct QueueUrl {
    queue_url: String,
}

impl CreateQueue {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let name = required(self.queue_name, "QueueName")?;
        let (attributes, tags) =
            (self.attributes.unwrap_or_default(), self.tags.unwrap_or_default());
        create(call.service, &name, &attributes, tags)?;
        Ok(call.reply(&QueueUrl { queue_url: call.urls()(&name) }))
    }
}

/// Creates a queue, or returns the existing one if it has these attributes.
pub(crate) fn create(
    service: &Service,
    name: &str,
    attributes: &BTreeMap<String, String>,
    tags: Tags,
) -> Result<AnyQueue> {
    let is_fifo = attributes.get(Setting::FifoQueue.name()).and_then(|text| boolean(text));
    let kind = if is_fifo == Some(true) { Kind::Fifo } else { Kind::Standard };
    kind.check_queue_name(name)?;
    let tags = tags::merge(&Tags::new(), tags)?;

    let deletions = service.account().lock_admin();
    let existing = match service.broker.get(name) {
        Some(existing) => existing,
        None if service.quotas && deletions.is_recent(name, service.now()) => {
            return Err(error::DELETED_RECENTLY.with(
                "You must wait 60 seconds after deleting a queue before you can create another \
                 with the same name.",
            ));
        }
        None => {
            let mut settings = Settings::defaults(service, name, kind);
            settings.apply(attributes)?;
            let draft = service.broker.registry().draft(name, kind)?;
            settings.store(&draft, None)?;
            QueueMetadata::of(&draft).tags = tags;
            let attachment = || QueueMetadata::of(&draft).to_json();
            let published = service.broker.registry().publish(&draft, attachment)?;
            // A native call may have created the same queue concurrently.
            if published == draft {
                return Ok(published);
            }
            published
        }
    };
    require_same_attributes(service, &existing, attributes).map(|()| existing)
}

fn require_same_attributes(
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
pub(crate) struct GetQueueUrl {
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
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        required(self.queue_name, "QueueName")?;
        // Without an owner, SQS looks in the caller's own account.
        if self.owner.is_none() && !call.caller.belongs_to(&call.service.address.account) {
            return Err(no_such_queue());
        }
        Ok(call.reply(&QueueUrl { queue_url: call.urls()(call.queue()?.name()) }))
    }
}

queue_inputs! {
    DeleteQueue {}
    PurgeQueue {}
}

impl DeleteQueue {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (service, queue) = (call.service, call.queue()?);
        let mut deletions = service.account().lock_admin();
        if service.broker.get(queue.name()).as_ref() != Some(queue) {
            return Err(no_such_queue());
        }
        service.broker.delete_queue(queue.name())?;
        deletions.insert(queue.name(), service.now());
        Ok(Reply::EMPTY)
    }
}

impl PurgeQueue {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (queue, now) = (call.queue()?, call.service.now());
        let mut metadata = QueueMetadata::of(queue);
        if call.service.quotas && metadata.purged_at.is_some_and(|at| in_cooldown(at, now)) {
            return Err(error::PURGE_IN_PROGRESS.with(format!(
                "Only one PurgeQueue operation on {} is allowed every 60 seconds.",
                queue.name()
            )));
        }
        metadata.purged_at = Some(now);
        drop(metadata);
        queue.purge()?;
        Ok(Reply::EMPTY)
    }
}

const MAX_PAGE: usize = 1000;

/// A page token is this prefix followed by the last name returned, so that no queue is skipped when
/// queues change between pages.
const TOKEN_PREFIX: &str = "after:";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ListQueues {
    queue_name_prefix: Option<String>,
    max_results: Option<Int>,
    next_token: Option<String>,
}

impl Input for ListQueues {
    fn queue_name(&self, _: &Service) -> Option<&str> {
        None
    }
}

impl ListQueues {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let prefix = self.queue_name_prefix.unwrap_or_default();
        let list = |after: &str, max| call.service.broker.registry().list(&prefix, after, max);
        Ok(call.reply(&page(call, list, self.max_results, self.next_token)?))
    }
}

queue_inputs! {
    ListDeadLetterSourceQueues { max_results: Int, next_token: String }
}

impl ListDeadLetterSourceQueues {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (registry, target) = (call.service.broker.registry(), call.queue()?);
        let list = |after: &str, max| registry.dead_letter_sources(target, after, max);
        let Page { queue_urls, next_token } = page(call, list, self.max_results, self.next_token)?;
        Ok(call.reply(&SourcePage { queue_urls, next_token }))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queue_urls: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

/// A [`Page`] as `ListDeadLetterSourceQueues` spells it.
#[derive(Serialize)]
struct SourcePage {
    #[serde(rename = "queueUrls", skip_serializing_if = "Vec::is_empty")]
    queue_urls: Vec<String>,
    #[serde(rename = "NextToken", skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

/// Builds one page of queue URLs. `list(after, max)` returns up to `max` names that sort after
/// `after`, in order.
fn page(
    call: &Call<'_>,
    list: impl FnOnce(&str, usize) -> Vec<String>,
    max_results: Option<Int>,
    token: Option<String>,
) -> Result<Page> {
    let length = max_results.map_or(Ok(MAX_PAGE), |max| {
        let reason = "MaxResults must be an integer between 1 and 1000.";
        max.up_to(MAX_PAGE).ok_or_else(|| invalid("MaxResults", max, reason))
    })?;
    let after = token.map_or(Ok(String::new()), |token| {
        name_in(&token).ok_or_else(|| INVALID_PARAMETER.with("Invalid NextToken value."))
    })?;
    let rest = list(&after, length + 1);
    let (page, later) = rest.split_at(length.min(rest.len()));

    let last = page.last().filter(|_| max_results.is_some() && !later.is_empty());
    Ok(Page {
        queue_urls: page.iter().map(String::as_str).map(call.urls()).collect(),
        next_token: last.map(|last| BASE64_STANDARD.encode(format!("{TOKEN_PREFIX}{last}"))),
    })
}

fn name_in(token: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    text.strip_prefix(TOKEN_PREFIX).map(str::to_owned)
}
