//! SNS's actions, served from the broker's topics.
//!
//! What the native topic has no use for, such as a display name, is kept as text in the
//! `attributes` of its settings and subscribers.

mod error;
mod listing;
mod message_attributes;
mod permissions;
mod publish;
mod subscription_attributes;
mod subscriptions;
mod tags;
mod topic_attributes;
mod topics;

use super::calls::OpenCall;
use super::service::Service;
use crate::sqs::iam::{Principal, arn_fields};
use crate::sqs::protocol::error::Result;
use crate::sqs::protocol::{Codec, Reply, RequestHead, SnsAction};
use crate::topic::Topic;
use crate::util::search::split_at_byte;
use error::{NOT_FOUND, invalid, missing};
use serde::Serialize;
use std::collections::BTreeMap;

type Attributes = BTreeMap<String, String>;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct AttributesOutput {
    attributes: Attributes,
}

/// A call that has passed any scripted fault.
pub(super) struct Call<'a> {
    pub(super) service: &'a Service,
    pub(super) request: &'a RequestHead<'a>,
    pub(super) codec: &'a Codec<'a>,
    pub(super) caller: &'a Principal,
}

/// Declares actions' inputs. Every member is optional. The one in parentheses is the topic's name,
/// its ARN or the ARN of one of its subscriptions.
macro_rules! inputs {
    ($($name:ident($($topic:ident)?) { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? })+) => {$(
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        pub(super) struct $name {
            $($topic: Option<String>,)?
            $($(#[$meta])* $field: Option<$type>,)*
        }

        impl $name {
            pub(super) fn topic(&self) -> Option<&str> {
                None$(.or(self.$topic.as_deref()))?
            }
        }
    )+};
}

use inputs;

/// Returns the name of the topic in a topic's or a subscription's ARN. Other text is unchanged.
pub(super) fn topic_in_arn(arn: &str) -> &str {
    arn_fields(arn)
        .map_or(arn, |[.., name]| split_at_byte(name, b':').map_or(name, |(name, _)| name))
}

pub(super) async fn run_action(
    call: Call<'_>,
    action: SnsAction,
    record: &mut OpenCall<'_>,
    met_fault: &mut bool,
) -> Result<Reply> {
    let service = call.service;
    service.usage.lock().count_call(action);
    macro_rules! route {
        ($($module:ident::$action:ident,)+) => {
            match action {$(
                SnsAction::$action => {
                    let input: $module::$action = call.codec.input()?;
                    record.set_queue(input.topic().map(topic_in_arn));
                    let fault = service.faults.before_call(&record.call, service.broker.clock(), met_fault);
                    fault.await.map_err(error::from_sqs)?;
                    input.run(&call)
                }
            )+}
        };
    }
    let reply = route! {
        permissions::AddPermission,
        permissions::RemovePermission,
        publish::Publish,
        publish::PublishBatch,
        subscriptions::ConfirmSubscription,
        subscriptions::GetSubscriptionAttributes,
        subscriptions::ListSubscriptions,
        subscriptions::ListSubscriptionsByTopic,
        subscriptions::SetSubscriptionAttributes,
        subscriptions::Subscribe,
        subscriptions::Unsubscribe,
        tags::ListTagsForResource,
        tags::TagResource,
        tags::UntagResource,
        topics::CreateTopic,
        topics::DeleteTopic,
        topics::GetDataProtectionPolicy,
        topics::GetTopicAttributes,
        topics::ListTopics,
        topics::PutDataProtectionPolicy,
        topics::SetTopicAttributes,
    }
    .map_err(error::from_sqs)?;
    let registry = service.broker.registry();
    match (&registry.store, action) {
        (Some(store), SnsAction::Publish | SnsAction::PublishBatch) => {
            store.commit_send_async().await?
        }
        _ => registry.commit()?,
    }
    Ok(reply)
}

impl Call<'_> {
    fn reply(&self, output: &impl Serialize) -> Result<Reply> {
        Ok(self.codec.reply(output))
    }

    fn arn(&self, topic: &str) -> String {
        self.service.address.topic_arn(topic)
    }

    /// Checks the ARN in `parameter`, and returns what follows its account. That is `None` if the
    /// account is not this one.
    fn resource<'a>(&self, parameter: &str, arn: Option<&'a str>) -> Result<Option<&'a str>> {
        let arn = arn.ok_or_else(|| missing(parameter))?;
        let Some([scheme, partition, service, region, account, resource]) = arn_fields(arn) else {
            let count = arn.split(':').count();
            let reason = format!("An ARN must have at least 6 elements, not {count}");
            return Err(invalid(parameter).because(reason));
        };
        let address = &self.service.address;
        if [scheme, partition, service, region]
            != ["arn", address.partition(), "sns", &address.region]
        {
            return Err(invalid(parameter));
        }
        Ok((account == address.account).then_some(resource))
    }

    fn find_topic(&self, parameter: &str, arn: Option<&str>) -> Result<Option<Topic>> {
        Ok(self.resource(parameter, arn)?.and_then(|name| self.service.broker.get_topic(name)))
    }

    fn topic(&self, arn: Option<&str>) -> Result<Topic> {
        self.find_topic("TopicArn", arn)?.ok_or_else(|| NOT_FOUND.with("Topic does not exist"))
    }
}
