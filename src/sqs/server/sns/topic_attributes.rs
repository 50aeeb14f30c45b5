//! A topic's attributes: their defaults, and the values that they accept.

use super::error::{AttributeError, invalid, parse_bool, parse_object, refuse};
use super::{Attributes, Call, permissions, subscription_attributes};
use crate::config::{Dedup, DedupScope, Kind};
use crate::sqs::protocol::error::ApiError;
use crate::topic::state::{Settings, TopicInner};
use crate::util::text::{excerpt, minify_json};
use serde_json::{Map, Value};

/// It is kept with the attributes, but has actions of its own.
pub(super) const DATA_PROTECTION: &str = "DataProtectionPolicy";

const MAX_DATA_PROTECTION_POLICY: usize = 30_720;

/// The defaults of attributes that are listed only once they have been set.
const HIDDEN_DEFAULTS: [(&str, &str); 4] = [
    ("FifoThroughputScope", "Topic"),
    ("MaximumMessageSize", "262144"),
    ("SignatureVersion", "1"),
    ("TracingConfig", "PassThrough"),
];

const DEFAULT_DELIVERY_POLICY: &str = concat!(
    r#"{"http":{"defaultHealthyRetryPolicy":{"minDelayTarget":20,"maxDelayTarget":20,"#,
    r#""numRetries":3,"numMaxDelayRetries":0,"numNoDelayRetries":0,"numMinDelayRetries":0,"#,
    r#""backoffFunction":"linear"},"disableSubscriptionOverrides":false,"#,
    r#""defaultRequestPolicy":{"headerContentType":"text/plain; charset=UTF-8"}}}"#,
);

/// Returns an attribute's value or its hidden default, or else an empty string.
pub(super) fn value<'s>(settings: &'s Settings, name: &str) -> &'s str {
    let default = || HIDDEN_DEFAULTS.iter().find(|(known, _)| *known == name).map(|it| it.1);
    settings.attributes.get(name).map(String::as_str).or_else(default).unwrap_or_default()
}

/// Returns what `GetTopicAttributes` lists.
pub(super) fn get(call: &Call<'_>, topic: &TopicInner) -> Attributes {
    let subscribers = topic.subscribers.read();
    let pending = subscribers.iter().filter(|it| subscription_attributes::is_pending(it)).count();
    let counts = [
        ("SubscriptionsConfirmed", subscribers.len() - pending),
        ("SubscriptionsPending", pending),
        ("SubscriptionsDeleted", 0),
    ];
    let mut attributes = listed(call, topic, &topic.settings.read());
    attributes.extend(counts.map(|(name, count)| (name.into(), count.to_string())));
    attributes
}

/// Returns the attributes with every default filled in, so that two sets can be compared.
pub(super) fn effective(call: &Call<'_>, topic: &TopicInner, settings: &Settings) -> Attributes {
    let defaults = HIDDEN_DEFAULTS.map(|(name, value)| (name.into(), value.into()));
    defaults.into_iter().chain(listed(call, topic, settings)).collect()
}

fn listed(call: &Call<'_>, topic: &TopicInner, settings: &Settings) -> Attributes {
    let mut computed = vec![
        ("TopicArn", call.arn(&topic.name)),
        ("Owner", call.service.address.account.clone()),
        ("DisplayName", value(settings, "DisplayName").into()),
        ("Policy", permissions::policy(call, topic, settings)),
        ("EffectiveDeliveryPolicy", effective_delivery_policy(value(settings, "DeliveryPolicy"))),
    ];
    if topic.kind == Kind::Fifo {
        let by_content = settings.dedup == Dedup::ByContent;
        computed.push(("FifoTopic", true.to_string()));
        computed.push(("ContentBasedDeduplication", by_content.to_string()));
    }
    let mut attributes = settings.attributes.clone();
    attributes.remove(DATA_PROTECTION);
    attributes.extend(computed.into_iter().map(|(name, value)| (name.into(), value)));
    attributes
}

/// Sets an attribute. An empty value removes those that are optional.
pub(super) fn set(
    settings: &mut Settings,
    kind: Kind,
    name: &str,
    value: &str,
) -> Result<(), AttributeError> {
    let (is_fifo, quoted) = (kind == Kind::Fifo, excerpt(value));
    let is_in =
        |range: std::ops::RangeInclusive<u32>| value.parse().is_ok_and(|it| range.contains(&it));
    let mut stored = value.to_owned();
    match feedback_setting(name).unwrap_or(name) {
        "DisplayName" if value.chars().count() > 100 => return refuse("DisplayName"),
        "Policy" if permissions::has_statement(value) => stored = minify_json(value),
        "Policy" => return refuse("Policy Error: null"),
        "SignatureVersion" if !matches!(value, "1" | "2") => {
            return refuse(format_args!("{name}: Invalid value '[{quoted}]'. Must be 1 or 2."));
        }
        "TracingConfig" if !matches!(value, "PassThrough" | "Active") => {
            return refuse(format_args!("Invalid tracing config value: {quoted}"));
        }
        "MaximumMessageSize" if !is_in(1024..=1 << 20) => {
            return refuse(format_args!(
                "{name}: {quoted} is not an integer between 1024 and 1048576 bytes"
            ));
        }
        "*SampleRate" if !is_in(0..=100) => {
            return refuse(format_args!(
                "{name}: {quoted} value provided is not an integer between 0-100"
            ));
        }
        "DeliveryPolicy" if !value.is_empty() => stored = normalize_delivery_policy(value)?,
        "ArchivePolicy" if is_fifo => {
            if !value.is_empty() {
                parse_object(name, value)?;
            }
        }
        "ContentBasedDeduplication" if is_fifo => {
            settings.dedup = if parse_bool(name, value)? { Dedup::ByContent } else { Dedup::ById };
            return Ok(());
        }
        "FifoThroughputScope" if is_fifo => match (value, settings.dedup_scope) {
            ("MessageGroup", _) => settings.dedup_scope = DedupScope::Group,
            ("Topic", DedupScope::Queue) => {}
            ("Topic", _) => return refuse(format_args!("{name}: cannot be changed back to Topic")),
            _ => {
                return refuse(format_args!(
                    "{name}: Invalid value [{quoted}]. Must be Topic or MessageGroup."
                ));
            }
        },
        "DisplayName" | "SignatureVersion" | "TracingConfig" | "MaximumMessageSize"
        | "DeliveryPolicy" | "KmsMasterKeyId" => {}
        _ if feedback_setting(name).is_some() => {}
        _ => return Err(AttributeError::Unknown(name.into())),
    }
    store(&mut settings.attributes, name, stored);
    Ok(())
}

/// Sets an entry, or removes it if `value` is empty.
pub(super) fn store(attributes: &mut Attributes, name: &str, value: String) {
    match value.is_empty() {
        true => attributes.remove(name),
        false => attributes.insert(name.into(), value),
    };
}

/// Classifies the attributes that configure delivery logging, which exist for each protocol.
fn feedback_setting(name: &str) -> Option<&'static str> {
    let protocols = ["HTTP", "SQS", "Lambda", "Firehose", "Application"];
    match protocols.into_iter().find_map(|protocol| name.strip_prefix(protocol))? {
        "SuccessFeedbackSampleRate" => Some("*SampleRate"),
        "SuccessFeedbackRoleArn" | "FailureFeedbackRoleArn" => Some("*RoleArn"),
        _ => None,
    }
}

pub(super) fn set_data_protection(settings: &mut Settings, policy: String) -> Result<(), ApiError> {
    if policy.chars().count() > MAX_DATA_PROTECTION_POLICY {
        return Err(invalid(DATA_PROTECTION).because("The policy is over 30720 characters"));
    }
    if !policy.is_empty() {
        parse_object(DATA_PROTECTION, &policy).map_err(AttributeError::on_set)?;
    }
    store(&mut settings.attributes, DATA_PROTECTION, policy);
    Ok(())
}

fn normalize_delivery_policy(json: &str) -> Result<String, AttributeError> {
    let mut policy = Map::new();
    overlay(&mut policy, parse_object("DeliveryPolicy", json)?);
    if let Some(Value::Object(http)) = policy.get_mut("http") {
        http.entry("disableSubscriptionOverrides").or_insert(false.into());
    }
    Ok(Value::from(policy).to_string())
}

fn effective_delivery_policy(own: &str) -> String {
    let (Ok(mut policy), Ok(own)) =
        (serde_json::from_str(DEFAULT_DELIVERY_POLICY), serde_json::from_str(own))
    else {
        return DEFAULT_DELIVERY_POLICY.into();
    };
    overlay(&mut policy, own);
    Value::from(policy).to_string()
}

/// Copies every member of `top` that is not null into `base`, at any depth.
fn overlay(base: &mut Map<String, Value>, top: Map<String, Value>) {
    for (key, value) in top.into_iter().filter(|(_, value)| !value.is_null()) {
        match (base.entry(key).or_insert_with(|| Map::new().into()), value) {
            (Value::Object(base), Value::Object(top)) => overlay(base, top),
            (base, value) => *base = value,
        }
    }
}
