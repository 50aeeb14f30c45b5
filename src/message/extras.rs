//! Everything about a message that a plain one does not have.

use super::attribute::Attribute;
use super::id::MessageId;
use std::any::Any;
use std::sync::{Arc, Weak};

/// One optional pointer, shared between a stored message and its deliveries.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras(Option<Arc<Fields>>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Fields {
    /// The id of a message that got it elsewhere: a dead letter, or an injected duplicate.
    pub(crate) id: Option<MessageId>,
    /// Sorted by name.
    pub(crate) attributes: Vec<(Box<str>, Attribute)>,
    pub(crate) group: Option<Box<str>>,
    pub(crate) dedup_id: Option<Box<str>>,
    pub(crate) trace_header: Option<Box<str>>,
    pub(crate) origin: Option<Box<Origin>>,
    /// Whether the delay has passed SQS's check, which lets it outlast the retention.
    #[cfg(feature = "sqs")]
    pub(crate) delayed_by_sqs: bool,
    /// The sequence number that a remote queue gave it.
    #[cfg(feature = "aws-sdk")]
    pub(crate) sequence: Option<Box<u128>>,
}

/// Where a dead letter came from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub(crate) name: Arc<str>,
    /// The source queue, whose type only the queue layer knows.
    pub(crate) queue: Weak<dyn Any + Send + Sync>,
    pub(crate) reason: Option<String>,
}

impl Extras {
    #[inline]
    pub(crate) fn get(&self) -> Option<&Fields> {
        self.0.as_deref()
    }

    #[inline]
    pub(crate) fn edit(&mut self) -> &mut Fields {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    /// Like [`edit`](Self::edit), but spares fields that are new the check for sharing.
    #[inline(always)]
    pub(crate) fn set(&mut self, set: impl FnOnce(&mut Fields)) {
        if let Some(fields) = &mut self.0 {
            return set(Arc::make_mut(fields));
        }
        let mut fields = Fields::default();
        set(&mut fields);
        self.0 = Some(Arc::new(fields));
    }

    #[inline]
    pub(crate) fn group(&self) -> Option<&str> {
        self.get()?.group.as_deref()
    }

    #[inline]
    pub(crate) fn dedup_id(&self) -> Option<&str> {
        self.get()?.dedup_id.as_deref()
    }

    #[inline]
    pub(crate) fn is_delayed_by_sqs(&self) -> bool {
        #[cfg(feature = "sqs")]
        return self.get().is_some_and(|fields| fields.delayed_by_sqs);
        #[cfg(not(feature = "sqs"))]
        false
    }

    pub(crate) fn trace_header(&self) -> Option<&str> {
        self.get()?.trace_header.as_deref()
    }

    #[inline]
    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.get()?.origin.as_deref()
    }

    #[inline]
    pub(crate) fn attributes(&self) -> impl ExactSizeIterator<Item = (&str, &Attribute)> {
        let attributes = self.get().map_or(&[][..], |fields| &fields.attributes);
        attributes.iter().map(|(name, value)| (&**name, value))
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        let fields = self.get()?;
        Some(&fields.attributes[fields.position(name).ok()?].1)
    }

    pub(crate) fn set_attribute(&mut self, name: &str, value: Attribute) {
        let fields = self.edit();
        match fields.position(name) {
            Ok(index) => fields.attributes[index].1 = value,
            Err(index) => fields.attributes.insert(index, (name.into(), value)),
        }
    }
}

impl Fields {
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.attributes.binary_search_by(|(other, _)| (**other).cmp(name))
    }
}
