//! The pointer and marker attribute of AWS's Extended Client.

use super::store::PayloadKey;
use crate::error::PayloadFault;
use crate::message::{Attribute, StoredMessage};
use crate::util::text::excerpt;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The names that the marker attribute goes by. The first is the one written.
pub(super) const MARKERS: [&str; 2] = ["ExtendedPayloadSize", "SQSLargePayloadSize"];

/// Likewise, the Java classes that a pointer names.
const CLASSES: [&str; 2] = [
    "software.amazon.payloadoffloading.PayloadS3Pointer",
    "com.amazon.sqs.javamessaging.MessageS3Pointer",
];

#[derive(Serialize, Deserialize)]
struct Location<T> {
    #[serde(rename = "s3BucketName")]
    bucket: T,
    #[serde(rename = "s3Key")]
    key: T,
}

/// What a message says of its payload.
pub(super) struct Pointer {
    pub(super) bucket: String,
    pub(super) key: PayloadKey,
    pub(super) size: usize,
}

impl Pointer {
    /// `None` for a message without the marker, whatever its body looks like.
    pub(super) fn of(stored: &StoredMessage) -> Result<Option<Self>, PayloadFault> {
        let Some(marker) = marker(stored) else { return Ok(None) };
        let size = marker.as_str().and_then(|size| size.trim().parse().ok());
        let size = size.ok_or_else(|| refuse("its size is not a whole number".into()))?;
        let (bucket, key) = locate(&stored.body)?;
        Ok(Some(Self { bucket, key, size }))
    }
}

/// The bucket and the key that a pointer's body names.
pub(super) fn locate(body: &[u8]) -> Result<(String, PayloadKey), PayloadFault> {
    let (class, Location::<String> { bucket, key }): (String, _) = serde_json::from_slice(body)
        .map_err(|cause| refuse(format!("its body is not a pointer ({cause})")))?;
    if !CLASSES.contains(&&*class) {
        return Err(refuse(format!("its pointer is of the unknown class {class:?}")));
    }
    Ok((bucket, key.parse()?))
}

fn refuse(problem: String) -> PayloadFault {
    PayloadFault::NotAPointer { problem: excerpt(&problem) }
}

#[inline]
pub(crate) fn is_pointer(stored: &StoredMessage) -> bool {
    stored.metadata.attributes().len() > 0 && marker(stored).is_some()
}

pub(super) fn marker(stored: &StoredMessage) -> Option<&Attribute> {
    MARKERS.iter().find_map(|name| stored.metadata.attribute(name))
}

/// Replaces a message's body with a pointer.
pub(super) fn set_pointer(
    stored: &mut StoredMessage,
    bucket: &str,
    key: &PayloadKey,
    marker: Attribute,
) {
    let pointer = (CLASSES[0], Location { bucket, key: key.as_str() });
    stored.body = serde_json::to_vec(&pointer).expect("every key is a string").into();
    stored.metadata.set_attribute(MARKERS[0], marker);
}

/// Replaces a pointer with its payload.
pub(super) fn restore(stored: &mut StoredMessage, body: Bytes) {
    stored.body = body;
    stored.metadata.fields_mut().attributes.retain(|(name, _)| !MARKERS.contains(&name.as_str()));
}
