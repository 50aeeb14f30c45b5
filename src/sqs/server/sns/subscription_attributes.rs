//! A subscription's attributes: their defaults, and the values that they accept.

use super::error::{AttributeError, parse_bool, parse_object, refuse};
use super::topic_attributes::store;
use super::{Attributes, Call};
use crate::sqs::protocol::QueueArn;
use crate::topic::filter::{FilterPolicy, Scope};
use crate::topic::state::{Options, Subscriber, Target, TopicInner};
use crate::util::text::excerpt;

pub(super) const PENDING: &str = "PendingConfirmation";
pub(super) const AUTHENTICATED: &str = "ConfirmationWasAuthenticated";
const SCOPE: &str = "FilterPolicyScope";

fn stored<'o>(options: &'o Options, name: &str) -> Option<&'o str> {
    options.attributes.get(name).map(String::as_str)
}

pub(super) fn is_pending(subscriber: &Subscriber) -> bool {
    stored(&subscriber.options, PENDING).is_some()
}

/// Returns the protocol and the endpoint. A native subscription has those of its queue.
pub(super) fn address<'s>(call: &Call<'_>, subscriber: &'s Subscriber) -> (&'s str, String) {
    let endpoint = match &subscriber.target {
        Target::Queue(queue) => call.service.address.arn(queue.name()),
        Target::Named(name) => call.service.address.arn(name),
        Target::External => stored(&subscriber.options, "Endpoint").unwrap_or_default().into(),
    };
    (stored(&subscriber.options, "Protocol").unwrap_or("sqs"), endpoint)
}

pub(super) fn arn(call: &Call<'_>, topic: &TopicInner, subscriber: &Subscriber) -> String {
    format!("{}:{}", call.arn(&topic.name), subscriber.id)
}

/// Returns the scope of the filter policy, which is remembered while there is none.
fn scope(options: &Options) -> Scope {
    let remembered = || stored(options, SCOPE).and_then(parse_scope).unwrap_or_default();
    options.policies.first().map_or_else(remembered, |policy| policy.scope)
}

fn parse_scope(text: &str) -> Option<Scope> {
    [Scope::MessageAttributes, Scope::MessageBody].into_iter().find(|it| it.name() == text)
}

/// Returns the attributes that can be set, with their defaults, so that two sets can be compared.
pub(super) fn effective(options: &Options) -> Attributes {
    let mut attributes = options.attributes.clone();
    attributes.insert("RawMessageDelivery".into(), (!options.enveloped).to_string());
    attributes.insert(SCOPE.into(), scope(options).name().into());
    attributes.extend(options.policies.first().map(|it| ("FilterPolicy".into(), it.text.clone())));
    attributes
}

/// Returns what `GetSubscriptionAttributes` lists.
pub(super) fn get(call: &Call<'_>, topic: &TopicInner, subscriber: &Subscriber) -> Attributes {
    let (protocol, endpoint) = address(call, subscriber);
    let mut attributes = effective(&subscriber.options);
    if subscriber.options.policies.is_empty() {
        attributes.remove(SCOPE);
    }
    for (name, default) in [
        ("SubscriptionArn", arn(call, topic, subscriber)),
        ("TopicArn", call.arn(&topic.name)),
        ("Owner", call.service.address.account.clone()),
        ("Protocol", protocol.into()),
        ("Endpoint", endpoint),
        ("SubscriptionPrincipal", call.service.administrator.arn().into()),
        (PENDING, "false".into()),
        (AUTHENTICATED, "true".into()),
    ] {
        attributes.entry(name.into()).or_insert(default);
    }
    attributes
}

/// Sets several attributes. The scope goes first, since the policy is compiled for it.
pub(super) fn set_all(
    call: &Call<'_>,
    mut options: Options,
    endpoint: &str,
    attributes: &Attributes,
) -> Result<Options, AttributeError> {
    let (scope, others): (Vec<_>, Vec<_>) = attributes.iter().partition(|(name, _)| *name == SCOPE);
    for (name, value) in scope.into_iter().chain(others) {
        set(call, &mut options, endpoint, name, Some(value))?;
    }
    Ok(options)
}

pub(super) fn set(
    call: &Call<'_>,
    options: &mut Options,
    endpoint: &str,
    name: &str,
    value: Option<&str>,
) -> Result<(), AttributeError> {
    let text = value.unwrap_or_default();
    match name {
        "RawMessageDelivery" => {
            options.enveloped = !parse_bool(name, text)?;
            return Ok(());
        }
        "FilterPolicy" => {
            options.policies = Vec::from_iter(FilterPolicy::compile(text, scope(options))?);
            return Ok(());
        }
        SCOPE => {
            let Some(scope) = parse_scope(text) else {
                return refuse(format_args!(
                    "{name}: Invalid value [{}]. Please use either MessageBody or MessageAttributes",
                    excerpt(text)
                ));
            };
            let policy = options.policies.first().map_or("", |policy| &policy.text);
            options.policies = Vec::from_iter(FilterPolicy::compile(policy, scope)?);
        }
        "RedrivePolicy" => {
            let target = value.map(|policy| dead_letter_arn(policy, endpoint)).transpose()?;
            let queue = target.as_deref().and_then(|arn| call.service.address.queue_in_arn(arn));
            options.dead_letter_queue = queue.map(Into::into);
        }
        "DeliveryPolicy" | "ReplayPolicy" if !text.is_empty() => drop(parse_object(name, text)?),
        "DeliveryPolicy" | "ReplayPolicy" | "SubscriptionRoleArn" => {}
        _ => return Err(AttributeError::Unknown(name.into())),
    }
    store(&mut options.attributes, name, text.into());
    Ok(())
}

fn dead_letter_arn(policy: &str, endpoint: &str) -> Result<String, AttributeError> {
    const TARGET: &str = "deadLetterTargetArn";
    let fail = |problem: &str| refuse(format_args!("RedrivePolicy: {problem}"));
    if policy.is_empty() {
        return fail("missing required value");
    }
    let policy = parse_object("RedrivePolicy", policy)?;
    if let Some(key) = policy.keys().find(|key| *key != TARGET) {
        return fail(&format!("invalid JSON. Attribute {} is unknown.", excerpt(key)));
    }
    let arn = policy.get(TARGET).and_then(|arn| arn.as_str()).unwrap_or_default();
    if !is_arn(arn) {
        fail("deadLetterTargetArn is an invalid arn")
    } else if QueueArn::parse(arn).is_none() {
        fail("deadLetterTargetArn must be a SQS queue")
    } else if endpoint.ends_with(".fifo") && !arn.ends_with(".fifo") {
        fail("must use a FIFO queue as DLQ for a FIFO Subscription to a FIFO Topic.")
    } else {
        Ok(arn.into())
    }
}

pub(super) fn is_arn(text: &str) -> bool {
    text.starts_with("arn:") && text.split(':').count() >= 6
}
