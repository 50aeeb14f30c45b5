//! Reading and setting a queue's attributes.

use crate::sqs::call::{Call, queue_inputs};
use crate::sqs::error::{Result, required};
use crate::sqs::json::Members;
use crate::sqs::record::{Record, since_epoch};
use crate::sqs::settings::{Setting, Settings, unknown_attribute};
use crate::sqs::wire::Reply;
use std::collections::BTreeMap;

queue_inputs! {
    GetQueueAttributes { attribute_names: Vec<String> }
    SetQueueAttributes { attributes: BTreeMap<String, String> }
}

impl GetQueueAttributes {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let (stats, created) = (queue.stats(), queue.created_at());
        let modified = Record::of(queue).modified_at.unwrap_or(created);
        let facts = [
            ("QueueArn", call.service.address.arn(queue.name())),
            ("ApproximateNumberOfMessages", stats.visible.to_string()),
            ("ApproximateNumberOfMessagesNotVisible", stats.in_flight.to_string()),
            ("ApproximateNumberOfMessagesDelayed", stats.delayed.to_string()),
            ("CreatedTimestamp", since_epoch(created).as_secs().to_string()),
            ("LastModifiedTimestamp", since_epoch(modified).as_secs().to_string()),
        ];

        let names = self.attribute_names.unwrap_or_default();
        let is_known = |name: &str| {
            name == "All"
                || Setting::from_name(name).is_some()
                || facts.iter().any(|&(fact, _)| fact == name)
        };
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            return Err(unknown_attribute(name));
        }

        let settings = Settings::of(call.service, queue);
        let shown = Setting::ALL.iter().filter(|&&setting| settings.shows(setting));
        let values = shown.filter_map(|&setting| Some((setting.name(), settings.get(setting)?)));
        let is_wanted = |name: &str| names.iter().any(|wanted| wanted == name || wanted == "All");
        let attributes: Members<_, _> =
            facts.into_iter().chain(values).filter(|(name, _)| is_wanted(name)).collect();
        Ok(Reply::collection("Attributes", &attributes, attributes.is_empty()))
    }
}

impl SetQueueAttributes {
    pub(in crate::sqs) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let queue = call.queue()?;
        let attributes = required(self.attributes.filter(|map| !map.is_empty()), "Attributes")?;
        let _alone = call.service.account().administer();
        let mut settings = Settings::of(call.service, queue);
        settings.apply(&attributes)?;
        settings.update(queue)?;
        Ok(Reply::NOTHING)
    }
}
