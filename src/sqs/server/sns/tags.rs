//! A topic's tags.

use super::error::{RESOURCE_NOT_FOUND, TAG_LIMIT, invalid, null_member};
use super::{Call, inputs};
use crate::sqs::protocol::Reply;
use crate::sqs::protocol::error::Result;
use crate::topic::Topic;
use crate::topic::state::Settings;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MAX_TAGS: usize = 50;

inputs! {
    TagResource(resource_arn) { tags: Vec<Tag> }
    UntagResource(resource_arn) { tag_keys: Vec<String> }
    ListTagsForResource(resource_arn) {}
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Tag {
    key: String,
    value: String,
}

pub(super) fn check(tags: Vec<Tag>) -> Result<BTreeMap<String, String>> {
    let mut checked = BTreeMap::new();
    for Tag { key, value } in tags {
        if !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256 {
            let reason = "A key must have 1 to 128 characters, and a value at most 256";
            return Err(invalid("Tags").because(reason));
        }
        if key.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("aws:")) {
            let reason = "Caller is an end user and not allowed to mutate system tags";
            return Err(invalid("Tags").because(reason));
        }
        if checked.insert(key, value).is_some() {
            return Err(invalid("Duplicated keys are not allowed."));
        }
    }
    Ok(checked)
}

pub(super) fn merge(settings: &mut Settings, tags: BTreeMap<String, String>) -> Result<()> {
    settings.tags.extend(tags);
    if settings.tags.len() > MAX_TAGS {
        return Err(
            TAG_LIMIT.with("Could not complete request: tag quota of per resource exceeded")
        );
    }
    Ok(())
}

fn resource(call: &Call<'_>, arn: Option<&str>) -> Result<Topic> {
    let topic = call.find_topic("ResourceArn", arn)?;
    topic.ok_or_else(|| RESOURCE_NOT_FOUND.with("Resource does not exist"))
}

impl TagResource {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = resource(call, self.topic())?;
        let tags = check(self.tags.ok_or_else(|| null_member("tags"))?)?;
        topic.inner.configure(|settings| merge(settings, tags))?;
        Ok(call.codec.reply_without_members())
    }
}

impl UntagResource {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = resource(call, self.topic())?;
        let keys = self.tag_keys.ok_or_else(|| null_member("tagKeys"))?;
        topic.inner.configure(|settings| -> Result<()> {
            settings.tags.retain(|key, _| !keys.contains(key));
            Ok(())
        })?;
        Ok(call.codec.reply_without_members())
    }
}

impl ListTagsForResource {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Output {
            tags: Vec<Tag>,
        }

        let tags = resource(call, self.topic())?.inner.settings.read().tags.clone();
        call.reply(&Output {
            tags: tags.into_iter().map(|(key, value)| Tag { key, value }).collect(),
        })
    }
}
