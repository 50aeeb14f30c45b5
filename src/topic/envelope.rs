//! The JSON document in which SNS delivers a message, with SNS's order and spacing.

use crate::error::{Error, Result};
use crate::message::{Message, MessageId};
use crate::util::json::push_json_string;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use compact_str::ToCompactString;
use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::SystemTime;
use uuid::Uuid;

/// The origin of an envelope's URLs. The `.invalid` domain is reserved, so it never resolves.
const ORIGIN: &str = "https://sns.inqueue.invalid";

const CERTIFICATE_URL: &str =
    "https://sns.inqueue.invalid/SimpleNotificationService-00000000000000000000000000000000.pem";

/// A placeholder with the length of a real signature.
static SIGNATURE: LazyLock<String> =
    LazyLock::new(|| BASE64_STANDARD.encode("unsigned".repeat(32)));

/// The fields of an envelope other than the message.
pub(super) struct EnvelopeHeader<'a> {
    pub(super) topic_arn: &'a str,
    pub(super) id: MessageId,
    pub(super) sequence: Option<u128>,
    pub(super) subject: Option<&'a str>,
    pub(super) time: SystemTime,
    /// `None` on a FIFO topic, whose envelopes have no signature.
    pub(super) signature_version: Option<&'a str>,
}

/// An envelope that is encoded once for all subscribers.
pub(super) struct Envelope {
    json: Bytes,
    /// Where the topic's ARN ends in the `UnsubscribeURL`.
    arn_end: usize,
}

impl Envelope {
    pub(super) fn new(message: &Message, header: &EnvelopeHeader<'_>) -> Result<Self> {
        let EnvelopeHeader { topic_arn, id, sequence, subject, time, signature_version } = *header;
        let text = str::from_utf8(message.body()).map_err(Error::NotText)?;
        let (id, sequence) = (id.to_text(), sequence.map(|number| number.to_compact_string()));
        let timestamp = humantime::format_rfc3339_millis(time).to_compact_string();
        let unsubscribe_url = [ORIGIN, "/?Action=Unsubscribe&SubscriptionArn=", topic_arn].concat();
        let members = [
            ("MessageId", Some(&*id)),
            ("SequenceNumber", sequence.as_deref()),
            ("TopicArn", Some(topic_arn)),
            ("Subject", subject),
            ("Message", Some(text)),
            ("Timestamp", Some(&timestamp)),
            ("SignatureVersion", signature_version),
            ("Signature", signature_version.and(Some(&SIGNATURE))),
            ("SigningCertURL", signature_version.and(Some(CERTIFICATE_URL))),
            ("UnsubscribeURL", Some(&unsubscribe_url)),
        ];
        let mut json = Vec::with_capacity(message.size() + 1024);
        json.extend(b"{\n  \"Type\" : \"Notification\"");
        for (name, value) in members {
            if let Some(value) = value {
                json.extend(b",\n  \"");
                json.extend(name.as_bytes());
                write(&mut json, "\" : ", value);
            }
        }
        let arn_end = json.len() - 1;
        let mut separator = ",\n  \"MessageAttributes\" : {\n    ";
        for (name, attribute) in message.attributes() {
            let encoded = || BASE64_STANDARD.encode(attribute.as_bytes()).into();
            write(&mut json, separator, name);
            write(&mut json, " : {\"Type\":", attribute.data_type());
            write(&mut json, ",\"Value\":", &attribute.as_str().map_or_else(encoded, Cow::from));
            separator = "},\n    ";
        }
        if message.attributes().len() > 0 {
            json.extend(b"}\n  }");
        }
        json.extend(b"\n}");
        Ok(Self { json: json.into(), arn_end })
    }

    /// Returns a copy of `message` that has the envelope as its body, and no attributes. Without a
    /// `subscription` to name in the `UnsubscribeURL`, all copies share one body.
    pub(super) fn wrap(&self, message: &Message, subscription: Option<Uuid>) -> Message {
        let mut outer = message.clone();
        outer.stored.body = subscription.map_or_else(
            || self.json.clone(),
            |id| {
                let (head, tail) = self.json.split_at(self.arn_end);
                let mut buffer = Uuid::encode_buffer();
                let id = id.hyphenated().encode_lower(&mut buffer);
                [head, b":", id.as_bytes(), tail].concat().into()
            },
        );
        outer.stored.metadata.clear_attributes();
        outer.stored.metadata.forget_payload();
        outer
    }
}

/// Appends `punctuation` as it is, and then `text` as a JSON string.
fn write(json: &mut Vec<u8>, punctuation: &str, text: &str) {
    json.extend(punctuation.as_bytes());
    push_json_string(json, text);
}
