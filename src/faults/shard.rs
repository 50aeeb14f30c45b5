//! What injected faults need of a store.

use crate::message::{Delivery, ReceiptHandle};
use crate::shard::{Inbox, Letter, Order, Store};
use crate::util::collections::Key;

/// Visible messages that no receive can see until they are [put back](Store::put_back).
#[must_use]
pub(crate) struct SetAside(Vec<Key>);

impl Store {
    /// Hides the first `count` messages, or FIFO groups, from a receive.
    pub(crate) fn set_aside(&mut self, count: usize, inbox: &mut Inbox) -> SetAside {
        let lift_next = |_| {
            self.refill(inbox);
            self.next_in_line().inspect(|&key| self.table.lift(key))
        };
        SetAside((0..count).map_while(lift_next).collect())
    }

    pub(crate) fn put_back(&mut self, SetAside(keys): SetAside) {
        for key in keys {
            self.table.show(key, self.table.slots[key].time(Order::Turn));
        }
    }

    /// Only a standard queue makes a copy, and only at an original's first delivery.
    pub(crate) fn can_duplicate(&self, delivery: &Delivery) -> bool {
        let is_copy = delivery.view.entry.extras.id().is_some();
        self.fifo.is_none() && delivery.delivery == 1 && !is_copy
    }

    /// Stores a visible copy of a delivered message, under the same id.
    pub(crate) fn duplicate(&mut self, delivery: &Delivery, inbox: &mut Inbox) {
        let mut copy = delivery.view.clone();
        copy.entry.extras.edit_history().id = Some(delivery.id());
        let kept_since = copy.entry.sent_at;
        self.adopt(inbox, Letter { view: copy, kept_since, reason: None });
    }

    /// Counts a delete as done if its receipt has been superseded and `strikes` says so.
    #[cold]
    pub(crate) fn ignore_delete(
        &mut self,
        receipt: ReceiptHandle,
        strikes: impl FnOnce() -> bool,
    ) -> bool {
        let superseded =
            self.slot_of(receipt).is_some_and(|slot| slot.deliveries != receipt.delivery);
        let ignored = self.fifo.is_none() && superseded && strikes();
        self.totals.deleted += u64::from(ignored);
        ignored
    }
}
