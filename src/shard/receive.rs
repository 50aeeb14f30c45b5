//! Choosing messages for a receive, and putting them in flight.

use super::inbox::InboxAccess;
use super::recovery::{LastTry, Recovery};
use super::send::{DeadLetters, MovedMessage};
use super::slot::Slot;
use super::state::{ReceiveAttempt, ShardState};
use crate::clock::{Span, Time};
use crate::config::{GroupLimit, ReceiveRequest};
use crate::message::{Delivery, MessageView, QueueId, ReceiptHandle};
use crate::util::collections::Key;

/// Collects the deliveries of one receive.
pub(crate) trait DeliverySink: Default {
    /// Appends a blank delivery for the caller to fill in place.
    fn add(&mut self, queue_id: QueueId, max: usize) -> &mut Delivery;
    fn deliveries(&self) -> &[Delivery];
    fn deliveries_mut(&mut self) -> &mut [Delivery];
    fn retain(&mut self, keep: impl Fn(&Delivery) -> bool);
}

/// Where the next message to be delivered is.
#[derive(Clone, Copy)]
pub(crate) enum Next {
    Slot(Key),
    /// At the front of the ring or, on a durable queue, of the backlog.
    Fresh,
}

impl DeliverySink for Option<Delivery> {
    #[inline(always)]
    fn add(&mut self, queue_id: QueueId, _max: usize) -> &mut Delivery {
        self.get_or_insert_with(|| Delivery::blank(queue_id))
    }

    #[inline(always)]
    fn deliveries(&self) -> &[Delivery] {
        self.as_slice()
    }

    fn deliveries_mut(&mut self) -> &mut [Delivery] {
        self.as_mut_slice()
    }

    fn retain(&mut self, keep: impl Fn(&Delivery) -> bool) {
        self.take_if(|delivery| !keep(delivery));
    }
}

impl DeliverySink for Vec<Delivery> {
    #[inline(always)]
    fn add(&mut self, queue_id: QueueId, max: usize) -> &mut Delivery {
        let index = self.len();
        if self.capacity() == 0 {
            *self = Vec::with_capacity(max.min(16));
        }
        self.extend(std::iter::once_with(|| Delivery::blank(queue_id)));
        &mut self[index]
    }

    #[inline(always)]
    fn deliveries(&self) -> &[Delivery] {
        self
    }

    fn deliveries_mut(&mut self) -> &mut [Delivery] {
        self
    }

    fn retain(&mut self, keep: impl Fn(&Delivery) -> bool) {
        Vec::retain(self, keep);
    }
}

impl Slot {
    #[inline(always)]
    fn deliver(&mut self, key: Key, delivery: &mut Delivery) {
        let MessageView { stored, receive_count, first_received_at, .. } = &mut delivery.view;
        (stored.sent_at, stored.seq_no) = (self.stored.sent_at, self.stored.seq_no);
        (*receive_count, *first_received_at) = (self.receive_count, self.first_received_at);
        (delivery.slot, delivery.delivery) = (key, self.deliveries);
        if !self.stored.metadata.is_empty() {
            stored.metadata = self.stored.metadata.clone();
        }
        self.hand_out_body(&mut stored.body);
    }
}

impl ShardState {
    /// Returns whether a receive might find a message that has reached `max_receives`.
    #[inline]
    pub(crate) fn any_over_max_receives(&self) -> bool {
        self.table.any_over_max_receives()
    }

    /// Returns the total number of deliveries that this shard has made.
    #[inline]
    pub(crate) fn delivered(&self) -> u64 {
        self.totals.received
    }

    /// Receives as many messages into `sink` as are available and requested. Messages that have
    /// reached `max_receives` are moved to `dead_letters` if it is given, and are otherwise
    /// delivered normally.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        request: &ReceiveRequest,
        inbox: &impl InboxAccess,
        sink: &mut impl DeliverySink,
        mut dead_letters: Option<&mut DeadLetters>,
    ) {
        let span = self.visibility(request);
        let until = self.now.plus(span);
        // The fast path writes no record, so durable queues skip it. It also needs
        // deadlines in ascending order, so an unusually long timeout would keep later receives off
        // it.
        let use_fast_path = !self.is_recorded()
            && span <= self.spans.visibility
            && self.table.can_receive_fast(until);
        while sink.deliveries().len() < request.max {
            self.refill_from(inbox);
            if let Some(tenants) = &mut self.table.tenants {
                tenants.set_last_sent(inbox.last_seq_no());
            }
            if use_fast_path && self.table.ready() == 0 {
                let Some((key, slot)) = self.table.receive_fast(&mut self.ring, until) else {
                    break;
                };
                slot.count_receive(self.now);
                slot.deliver(key, sink.add(self.queue_id, request.max));
                self.totals.received += 1;
            } else if !self.receive_run(until, request, sink, dead_letters.as_deref_mut()) {
                break;
            }
            self.add_deadline(until);
        }
    }

    /// Receives the next visible message, and the visible messages that follow it in its FIFO
    /// group. Returns whether the receive should look for more.
    #[inline(never)]
    fn receive_run(
        &mut self,
        until: Time,
        &ReceiveRequest { max, can_isolate, cached_only, group_limit, .. }: &ReceiveRequest,
        sink: &mut impl DeliverySink,
        mut dead_letters: Option<&mut DeadLetters>,
    ) -> bool {
        let can_deliver = |state: &Self, next| !cached_only || state.is_in_memory(next);
        let first = if self.fifo.is_some() {
            let head = self.table.next_ready().map(|ready| ready.key);
            head.filter(|&key| can_deliver(self, Next::Slot(key)))
        } else {
            let next = self.peek_next_within(group_limit).filter(|&next| can_deliver(self, next));
            if let (Some(tenants), Some(Next::Slot(key))) = (&mut self.table.tenants, next)
                && let Some(tenant) = self.table.slots[key].tenant
            {
                // A receive from another shard may have taken the tenant's last permit meanwhile.
                if group_limit.is_some_and(|limit| !limit.try_acquire(tenants.name(tenant))) {
                    return true;
                }
                if self.takes_turns {
                    tenants.count_delivery(tenant);
                }
            }
            next.and_then(|next| self.move_to_slot(next))
        };
        let mut next = first;
        while let Some(key) = next.filter(|_| sink.deliveries().len() < max) {
            self.table.unindex(key);
            self.table.admit_after(key);
            next = self.table.next_visible_in_group(key);
            next = next.filter(|&next| can_deliver(self, Next::Slot(next)));
            let last_try = if can_isolate { self.last_try(key) } else { None };
            match (last_try, &mut dead_letters) {
                (Some(LastTry::Reserve), _) => {
                    self.reserve(key, until, sink.add(self.queue_id, max));
                    return false;
                }
                (Some(LastTry::DeadLetter(reason)), Some(messages)) => {
                    messages
                        .push(MovedMessage { reason: Some(reason), ..self.remove_for_dlq(key) });
                }
                (_, Some(messages)) if self.table.is_over_max_receives(key) => {
                    messages.push(self.remove_for_dlq(key))
                }
                _ => {
                    let slot = &mut self.table.slots[key];
                    slot.count_receive(self.now);
                    slot.recovery = Recovery::None;
                    self.deliver(key, until, sink.add(self.queue_id, max));
                }
            }
        }
        first.is_some()
    }

    /// Delivers an unindexed slot without incrementing its receive count yet. The delivery reports
    /// the count as if it had been incremented.
    #[cold]
    fn reserve(&mut self, key: Key, until: Time, delivery: &mut Delivery) {
        let slot = &mut self.table.slots[key];
        let counted = slot.receive_count;
        slot.count_receive(self.now);
        (slot.receive_count, slot.recovery) = (counted, Recovery::Reserved);
        self.deliver(key, until, delivery);
        self.add_deadline(until);
        delivery.view.receive_count = counted.saturating_add(1);
    }

    /// Puts an unindexed slot in flight.
    #[inline(always)]
    fn deliver(&mut self, key: Key, until: Time, delivery: &mut Delivery) {
        self.table.set_in_flight(key, until);
        self.record_delivery_state(key);
        self.table.slots[key].deliver(key, delivery);
        self.load_cached(key, &mut delivery.view.stored);
        self.totals.received += 1;
    }

    #[inline(always)]
    fn visibility(&self, request: &ReceiveRequest) -> Span {
        request
            .visibility_timeout
            .map_or(self.spans.visibility, |own| self.queue_id.timeline().span(own))
    }

    /// Returns the slot of the next visible message in delivery order, first moving the message
    /// into a slot if it has none.
    pub(crate) fn next_visible(&mut self) -> Option<Key> {
        let next = self.peek_next()?;
        let key = self.move_to_slot(next)?;
        if let Next::Fresh = next {
            self.record_delivery_state(key);
        }
        Some(key)
    }

    /// Returns `None` if the message is in a run of the backlog that has not been loaded.
    #[inline(always)]
    fn move_to_slot(&mut self, next: Next) -> Option<Key> {
        match next {
            Next::Slot(key) => Some(key),
            Next::Fresh if self.is_recorded() => self.dequeue(),
            Next::Fresh => {
                let stored = self.ring.pop_front()?;
                Some(self.table.insert(None, |slot| slot.fill(stored)))
            }
        }
    }

    /// Finds the next visible message in delivery order.
    #[inline(always)]
    pub(crate) fn peek_next(&self) -> Option<Next> {
        self.peek_next_within(None)
    }

    /// Like [`peek_next`](Self::peek_next), but skips the tenants that have reached `limit`.
    #[inline(always)]
    pub(crate) fn peek_next_within(&self, limit: Option<&dyn GroupLimit>) -> Option<Next> {
        let fresh =
            self.ring.front().map(|stored| stored.seq_no).or_else(|| self.next_in_backlog());
        let ready =
            self.table.next_ready().filter(|ready| fresh.is_none_or(|fresh| ready.seq_no < fresh));
        if let Some(tenants) = &self.table.tenants
            && let Some(priority) = tenants.next_priority(limit)
            && ready
                .map(|ready| ready.seq_no)
                .or(fresh)
                .is_none_or(|first| priority.precedes(first))
        {
            return Some(Next::Slot(priority.slot));
        }
        ready.map(|ready| Next::Slot(ready.key)).or(fresh.map(|_| Next::Fresh))
    }

    /// Removes an unindexed slot and returns its message, to be moved to the dead-letter queue.
    pub(super) fn remove_for_dlq(&mut self, key: Key) -> MovedMessage {
        self.totals.dead_lettered += 1;
        let Slot { receive_count, first_received_at, .. } = self.table.slots[key];
        let retention_start = self.dlq_retention_start(key);
        let location = self.table.slots[key].location();
        let view = MessageView {
            stored: self.evict(key),
            queue_id: self.queue_id,
            receive_count,
            first_received_at,
        };
        MovedMessage { view, location, retention_start, reason: None }
    }

    /// Returns the receipts of a recent receive that had this attempt id.
    pub(crate) fn attempt(&self, id: &str) -> Option<Box<[ReceiptHandle]>> {
        let attempts = &self.fifo.as_ref()?.attempts;
        Some(attempts.get(&attempts.lookup(id, |attempt| *attempt.id == *id))?.receipts.clone())
    }

    pub(crate) fn remember_attempt(&mut self, id: &str, deliveries: &[Delivery]) {
        if let Some(fifo) = self.fifo.as_mut().filter(|_| !deliveries.is_empty()) {
            let receipts = deliveries.iter().map(Delivery::receipt_handle).collect();
            let lookup = fifo.attempts.lookup(id, |attempt| *attempt.id == *id);
            fifo.attempts.insert(lookup, self.now, ReceiveAttempt { id: id.into(), receipts });
        }
    }

    /// Returns whether a delivery is still in flight and unmodified, so that a receive with the
    /// same attempt id can return it again.
    pub(crate) fn is_repeatable(&self, receipt: ReceiptHandle) -> bool {
        self.in_flight_slot(receipt).is_ok_and(|key| !self.table.slots[key].extended)
    }

    /// Repeats a delivery for a retried receive attempt, and restarts its visibility timeout.
    pub(crate) fn repeat(
        &mut self,
        receipt: ReceiptHandle,
        request: ReceiveRequest,
        sink: &mut impl DeliverySink,
    ) {
        let key = receipt.slot;
        let until = self.now.plus(self.visibility(&request));
        self.add_deadline(until);
        self.table.unindex(key);
        self.table.slots[key].received_at = self.now;
        self.deliver(key, until, sink.add(self.queue_id, request.max));
    }
}
