//! A message as a queue holds it, with its optional metadata.

use super::attribute::Attribute;
use super::id::{MessageId, QueueKey, SeqNo};
use crate::clock::Time;
use crate::engine::Engine;
use bytes::Bytes;
use compact_str::CompactString;
use std::sync::{Arc, Weak};

/// The default is an empty place, whose number no message has.
#[derive(Clone)]
pub(crate) struct StoredMessage {
    pub(crate) body: Bytes,
    pub(crate) metadata: Metadata,
    pub(crate) sent_at: Time,
    pub(crate) seq_no: SeqNo,
}

impl Default for StoredMessage {
    #[inline(always)]
    fn default() -> Self {
        Self::from(Bytes::new())
    }
}

impl From<Bytes> for StoredMessage {
    #[inline(always)]
    fn from(body: Bytes) -> Self {
        Self { body, metadata: Metadata::default(), sent_at: Time::ZERO, seq_no: SeqNo::default() }
    }
}

impl StoredMessage {
    #[inline]
    pub(crate) fn id(&self, queue: QueueKey) -> MessageId {
        self.metadata.id().unwrap_or_else(|| MessageId::derive(queue, self.seq_no))
    }
}

/// Room for SQS's most attributes, so that a list of them grows at most once.
const ATTRIBUTE_ROOM: [usize; 2] = [3, 10];

/// One optional pointer, shared between a stored message and its deliveries. It has no weak count,
/// so an edit finds that it is not shared without an atomic write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata(Option<triomphe::Arc<MetadataFields>>);

/// A short text lies in place, so a message with only a group and an id is one allocation.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetadataFields {
    /// Sorted by name.
    pub(crate) attributes: Vec<(CompactString, Attribute)>,
    pub(crate) group: Option<CompactString>,
    pub(crate) dedup_id: Option<CompactString>,
    rare: Option<Box<RareFields>>,
}

/// What a message has picked up on its way, as few do.
#[derive(Clone, Debug, Default)]
pub(crate) struct RareFields {
    /// The id of a message that got it elsewhere: a dead letter, or an injected duplicate.
    pub(crate) id: Option<MessageId>,
    pub(crate) trace_header: Option<Box<str>>,
    pub(crate) dlq_source: Option<DeadLetterSource>,
    /// The sequence number that a remote queue gave it.
    #[cfg(feature = "aws-sdk")]
    pub(crate) sequence: Option<Box<u128>>,
}

/// Where a dead letter came from.
#[derive(Clone, Debug)]
pub(crate) struct DeadLetterSource {
    pub(crate) name: Arc<str>,
    /// The source queue. A queue without a broker cannot be found by its name.
    pub(crate) queue: Weak<Engine>,
    pub(crate) reason: Option<Box<str>>,
}

#[cfg(any(feature = "durable", feature = "aws-sdk"))]
impl DeadLetterSource {
    /// A source that is known only by its name.
    pub(crate) fn named(name: &str, reason: Option<&str>) -> Self {
        Self { name: name.into(), queue: Weak::new(), reason: reason.map(Into::into) }
    }
}

impl Metadata {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn fields_mut(&mut self) -> &mut MetadataFields {
        triomphe::Arc::make_mut(self.0.get_or_insert_default())
    }

    #[inline]
    pub(crate) fn rare(&self) -> Option<&RareFields> {
        self.0.as_ref()?.rare.as_deref()
    }

    pub(crate) fn rare_mut(&mut self) -> &mut RareFields {
        self.fields_mut().rare.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn id(&self) -> Option<MessageId> {
        self.rare()?.id
    }

    #[inline]
    pub(crate) fn group(&self) -> Option<&str> {
        self.0.as_ref()?.group.as_deref()
    }

    #[inline]
    pub(crate) fn dedup_id(&self) -> Option<&str> {
        self.0.as_ref()?.dedup_id.as_deref()
    }

    #[inline]
    pub(crate) fn trace_header(&self) -> Option<&str> {
        self.rare()?.trace_header.as_deref()
    }

    #[inline]
    pub(crate) fn dlq_source(&self) -> Option<&DeadLetterSource> {
        self.rare()?.dlq_source.as_ref()
    }

    #[inline]
    pub(crate) fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &Attribute)> {
        let attributes = self.0.as_ref().map_or(&[][..], |fields| &fields.attributes);
        attributes.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        let fields = self.0.as_ref()?;
        Some(&fields.attributes[fields.position(name).ok()?].1)
    }

    #[inline]
    pub(crate) fn set_attribute(&mut self, name: &str, value: Attribute) -> &mut Attribute {
        let attribute = self.fields_mut().attribute_slot(name);
        *attribute = value;
        attribute
    }
}

impl MetadataFields {
    /// The attribute of this name, or a blank one in its place. A new value is then written where
    /// it will lie, since moving one that has just been made stalls the processor.
    fn attribute_slot(&mut self, name: &str) -> &mut Attribute {
        let index = self.position(name).unwrap_or_else(|index| {
            let count = self.attributes.len();
            if let Some(room) = ATTRIBUTE_ROOM.iter().find(|&&room| room > count) {
                self.attributes.reserve_exact(room - count);
            }
            self.attributes.insert(index, (CompactString::default(), Attribute::string("")));
            self.attributes[index].0 = name.into();
            index
        });
        &mut self.attributes[index].1
    }

    /// Most names differ in their first byte, which is quicker to compare than to call `memcmp`.
    #[inline]
    fn position(&self, name: &str) -> Result<usize, usize> {
        let key = |name| (str::bytes(name).next(), name);
        self.attributes.binary_search_by_key(&key(name), |(other, _)| key(other))
    }
}
