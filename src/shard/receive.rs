//! Choosing messages for a receive, and putting them in flight.

use super::inbox::Inbox;
use super::recovery::{LastTry, Recovery};
use super::send::Letter;
use super::slot::Slot;
use super::state::{Attempt, Store};
use crate::clock::{Span, Time};
use crate::config::Request;
use crate::message::{Delivery, Home, ReceiptHandle, View};
use crate::util::collections::Key;
use std::ops::DerefMut;

/// Collects the deliveries of one receive.
pub(crate) trait Basket: Default {
    /// Adds a blank delivery, to be filled in where it lies.
    fn add(&mut self, home: Home, max: usize) -> &mut Delivery;
    fn deliveries(&self) -> &[Delivery];
}

impl Basket for Option<Delivery> {
    #[inline(always)]
    fn add(&mut self, home: Home, _max: usize) -> &mut Delivery {
        self.get_or_insert_with(|| Delivery::blank(home))
    }

    #[inline(always)]
    fn deliveries(&self) -> &[Delivery] {
        self.as_slice()
    }
}

impl Basket for Vec<Delivery> {
    #[inline(always)]
    fn add(&mut self, home: Home, max: usize) -> &mut Delivery {
        let index = self.len();
        if self.capacity() == 0 {
            *self = Vec::with_capacity(max.min(16));
        }
        self.resize_with(index + 1, || Delivery::blank(home));
        &mut self[index]
    }

    #[inline(always)]
    fn deliveries(&self) -> &[Delivery] {
        self
    }
}

impl Slot {
    #[inline(always)]
    fn deliver(&mut self, key: Key, delivery: &mut Delivery) {
        let View { entry, receive_count, first_received_at, .. } = &mut delivery.view;
        (entry.sent_at, entry.number) = (self.entry.sent_at, self.entry.number);
        (*receive_count, *first_received_at) = (self.receive_count, self.first_received_at);
        (delivery.slot, delivery.delivery) = (key, self.deliveries);
        if !self.entry.extras.is_empty() {
            entry.extras = self.entry.extras.clone();
        }
        self.lend(&mut entry.body);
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
        request: Request,
        inbox: impl Fn() -> I,
        basket: &mut impl Basket,
        mut dead_letters: Option<&mut Vec<Letter>>,
    ) {
        let span = self.visibility(request);
        let until = self.now.plus(span);
        // A longer timeout than usual would shut later messages out of the launched lane, and a
        // launch is too hurried to be recorded.
        let launching =
            !self.is_recorded() && span <= self.spans.visibility && self.table.can_launch(until);
        while basket.deliveries().len() < request.max {
            if self.fifo.is_none() && self.ring.is_empty() {
                self.refill(&mut inbox());
            }
            if launching && self.table.ready() == 0 {
                let Some((key, slot)) = self.table.launch(&mut self.ring, until) else { break };
                slot.count_receive(self.now);
                slot.deliver(key, basket.add(self.home, request.max));
                self.totals.received += 1;
            } else if !self.take_run(until, request, basket, dead_letters.as_deref_mut()) {
                break;
            }
            self.expect(until);
        }
    }

    /// Takes the message whose turn it is, and the visible ones behind it in its FIFO group.
    /// Returns whether the receive should look for more.
    #[inline(never)]
    fn take_run(
        &mut self,
        until: Time,
        Request { max, can_isolate, .. }: Request,
        basket: &mut impl Basket,
        mut dead_letters: Option<&mut Vec<Letter>>,
    ) -> bool {
        let first = self.next_in_line();
        let mut next = first;
        while let Some(key) = next.filter(|_| basket.deliveries().len() < max) {
            self.table.lift(key);
            next = self.table.visible_behind(key);
            let last_try = if can_isolate { self.last_try(key) } else { None };
            match (last_try, &mut dead_letters) {
                (Some(LastTry::Reserve), _) => {
                    self.reserve(key, until, basket.add(self.home, max));
                    return false;
                }
                (Some(LastTry::DeadLetter(reason)), Some(letters)) => {
                    letters.push(Letter { reason: Some(reason), ..self.expel(key) });
                }
                (_, Some(letters)) if self.table.is_spent(key) => letters.push(self.expel(key)),
                _ => {
                    let slot = &mut self.table.slots[key];
                    slot.count_receive(self.now);
                    slot.recovery = Recovery::None;
                    self.deliver(key, until, basket.add(self.home, max));
                }
            }
        }
        first.is_some()
    }

    /// Delivers a lifted slot without counting the receive yet. The delivery shows it as counted.
    #[cold]
    fn reserve(&mut self, key: Key, until: Time, delivery: &mut Delivery) {
        let slot = &mut self.table.slots[key];
        let counted = slot.receive_count;
        slot.count_receive(self.now);
        (slot.receive_count, slot.recovery) = (counted, Recovery::Reserved);
        self.deliver(key, until, delivery);
        self.expect(until);
        delivery.view.receive_count = counted.saturating_add(1);
    }

    /// Puts a lifted slot in flight.
    #[inline(always)]
    fn deliver(&mut self, key: Key, until: Time, delivery: &mut Delivery) {
        self.table.hide(key, until);
        self.record_progress(key);
        self.table.slots[key].deliver(key, delivery);
        self.totals.received += 1;
    }

    #[inline(always)]
    fn visibility(&self, request: Request) -> Span {
        request
            .visibility_timeout
            .map_or(self.spans.visibility, |own| self.home.timeline().span(own))
    }

    /// The visible message whose turn it is, in a slot.
    #[inline(always)]
    pub(crate) fn next_in_line(&mut self) -> Option<Key> {
        let fresh = self.ring.front().map(|entry| entry.number);
        let ready =
            self.table.next_ready().filter(|ready| fresh.is_none_or(|fresh| ready.number < fresh));
        if let Some(tenants) = &self.table.tenants
            && let Some(turn) = tenants.next_turn()
            && ready.map(|ready| ready.number).or(fresh).is_none_or(|first| turn.precedes(first))
        {
            return Some(turn.slot);
        }
        match ready {
            Some(ready) => Some(ready.key),
            None => self.ring.pop_front().map(|entry| self.table.insert(|slot| slot.fill(entry))),
        }
    }

    /// Removes a lifted slot for the dead-letter queue.
    pub(super) fn expel(&mut self, key: Key) -> Letter {
        self.totals.dead_lettered += 1;
        let Slot { receive_count, first_received_at, .. } = self.table.slots[key];
        let kept_since = self.dead_letter_kept_since(key);
        let view =
            View { entry: self.evict(key), home: self.home, receive_count, first_received_at };
        Letter { view, kept_since, reason: None }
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
    pub(crate) fn repeat(
        &mut self,
        receipt: ReceiptHandle,
        request: Request,
        basket: &mut impl Basket,
    ) {
        let key = receipt.slot;
        let until = self.now.plus(self.visibility(request));
        self.expect(until);
        self.table.lift(key);
        self.table.slots[key].received_at = self.now;
        self.deliver(key, until, basket.add(self.home, request.max));
    }
}
