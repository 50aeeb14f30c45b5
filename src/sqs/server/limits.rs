//! Size limits that are checked before a request is parsed or authorized. They bound the cost of
//! both, and the memory that a waiting long poll holds.

use super::actions::tags::{self, MAX_KEY, MAX_TAGS, Tags};
use crate::sqs::iam::RequestTags;
use crate::sqs::protocol::Action;
use crate::sqs::protocol::error::{Result, invalid};
use crate::sqs::protocol::wire::{MAX_REQUEST_SIZE, too_large};

/// Room for dozens of attribute names of the greatest length.
const MAX_RECEIVE_SIZE: usize = 16 << 10;

/// Room for 50 tags or a policy of the greatest length, with every character escaped.
const MAX_OTHER_SIZE: usize = 512 << 10;

/// The most keys that one `UntagQueue` can name. A queue has at most 50.
const MAX_REMOVED_TAGS: usize = 1000;

pub(super) fn check_request_size(action: Action, size: usize) -> Result<()> {
    let limit = match action {
        Action::SendMessage | Action::SendMessageBatch => MAX_REQUEST_SIZE,
        Action::ReceiveMessage => MAX_RECEIVE_SIZE,
        _ => MAX_OTHER_SIZE,
    };
    if size > limit { Err(too_large(limit)) } else { Ok(()) }
}

/// Refuses tags that are too long or too many to match against a policy's patterns.
pub(super) fn check_tag_sizes(RequestTags { set, removed }: RequestTags<'_>) -> Result<()> {
    let is_oversized = |(key, value): (&String, &String)| tags::is_too_long(key, value);
    if let Some(set) = set.filter(|set| set.len() > MAX_TAGS || set.iter().any(is_oversized)) {
        tags::merge(&Tags::new(), set.clone())?;
    }
    if removed.len() > MAX_REMOVED_TAGS {
        return Err(invalid("TagKeys", removed.len(), "At most 1000 keys can be given."));
    }
    match removed.iter().find(|key| key.chars().count() > MAX_KEY) {
        Some(key) => Err(invalid("TagKeys", key, "A tag's key has at most 128 characters.")),
        None => Ok(()),
    }
}
