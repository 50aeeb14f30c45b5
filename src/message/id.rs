//! Identifiers of queues and messages.

use crate::clock::Timeline;
use crate::config::Kind;
use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;
use std::str::FromStr;
use uuid::Uuid;

/// Identifies a queue. A new queue with the same name gets a different key.
///
/// Every delivery carries it, so two of its bits also encode the queue's kind and its timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueueKey(pub(crate) u64);

impl QueueKey {
    pub(crate) const FIFO: u64 = 1;
    pub(crate) const SIMULATED: u64 = 2;

    pub(crate) fn random() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self(high ^ low)
    }

    /// The part that stays the same when a store is reopened on another kind of clock.
    #[inline]
    pub(crate) fn identity(self) -> Self {
        Self(self.0 & !Self::SIMULATED)
    }
}

/// A message's sequence number in its queue: an increasing counter, with the shard in the low byte.
/// A queue never issues a number twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SeqNo(pub(crate) u64);

impl SeqNo {
    pub(crate) const SHARDS: usize = 256;

    /// Returns the number that precedes a shard's first.
    pub(crate) fn start(shard: usize) -> Self {
        Self(shard as u64)
    }

    #[inline]
    pub(crate) fn shard(self) -> usize {
        self.0 as usize % Self::SHARDS
    }

    /// Advances to the shard's next number, whose counter is at least `minimum`.
    #[inline]
    pub(crate) fn advance(&mut self, minimum: u64) -> SeqNo {
        self.0 = (self.0 + Self::SHARDS as u64).max(minimum << 8 | self.shard() as u64);
        *self
    }

    /// The FIFO sequence number. Like SQS's, it does not fit a `u64`.
    pub(crate) fn sequence(self) -> u128 {
        (1 << 64) + u128::from(self.0)
    }
}

/// The id of a message. It prints and serialises as a UUID.
///
/// A message keeps its id when it is dead-lettered, and gets a new one when it is redriven.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(align(8))] // So that a `Sent` is copied in whole words.
pub struct MessageId(Uuid);

impl MessageId {
    /// Derives a version 4 UUID. All 64 bits of the scrambled number avoid the version and
    /// variant fields, so no two messages of a queue share an id. Stored messages depend on this
    /// mapping, so it can never change.
    #[inline]
    pub(crate) fn derive(queue: QueueKey, seq_no: SeqNo) -> Self {
        let queue = queue.identity();
        let unique = mix64(seq_no.0 ^ queue.0);
        let filler = mix64(unique.wrapping_add(queue.0));
        let high = (unique & !0xffff) | (filler >> 48);
        let low = (filler << 16) | (unique & 0xffff);
        let bytes = Uuid::from_u64_pair(high, low).into_bytes();
        Self(uuid::Builder::from_random_bytes(bytes).into_uuid())
    }

    /// The inverse of [`derive`](Self::derive). Returns `None` for another queue's id.
    pub(crate) fn seq_no(self, queue: QueueKey) -> Option<SeqNo> {
        let (high, low) = self.0.as_u64_pair();
        let seq_no = SeqNo(unmix64((high & !0xffff) | (low & 0xffff)) ^ queue.identity().0);
        (Self::derive(queue, seq_no) == self).then_some(seq_no)
    }

    /// Formats the id for use as a deduplication id.
    pub(crate) fn to_text(self) -> CompactString {
        self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer())[..].into()
    }
}

/// The finaliser of SplitMix64: a one-to-one mapping whose output looks random.
#[inline]
pub(crate) fn mix64(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The inverse of [`mix64`]. Each factor is the inverse of one of its factors, modulo 2^64.
fn unmix64(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 31) ^ (bits >> 62)).wrapping_mul(0x3196_42b2_d24d_8ec3);
    bits = (bits ^ (bits >> 27) ^ (bits >> 54)).wrapping_mul(0x96de_1b17_3f11_9089);
    bits ^ (bits >> 30) ^ (bits >> 60)
}

impl From<MessageId> for Uuid {
    fn from(id: MessageId) -> Uuid {
        id.0
    }
}

impl From<Uuid> for MessageId {
    fn from(uuid: Uuid) -> MessageId {
        MessageId(uuid)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

/// The error for text that is not a [`MessageId`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is not a message id; expected a UUID, as printed by `MessageId`")]
pub struct ParseMessageIdError(String);

impl FromStr for MessageId {
    type Err = ParseMessageIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uuid = Uuid::try_parse(text.trim());
        uuid.map(Self).map_err(|_| ParseMessageIdError(crate::util::text::excerpt(text)))
    }
}

impl Serialize for MessageId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A queue's key, kind and timeline, which are needed to interpret its messages' numbers and times.
#[derive(Clone, Copy)]
pub(crate) struct QueueId {
    pub(crate) key: QueueKey,
}

impl QueueId {
    /// Creates a random id for a new queue.
    pub(crate) fn new(kind: Kind, timeline: Timeline) -> Self {
        let fifo = if kind == Kind::Fifo { QueueKey::FIFO } else { 0 };
        Self::of(QueueKey(QueueKey::random().0 & !QueueKey::FIFO | fifo), timeline)
    }

    /// Creates the id of a queue that already has a key.
    pub(crate) fn of(key: QueueKey, timeline: Timeline) -> Self {
        let simulated = if timeline == Timeline::Simulated { QueueKey::SIMULATED } else { 0 };
        Self { key: QueueKey(key.identity().0 | simulated) }
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        if self.key.0 & QueueKey::FIFO == 0 { Kind::Standard } else { Kind::Fifo }
    }

    #[inline]
    pub(crate) fn timeline(self) -> Timeline {
        if self.key.0 & QueueKey::SIMULATED == 0 { Timeline::System } else { Timeline::Simulated }
    }
}
