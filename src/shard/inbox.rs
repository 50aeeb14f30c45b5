//! Where a standard queue's sends land.

use crate::clock::{CachedTime, Time};
use crate::config::Config;
use crate::message::{Message, SeqNo, StoredMessage};
use crate::util::collections::Ring;
use std::time::Duration;

/// The tail of a shard's ring, kept apart so that senders and receivers do not share a lock.
/// When the store's own ring runs out, it swaps it for this one.
pub(crate) struct Inbox {
    pub(super) ring: Ring<StoredMessage>,
    pub(super) last_seq_no: SeqNo,
    /// When a message of the shard may next expire, as of the last send that saw the store.
    /// Always past in a recorded shard, whose store must see every send.
    pub(super) next_deadline: Time,
    /// Messages ever sent through here.
    pub(super) sent: u64,
    pub(super) sent_bytes: u64,
    /// Kept here for whoever holds the lock, and reads the clock.
    pub(crate) cached_time: CachedTime,
    /// A copy of the store's.
    pub(crate) config: Config,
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
        message.delay.unwrap_or(self.config.delay)
    }

    /// Whether a send must visit the store, to let it expire messages.
    #[inline(always)]
    pub(crate) fn is_due(&self, now: Time) -> bool {
        self.next_deadline <= now
    }

    /// Whether a message needs no slot until it is received: it has no delay and no tenant.
    #[inline(always)]
    pub(crate) fn accepts(&self, message: &Message) -> bool {
        self.delay_of(message).is_zero() && message.stored.metadata.group().is_none()
    }

    /// Enqueues a message that it [takes](Self::accepts).
    #[inline(always)]
    pub(crate) fn push(&mut self, message: &mut Message, now: Time) -> SeqNo {
        let seq_no = self.next_seq_no();
        self.sent_bytes += message.size() as u64;
        self.ring.push_back(message.take_stored(now, seq_no));
        self.sent += 1;
        seq_no
    }

    /// Numbers a message that bypasses the ring, so that it has a place in the order too.
    #[inline]
    pub(super) fn next_seq_no(&mut self) -> SeqNo {
        self.last_seq_no.advance(0)
    }

    pub(crate) fn len(&self) -> usize {
        self.ring.len()
    }
}
