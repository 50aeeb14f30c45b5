//! A slot: a message together with its delivery state and its positions in the shard's indexes.

use super::persist::Location;
use super::recovery::Recovery;
use crate::clock::Time;
use crate::message::{MessageState, MessageView, QueueId, SeqNo, StoredMessage};
use crate::util::collections::Key;
use bytes::Bytes;
use std::mem;
use std::num::NonZeroU32;

/// Up to this size, a second copy of a body costs less than a reference count.
const SMALL_BODY: usize = 128;

/// A standard queue's oldest-age statistic excludes messages with more receives than this.
const POISON_RECEIVES: u32 = 3;

/// A message keeps its slot until it leaves the queue, so that a receipt can point at it.
#[derive(Default)]
pub(crate) struct Slot {
    /// The message. Its body is empty while it is [handed out](Slot::hand_out_body) to a receiver.
    pub(super) stored: StoredMessage,
    /// Where the body is while `stored` does not have it.
    backup: Backup,
    pub(super) state: MessageState,
    /// The slot's time in each index, by [`SortBy`].
    pub(super) times: [Time; 3],
    /// The slot's position in each index, by [`SortBy`].
    pub(super) positions: [PackedPosition; 3],
    /// When the latest delivery began, or [`Time::NEVER`] once a worker has ended it with a backoff.
    pub(super) received_at: Time,
    pub(super) first_received_at: Time,
    /// The number of counted receives, including those in queues it was dead-lettered from.
    pub(super) receive_count: u32,
    /// The part of `receive_count` that does not count towards this queue's `max_receives`, such as
    /// receives made in other queues.
    pub(super) inherited_receives: u32,
    /// The number of receipts issued. Unlike `receive_count`, a release does not decrement it.
    pub(crate) deliveries: u32,
    /// Whether the slot is in the table's `fast_in_flight` list, and therefore in no other index.
    pub(super) fast_in_flight: bool,
    /// Whether the latest delivery's visibility has been changed.
    pub(super) extended: bool,
    pub(super) recovery: Recovery,
    /// Its FIFO group, and its neighbours there. All `None` on a standard queue.
    pub(super) group: Option<Key>,
    pub(super) prev_in_group: Option<Key>,
    pub(super) next_in_group: Option<Key>,
    /// On a standard queue, the tenant identified by the message's group.
    pub(super) tenant: Option<Key>,
}

enum Backup {
    /// A copy of a body that was handed out. The buffer is reused by the slot's next message.
    Copy(Vec<u8>),
    /// A durable queue keeps every body in its store.
    Stored(Location),
}

impl Default for Backup {
    fn default() -> Self {
        Self::Copy(Vec::new())
    }
}

/// The orderings in which slots are indexed. Each uses a different time.
#[derive(Clone, Copy)]
pub(crate) enum SortBy {
    /// By when the message becomes visible. For a visible message, this is the delivery order.
    VisibleAt,
    /// By when its retention started.
    Retention,
    /// By when it first became visible.
    Age,
}

/// A slot's position in a time index.
#[derive(Clone, Copy)]
pub(super) enum IndexPosition {
    Absent,
    List { prev: Option<Key>, next: Option<Key> },
    Heap(u32),
}

/// An [`IndexPosition`] without its tag, which would add 12 bytes to every slot. The default is
/// [`IndexPosition::Absent`].
#[derive(Clone, Copy, Default)]
pub(super) struct PackedPosition {
    /// In a list, the previous key or [`Self::HEAD`]. Otherwise `None`.
    prev: Option<Key>,
    /// In a list, the next key. In a heap, the position plus one.
    next: Option<Key>,
}

impl PackedPosition {
    const HEAD: Key = Key(NonZeroU32::MAX);

    #[inline(always)]
    pub(super) fn list(prev: Option<Key>, next: Option<Key>) -> Self {
        Self { prev: prev.or(Some(Self::HEAD)), next }
    }

    #[inline(always)]
    pub(super) fn heap(position: u32) -> Self {
        Self { prev: None, next: NonZeroU32::new(position + 1).map(Key) }
    }

    /// Changes the previous slot of a position in a list.
    #[inline(always)]
    pub(super) fn set_prev(&mut self, prev: Option<Key>) {
        self.prev = prev.or(Some(Self::HEAD));
    }

    /// Changes the next slot of a position in a list.
    #[inline(always)]
    pub(super) fn set_next(&mut self, next: Option<Key>) {
        self.next = next;
    }

    #[inline(always)]
    pub(super) fn unpack(self) -> IndexPosition {
        match (self.prev, self.next) {
            (Some(prev), next) => {
                IndexPosition::List { prev: (prev != Self::HEAD).then_some(prev), next }
            }
            (None, Some(Key(position))) => IndexPosition::Heap(position.get() - 1),
            (None, None) => IndexPosition::Absent,
        }
    }
}

impl Slot {
    /// Stores a message in a free slot.
    #[inline(always)]
    pub(super) fn fill(&mut self, stored: StoredMessage) {
        // The old value is empty and owns nothing, so skip the call to its destructor.
        mem::forget(mem::replace(&mut self.stored, stored));
        self.state = MessageState::Visible;
        self.times = [self.stored.sent_at; 3];
        (self.receive_count, self.inherited_receives, self.deliveries) = (0, 0, 0);
        self.recovery = Recovery::None;
    }

    /// Empties the slot. If anything of its message needs dropping, that goes to `removed`.
    #[inline(always)]
    pub(super) fn clear(&mut self, removed: &mut Option<StoredMessage>) {
        if self.stored.body.is_empty() && self.stored.metadata.is_empty() {
            self.stored.seq_no = SeqNo::default();
        } else {
            *removed = Some(mem::take(&mut self.stored));
        }
    }

    #[inline(always)]
    pub(crate) fn time(&self, order: SortBy) -> Time {
        self.times[order as usize]
    }

    #[inline(always)]
    pub(super) fn receives_here(&self) -> u32 {
        self.receive_count - self.inherited_receives
    }

    #[inline(always)]
    pub(super) fn counts_towards_age(&self) -> bool {
        self.state != MessageState::Delayed && !self.keeps_failing()
    }

    /// Returns whether the message has been received too often to count towards the oldest age.
    #[inline(always)]
    pub(super) fn keeps_failing(&self) -> bool {
        self.receives_here() > POISON_RECEIVES && self.group.is_none()
    }

    /// Counts a receive at `now`.
    #[inline(always)]
    pub(super) fn count_receive(&mut self, now: Time) {
        // The inbox reads the clock separately, so `sent_at` may be slightly ahead of `now`.
        self.received_at = now.max(self.stored.sent_at);
        if self.receive_count == 0 {
            self.first_received_at = self.received_at;
        }
        self.receive_count = self.receive_count.saturating_add(1);
        self.deliveries = self.deliveries.wrapping_add(1);
        self.extended = false;
    }

    /// Undoes the count of the latest receive, whose job did not run.
    pub(super) fn uncount_receive(&mut self) {
        if self.recovery != Recovery::Reserved {
            self.receive_count = self.receive_count.saturating_sub(1).max(self.inherited_receives);
        }
        self.recovery = match self.recovery {
            Recovery::Reserved | Recovery::Isolated => Recovery::Interrupted,
            Recovery::None | Recovery::Interrupted => Recovery::None,
        };
    }

    /// Notes that the message's job has ended, so that a restart does not interrupt it.
    pub(super) fn end_job(&mut self) {
        if !self.recovery.is_pending() {
            self.received_at = Time::NEVER;
        }
    }

    /// Gives the body to `receiver`, which gets the original buffer that was sent. A large body is
    /// shared by reference count. A small one is moved, and the slot keeps a copy for redelivery.
    #[inline(always)]
    pub(super) fn hand_out_body(&mut self, receiver: &mut Bytes) {
        if (1..=SMALL_BODY).contains(&self.stored.body.len())
            && let Backup::Copy(copy) = &mut self.backup
        {
            copy.clear();
            copy.extend_from_slice(&self.stored.body);
            mem::swap(receiver, &mut self.stored.body);
        } else {
            *receiver = self.body();
        }
    }

    /// Returns the body, whether or not it has been handed out. On a durable queue it is empty.
    fn body(&self) -> Bytes {
        match &self.backup {
            Backup::Copy(copy) if self.stored.body.is_empty() => Bytes::copy_from_slice(copy),
            _ => self.stored.body.clone(),
        }
    }

    /// The length of the body, if only the copy of it is here.
    pub(super) fn handed_out_len(&self) -> usize {
        match &self.backup {
            Backup::Copy(copy) if self.stored.body.is_empty() => copy.len(),
            _ => 0,
        }
    }

    /// Where a durable queue has stored the body.
    #[inline]
    pub(super) fn location(&self) -> Option<Location> {
        if let Backup::Stored(location) = self.backup { Some(location) } else { None }
    }

    #[inline]
    pub(super) fn set_location(&mut self, location: Location) {
        self.backup = Backup::Stored(location);
    }

    pub(super) fn view(&self, queue_id: QueueId) -> MessageView {
        let Self { receive_count, first_received_at, .. } = *self;
        let stored = StoredMessage {
            body: self.body(),
            metadata: self.stored.metadata.clone(),
            ..self.stored
        };
        MessageView { stored, queue_id, receive_count, first_received_at }
    }

    /// Restores the body of `stored` from the copy, if it was handed out.
    pub(super) fn restore_body(&mut self) {
        if self.stored.body.is_empty()
            && let Backup::Copy(copy) = &mut self.backup
        {
            self.stored.body = mem::take(copy).into();
        }
    }
}
