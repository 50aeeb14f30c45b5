//! The JSON document in which SNS delivers a message.

use crate::error::{Error, Result};
use crate::message::{Attribute, Message, MessageId};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::SystemTime;

/// The origin of an envelope's URLs. The `.invalid` domain is reserved, so it never resolves.
const ORIGIN: &str = "https://sns.inqueue.invalid";

/// The fields of an envelope other than the message.
pub(super) struct EnvelopeHeader<'a> {
    pub(super) topic_arn: &'a str,
    pub(super) id: MessageId,
    /// The sequence number, on a FIFO topic.
    pub(super) sequence: Option<u128>,
    pub(super) subject: Option<&'a str>,
    pub(super) time: SystemTime,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope<'a> {
    r#type: &'a str,
    message_id: MessageId,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
    topic_arn: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    message: &'a str,
    timestamp: String,
    #[serde(flatten)]
    signature: Option<Signature>,
    #[serde(rename = "UnsubscribeURL")]
    unsubscribe_url: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    message_attributes: BTreeMap<&'a str, EnvelopeAttribute<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Signature {
    signature_version: &'static str,
    signature: String,
    #[serde(rename = "SigningCertURL")]
    signing_cert_url: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct EnvelopeAttribute<'a> {
    r#type: &'a str,
    value: Cow<'a, str>,
}

impl<'a> EnvelopeAttribute<'a> {
    fn of(attribute: &'a Attribute) -> Self {
        let encoded = || BASE64_STANDARD.encode(attribute.as_bytes()).into();
        let value = attribute.as_str().map_or_else(encoded, Cow::from);
        Self { r#type: attribute.data_type(), value }
    }
}

/// Returns a new message whose body is the envelope of `message`. It has no attributes itself.
pub(super) fn wrap(message: &Message, header: &EnvelopeHeader<'_>) -> Result<Message> {
    let EnvelopeHeader { topic_arn, id, sequence, subject, time } = *header;
    let signature = || Signature {
        signature_version: "1",
        signature: BASE64_STANDARD.encode("unsigned"),
        signing_cert_url: format!("{ORIGIN}/unsigned.pem"),
    };
    let envelope = Envelope {
        r#type: "Notification",
        message_id: id,
        sequence_number: sequence.map(|number| number.to_string()),
        topic_arn,
        subject,
        message: str::from_utf8(message.body()).map_err(Error::NotText)?,
        timestamp: humantime::format_rfc3339_millis(time).to_string(),
        signature: sequence.is_none().then(signature),
        unsubscribe_url: format!("{ORIGIN}/?Action=Unsubscribe&SubscriptionArn={topic_arn}"),
        message_attributes: message
            .attributes()
            .map(|(name, it)| (name, EnvelopeAttribute::of(it)))
            .collect(),
    };
    let mut outer = message.clone();
    outer.stored.body = serde_json::to_vec(&envelope).map_err(Error::Json)?.into();
    outer.stored.metadata.clear_attributes();
    outer.stored.metadata.forget_payload();
    Ok(outer)
}
