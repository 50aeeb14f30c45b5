//! Adding, removing and listing queue tags.

use super::{Call, QueueMetadata, queue_inputs};
use crate::sqs::iam::RequestTags;
use crate::sqs::protocol::Reply;
use crate::sqs::protocol::error::{INVALID_PARAMETER, Result, invalid, required};
use serde::Serialize;
use std::collections::BTreeMap;

pub(crate) type Tags = BTreeMap<String, String>;

pub(crate) const MAX_TAGS: usize = 50;
pub(crate) const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 256;

queue_inputs! {
    TagQueue { tags: Tags } => {
        fn tags(&self) -> RequestTags<'_> {
            RequestTags { set: self.tags.as_ref(), removed: &[] }
        }
    }
    UntagQueue { tag_keys: Vec<String> } => {
        fn tags(&self) -> RequestTags<'_> {
            RequestTags { set: None, removed: self.tag_keys.as_deref().unwrap_or_default() }
        }
    }
    ListQueueTags {}
}

impl TagQueue {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let mut metadata = QueueMetadata::of(call.queue()?);
        let tags = required(self.tags.filter(|tags| !tags.is_empty()), "Tags")?;
        metadata.tags = merge(&metadata.tags, tags)?;
        Ok(Reply::EMPTY)
    }
}

impl UntagQueue {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let mut metadata = QueueMetadata::of(call.queue()?);
        for key in required(self.tag_keys.filter(|keys| !keys.is_empty()), "TagKeys")? {
            metadata.tags.remove(&key);
        }
        Ok(Reply::EMPTY)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TagList<'a> {
    #[serde(skip_serializing_if = "Tags::is_empty")]
    tags: &'a Tags,
}

impl ListQueueTags {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let tags = &QueueMetadata::of(call.queue()?).tags;
        Ok(call.reply(&TagList { tags }))
    }
}

/// Validates `added` and merges it into a copy of `existing`.
pub(crate) fn merge(existing: &Tags, added: Tags) -> Result<Tags> {
    let mut tags = existing.clone();
    for (key, value) in added {
        if key.is_empty() {
            return Err(
                INVALID_PARAMETER.with("Tag keys must be between 1 and 128 characters in length.")
            );
        }
        check(&key, &value).map_err(|reason| invalid("Tags", &key, reason))?;
        if tags.len() == MAX_TAGS && !tags.contains_key(&key) {
            return Err(invalid("Tags", &key, "A queue can have at most 50 tags."));
        }
        tags.insert(key, value);
    }
    Ok(tags)
}

pub(crate) fn is_too_long(key: &str, value: &str) -> bool {
    key.chars().count() > MAX_KEY || value.chars().count() > MAX_VALUE
}

fn check(key: &str, value: &str) -> std::result::Result<(), &'static str> {
    let is_allowed = |c: char| {
        c.is_alphanumeric() || (c.is_whitespace() && !c.is_control()) || "_.:/=+-@".contains(c)
    };
    if is_too_long(key, value) {
        Err("A tag's key must have 1 to 128 characters, and its value at most 256.")
    } else if !key.chars().chain(value.chars()).all(is_allowed) {
        Err("A tag can only include letters, digits, spaces and _ . : / = + - @.")
    } else if key.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("aws:")) {
        Err("The prefix aws: is reserved.")
    } else {
        Ok(())
    }
}
