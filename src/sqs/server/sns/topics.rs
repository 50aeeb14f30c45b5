//! Creating, describing, listing and deleting topics.

use super::error::{AttributeError, invalid, null_member, parse_bool};
use super::listing::{Page, Position};
use super::tags::{self, Tag};
use super::{Attributes, AttributesOutput, Call, inputs, topic_attributes};
use crate::config::Kind;
use crate::config::limits::check_name;
use crate::error::{Error, NameKind};
use crate::sqs::protocol::Reply;
use crate::sqs::protocol::error::Result;
use crate::topic::state::Settings;
use serde::Serialize;

inputs! {
    CreateTopic(name) { attributes: Attributes, tags: Vec<Tag>, data_protection_policy: String }
    DeleteTopic(topic_arn) {}
    GetTopicAttributes(topic_arn) {}
    SetTopicAttributes(topic_arn) { attribute_name: String, attribute_value: String }
    ListTopics() { next_token: String }
    PutDataProtectionPolicy(resource_arn) { data_protection_policy: String }
    GetDataProtectionPolicy(resource_arn) {}
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TopicArn {
    topic_arn: String,
}

impl CreateTopic {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (name, mut attributes) =
            (self.name.unwrap_or_default(), self.attributes.unwrap_or_default());
        let is_fifo = attributes.remove("FifoTopic").map(|value| parse_bool("FifoTopic", &value));
        let is_fifo = is_fifo.transpose().map_err(AttributeError::on_create)?.unwrap_or(false);
        let (kind, topic_arn) = (Kind::of_name(&name), call.arn(&name));
        if check_name(NameKind::Topic, &name).is_err() || is_fifo != (kind == Kind::Fifo) {
            return Err(invalid("Topic Name"));
        }
        let with_attributes = |mut settings: Settings| {
            for (name, value) in &attributes {
                topic_attributes::set(&mut settings, kind, name, value)?;
            }
            Ok(settings)
        };
        let mut settings =
            with_attributes(Settings::new(kind)).map_err(AttributeError::on_create)?;
        let tags = tags::check(self.tags.unwrap_or_default())?;
        tags::merge(&mut settings, tags.clone())?;
        if let Some(policy) = self.data_protection_policy {
            topic_attributes::set_data_protection(&mut settings, policy)?;
        }

        let broker = &call.service.broker;
        let (topic, is_new) = broker.get_or_create_topic(&name, topic_arn.clone(), settings)?;
        if !is_new {
            let current = topic.settings.read().clone();
            let describe = |it: &Settings| topic_attributes::effective(call, &topic, it);
            if !with_attributes(current.clone()).is_ok_and(|it| describe(&it) == describe(&current))
            {
                let reason = "Topic already exists with different attributes";
                return Err(invalid("Attributes").because(reason));
            }
            if tags.iter().any(|(key, value)| current.tags.get(key) != Some(value)) {
                return Err(invalid("Tags").because("Topic already exists with different tags"));
            }
        }
        call.reply(&TopicArn { topic_arn })
    }
}

impl DeleteTopic {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let name = call.resource("TopicArn", self.topic())?;
        match name.map(|name| call.service.broker.delete_topic(name)) {
            None | Some(Ok(()) | Err(Error::TopicNotFound { .. })) => Ok(Reply::EMPTY),
            Some(Err(error)) => Err(error.into()),
        }
    }
}

impl GetTopicAttributes {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = call.topic(self.topic())?;
        call.reply(&AttributesOutput { attributes: topic_attributes::get(call, &topic.inner) })
    }
}

impl SetTopicAttributes {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = call.topic(self.topic())?.inner;
        let name = self.attribute_name.ok_or_else(|| null_member("attributeName"))?;
        let value = self.attribute_value.unwrap_or_default();
        topic.configure(|settings| {
            topic_attributes::set(settings, topic.kind, &name, &value)
                .map_err(AttributeError::on_set)
        })?;
        Ok(Reply::EMPTY)
    }
}

impl ListTopics {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Output {
            topics: Vec<TopicArn>,
            next_token: Option<String>,
        }

        let mut page = Page::new(self.next_token.as_deref())?;
        for topic in call.service.broker.topics() {
            page.offer(Position(topic.number, 0), || TopicArn { topic_arn: call.arn(&topic.name) });
        }
        call.reply(&Output { topics: page.items, next_token: page.next_token })
    }
}

impl PutDataProtectionPolicy {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = call.topic(self.topic())?.inner;
        let policy =
            self.data_protection_policy.ok_or_else(|| null_member("dataProtectionPolicy"))?;
        topic.configure(|settings| topic_attributes::set_data_protection(settings, policy))?;
        Ok(Reply::EMPTY)
    }
}

impl GetDataProtectionPolicy {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Output {
            data_protection_policy: Option<String>,
        }

        let topic = call.topic(self.topic())?.inner;
        let policy =
            topic.settings.read().attributes.get(topic_attributes::DATA_PROTECTION).cloned();
        call.reply(&Output { data_protection_policy: policy })
    }
}
