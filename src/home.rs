//! What a message needs to know of its queue.

use crate::clock::Timeline;
use crate::config::Kind;
use crate::message::QueueKey;

/// The facts about a queue that give its messages' numbers and times their meaning.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub(crate) key: QueueKey,
}

impl Home {
    /// The home of a new queue.
    pub(crate) fn new(kind: Kind, timeline: Timeline) -> Self {
        let fifo = if kind == Kind::Fifo { QueueKey::FIFO } else { 0 };
        Self::of(QueueKey(QueueKey::random().0 & !QueueKey::FIFO | fifo), timeline)
    }

    /// The home of a queue that has a key.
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
