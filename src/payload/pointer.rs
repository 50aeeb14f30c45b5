//! The pointer and marker attribute of AWS's Extended Client.

use super::store::PayloadKey;
use crate::error::PayloadFault;
use crate::message::{PAYLOAD_MARKER, PayloadRef, PointerRegistration, StoredMessage};
use crate::util::text::excerpt;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The names of the marker attribute. Both are read, and the first is written.
const MARKERS: [&str; 2] = [PAYLOAD_MARKER, "SQSLargePayloadSize"];

/// The Java classes that a pointer can name. Both are read, and the first is written.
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

/// The location and size of a payload, as a pointer message states them.
pub(super) struct Pointer {
    pub(super) bucket: String,
    pub(super) key: PayloadKey,
    pub(super) size: usize,
}

impl Pointer {
    /// Returns `None` for a message without the marker, whatever its body looks like.
    pub(super) fn of(stored: &StoredMessage) -> Result<Option<Self>, PayloadFault> {
        let name = MARKERS.iter().find(|name| stored.metadata.has_attribute(name));
        let Some(marker) = name.and_then(|name| stored.metadata.attribute(name)) else {
            return Ok(None);
        };
        let size = marker.as_str().and_then(|size| size.trim().parse().ok());
        let size = size.ok_or_else(|| refuse("its size is not a whole number".into()))?;
        let (bucket, key) = locate(&stored.body)?;
        Ok(Some(Self { bucket, key, size }))
    }
}

/// Parses the bucket and the key from a pointer's body.
fn locate(body: &[u8]) -> Result<(String, PayloadKey), PayloadFault> {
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
    MARKERS.iter().any(|name| stored.metadata.has_attribute(name))
}

/// Returns the payload that `body` points at, if a message in this process owns it.
pub(super) fn find_owned(body: &[u8]) -> Option<Arc<dyn PayloadRef>> {
    // This keeps ordinary bodies away from the registry's lock.
    let class = body.trim_ascii_start().strip_prefix(b"[\"")?;
    class.starts_with(CLASSES[0].as_bytes()).then(|| PointerRegistration::find(body))?
}

/// Returns the body of a pointer message.
pub(super) fn text(bucket: &str, key: &PayloadKey) -> Bytes {
    let pointer = (CLASSES[0], Location { bucket, key: key.as_str() });
    serde_json::to_vec(&pointer).expect("strings can always be serialized").into()
}

/// Replaces a message's body with a pointer, and adds the marker.
pub(super) fn set_pointer(stored: &mut StoredMessage, pointer: Bytes) {
    stored.metadata.set_attribute(PAYLOAD_MARKER, &stored.body.len().into());
    stored.body = pointer;
}

/// Replaces a pointer with its payload, and removes the marker and the reference.
pub(super) fn restore(stored: &mut StoredMessage, body: Bytes) {
    stored.body = body;
    MARKERS.iter().for_each(|name| stored.metadata.remove_attribute(name));
    stored.metadata.forget_payload();
}
