//! Receipt handles and their text form.

use super::id::{QueueKey, SeqNo, mix64};
use crate::error::Error;
use crate::util::collections::Key;
use crate::util::text::excerpt;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use uuid::Uuid;

/// The prefix of SQS's own handles.
const PREFIX: &str = "AQEB";

/// Identifies one delivery of one message, to delete it or change its visibility.
///
/// A handle never acts on any other message, whatever has happened to the queue since. Its
/// text form carries a checksum, so that a damaged one is refused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReceiptHandle {
    pub(crate) queue: QueueKey,
    pub(crate) seq_no: SeqNo,
    pub(crate) slot: Key,
    /// Which of the message's deliveries this was.
    pub(crate) delivery: u32,
}

impl ReceiptHandle {
    /// The three words of the handle, and their checksum.
    fn words(&self) -> [u64; 4] {
        let position = u64::from(self.slot.0.get()) << 32 | u64::from(self.delivery);
        let checksum = mix64(mix64(mix64(self.queue.0) ^ self.seq_no.0) ^ position);
        [self.queue.0, self.seq_no.0, position, checksum]
    }

    fn with_text<T>(&self, f: impl FnOnce(&str) -> T) -> T {
        let mut text = [0; PREFIX.len() + 64];
        let (prefix, digits) = text.split_at_mut(PREFIX.len());
        prefix.copy_from_slice(PREFIX.as_bytes());
        for (pair, digits) in self.words().chunks(2).zip(digits.chunks_mut(32)) {
            Uuid::from_u64_pair(pair[0], pair[1]).simple().encode_lower(digits);
        }
        f(str::from_utf8(&text).unwrap_or_default())
    }

    fn decode(text: &str) -> Option<Self> {
        let (prefix, digits) = text.split_at_checked(PREFIX.len())?;
        if !prefix.eq_ignore_ascii_case(PREFIX) || digits.len() != 64 {
            return None;
        }
        let (first, second) = digits.as_bytes().split_at(32);
        let words = |hex| Uuid::try_parse_ascii(hex).ok().map(|pair| pair.as_u64_pair());
        let ((queue, seq_no), (position, checksum)) = (words(first)?, words(second)?);
        let handle = Self {
            queue: QueueKey(queue),
            seq_no: SeqNo(seq_no),
            slot: Key(NonZeroU32::new((position >> 32) as u32)?),
            delivery: position as u32,
        };
        (handle.words()[3] == checksum).then_some(handle)
    }

    #[cold]
    pub(crate) fn expired(self) -> Error {
        Error::ReceiptExpired { receipt: self.to_string() }
    }

    #[cold]
    pub(crate) fn gone(self) -> Error {
        Error::MessageGone { receipt: self.to_string() }
    }
}

impl From<&ReceiptHandle> for ReceiptHandle {
    fn from(handle: &ReceiptHandle) -> Self {
        *handle
    }
}

impl fmt::Display for ReceiptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl fmt::Debug for ReceiptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReceiptHandle({self})")
    }
}

impl FromStr for ReceiptHandle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::decode(text.trim())
            .ok_or_else(|| Error::ReceiptInvalid { receipt: excerpt(text), queue: None })
    }
}

impl Serialize for ReceiptHandle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for ReceiptHandle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
