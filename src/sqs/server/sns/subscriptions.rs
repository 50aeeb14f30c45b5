//! Subscribing, and describing and listing subscriptions.
//!
//! An endpoint other than one of the broker's queues is only stored. Nothing connects to it.

use super::error::{
    AttributeError, FILTER_POLICY_LIMIT, INVALID_PARAMETER, NOT_FOUND, invalid, null_member,
};
use super::listing::{Page, Position};
use super::subscription_attributes::{
    self as attributes, AUTHENTICATED, PENDING, address, is_arn, is_pending,
};
use super::{Attributes, AttributesOutput, Call, inputs};
use crate::config::Kind;
use crate::sqs::protocol::error::{ApiError, Result};
use crate::sqs::protocol::{QueueArn, Reply};
use crate::topic::state::{Options, Subscriber, Target, TopicInner};
use crate::util::text::excerpt;
use serde::Serialize;
use std::sync::Arc;
use uuid::Uuid;

const MAX_POLICIES_PER_TOPIC: usize = 200;

inputs! {
    Subscribe(topic_arn) {
        protocol: String,
        endpoint: String,
        attributes: Attributes,
        return_subscription_arn: bool,
    }
    ConfirmSubscription(topic_arn) { token: String, authenticate_on_unsubscribe: String }
    Unsubscribe(subscription_arn) {}
    GetSubscriptionAttributes(subscription_arn) {}
    SetSubscriptionAttributes(subscription_arn) { attribute_name: String, attribute_value: String }
    ListSubscriptions() { next_token: String }
    ListSubscriptionsByTopic(topic_arn) { next_token: String }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct SubscriptionArn {
    subscription_arn: String,
}

impl Subscribe {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = call.topic(self.topic())?.inner;
        let protocol = self.protocol.ok_or_else(|| null_member("protocol"))?;
        let (endpoint, requested) =
            (self.endpoint.unwrap_or_default(), self.attributes.unwrap_or_default());
        let (target, options) = new_subscriber(call, topic.kind, &protocol, &endpoint)?;
        let with_requested = |options| attributes::set_all(call, options, &endpoint, &requested);
        if protocol == "firehose" && !requested.contains_key("SubscriptionRoleArn") {
            let reason = "SubscriptionRoleArn is required for the firehose protocol";
            return Err(invalid("Attributes").because(reason));
        }

        let mut subscribers = topic.edit_subscribers()?;
        let wanted = (&*protocol, endpoint.clone());
        let is_wanted = |it: &&Subscriber| address(call, it) == wanted && is_addressable(call, it);
        let subscriber = match subscribers.iter().find(is_wanted) {
            Some(existing) => {
                let options =
                    with_requested(existing.options.clone()).map_err(AttributeError::on_create)?;
                if attributes::effective(&options) != attributes::effective(&existing.options) {
                    let reason = "Subscription already exists with different attributes";
                    return Err(invalid("Attributes").because(reason));
                }
                existing
            }
            None => {
                let options = with_requested(options).map_err(AttributeError::on_create)?;
                check_policy_quota(call, &subscribers, &Options::default(), &options)?;
                subscribers.add(target, options)
            }
        };
        let mut subscription_arn = attributes::arn(call, &topic, subscriber);
        if is_pending(subscriber) {
            call.service.calls.note(format!(
                "The subscription of {} to {} is pending. Its confirmation token is {}.",
                excerpt(&endpoint),
                topic.name,
                subscriber.id.simple()
            ));
            if self.return_subscription_arn != Some(true) {
                subscription_arn = "pending confirmation".into();
            }
        }
        call.reply(&SubscriptionArn { subscription_arn })
    }
}

/// Returns false for a native subscription whose queue is not the one that its name now refers to.
fn is_addressable(call: &Call<'_>, subscriber: &Subscriber) -> bool {
    let Target::Queue(queue) = &subscriber.target else { return true };
    call.service.broker.get(queue.name()).as_ref() == Some(queue)
}

/// Checks an endpoint, and returns its target with the default options.
fn new_subscriber(
    call: &Call<'_>,
    kind: Kind,
    protocol: &str,
    endpoint: &str,
) -> Result<(Target, Options)> {
    let require =
        |is_valid: bool, problem: &str| is_valid.then_some(()).ok_or_else(|| invalid(problem));
    let account = &call.service.address.account;
    let (is_valid, is_pending) = match protocol {
        "sqs" => {
            require(QueueArn::parse(endpoint).is_some(), "SQS endpoint ARN")?;
            require(
                kind == Kind::Fifo || !endpoint.ends_with(".fifo"),
                "Invalid parameter: Endpoint Reason: FIFO SQS Queues can not be subscribed to \
                 standard SNS topics",
            )?;
            (true, endpoint.split(':').nth(4) != Some(account))
        }
        "sms" => (is_phone_number(endpoint), false),
        "http" | "https" => {
            let rest = endpoint.strip_prefix(protocol).and_then(|it| it.strip_prefix("://"));
            (rest.is_some_and(|rest| !rest.is_empty()), true)
        }
        "email" | "email-json" => {
            (endpoint.split_once('@').is_some_and(|(a, b)| !a.is_empty() && !b.is_empty()), true)
        }
        "lambda" | "application" | "firehose" => (is_arn(endpoint), false),
        _ => {
            let protocol = excerpt(protocol);
            return Err(invalid(format_args!(
                "Amazon SNS does not support this protocol string: {protocol}"
            )));
        }
    };
    require(
        kind == Kind::Standard || protocol == "sqs",
        &format!("Invalid protocol type: {protocol}"),
    )?;
    if !is_valid && protocol == "sms" {
        return Err(INVALID_PARAMETER.with(format!("Invalid SMS endpoint: {}", excerpt(endpoint))));
    }
    require(is_valid, "Endpoint")?;

    let mut stored = vec![("SubscriptionPrincipal", call.caller.arn())];
    let queue = call.service.address.queue_in_arn(endpoint).filter(|_| protocol == "sqs");
    if queue.is_none() {
        stored.extend([("Protocol", protocol), ("Endpoint", endpoint)]);
    }
    if is_pending {
        stored.extend([(PENDING, "true"), (AUTHENTICATED, "false")]);
    }
    let mut options = Options::default();
    options.enveloped = true;
    options.attributes.extend(stored.into_iter().map(|(name, value)| (name.into(), value.into())));
    Ok((queue.map_or(Target::External, |name| Target::Named(name.into())), options))
}

fn is_phone_number(text: &str) -> bool {
    let mut groups = text.strip_prefix('+').unwrap_or(text).split(['-', '.', '/']);
    groups.all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Checks that a subscriber's change from `old` to `new` options leaves the topic within its quota.
fn check_policy_quota(
    call: &Call<'_>,
    all: &[Subscriber],
    old: &Options,
    new: &Options,
) -> Result<()> {
    let count = || all.iter().filter(|it| !it.options.policies.is_empty()).count();
    let adds_policy = old.policies.is_empty() && !new.policies.is_empty();
    if call.service.quotas && adds_policy && count() >= MAX_POLICIES_PER_TOPIC {
        return Err(FILTER_POLICY_LIMIT.with("A topic can have at most 200 filter policies."));
    }
    Ok(())
}

impl ConfirmSubscription {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        call.resource("Topic", self.topic()).map_err(|_| invalid("Topic"))?;
        let token = self.token.ok_or_else(|| null_member("token"))?;
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(INVALID_PARAMETER.with("Invalid token"));
        }
        let id = Uuid::try_parse(&token).map_err(|_| invalid("Token"))?;
        for topic in call.service.broker.topics() {
            let mut subscribers = topic.edit_subscribers()?;
            let Some(index) = subscribers.iter().position(|it| it.id == id) else { continue };
            let mut options = subscribers[index].options.clone();
            if options.attributes.remove(PENDING).is_some() {
                let flag = self.authenticate_on_unsubscribe.unwrap_or_default();
                let is_authenticated = flag.eq_ignore_ascii_case("true");
                options.attributes.insert(AUTHENTICATED.into(), is_authenticated.to_string());
                subscribers.replace(index, options);
            }
            let subscription_arn = attributes::arn(call, &topic, &subscribers[index]);
            return call.reply(&SubscriptionArn { subscription_arn });
        }
        Err(invalid("Token"))
    }
}

/// Returns the topic and the id in a subscription's ARN, unless no such subscription can exist.
fn locate(call: &Call<'_>, arn: Option<&str>) -> Result<Option<(Arc<TopicInner>, Uuid)>> {
    let Some(resource) = call.resource("SubscriptionArn", arn)? else { return Ok(None) };
    let (topic, id) = resource.split_once(':').ok_or_else(|| invalid("SubscriptionId"))?;
    Ok(call.service.broker.get_topic(topic).map(|it| it.inner).zip(Uuid::try_parse(id).ok()))
}

fn not_found() -> ApiError {
    NOT_FOUND.with("Subscription does not exist")
}

impl Unsubscribe {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let Some((topic, id)) = locate(call, self.topic())? else { return Ok(Reply::EMPTY) };
        let mut subscribers = topic.edit_subscribers()?;
        let index = subscribers.iter().position(|it| it.id == id);
        if index.is_some_and(|index| is_pending(&subscribers[index])) {
            let reason = "Cannot unsubscribe a subscription that is pending confirmation";
            return Err(invalid("SubscriptionArn").because(reason));
        }
        let removed = index.map(|index| subscribers.remove(index));
        drop((subscribers, removed));
        Ok(Reply::EMPTY)
    }
}

impl GetSubscriptionAttributes {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (topic, id) = locate(call, self.topic())?.ok_or_else(not_found)?;
        let subscribers = topic.subscribers.read();
        let subscriber = subscribers.iter().find(|it| it.id == id).ok_or_else(not_found)?;
        call.reply(&AttributesOutput { attributes: attributes::get(call, &topic, subscriber) })
    }
}

impl SetSubscriptionAttributes {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let (topic, id) = locate(call, self.topic())?.ok_or_else(not_found)?;
        let name = self.attribute_name.ok_or_else(|| null_member("attributeName"))?;
        let mut subscribers = topic.edit_subscribers()?;
        let index = subscribers.iter().position(|it| it.id == id).ok_or_else(not_found)?;
        let subscriber = &subscribers[index];
        let (mut options, (_, endpoint)) = (subscriber.options.clone(), address(call, subscriber));
        attributes::set(call, &mut options, &endpoint, &name, self.attribute_value.as_deref())
            .map_err(AttributeError::on_set)?;
        check_policy_quota(call, &subscribers, &subscriber.options, &options)?;
        subscribers.replace(index, options);
        Ok(Reply::EMPTY)
    }
}

impl ListSubscriptions {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        list(call, &call.service.broker.topics(), self.next_token.as_deref())
    }
}

impl ListSubscriptionsByTopic {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        list(call, &[call.topic(self.topic())?.inner], self.next_token.as_deref())
    }
}

fn list(call: &Call<'_>, topics: &[Arc<TopicInner>], token: Option<&str>) -> Result<Reply> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Output<'a> {
        subscriptions: Vec<Listed<'a>>,
        next_token: Option<String>,
    }

    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Listed<'a> {
        subscription_arn: String,
        owner: &'a str,
        protocol: String,
        endpoint: String,
        topic_arn: String,
    }

    let mut page = Page::new(token)?;
    for topic in topics {
        for subscriber in topic.subscribers.read().iter() {
            page.offer(Position(topic.number, subscriber.number), || {
                let (protocol, endpoint) = address(call, subscriber);
                Listed {
                    subscription_arn: match is_pending(subscriber) {
                        true => PENDING.into(),
                        false => attributes::arn(call, topic, subscriber),
                    },
                    owner: &call.service.address.account,
                    protocol: protocol.into(),
                    endpoint,
                    topic_arn: call.arn(&topic.name),
                }
            });
        }
    }
    call.reply(&Output { subscriptions: page.items, next_token: page.next_token })
}
