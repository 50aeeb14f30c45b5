//! Listing queues, a page at a time.

use crate::sqs::call::{Call, Input, Service, queue_inputs};
use crate::sqs::error::{INVALID_PARAMETER, Result, invalid};
use crate::sqs::json::{Int, Members};
use crate::sqs::wire::Reply;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

const MAX_PAGE: usize = 1000;

/// A token is this and the last name given out, so that changes between pages skip no queue.
const TOKEN_PREFIX: &str = "after:";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in crate::sqs) struct ListQueues {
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
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let prefix = self.queue_name_prefix.unwrap_or_default();
        let list = |after: &str, max| call.service.broker.registry().list(&prefix, after, max);
        page(call, "QueueUrls", list, self.max_results, self.next_token)
    }
}

queue_inputs! {
    ListDeadLetterSourceQueues { max_results: Int, next_token: String }
}

impl ListDeadLetterSourceQueues {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (registry, target) = (call.service.broker.registry(), call.queue()?);
        let list = |after: &str, max| registry.dead_letter_sources(target, after, max);
        page(call, "queueUrls", list, self.max_results, self.next_token)
    }
}

/// `list` gives the names that follow one, in order, up to a count.
fn page(
    call: &Call<'_>,
    member: &str,
    list: impl FnOnce(&str, usize) -> Vec<String>,
    max_results: Option<Int>,
    token: Option<String>,
) -> Result<Reply> {
    let length = max_results.map_or(Ok(MAX_PAGE), |max| {
        let reason = "MaxResults must be an integer between 1 and 1000.";
        max.up_to(MAX_PAGE).ok_or_else(|| invalid("MaxResults", max, reason))
    })?;
    let after = token.map_or(Ok(String::new()), |token| {
        name_in(&token).ok_or_else(|| INVALID_PARAMETER.with("Invalid NextToken value."))
    })?;
    let rest = list(&after, length + 1);
    let (page, later) = rest.split_at(length.min(rest.len()));

    let mut output = Vec::new();
    if let Some(last) = page.last() {
        output.push((member, page.iter().map(String::as_str).map(call.urls()).collect()));
        if max_results.is_some() && !later.is_empty() {
            let token = BASE64_STANDARD.encode(format!("{TOKEN_PREFIX}{last}"));
            output.push(("NextToken", Value::from(token)));
        }
    }
    Ok(Reply::of(&Members(output)))
}

fn name_in(token: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    text.strip_prefix(TOKEN_PREFIX).map(str::to_owned)
}
