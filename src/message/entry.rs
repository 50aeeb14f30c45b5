//! A message as a queue holds it.

use super::extras::Extras;
use super::id::{MessageId, Number, QueueKey};
use crate::clock::Time;
use bytes::Bytes;
use std::mem;

/// Up to this size, a second copy of a body costs less than a reference count.
const SMALL_BODY: usize = 128;

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) body: Bytes,
    pub(crate) extras: Extras,
    pub(crate) sent_at: Time,
    pub(crate) number: Number,
}

impl Entry {
    #[inline]
    pub(crate) fn id(&self, queue: QueueKey) -> MessageId {
        match self.extras.origin() {
            Some(origin) => origin.id,
            None => MessageId::derive(queue, self.number),
        }
    }

    /// A copy for a receiver, who gets the very buffer that was sent. If that is small, the
    /// queue keeps a spare for redelivery instead of sharing it.
    #[inline(always)]
    pub(crate) fn lend(&mut self) -> Entry {
        let body = if self.body.len() <= SMALL_BODY {
            let spare = Bytes::copy_from_slice(&self.body);
            mem::replace(&mut self.body, spare)
        } else {
            self.body.clone()
        };
        Entry { body, extras: self.extras.clone(), ..*self }
    }
}
