//! Where a standard queue's sends land.

use crate::clock::{Reading, Time};
use crate::config::Config;
use crate::message::{Entry, Message, Number};
use crate::util::collections::Ring;
use std::time::Duration;

/// The tail of a shard's ring, kept apart so that senders and receivers do not share a lock.
/// When the store's own ring runs out, it swaps it for this one.
pub(crate) struct Inbox {
    pub(super) ring: Ring<Entry>,
    pub(super) last_number: Number,
    /// When a message of the shard may next expire, as of the last send that saw the store.
    /// Always past in a recorded shard, whose store must see every send.
    pub(super) due: Time,
    /// Messages ever sent through here.
    pub(super) sent: u64,
    pub(super) sent_bytes: u64,
    /// Kept here for whoever holds the lock, and reads the clock.
    pub(crate) reading: Reading,
    /// A copy of the store's.
    pub(crate) config: Config,
}

impl Inbox {
    pub(crate) fn new(shard: usize, config: Config, now: Time) -> Self {
        let (ring, reading) = Default::default();
        Self {
            ring,
            last_number: Number::start(shard),
            due: now.plus(config.retention),
            sent: 0,
            sent_bytes: 0,
            reading,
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
        self.due <= now
    }

    /// Whether a message needs no slot until it is received: it has no delay and no tenant.
    #[inline(always)]
    pub(crate) fn takes(&self, message: &Message) -> bool {
        self.delay_of(message).is_zero() && message.entry.extras.group().is_none()
    }

    /// Enqueues a message that it [takes](Self::takes).
    #[inline(always)]
    pub(crate) fn push(&mut self, message: &mut Message, now: Time) -> Number {
        let number = self.next_number();
        self.sent_bytes += message.size() as u64;
        self.ring.push_back(message.stamp(now, number));
        self.sent += 1;
        number
    }

    /// Numbers a message that bypasses the ring, so that it has a place in the order too.
    #[inline]
    pub(super) fn next_number(&mut self) -> Number {
        self.last_number.advance(0)
    }

    pub(crate) fn len(&self) -> usize {
        self.ring.len()
    }
}
