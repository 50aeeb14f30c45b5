//! A message as a queue holds it.

use super::extras::Extras;
use super::id::{MessageId, Number, QueueKey};
use crate::clock::Time;
use bytes::Bytes;

/// The default is an empty place, whose number no message has.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) body: Bytes,
    pub(crate) extras: Extras,
    pub(crate) sent_at: Time,
    pub(crate) number: Number,
}

impl Default for Entry {
    #[inline(always)]
    fn default() -> Self {
        Self::from(Bytes::new())
    }
}

impl From<Bytes> for Entry {
    #[inline(always)]
    fn from(body: Bytes) -> Self {
        Self { body, extras: Extras::default(), sent_at: Time::ZERO, number: Number::default() }
    }
}

impl Entry {
    #[inline]
    pub(crate) fn id(&self, queue: QueueKey) -> MessageId {
        self.extras.id().unwrap_or_else(|| MessageId::derive(queue, self.number))
    }
}
