//! The result of a send.

use crate::config::Kind;
use crate::home::Home;
use crate::message::{MessageId, Number, QueueKey};
use std::fmt;

/// A queue's answer to a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sent {
    pub(crate) id: SentId,
    pub(crate) number: Number,
    pub(crate) kind: Kind,
    pub(crate) duplicate: bool,
}

/// Most senders never look at the id, so it is not worked out until one does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SentId {
    Numbered(QueueKey),
    Known(MessageId),
}

impl Sent {
    #[inline]
    pub(crate) fn new(home: Home, number: Number) -> Self {
        Self { id: SentId::Numbered(home.key), number, kind: home.kind(), duplicate: false }
    }

    /// The message's id. For a duplicate, the original's.
    pub fn id(&self) -> MessageId {
        match self.id {
            SentId::Numbered(queue) => MessageId::derive(queue, self.number),
            SentId::Known(id) => id,
        }
    }

    /// On a FIFO queue, a number that rises within the group. For a duplicate, the original's.
    pub fn sequence(&self) -> Option<u128> {
        (self.kind == Kind::Fifo).then(|| self.number.sequence())
    }

    /// Whether a FIFO queue had seen this deduplication id, and so stored nothing.
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }
}

impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sent")
            .field("id", &self.id())
            .field("sequence", &self.sequence())
            .field("duplicate", &self.duplicate)
            .finish()
    }
}
