//! What a worker needs to know of a remote queue's attributes.

use super::connection::Connection;
use crate::error::Result;
use crate::sqs::action::Action;
use aws_sdk_sqs::types::QueueAttributeName as Name;
use serde_json::Value;
use std::collections::HashMap;
use std::time::Duration;

pub(super) struct Terms {
    pub(super) visibility_timeout: Duration,
    pub(super) dead_letters: Option<DeadLetters>,
}

pub(super) struct DeadLetters {
    pub(super) max_receives: u32,
    pub(super) account: String,
    pub(super) name: String,
}

impl Connection {
    pub(super) async fn terms(&self) -> Result<Terms> {
        let attributes =
            self.attributes(vec![Name::VisibilityTimeout, Name::RedrivePolicy]).await?;
        let seconds = attributes.get(&Name::VisibilityTimeout).and_then(|text| text.parse().ok());
        Ok(Terms {
            visibility_timeout: Duration::from_secs(seconds.unwrap_or(0)),
            dead_letters: attributes.get(&Name::RedrivePolicy).and_then(|text| dead_letters(text)),
        })
    }

    pub(super) async fn backlog(&self) -> Result<usize> {
        let attributes = self.attributes(vec![Name::ApproximateNumberOfMessages]).await?;
        let count = attributes.get(&Name::ApproximateNumberOfMessages);
        Ok(count.and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    async fn attributes(&self, names: Vec<Name>) -> Result<HashMap<Name, String>> {
        let request = self.client.get_queue_attributes().queue_url(&self.url);
        let request = request.set_attribute_names(Some(names)).send();
        let answer = self.call(Action::GetQueueAttributes, Duration::ZERO, request).await?;
        Ok(answer.attributes.unwrap_or_default())
    }
}

fn dead_letters(redrive_policy: &str) -> Option<DeadLetters> {
    let policy: Value = serde_json::from_str(redrive_policy).ok()?;
    let max_receives = match &policy["maxReceiveCount"] {
        Value::String(text) => text.trim().parse().ok()?,
        number => number.as_u64()?.try_into().ok()?,
    };
    // From the end, so that any partition will do.
    let mut arn = policy["deadLetterTargetArn"].as_str()?.rsplit(':');
    Some(DeadLetters { max_receives, name: arn.next()?.into(), account: arn.next()?.into() })
}
