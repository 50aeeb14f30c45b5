//! Shard operations that only fault injection uses.

use crate::message::{Delivery, ReceiptHandle};
use crate::shard::{Inbox, MovedMessage, ShardState, SortBy};
use crate::util::collections::Key;

/// Visible messages that are hidden from receives until they are [put back](ShardState::put_back).
#[must_use]
pub(crate) struct Skipped(Vec<Key>);

impl ShardState {
    /// Hides the first `count` messages, or FIFO groups, from a receive.
    pub(crate) fn skip_next(&mut self, count: usize, inbox: &mut Inbox) -> Skipped {
        let unindex_next = |_| {
            self.refill(inbox);
            self.next_visible().inspect(|&key| self.table.set_aside(key))
        };
        Skipped((0..count).map_while(unindex_next).collect())
    }

    pub(crate) fn put_back(&mut self, Skipped(keys): Skipped) {
        for key in keys {
            self.table.set_visible(key, self.table.slots[key].time(SortBy::VisibleAt));
        }
    }

    /// Only a standard queue duplicates a message, and only on the first delivery of the original.
    pub(crate) fn can_duplicate(&self, delivery: &Delivery) -> bool {
        let is_copy = delivery.view.stored.metadata.id().is_some();
        self.fifo.is_none() && delivery.delivery == 1 && !is_copy
    }

    /// Stores a visible copy of a delivered message, under the same id.
    pub(crate) fn duplicate(&mut self, delivery: &Delivery, inbox: &mut Inbox) {
        let mut copy = delivery.view.clone();
        let location = self.location(delivery.receipt_handle());
        if location.is_some() {
            copy.stored.body.clear();
        }
        copy.stored.metadata.rare_mut().id = Some(delivery.id());
        let retention_start = copy.stored.sent_at;
        self.insert_moved(
            inbox,
            MovedMessage { view: copy, location, retention_start, reason: None },
        );
    }

    /// Decides whether to ignore a delete. It does so, and counts the delete as successful, if the
    /// message has been received again since `receipt` and `should_inject` returns `true`.
    #[cold]
    pub(crate) fn ignore_delete(
        &mut self,
        receipt: ReceiptHandle,
        should_inject: impl FnOnce() -> bool,
    ) -> bool {
        let superseded =
            self.slot_of(receipt).is_some_and(|slot| slot.deliveries != receipt.delivery);
        let ignored = self.fifo.is_none() && superseded && should_inject();
        self.totals.deleted += u64::from(ignored);
        ignored
    }
}
