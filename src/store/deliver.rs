//! Choosing messages for a receive, and putting them in flight.

use super::inbox::Inbox;
use super::slot::Slot;
use super::state::{Attempt, Store};
use crate::clock::Time;
use crate::collections::Key;
use crate::delivery::{Delivery, MessageState, View};
use crate::options::ReceiveOptions;
use crate::receipt::ReceiptHandle;
use std::ops::DerefMut;

/// Collects the deliveries of one receive.
pub(crate) trait Basket: Default {
    fn put(&mut self, delivery: Delivery, max: usize);
    fn deliveries(&self) -> &[Delivery];
}

impl Basket for Option<Delivery> {
    #[inline(always)]
    fn put(&mut self, delivery: Delivery, _max: usize) {
        *self = Some(delivery);
    }

    #[inline(always)]
    fn deliveries(&self) -> &[Delivery] {
        self.as_slice()
    }
}

impl Basket for Vec<Delivery> {
    #[inline(always)]
    fn put(&mut self, delivery: Delivery, max: usize) {
        if self.is_empty() {
            self.reserve_exact(max.min(16));
        }
        self.push(delivery);
    }

    #[inline(always)]
    fn deliveries(&self) -> &[Delivery] {
        self
    }
}

impl Store {
    /// Whether a receive might meet a message that is due for the dead-letter queue.
    #[inline]
    pub(crate) fn any_spent(&self) -> bool {
        self.table.any_spent()
    }

    /// How many deliveries the store has ever made.
    #[inline]
    pub(crate) fn delivered(&self) -> u64 {
        self.totals.received
    }

    /// Fills `basket` as far as it can. Messages that have used up their receives go to
    /// `dead_letters` or, without that, are delivered like any other.
    #[inline(always)]
    pub(crate) fn take<I: DerefMut<Target = Inbox>>(
        &mut self,
        options: &ReceiveOptions,
        inbox: impl Fn() -> I,
        basket: &mut impl Basket,
        mut dead_letters: Option<&mut Vec<View>>,
    ) {
        let until = self.hidden_until(options);
        // The next message of the FIFO group that is being served.
        let mut follower = None;
        while basket.deliveries().len() < options.max {
            if self.fifo.is_none() && self.ring.is_empty() {
                // A refill may expire all that it brings, but then it has emptied the inbox.
                self.refill(&mut inbox());
            }
            let Some(key) = follower.or_else(|| self.next_in_line()) else { break };
            self.table.lift(key);
            let slots = &self.table.slots;
            follower = slots[key].behind.filter(|&next| slots[next].state == MessageState::Visible);
            match &mut dead_letters {
                Some(letters) if self.table.is_spent(key) => letters.push(self.expel(key)),
                _ => {
                    self.count_receive(key);
                    basket.put(self.deliver(key, until), options.max);
                }
            }
        }
        if !basket.deliveries().is_empty() {
            self.expect(until);
        }
    }

    #[inline]
    fn hidden_until(&self, options: &ReceiveOptions) -> Time {
        self.deadline(
            self.now,
            options.visibility_timeout.unwrap_or(self.config.visibility_timeout),
        )
    }

    /// The visible message whose turn it is, in a slot.
    #[inline(always)]
    fn next_in_line(&mut self) -> Option<Key> {
        match self.table.next_ready() {
            Some(ready) if self.ring.front().is_none_or(|fresh| ready.number < fresh.number) => {
                Some(ready.key)
            }
            _ => self.ring.pop_front().map(|entry| self.table.insert(Slot::new(entry))),
        }
    }

    #[inline(always)]
    fn count_receive(&mut self, key: Key) {
        let slot = &mut self.table.slots[key];
        // The inbox reads the clock for itself, and may be a moment ahead.
        slot.received_at = self.now.max(slot.entry.sent_at);
        if slot.receive_count == 0 {
            slot.first_received_at = slot.received_at;
        }
        slot.receive_count = slot.receive_count.saturating_add(1);
        slot.deliveries = slot.deliveries.wrapping_add(1);
        slot.extended = false;
    }

    /// Puts a lifted slot in flight.
    #[inline(always)]
    fn deliver(&mut self, key: Key, until: Time) -> Delivery {
        self.table.hide(key, until);
        self.totals.received += 1;
        let slot = &mut self.table.slots[key];
        let Slot { receive_count, first_received_at, deliveries, .. } = *slot;
        let view =
            View { entry: slot.entry.lend(), home: self.home, receive_count, first_received_at };
        Delivery { view, slot: key, delivery: deliveries }
    }

    /// Removes a lifted slot for the dead-letter queue.
    pub(super) fn expel(&mut self, key: Key) -> View {
        self.totals.dead_lettered += 1;
        let Slot { entry, receive_count, first_received_at, .. } = self.evict(key);
        View { entry, home: self.home, receive_count, first_received_at }
    }

    /// The receipts that a recent receive with this attempt id returned.
    pub(crate) fn attempt(&self, id: &str) -> Option<Box<[ReceiptHandle]>> {
        let attempts = &self.fifo.as_ref()?.attempts;
        Some(attempts.get(&attempts.look_up(id, |attempt| *attempt.id == *id))?.receipts.clone())
    }

    pub(crate) fn note_attempt(&mut self, id: &str, deliveries: &[Delivery]) {
        if let Some(fifo) = self.fifo.as_mut().filter(|_| !deliveries.is_empty()) {
            let receipts = deliveries.iter().map(Delivery::receipt_handle).collect();
            let lookup = fifo.attempts.look_up(id, |attempt| *attempt.id == *id);
            fifo.attempts.note(lookup, self.now, Attempt { id: id.into(), receipts });
        }
    }

    /// Whether a delivery is still in flight, just as it was made.
    pub(crate) fn is_repeatable(&self, receipt: ReceiptHandle) -> bool {
        self.held(receipt).is_ok_and(|key| !self.table.slots[key].extended)
    }

    /// Makes a repeatable delivery again, and restarts its timeout.
    pub(crate) fn repeat(&mut self, receipt: ReceiptHandle, options: &ReceiveOptions) -> Delivery {
        let until = self.hidden_until(options);
        self.expect(until);
        self.table.lift(receipt.slot);
        self.table.slots[receipt.slot].received_at = self.now;
        self.deliver(receipt.slot, until)
    }
}
