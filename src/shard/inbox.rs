//! The buffer that a standard queue's sends are appended to.

use crate::clock::{CachedTime, Time};
use crate::config::Config;
use crate::message::{Message, SeqNo, StoredMessage};
use crate::util::collections::Ring;
use std::ops::DerefMut;
use std::time::Duration;

/// The tail of a shard's ring. It has its own lock, so that senders and receivers do not contend.
/// When the ring in `ShardState` is empty, the two rings are swapped.
pub(crate) struct Inbox {
    pub(super) ring: Ring<StoredMessage>,
    pub(super) last_seq_no: SeqNo,
    /// The earliest time at which a message in the shard may expire, as of the last send that
    /// locked the shard state. On a durable queue this is always in the past, because the state
    /// must record every send.
    pub(super) next_deadline: Time,
    /// The total number of messages sent through this inbox.
    pub(super) sent: u64,
    pub(super) sent_bytes: u64,
    /// The cached clock reading, for use by the holder of the inbox lock.
    pub(crate) cached_time: CachedTime,
    /// A copy of the shard state's settings, so that a send needs only the inbox lock.
    pub(crate) config: Config,
}

/// How a shard that is locked reaches its inbox, which has a lock of its own.
pub(crate) trait InboxAccess {
    fn lock_unless_empty(&self) -> Option<impl DerefMut<Target = Inbox>>;

    /// The inbox's [`last_seq_no`](Inbox::last_seq_no), read without locking.
    fn last_seq_no(&self) -> SeqNo;
}

impl Inbox {
    pub(crate) fn new(shard: usize, config: Config, now: Time) -> Self {
        let (ring, cached_time) = Default::default();
        Self {
            ring,
            last_seq_no: SeqNo::start(shard),
            next_deadline: now.plus(config.retention),
            sent: 0,
            sent_bytes: 0,
            cached_time,
            config,
        }
    }

    #[inline]
    pub(super) fn delay_of(&self, message: &Message) -> Duration {
        message.get_delay().unwrap_or(self.config.delay)
    }

    /// Returns whether a send must also lock the shard state, so that it can expire messages.
    #[inline(always)]
    pub(crate) fn is_due(&self, now: Time) -> bool {
        self.next_deadline <= now
    }

    /// Returns whether a message can wait in the ring without a slot, which requires that it has no
    /// delay, no tenant and no scheduling option.
    #[inline(always)]
    pub(crate) fn accepts(&self, message: &Message) -> bool {
        let metadata = &message.stored.metadata;
        self.delay_of(message).is_zero()
            && metadata.group().is_none()
            && metadata.scheduling().is_none()
    }

    /// Enqueues a message that the inbox [accepts](Self::accepts).
    #[inline(always)]
    pub(crate) fn push(&mut self, message: &mut Message, now: Time) -> SeqNo {
        let seq_no = self.next_seq_no();
        self.sent_bytes += message.size() as u64;
        self.ring.push_back(message.take_stored(now, seq_no));
        self.sent += 1;
        seq_no
    }

    /// Assigns a sequence number to a message that bypasses the ring, so that it is ordered
    /// relative to the messages in the ring.
    #[inline]
    pub(super) fn next_seq_no(&mut self) -> SeqNo {
        self.last_seq_no.advance(0)
    }

    /// The number of the newest message that a standard queue's shard has accepted.
    #[inline(always)]
    pub(crate) fn last_seq_no(&self) -> SeqNo {
        self.last_seq_no
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.ring.len()
    }
}
