//! The queue attributes that a worker needs.

use super::connection::Connection;
use crate::error::Result;
use crate::sqs::protocol::action::Action;
use crate::sqs::protocol::redrive::RedriveFields;
use aws_sdk_sqs::types::QueueAttributeName as Name;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) struct RemoteAttributes {
    pub(super) visibility_timeout: Duration,
    pub(super) redrive: Option<Redrive>,
}

/// A queue's `RedrivePolicy`.
pub(super) struct Redrive {
    pub(super) max_receives: u32,
    /// The dead-letter queue.
    pub(super) target: Arc<Connection>,
}

impl Connection {
    pub(super) async fn attributes(&self) -> Result<RemoteAttributes> {
        let values =
            self.get_attributes(vec![Name::VisibilityTimeout, Name::RedrivePolicy]).await?;
        let seconds = values.get(&Name::VisibilityTimeout).and_then(|text| text.parse().ok());
        Ok(RemoteAttributes {
            visibility_timeout: Duration::from_secs(seconds.unwrap_or(0)),
            redrive: values.get(&Name::RedrivePolicy).and_then(|text| self.parse_redrive(text)),
        })
    }

    /// The approximate number of visible messages.
    pub(super) async fn backlog(&self) -> Result<usize> {
        let values = self.get_attributes(vec![Name::ApproximateNumberOfMessages]).await?;
        let count = values.get(&Name::ApproximateNumberOfMessages);
        Ok(count.and_then(|text| text.parse().ok()).unwrap_or(0))
    }

    async fn get_attributes(&self, names: Vec<Name>) -> Result<HashMap<Name, String>> {
        let request = self.client.get_queue_attributes().queue_url(&self.url);
        let request = request.set_attribute_names(Some(names)).send();
        let response = self.call(Action::GetQueueAttributes, Duration::ZERO, request).await?;
        Ok(response.attributes.unwrap_or_default())
    }

    /// Unlike the server, the client checks no ranges and ignores unknown members.
    fn parse_redrive(&self, policy: &str) -> Option<Redrive> {
        let policy = RedriveFields::parse(policy).ok()?;
        let max_receives = policy.count.trim().parse().ok()?;
        let name = policy.target_arn.rsplit(':').next()?;
        // A dead-letter queue is in the same account and region as its source, so their URLs
        // differ only in the name. `GetQueueUrl` would need a further permission, and without it
        // reports that the queue does not exist.
        let path = self.url.split(['?', '#']).next()?.trim_end_matches('/');
        let url = format!("{}{name}", path.strip_suffix(&self.name)?);
        Some(Redrive { max_receives, target: Arc::new(Connection::new(self.client.clone(), &url)) })
    }
}
