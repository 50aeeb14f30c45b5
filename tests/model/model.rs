//! What the queues should do, written for plainness: a `Vec` of messages and linear scans.

use crate::step::*;
use inqueue::{Dedup, DedupScope, Delivery, Limits, MessageState, Quantity, Stats};
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::time::Duration;

const LONGEST_HIDING: Millis = 12 * HOUR;
const ATTEMPT_WINDOW: Millis = 5 * MINUTE;
/// A FIFO queue refuses an expired receipt even after its message has left, for this many
/// departures. Beyond that it takes the message to have been deleted.
const DEPARTURES_KEPT: usize = 1024;

#[derive(Clone)]
pub struct Model {
    kind: Kind,
    limits: Limits,
    now: Millis,
    queues: [Queue; QUEUES],
    /// Counts arrivals, in all queues.
    arrivals: u64,
    ids: Labels<u64>,
    sequences: Labels<u64>,
    receipts: Labels<Receipt>,
}

#[derive(Clone, Default)]
struct Queue {
    settings: Settings,
    /// In order of arrival.
    messages: Vec<Stored>,
    accepted: Vec<Accepted>,
    attempts: Vec<Attempt>,
    /// FIFO messages that were received, and left without being deleted.
    tombstones: Vec<Stored>,
    totals: Stats,
    closed: bool,
    shut_down: bool,
}

#[derive(Clone, Copy, Default)]
struct Settings {
    visibility_timeout: Millis,
    delay: Millis,
    retention: Millis,
    max_message_size: usize,
    max_receives: Option<u32>,
    dead_letter_queue: Option<usize>,
    capacity: Option<usize>,
    dedup: Dedup,
    dedup_scope: DedupScope,
    dedup_window: Millis,
}

#[derive(Clone)]
struct Stored {
    /// The number of its arrival in this queue. Its id is that of its first arrival anywhere.
    arrival: u64,
    id: u64,
    content: Content,
    dedup_id: Option<Key>,
    sent_at: Millis,
    /// When its retention began, and when its delay ends.
    retention_start: Millis,
    delay_ends_at: Millis,
    receive_count: u32,
    receives_here: u32,
    first_received_at: Option<Millis>,
    lease: Option<Lease>,
    source: Option<usize>,
    reason: Option<String>,
}

/// A message's latest delivery from the queue that it is in.
#[derive(Clone, Copy)]
struct Lease {
    receipt: Receipt,
    since: Millis,
    until: Millis,
    changed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Receipt {
    queue: usize,
    arrival: u64,
    delivery: u32,
}

/// A deduplication id.
#[derive(Clone, PartialEq)]
enum Key {
    Text(String),
    Message(u64),
}

#[derive(Clone)]
struct Accepted {
    at: Millis,
    key: Key,
    group: Option<u16>,
    id: u64,
    arrival: u64,
}

#[derive(Clone)]
struct Attempt {
    at: Millis,
    id: u8,
    receipts: Vec<Receipt>,
}

impl Stored {
    fn state(&self, now: Millis) -> MessageState {
        match self.lease {
            Some(lease) if now < lease.until => MessageState::InFlight,
            None if now < self.delay_ends_at => MessageState::Delayed,
            _ => MessageState::Visible,
        }
    }

    fn is_visible(&self, now: Millis) -> bool {
        self.state(now) == MessageState::Visible
    }

    fn is_held_by(&self, receipt: Receipt, now: Millis) -> bool {
        self.lease.is_some_and(|lease| lease.receipt == receipt && now < lease.until)
    }
}

impl Settings {
    fn is_duplicate(&self, a: (&Key, Option<u16>), b: (&Key, Option<u16>)) -> bool {
        self.dedup != Dedup::Off
            && (self.dedup_scope == DedupScope::Queue || a.1 == b.1)
            && a.0 == b.0
    }
}

impl Queue {
    fn position(&self, arrival: u64) -> Option<usize> {
        self.messages.iter().position(|message| message.arrival == arrival)
    }

    fn original(&self, key: Option<&Key>, group: Option<u16>) -> Option<&Accepted> {
        let new = (key?, group);
        self.accepted.iter().rfind(|old| self.settings.is_duplicate((&old.key, old.group), new))
    }

    /// Removes messages other than by deleting them.
    fn evict(&mut self, leaves: impl Fn(&Stored) -> bool) -> Vec<Stored> {
        let evicted: Vec<_> = self.messages.extract_if(.., |message| leaves(message)).collect();
        self.tombstones.extend(evicted.iter().filter(|message| message.lease.is_some()).cloned());
        self.tombstones.drain(..self.tombstones.len().saturating_sub(DEPARTURES_KEPT));
        evicted
    }

    fn expire(&mut self, now: Millis) {
        let Settings { retention, dedup_window, .. } = self.settings;
        self.totals.expired +=
            self.evict(|m| m.retention_start.saturating_add(retention) <= now).len() as u64;
        self.accepted.retain(|accepted| now < accepted.at + dedup_window);
        self.attempts.retain(|attempt| now < attempt.at + ATTEMPT_WINDOW);
    }

    fn oldest_first(&self) -> Vec<&Stored> {
        let mut messages: Vec<_> = self.messages.iter().collect();
        messages.sort_by_key(|message| message.retention_start);
        messages
    }
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}

impl Model {
    pub fn new(setup: &Setup) -> Self {
        let queue = |index: usize| {
            let dead_letter_queue = Some(index + 1).filter(|&next| next < QUEUES);
            let settings = Settings {
                visibility_timeout: 30 * SECOND,
                retention: FOR_EVER,
                max_message_size: 256 * 1024,
                max_receives: dead_letter_queue.map(|_| setup.max_receives),
                dead_letter_queue,
                dedup: if setup.kind == Kind::Fifo { Dedup::ById } else { Dedup::Off },
                dedup_window: 5 * MINUTE,
                ..Settings::default()
            };
            Queue { settings, ..Queue::default() }
        };
        Self {
            kind: setup.kind,
            limits: setup.limits,
            now: 0,
            queues: std::array::from_fn(queue),
            arrivals: 0,
            ids: Labels::new(),
            sequences: Labels::new(),
            receipts: Labels::new(),
        }
    }

    #[cfg(feature = "durable")]
    pub fn now(&self) -> Millis {
        self.now
    }

    /// Keeps only what a durable broker stores, and opens and declares it again at `now`.
    #[cfg(feature = "durable")]
    pub fn restart(&mut self, now: Millis) {
        self.now = now;
        for queue in &mut self.queues {
            queue.expire(now);
            let Queue { settings, messages, accepted, .. } = std::mem::take(queue);
            *queue = Queue { settings, messages, accepted, ..Queue::default() };
        }
    }

    pub fn longest_queue(&self) -> usize {
        self.queues.iter().map(|queue| queue.messages.len()).max().unwrap_or(0)
    }

    pub fn receipts_issued(&self) -> usize {
        self.receipts.values.len()
    }

    /// The latest receipt of each of a queue's messages that is in this state.
    pub fn receipts(&self, queue: usize, state: MessageState) -> Vec<Label> {
        let messages = self.queues[queue].messages.iter().filter(|m| m.state(self.now) == state);
        messages.filter_map(|message| Some(self.receipts.known(message.lease?.receipt))).collect()
    }

    pub fn apply(&mut self, step: &Step) -> Outcome {
        let outcome = match step {
            Step::Advance(span) => {
                self.now += span;
                Ok(Vec::new())
            }
            Step::Call(queue, call) => self.call(*queue, call),
        };
        self.queues.iter_mut().for_each(|queue| queue.expire(self.now));
        outcome
    }

    fn call(&mut self, q: usize, call: &Call) -> Outcome {
        match call {
            Call::Send(draft) => return self.send(q, std::slice::from_ref(draft)),
            Call::SendBatch(drafts) => return self.send(q, drafts),
            Call::Receive => return self.receive(q, 1, None, None),
            &Call::ReceiveBatch { max, timeout, attempt } => {
                return self.receive(q, max, timeout, attempt.filter(|_| self.kind == Kind::Fifo));
            }
            &Call::Delete(label) => self.delete(q, label)?,
            Call::DeleteBatch(labels) => {
                self.each(labels, |model, label| model.delete(q, label))?
            }
            &Call::ChangeVisibility(label, timeout) => self.change_visibility(q, label, timeout)?,
            Call::ChangeVisibilityBatch(entries) => {
                self.each(entries, |model, (label, span)| model.change_visibility(q, label, span))?;
            }
            &Call::Release(label) => self.release(q, label)?,
            Call::DeadLetter(label, reason) => {
                let arrival = self.held(q, self.receipt(q, *label)?)?.arrival;
                let target = self.open_target(q).ok_or(Refusal::NoDeadLetterQueue)?;
                self.dead_letter(q, arrival, target, Some(reason.clone()));
            }
            Call::Configure(settings) => self.configure(q, settings)?,
            &Call::SetDeadLetterQueue { target, max_receives } => {
                let mut chain = std::iter::successors(Some(target), |&queue| {
                    self.queues[queue].settings.dead_letter_queue
                });
                require(chain.all(|queue| queue != q), Refusal::InvalidConfig)?;
                self.queues[q].settings.dead_letter_queue = Some(target);
                self.queues[q].settings.max_receives = Some(max_receives);
            }
            Call::Purge => {
                self.queues[q].evict(|_| true);
                self.queues[q].accepted.clear();
            }
            &Call::Redrive { to } => return Ok(vec![Answer::Moved(self.redrive(q, to)?)]),
            Call::Close => self.queues[q].closed = true,
            Call::Shutdown => (self.queues[q].closed, self.queues[q].shut_down) = (true, true),
            Call::Stats => return Ok(vec![Answer::Stats(self.stats(q))]),
            &Call::Peek(max) => {
                let oldest = self.queues[q].oldest_first().into_iter().take(max);
                let oldest: Vec<Stored> = oldest.cloned().collect();
                let peek = |m: &Stored| Answer::Peeked(self.show(m), m.state(self.now));
                return Ok(oldest.iter().map(peek).collect());
            }
            Call::IsDrained => {
                return Ok(vec![Answer::Drained(self.queues[q].messages.is_empty())]);
            }
        }
        Ok(Vec::new())
    }

    /// Enforces one of SQS's ranges, unless the limits are relaxed.
    fn limit(&self, within: bool, quantity: Quantity) -> Result<(), Refusal> {
        require(within || self.limits == Limits::Relaxed, Refusal::OutOfRange(quantity))
    }

    fn check_batch(&self, length: usize) -> Result<(), Refusal> {
        require(length > 0, Refusal::OutOfRange(Quantity::BatchLength))?;
        self.limit(length <= 10, Quantity::BatchLength)
    }

    fn check_timeout(&self, timeout: Millis) -> Result<(), Refusal> {
        self.limit(timeout <= LONGEST_HIDING, Quantity::VisibilityTimeout)
    }

    fn check_delay(&self, delay: Millis, retention: Millis) -> Result<(), Refusal> {
        self.limit(delay <= 15 * MINUTE, Quantity::Delay)?;
        require(delay < retention, Refusal::OutOfRange(Quantity::Delay))
    }

    fn check_size(&self, q: usize, content: &Content) -> Result<(), Refusal> {
        let fits = content.size() <= self.queues[q].settings.max_message_size;
        require(fits, Refusal::MessageTooLarge)
    }

    fn send(&mut self, q: usize, drafts: &[Draft]) -> Outcome {
        let settings = self.queues[q].settings;
        self.check_batch(drafts.len())?;
        for draft in drafts {
            require(!draft.content.body.is_empty(), Refusal::EmptyBody)?;
            let allowed = self.kind == Kind::Standard || draft.delay.unwrap_or(0) == 0;
            require(allowed, Refusal::OutOfRange(Quantity::FifoMessageDelay))?;
        }
        require(!self.queues[q].closed, Refusal::Closed)?;
        for draft in drafts {
            self.check_size(q, &draft.content)?;
            self.check_delay(draft.delay.unwrap_or(0), settings.retention)?;
            let identified = settings.dedup != Dedup::ById || draft.dedup_id.is_some();
            require(identified, Refusal::MissingDedupId)?;
        }

        let key = |draft: &Draft| match (&draft.dedup_id, settings.dedup) {
            (Some(id), _) => Some(Key::Text(id.clone())),
            (None, Dedup::ByContent) => {
                let digest = Sha256::digest(&draft.content.body);
                Some(Key::Text(digest.iter().map(|byte| format!("{byte:02x}")).collect()))
            }
            (None, _) => None,
        };
        // Store them all, and take them back if they do not fit.
        let before = (self.queues[q].messages.len(), self.queues[q].accepted.len());
        let mut results = Vec::new();
        for draft in drafts {
            let key = key(draft);
            results.push(match self.queues[q].original(key.as_ref(), draft.content.group) {
                Some(original) => (original.id, original.arrival, true),
                None => {
                    let delay = draft.delay.filter(|_| self.kind == Kind::Standard);
                    let arrival = self.store_new(q, draft.content.clone(), key, delay);
                    (arrival, arrival, false)
                }
            });
        }
        let queue = &mut self.queues[q];
        let stored = queue.messages.len() - before.0;
        if stored > 0 && settings.capacity.is_some_and(|capacity| queue.messages.len() > capacity) {
            queue.messages.truncate(before.0);
            queue.accepted.truncate(before.1);
            return Err(Refusal::Full { returned: drafts.len() });
        }
        queue.totals.sent += drafts.len() as u64;
        queue.totals.sent_bytes += drafts.iter().map(|d| d.content.size() as u64).sum::<u64>();
        queue.totals.deduplicated += (drafts.len() - stored) as u64;
        let answer = |(id, arrival, duplicate)| Answer::Sent {
            id: self.ids.of(id),
            sequence: self.sequence(arrival),
            duplicate,
        };
        Ok(results.into_iter().map(answer).collect())
    }

    fn store_new(
        &mut self,
        q: usize,
        content: Content,
        dedup_id: Option<Key>,
        delay: Option<Millis>,
    ) -> u64 {
        self.arrivals += 1;
        let message = Stored {
            arrival: self.arrivals,
            id: self.arrivals,
            content,
            dedup_id,
            sent_at: self.now,
            retention_start: self.now,
            delay_ends_at: self.now + delay.unwrap_or(self.queues[q].settings.delay),
            receive_count: 0,
            receives_here: 0,
            first_received_at: None,
            lease: None,
            source: None,
            reason: None,
        };
        self.store(q, message);
        self.arrivals
    }

    fn store(&mut self, q: usize, message: Stored) {
        let queue = &mut self.queues[q];
        if let Some(key) = message.dedup_id.clone().filter(|_| queue.settings.dedup != Dedup::Off) {
            let (Stored { id, arrival, .. }, group) = (&message, message.content.group);
            queue.accepted.push(Accepted { at: self.now, key, group, id: *id, arrival: *arrival });
        }
        queue.messages.push(message);
    }

    /// The arrivals that a receive may take, in the order that it takes them.
    fn line(&self, q: usize) -> Vec<u64> {
        let messages = &self.queues[q].messages;
        if self.kind == Kind::Standard {
            return messages.iter().filter(|m| m.is_visible(self.now)).map(|m| m.arrival).collect();
        }
        // Each group from its head to its first hidden message. The group whose head has been
        // available longest goes first.
        let mut groups = vec![Vec::new(); GROUPS.into()];
        messages.iter().for_each(|m| groups[usize::from(m.content.group.unwrap())].push(m));
        groups.retain(|group| !group.is_empty());
        groups.sort_by_key(|group| {
            (group[0].lease.map_or(group[0].retention_start, |lease| lease.until), group[0].arrival)
        });
        let visible = groups.iter().flat_map(|g| g.iter().take_while(|m| m.is_visible(self.now)));
        visible.map(|message| message.arrival).collect()
    }

    fn receive(
        &mut self,
        q: usize,
        max: usize,
        timeout: Option<Millis>,
        attempt: Option<u8>,
    ) -> Outcome {
        let (now, settings) = (self.now, self.queues[q].settings);
        self.check_batch(max)?;
        let timeout = timeout.unwrap_or(settings.visibility_timeout);
        self.check_timeout(timeout)?;
        require(!self.queues[q].shut_down, Refusal::Closed)?;

        let receipts = attempt.and_then(|id| self.repeatable(q, id)).unwrap_or_else(|| {
            let receipts = self.take(q, max);
            if let Some(id) = attempt.filter(|_| !receipts.is_empty()) {
                self.queues[q].attempts.push(Attempt { at: now, id, receipts: receipts.clone() });
            }
            receipts
        });
        let queue = &mut self.queues[q];
        require(!queue.closed || !queue.messages.is_empty(), Refusal::Closed)?;
        queue.totals.received += receipts.len() as u64;
        queue.totals.empty_receives += u64::from(receipts.is_empty());
        let deliver = |receipt: Receipt| {
            let message = self.message(q, receipt.arrival).unwrap();
            message.lease =
                Some(Lease { receipt, since: now, until: now + timeout, changed: false });
            let message = message.clone();
            Answer::Delivered(self.show(&message), self.receipts.of(receipt))
        };
        Ok(receipts.into_iter().map(deliver).collect())
    }

    fn repeatable(&self, q: usize, id: u8) -> Option<Vec<Receipt>> {
        let queue = &self.queues[q];
        let attempt = queue.attempts.iter().rfind(|attempt| attempt.id == id)?;
        let is_untouched = |&receipt: &Receipt| {
            let message = queue.position(receipt.arrival).map(|index| &queue.messages[index]);
            message.is_some_and(|m| m.is_held_by(receipt, self.now) && !m.lease.unwrap().changed)
        };
        attempt.receipts.iter().all(is_untouched).then(|| attempt.receipts.clone())
    }

    /// Counts a receive of up to `max` messages, and dead-letters the used-up ones that it meets.
    fn take(&mut self, q: usize, max: usize) -> Vec<Receipt> {
        let (now, target) = (self.now, self.open_target(q));
        let max_receives = self.queues[q].settings.max_receives;
        let mut receipts = Vec::new();
        for arrival in self.line(q) {
            if receipts.len() == max {
                break;
            }
            let message = self.message(q, arrival).unwrap();
            if let Some(target) = target.filter(|_| Some(message.receives_here) >= max_receives) {
                self.dead_letter(q, arrival, target, Some(Delivery::OUT_OF_RECEIVES.into()));
                continue;
            }
            message.receive_count += 1;
            message.receives_here += 1;
            message.first_received_at.get_or_insert(now);
            let delivery = message.lease.map_or(0, |lease| lease.receipt.delivery + 1);
            receipts.push(Receipt { queue: q, arrival, delivery });
        }
        receipts
    }

    fn open_target(&self, q: usize) -> Option<usize> {
        self.queues[q].settings.dead_letter_queue.filter(|&target| !self.queues[target].closed)
    }

    fn dead_letter(&mut self, q: usize, arrival: u64, target: usize, reason: Option<String>) {
        let mut message = self.queues[q].evict(|message| message.arrival == arrival).remove(0);
        self.queues[q].totals.dead_lettered += 1;
        if self.kind == Kind::Fifo {
            message.dedup_id = Some(Key::Message(message.id));
        }
        if self.kind == Kind::Fifo || self.queues[q].settings.retention == FOR_EVER {
            message.retention_start = self.now;
        }
        self.arrivals += 1;
        let (arrival, delay_ends_at, source) = (self.arrivals, self.now, Some(q));
        self.store(
            target,
            Stored {
                arrival,
                delay_ends_at,
                receives_here: 0,
                lease: None,
                source,
                reason,
                ..message
            },
        );
    }

    fn redrive(&mut self, q: usize, to: Option<usize>) -> Result<usize, Refusal> {
        require(to != Some(q), Refusal::NoDestination)?;
        let available = BTreeSet::from_iter(self.line(q));
        let oldest = self.queues[q].oldest_first().into_iter();
        let letters: Vec<_> = oldest.filter(|m| available.contains(&m.arrival)).cloned().collect();
        let (mut moved, mut cause, mut stuck_groups) = (BTreeSet::new(), None, Vec::new());
        for letter in &letters {
            if letter.content.group.is_some_and(|group| stuck_groups.contains(&group)) {
                continue;
            }
            match self.send_back(letter, to.or(letter.source)) {
                Ok(()) => _ = moved.insert(letter.arrival),
                Err(refusal) => {
                    stuck_groups.extend(letter.content.group);
                    cause.get_or_insert(Box::new(refusal));
                }
            }
        }
        self.queues[q].evict(|message| moved.contains(&message.arrival));
        let (moved, left) = (moved.len(), letters.len() - moved.len());
        cause.map_or(Ok(moved), |cause| Err(Refusal::RedriveIncomplete { moved, left, cause }))
    }

    fn send_back(&mut self, letter: &Stored, to: Option<usize>) -> Result<(), Refusal> {
        let to = to.ok_or(Refusal::NoDestination)?;
        let Queue { settings, messages, closed, .. } = &self.queues[to];
        require(!closed, Refusal::Closed)?;
        self.check_size(to, &letter.content)?;
        let has_room = settings.capacity.is_none_or(|capacity| messages.len() < capacity);
        require(has_room, Refusal::Full { returned: 0 })?;
        let key = (self.kind == Kind::Fifo).then_some(Key::Message(letter.id));
        self.store_new(to, letter.content.clone(), key, None);
        self.queues[to].totals.sent += 1;
        self.queues[to].totals.sent_bytes += letter.content.size() as u64;
        Ok(())
    }

    fn receipt(&self, q: usize, label: Label) -> Result<Receipt, Refusal> {
        let receipt = self.receipts.values[label];
        require(receipt.queue == q, Refusal::ReceiptInvalid).map(|()| receipt)
    }

    fn message(&mut self, q: usize, arrival: u64) -> Option<&mut Stored> {
        self.queues[q].messages.iter_mut().find(|message| message.arrival == arrival)
    }

    fn held(&mut self, q: usize, receipt: Receipt) -> Result<&mut Stored, Refusal> {
        let now = self.now;
        let message = self.message(q, receipt.arrival).ok_or(Refusal::MessageGone)?;
        require(message.is_held_by(receipt, now), Refusal::ReceiptExpired).map(|()| message)
    }

    fn delete(&mut self, q: usize, label: Label) -> Result<(), Refusal> {
        let receipt = self.receipt(q, label)?;
        let queue = &mut self.queues[q];
        if self.kind == Kind::Fifo {
            let mut known = queue.messages.iter().chain(&queue.tombstones);
            let message = known.find(|message| message.arrival == receipt.arrival);
            let in_force = message.is_none_or(|message| message.is_held_by(receipt, self.now));
            require(in_force, Refusal::ReceiptExpired)?;
        }
        if let Some(index) = queue.position(receipt.arrival) {
            queue.messages.remove(index);
        }
        queue.totals.deleted += 1;
        Ok(())
    }

    fn change_visibility(&mut self, q: usize, label: Label, span: Millis) -> Result<(), Refusal> {
        let (receipt, until) = (self.receipt(q, label)?, self.now + span);
        self.check_timeout(span)?;
        let lease = self.held(q, receipt)?.lease.unwrap();
        self.limit(until <= lease.since + LONGEST_HIDING, Quantity::VisibilityExtension)?;
        self.held(q, receipt)?.lease = Some(Lease { until, changed: true, ..lease });
        Ok(())
    }

    fn release(&mut self, q: usize, label: Label) -> Result<(), Refusal> {
        let until = self.now;
        let message = self.held(q, self.receipt(q, label)?)?;
        message.lease = message.lease.map(|lease| Lease { until, ..lease });
        message.receive_count -= 1;
        message.receives_here -= 1;
        message.first_received_at.take_if(|_| message.receive_count == 0);
        Ok(())
    }

    /// Settles a batch: every entry is tried.
    fn each<T: Copy>(
        &mut self,
        entries: &[T],
        settle: impl Fn(&mut Self, T) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.limit(entries.len() <= 10, Quantity::BatchLength)?;
        let failure = |(index, &entry)| Some((index, settle(self, entry).err()?));
        let failures: Vec<_> = entries.iter().enumerate().filter_map(failure).collect();
        require(failures.is_empty(), Refusal::Batch(failures))
    }

    fn configure(&mut self, q: usize, changes: &[Setting]) -> Result<(), Refusal> {
        let mut new = self.queues[q].settings;
        for &change in changes {
            match change {
                Setting::VisibilityTimeout(span) => new.visibility_timeout = span,
                Setting::Delay(span) => new.delay = span,
                Setting::Retention(span) => new.retention = span,
                Setting::MaxMessageSize(size) => new.max_message_size = size,
                Setting::MaxReceives(count) => new.max_receives = count,
                Setting::Capacity(capacity) => new.capacity = capacity,
                Setting::Dedup(dedup) => new.dedup = dedup,
                Setting::DedupScope(scope) => new.dedup_scope = scope,
                Setting::DedupWindow(span) => new.dedup_window = span,
            }
        }
        self.check_timeout(new.visibility_timeout)?;
        self.limit(new.retention >= MINUTE, Quantity::Retention)?;
        self.check_delay(new.delay, new.retention)?;
        new.dead_letter_queue.take_if(|_| new.max_receives.is_none());
        let is_linked = new.max_receives.is_some() == new.dead_letter_queue.is_some();
        require(is_linked, Refusal::InvalidConfig)?;
        let expires_unseen = |m: &Stored| {
            m.state(self.now) == MessageState::Delayed
                && m.delay_ends_at - m.retention_start >= new.retention
        };
        // A FIFO queue's messages take on the new delay.
        let is_safe =
            self.kind == Kind::Fifo || !self.queues[q].messages.iter().any(expires_unseen);
        require(is_safe, Refusal::OutOfRange(Quantity::Retention))?;

        self.queues[q].settings = new;
        for message in &mut self.queues[q].messages {
            if self.kind == Kind::Fifo && message.lease.is_none() && message.source.is_none() {
                message.delay_ends_at = message.sent_at + new.delay;
            }
        }
        Ok(())
    }

    fn stats(&self, q: usize) -> Stats {
        let Queue { messages, totals, .. } = &self.queues[q];
        let count = |state| messages.iter().filter(|m| m.state(self.now) == state).count();
        let mut stats = totals.clone();
        stats.visible = count(MessageState::Visible);
        stats.in_flight = count(MessageState::InFlight);
        stats.delayed = count(MessageState::Delayed);
        let aging = messages.iter().filter(|message| {
            let is_poison = self.kind == Kind::Standard && message.receives_here > 3;
            message.state(self.now) != MessageState::Delayed && !is_poison
        });
        let age = |message: &Stored| Duration::from_millis(self.now - message.delay_ends_at);
        stats.oldest_age = aging.map(age).max();
        let opened = messages.iter().filter(|m| m.state(self.now) != MessageState::Delayed);
        stats.oldest_age_with_retries = opened.map(age).max();
        let in_flight = messages.iter().filter(|m| m.state(self.now) == MessageState::InFlight);
        let groups: std::collections::HashSet<_> =
            in_flight.filter_map(|m| m.content.group).collect();
        stats.groups_in_flight = groups.len();
        let quiet = &mut stats.quiet;
        (quiet.visible, quiet.in_flight) = (stats.visible, stats.in_flight);
        (quiet.delayed, quiet.oldest_age) = (stats.delayed, stats.oldest_age);
        stats
    }

    fn sequence(&mut self, arrival: u64) -> Option<Label> {
        (self.kind == Kind::Fifo).then(|| self.sequences.of(arrival))
    }

    fn show(&mut self, message: &Stored) -> Seen {
        Seen {
            id: self.ids.of(message.id),
            sequence: self.sequence(message.arrival),
            content: message.content.clone(),
            dedup_id: message.dedup_id.clone().map(|key| match key {
                Key::Text(text) => DedupId::Text(text),
                Key::Message(id) => DedupId::Message(self.ids.of(id)),
            }),
            receive_count: message.receive_count,
            sent_at: message.sent_at,
            first_received_at: message.first_received_at,
            source: message.source.map(|queue| queue_name(self.kind, queue)),
            reason: message.reason.clone(),
        }
    }
}
