//! A message that has a history, and its places in the store's indexes.

use crate::clock::Time;
use crate::collections::Key;
use crate::delivery::{Home, MessageState, View};
use crate::message::Entry;

/// A message keeps its slot until it leaves the queue, so that a receipt can point at it.
pub(super) struct Slot {
    pub(super) entry: Entry,
    pub(super) state: MessageState,
    /// Its time in each [`Order`].
    pub(super) times: [Time; 3],
    /// Its place in each [`Order`].
    pub(super) places: [Place; 3],
    /// When the latest delivery began.
    pub(super) received_at: Time,
    pub(super) first_received_at: Time,
    /// Counted receives, here and in the queues that it was dead-lettered from.
    pub(super) receive_count: u32,
    /// The part of `receive_count` made in other queues.
    pub(super) inherited_receives: u32,
    /// Receipts issued. Unlike `receive_count`, a release does not take one back.
    pub(super) deliveries: u32,
    /// Whether the latest delivery's visibility has been changed.
    pub(super) extended: bool,
    /// Its FIFO group, and its neighbours there. All `None` on a standard queue.
    pub(super) group: Option<Key>,
    pub(super) ahead: Option<Key>,
    pub(super) behind: Option<Key>,
}

/// The orders that a slot is kept in, each by a time of its own.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// By when it stops being hidden or, once it is visible, by its turn to be delivered.
    Turn,
    /// By when its retention started.
    Retention,
    /// By when it first became visible.
    Age,
}

/// Where a slot is in a schedule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Out,
    Lane { before: Option<Key>, after: Option<Key> },
    Heap(u32),
}

impl Slot {
    #[inline(always)]
    pub(super) fn new(entry: Entry) -> Self {
        Self {
            times: [entry.sent_at; 3],
            places: [Place::Out; 3],
            entry,
            state: MessageState::Visible,
            received_at: Time::ZERO,
            first_received_at: Time::ZERO,
            receive_count: 0,
            inherited_receives: 0,
            deliveries: 0,
            extended: false,
            group: None,
            ahead: None,
            behind: None,
        }
    }

    #[inline]
    pub(super) fn time(&self, order: Order) -> Time {
        self.times[order as usize]
    }

    #[inline]
    pub(super) fn receives_here(&self) -> u32 {
        self.receive_count - self.inherited_receives
    }

    pub(super) fn view(&self, home: Home) -> View {
        let Self { receive_count, first_received_at, .. } = *self;
        View { entry: self.entry.clone(), home, receive_count, first_received_at }
    }
}
