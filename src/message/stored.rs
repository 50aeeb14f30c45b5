//! A message as a queue holds it, with its optional metadata.

use super::attribute::Attribute;
use super::id::{MessageId, QueueKey, SeqNo};
use super::packed::PackedAttributes;
use super::payload_ref::PayloadRef;
use crate::clock::Time;
use crate::engine::Engine;
use bytes::Bytes;
use compact_str::CompactString;
use std::sync::{Arc, Weak};

/// The default value is a placeholder, with a sequence number that no message has.
#[derive(Clone)]
pub(crate) struct StoredMessage {
    pub(crate) body: Bytes,
    pub(crate) metadata: Metadata,
    pub(crate) seq_no: SeqNo,
    pub(crate) sent_at: Time,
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

/// Everything about a message other than its body, behind one optional pointer that the stored
/// message shares with its deliveries. The pointer has no weak count, so copy-on-write can check for
/// uniqueness without an atomic write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata(Option<triomphe::Arc<MetadataFields>>);

/// Short strings are stored inline, so a group and a deduplication id take one allocation together.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetadataFields {
    attributes: Option<Box<PackedAttributes>>,
    pub(crate) group: Option<CompactString>,
    pub(crate) dedup_id: Option<CompactString>,
    rare: Option<Box<RareFields>>,
}

/// The fields that few messages have.
#[derive(Clone, Debug, Default)]
pub(crate) struct RareFields {
    /// The id, if it is not derived from the sequence number: that of a dead letter, an injected
    /// duplicate or a message from a remote queue.
    pub(crate) id: Option<MessageId>,
    pub(crate) trace_header: Option<Box<str>>,
    pub(crate) dlq_source: Option<DeadLetterSource>,
    payload: Option<Arc<dyn PayloadRef>>,
    pub(crate) scheduling: Option<Box<Scheduling>>,
    /// For an exported pointer, the SHA-256 of the body that it replaced. It is used only by the
    /// send, and is not stored on disk.
    pub(crate) content_digest: Option<Box<[u8; 32]>>,
    /// The sequence number that a remote queue assigned.
    #[cfg(feature = "aws-sdk")]
    pub(crate) sequence: Option<Box<u128>>,
}

/// The options that only a standard queue in this process has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scheduling {
    /// By the wall clock.
    pub(crate) deliver_at: Option<Time>,
    pub(crate) unique_key: Option<CompactString>,
}

/// Where a dead letter came from.
#[derive(Clone, Debug)]
pub(crate) struct DeadLetterSource {
    pub(crate) queue: Arc<SourceQueue>,
    pub(crate) reason: Option<Box<str>>,
}

/// A queue, as its dead letters refer to it.
#[derive(Debug)]
pub(crate) struct SourceQueue {
    pub(crate) name: Arc<str>,
    /// A queue without a broker cannot be found by its name.
    pub(crate) engine: Weak<Engine>,
}

#[cfg(any(feature = "durable", feature = "aws-sdk"))]
impl DeadLetterSource {
    /// A source that is known only by its name.
    pub(crate) fn named(name: &str, reason: Option<&str>) -> Self {
        let queue = Arc::new(SourceQueue { name: name.into(), engine: Weak::new() });
        Self { queue, reason: reason.map(Into::into) }
    }
}

impl MetadataFields {
    /// A constant is copied to the heap faster than a value that has just been built on the stack.
    const NONE: Self = Self { attributes: None, group: None, dedup_id: None, rare: None };
}

impl Drop for Metadata {
    /// The last owner frees the fields without an atomic write.
    #[inline]
    fn drop(&mut self) {
        if let Some(fields) = self.0.take() {
            drop(triomphe::Arc::try_unwrap(fields));
        }
    }
}

impl Metadata {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn has_only_group(&self) -> bool {
        matches!(
            self.0.as_deref(),
            Some(MetadataFields { group: _, attributes: None, dedup_id: None, rare: None })
        )
    }

    #[inline(always)]
    pub(crate) fn fields_mut(&mut self) -> &mut MetadataFields {
        if !self.0.as_ref().is_some_and(triomphe::Arc::is_unique) {
            self.make_unique();
        }
        self.0.as_mut().and_then(triomphe::Arc::get_mut).expect("the fields have no other owner")
    }

    /// Allocates the fields, or copies them if they are shared.
    #[inline(never)]
    fn make_unique(&mut self) {
        match &mut self.0 {
            Some(fields) => _ = triomphe::Arc::make_mut(fields),
            none => *none = Some(triomphe::Arc::new(MetadataFields::NONE)),
        }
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
    pub(crate) fn scheduling(&self) -> Option<&Scheduling> {
        self.rare()?.scheduling.as_deref()
    }

    pub(crate) fn scheduling_mut(&mut self) -> &mut Scheduling {
        self.rare_mut().scheduling.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn deliver_at(&self) -> Option<Time> {
        self.scheduling()?.deliver_at
    }

    #[inline]
    pub(crate) fn unique_key(&self) -> Option<&str> {
        self.scheduling()?.unique_key.as_deref()
    }

    /// The reference to the large payload that the body points at, if this process owns it.
    #[inline]
    pub(crate) fn payload(&self) -> Option<&Arc<dyn PayloadRef>> {
        self.rare()?.payload.as_ref()
    }

    pub(crate) fn set_payload(&mut self, payload: impl Into<Option<Arc<dyn PayloadRef>>>) {
        let payload = payload.into();
        if payload.is_some() || self.payload().is_some() {
            self.rare_mut().payload = payload;
        }
    }

    /// Returns a copy with only the attributes, group, trace header and payload reference.
    pub(crate) fn for_forwarding(&self) -> Self {
        let Some(fields) = &self.0 else { return Self::default() };
        let (attributes, group) = (fields.attributes.clone(), fields.group.clone());
        let mut copy = Self::default();
        if attributes.is_some() || group.is_some() {
            *copy.fields_mut() = MetadataFields { attributes, group, ..MetadataFields::default() };
        }
        if let Some(header) = self.trace_header() {
            copy.rare_mut().trace_header = Some(header.into());
        }
        copy.set_payload(self.payload().cloned());
        copy
    }

    /// Removes the payload reference and the content digest, which describe a pointer's payload.
    pub(crate) fn forget_payload(&mut self) {
        if self.rare().is_some_and(|rare| rare.payload.is_some() || rare.content_digest.is_some()) {
            let rare = self.rare_mut();
            (rare.payload, rare.content_digest) = (None, None);
        }
    }

    #[inline]
    fn packed(&self) -> Option<&PackedAttributes> {
        self.0.as_ref()?.attributes.as_deref()
    }

    #[inline]
    fn packed_mut(&mut self) -> &mut PackedAttributes {
        self.fields_mut().attributes.get_or_insert_default()
    }

    /// The attributes in the [packed layout](super::packed), which is empty if there are none.
    #[cfg(feature = "durable")]
    pub(crate) fn packed_attributes(&self) -> &[u8] {
        self.packed().map_or(&[], PackedAttributes::as_bytes)
    }

    /// Replaces all attributes with a copy of `bytes`, which need not be trusted. Returns `None`,
    /// and changes nothing, if they are not in the [packed layout](super::packed).
    #[cfg(feature = "durable")]
    pub(crate) fn set_packed_attributes(&mut self, bytes: &[u8]) -> Option<()> {
        if bytes.is_empty() {
            self.clear_attributes();
        } else {
            let packed = PackedAttributes::parse(bytes)?;
            self.fields_mut().attributes = Some(Box::new(packed));
        }
        Some(())
    }

    /// Returns the attributes, sorted by name. The first call of this or of
    /// [`attribute`](Self::attribute) unpacks them, which the other methods avoid.
    #[inline]
    pub(crate) fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &Attribute)> {
        self.packed().map(PackedAttributes::iter).unwrap_or_default()
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.packed()?.get(name)
    }

    #[inline]
    pub(crate) fn has_attribute(&self, name: &str) -> bool {
        self.packed().is_some_and(|packed| packed.contains(name))
    }

    #[inline]
    pub(crate) fn attribute_count(&self) -> usize {
        self.packed().map_or(0, PackedAttributes::count)
    }

    /// The total length of the attributes' names, data types and values.
    #[inline]
    pub(crate) fn attributes_size(&self) -> usize {
        self.packed().map_or(0, PackedAttributes::size)
    }

    /// Returns `false` if every attribute is already known to follow SQS's rules.
    #[inline]
    pub(crate) fn attributes_need_check(&self) -> bool {
        self.packed().is_some_and(PackedAttributes::needs_check)
    }

    #[inline]
    pub(crate) fn set_attribute(&mut self, name: &str, value: &Attribute) {
        self.packed_mut().insert(name, value);
    }

    pub(crate) fn remove_attribute(&mut self, name: &str) {
        if self.has_attribute(name) {
            self.packed_mut().remove(name);
        }
    }

    pub(crate) fn clear_attributes(&mut self) {
        if self.packed().is_some() {
            self.fields_mut().attributes = None;
        }
    }
}
