//! A service with an SNS client, and shorthands for setting it up.

use aws_sdk_sns::Client;
use aws_sdk_sns::error::ProvideErrorMetadata;
use aws_sdk_sns::operation::publish::builders::PublishFluentBuilder;
use aws_sdk_sns::types::MessageAttributeValue;
pub use inqueue::sqs::Sqs;
pub use serde_json::{Value, json};
use std::collections::HashMap;
use std::fmt::Debug;

pub const ARN: &str = "arn:aws:sns:us-east-1:123456789012";

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

pub const RAW: (&str, &str) = ("RawMessageDelivery", "true");
pub const FIFO: (&str, &str) = ("FifoTopic", "true");

pub struct Rig {
    pub sqs: Sqs,
    pub sns: Client,
}

pub fn map(pairs: Pairs<'_>) -> Option<HashMap<String, String>> {
    Some(pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect())
}

impl Rig {
    /// A service that does not check queues' policies.
    pub fn new() -> Self {
        Self::of(Sqs::builder().check_topic_policies(false).build().unwrap())
    }

    pub fn of(sqs: Sqs) -> Self {
        Self { sns: Client::new(&sqs.sdk_config()), sqs }
    }

    pub async fn topic(&self, name: &str, attributes: Pairs<'_>) -> String {
        let create = self.sns.create_topic().name(name).set_attributes(map(attributes));
        create.send().await.unwrap().topic_arn.unwrap()
    }

    /// Creates a queue if need be, subscribes it, and returns the subscription's ARN.
    pub async fn subscribe(&self, topic: &str, queue: &str, attributes: Pairs<'_>) -> String {
        if self.sqs.broker().get(queue).is_none() {
            let is_fifo = queue.ends_with(".fifo").then_some(("FifoQueue", "true"));
            self.sqs.create_queue(queue, is_fifo).unwrap();
        }
        let subscribe = self.sns.subscribe().topic_arn(topic).protocol("sqs");
        let subscribe =
            subscribe.endpoint(self.sqs.queue_arn(queue)).set_attributes(map(attributes));
        subscribe.send().await.unwrap().subscription_arn.unwrap()
    }

    pub fn publish(&self, topic: &str, message: &str) -> PublishFluentBuilder {
        self.sns.publish().topic_arn(topic).message(message)
    }

    pub fn bodies(&self, queue: &str) -> Vec<String> {
        self.sqs.sent(queue).iter().map(|message| message.text().unwrap().into()).collect()
    }
}

pub fn attribute(data_type: &str, value: &str) -> MessageAttributeValue {
    MessageAttributeValue::builder().data_type(data_type).string_value(value).build().unwrap()
}

pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Returns a refusal as `code: message`.
#[track_caller]
pub fn error(outcome: Result<impl Debug, impl ProvideErrorMetadata + Debug>) -> String {
    let error = outcome.unwrap_err();
    format!("{}: {}", error.code().unwrap_or_else(|| panic!("{error:?}")), error.message().unwrap())
}

pub fn invalid(problem: &str) -> String {
    format!("InvalidParameter: Invalid parameter: {problem}")
}
