//! An optional record of the messages that a broker's queues accept, delete and dead-letter.
//!
//! Messages are recorded under their shard's lock, so the history has them in order, and has each
//! one before any other call can see the change. No other lock is taken under the history's.
//!
//! A body is copied when its message is sent, or shared if it has a buffer to itself. Either way the
//! history keeps neither a payload nor a larger buffer alive.
//!
//! Most histories are never read, so recording only appends to a list. Events are sorted by queue,
//! and matched with their messages' contents, when the history is read.

#![cfg_attr(not(feature = "sqs"), allow(dead_code, reason = "only an `Sqs` starts a history"))]

use super::{Engine, Registry};
use crate::config::Kind;
use crate::message::{
    DeadLetterSource, Message, MessageId, MessageState, MessageView, Metadata, Peeked,
    ReceiptHandle, Sent, StoredMessage,
};
use crate::shard::{ExpiredReceipt, ShardState};
use crate::util::collections::Ring;
use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

/// The message data that a history may hold for each entry of its limit, and at least.
const BYTES_PER_ENTRY: usize = 1 << 10;
const MIN_BYTES: usize = 64 << 20;

/// How much of a durable queue's backlog is read when a history starts: one message for this many
/// entries of its limit, and at least `MIN_DURABLE_BACKLOG`.
const ENTRIES_PER_DURABLE_MESSAGE: usize = 100;
const MIN_DURABLE_BACKLOG: usize = 1000;

/// How many messages of a backlog are read first. Each further read is twice as long.
const FIRST_READ: usize = 16;

/// Bodies of up to `MAX_PACKED_BODY` bytes are copied into shared buffers of `BUFFER_SIZE`.
const MAX_PACKED_BODY: usize = 4 << 10;
const BUFFER_SIZE: usize = 64 << 10;

/// A shorter body is copied even if it could be shared, which would cost more.
const MIN_SHARED_BODY: usize = 512;

/// What happened to a message.
#[derive(Clone, Copy)]
pub(crate) enum MessageEvent {
    Sent,
    Deleted,
    DeadLettered,
}

/// Why a history has stopped recording.
#[derive(Clone, Copy)]
pub(crate) enum Overflow {
    Entries(usize),
    Bytes(usize),
    /// A message left that was part of a backlog too large to copy.
    Backlog,
}

#[derive(Default)]
pub(crate) struct History(Mutex<Log>);

#[derive(Default)]
struct Log {
    limit: usize,
    entries: usize,
    bytes: usize,
    overflow: Option<Overflow>,
    /// The unused part of the current shared buffer.
    buffer: BytesMut,
    /// The events that are not yet in `contents` and `queues`, each with its queue's name. Only the
    /// message of a send has its contents.
    unindexed: Ring<(Arc<str>, MessageEvent, Peeked)>,
    /// The latest copy of each message. Its clones share one body.
    contents: HashMap<MessageId, StoredMessage>,
    /// Each queue's messages, indexed by [`MessageEvent`].
    queues: HashMap<Arc<str>, [Vec<Peeked>; 3]>,
}

impl History {
    pub(crate) fn list(&self, queue: &str, event: MessageEvent) -> Result<Vec<Peeked>, Overflow> {
        let mut log = self.0.lock();
        log.index();
        log.overflow.map_or(Ok(()), Err)?;
        Ok(log.queues.get(queue).map(|lists| lists[event as usize].clone()).unwrap_or_default())
    }

    pub(crate) fn clear(&self) {
        self.0.lock().restart(None);
    }

    /// Copies up to `max` of the oldest messages that a queue already holds. Returns `false` if
    /// there is no room for another backlog. Backlogs leave half of the bytes for new messages.
    fn copy_backlog(&self, queue: &Engine, max: usize) -> bool {
        // Short reads come first, because a long one could load far more than fits.
        let mut count = 0;
        while count < max {
            count = count.saturating_mul(2).max(FIRST_READ).min(max);
            let messages = queue.peek(count);
            for message in &messages {
                let (stored, mut log) = (&message.view.stored, self.0.lock());
                log.index();
                if log.contents.contains_key(&message.id()) {
                    continue;
                }
                if log.overflow.is_some() || log.bytes + size(stored) > log.max_bytes() / 2 {
                    return false;
                }
                log.bytes += size(stored);
                let copy = with_body(stored, log.copy(&stored.body));
                log.contents.insert(message.id(), copy);
            }
            if messages.len() < count {
                break;
            }
        }
        true
    }
}

impl Log {
    fn restart(&mut self, overflow: Option<Overflow>) {
        *self = Self { limit: self.limit, overflow, ..Self::default() };
    }

    fn max_bytes(&self) -> usize {
        self.limit.saturating_mul(BYTES_PER_ENTRY).max(MIN_BYTES)
    }

    /// Counts a message's bytes and returns a copy of it, unless the history overflows.
    fn copy_in(&mut self, original: &mut StoredMessage) -> Option<StoredMessage> {
        self.bytes += size(original);
        let max_bytes = self.max_bytes();
        if self.bytes > max_bytes {
            self.restart(self.overflow.or(Some(Overflow::Bytes(max_bytes))));
        }
        self.overflow.is_none().then(|| {
            let body = share(&mut original.body).unwrap_or_else(|| self.copy(&original.body));
            with_body(original, body)
        })
    }

    fn copy(&mut self, body: &[u8]) -> Bytes {
        if body.len() > MAX_PACKED_BODY {
            return Bytes::copy_from_slice(body);
        }
        if self.buffer.capacity() < body.len() {
            self.buffer = BytesMut::with_capacity(BUFFER_SIZE);
        }
        self.buffer.extend_from_slice(body);
        self.buffer.split().freeze()
    }

    fn push(&mut self, queue: &Arc<str>, event: MessageEvent, message: Peeked) {
        if self.overflow.is_some() {
            return;
        }
        if self.entries >= self.limit {
            return self.restart(Some(Overflow::Entries(self.limit)));
        }
        self.entries += 1;
        self.unindexed.push_back((queue.clone(), event, message));
    }

    /// Moves each new event to its queue's list, with the contents that its message had by then.
    fn index(&mut self) {
        while let Some((queue, event, mut message)) = self.unindexed.pop_front() {
            let (id, view) = (message.id(), &mut message.view);
            if let MessageEvent::Sent = event {
                self.contents.insert(id, view.stored.clone());
            }
            let Some(contents) = self.contents.get_mut(&id) else {
                return self.restart(Some(Overflow::Backlog));
            };
            if let MessageEvent::DeadLettered = event {
                let rare = contents.metadata.rare_mut();
                (rare.id, rare.dlq_source) = (Some(id), view.stored.metadata.dlq_source().cloned());
                if view.queue_id.kind() == Kind::Fifo {
                    contents.metadata.fields_mut().dedup_id = Some(id.to_text());
                }
            }
            view.stored.body = contents.body.clone();
            view.stored.metadata = contents.metadata.clone();
            self.queues.entry(queue).or_default()[event as usize].push(message);
        }
    }
}

/// Returns a clone of a long `body`, if that keeps little else alive.
fn share(body: &mut Bytes) -> Option<Bytes> {
    if body.len() < MIN_SHARED_BODY || !body.is_unique() {
        return None;
    }
    // Only a vector shows the size of the whole buffer. Neither conversion allocates a new one.
    let buffer = Vec::from(mem::take(body));
    let is_full = buffer.capacity() - buffer.len() <= buffer.len() / 8;
    *body = buffer.into();
    is_full.then(|| body.clone())
}

fn with_body(original: &StoredMessage, body: Bytes) -> StoredMessage {
    let mut metadata = original.metadata.clone();
    metadata.forget_payload();
    StoredMessage { body, metadata, ..*original }
}

fn size(message: &StoredMessage) -> usize {
    message.body.len() + message.metadata.attributes_size()
}

/// Returns a message with its id, times and receive count, and neither a body nor attributes.
fn without_contents(view: &MessageView, state: MessageState) -> Peeked {
    let mut metadata = Metadata::default();
    if let Some(id) = view.stored.metadata.id() {
        metadata.rare_mut().id = Some(id);
    }
    let stored = StoredMessage { body: Bytes::new(), metadata, ..view.stored };
    Peeked { view: MessageView { stored, ..*view }, state, visible_at: None }
}

impl Registry {
    /// Starts recording all current and future queues, or changes the limit of a running history.
    pub(crate) fn start_history(&self, limit: usize) -> Arc<History> {
        let history = self.history.get_or_init(Arc::default);
        history.0.lock().limit = limit;
        let queues: Vec<_> = self.names.lock().queues.values().cloned().collect();
        let max_durable = (limit / ENTRIES_PER_DURABLE_MESSAGE).max(MIN_DURABLE_BACKLOG).min(limit);
        let mut has_room = true;
        for queue in queues.iter().filter(|queue| queue.history.set(history.clone()).is_ok()) {
            let max = if queue.is_durable() { max_durable } else { limit };
            has_room = has_room && history.copy_backlog(queue, max);
        }
        history.clone()
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn history(&self) -> Option<&History> {
        self.history.get().filter(|_| cfg!(feature = "sqs")).map(|history| &**history)
    }

    /// Copies a message that is about to be stored, for [`record_sent`](Self::record_sent).
    #[cold]
    pub(super) fn copy_sent(&self, message: &mut Message, state: &ShardState) -> Option<Peeked> {
        let stored = self.history()?.0.lock().copy_in(&mut message.stored)?;
        let (queue_id, now) = (self.queue_id, state.now());
        let wall = queue_id.timeline().wall(now);
        let delayed = wall.plus(message.get_delay().unwrap_or(state.config().delay));
        let visible_at = message.stored.metadata.deliver_at().unwrap_or(delayed);
        let visible_at = (visible_at > wall).then_some(visible_at);
        let state = visible_at.map_or(MessageState::Visible, |_| MessageState::Delayed);
        let stored = StoredMessage { sent_at: now, ..stored };
        let view = MessageView { stored, queue_id, receive_count: 0, first_received_at: now };
        Some(Peeked { view, state, visible_at })
    }

    #[cold]
    pub(super) fn record_sent(&self, mut copy: Peeked, sent: &Sent) {
        let Some(history) = self.history().filter(|_| !sent.duplicate) else { return };
        copy.view.stored.seq_no = sent.seq_no;
        history.0.lock().push(&self.name, MessageEvent::Sent, copy);
    }

    /// Deletes a message, and records it if it was still there.
    #[cold]
    pub(super) fn delete_and_record(
        &self,
        history: &History,
        state: &mut ShardState,
        receipt: ReceiptHandle,
        removed: &mut Option<StoredMessage>,
    ) -> Result<(), ExpiredReceipt> {
        let view = state.view_of(receipt);
        state.delete(receipt, removed)?;
        if let Some(view) = view {
            let message = without_contents(&view, MessageState::InFlight);
            history.0.lock().push(&self.name, MessageEvent::Deleted, message);
        }
        Ok(())
    }

    /// Records a message that is about to enter this queue's dead-letter queue.
    pub(super) fn record_dead_letter(&self, view: &MessageView, source: &DeadLetterSource) {
        let Some(history) = self.history() else { return };
        let mut message = without_contents(view, MessageState::Visible);
        message.view.stored.metadata.rare_mut().dlq_source = Some(source.clone());
        history.0.lock().push(&self.name, MessageEvent::DeadLettered, message);
    }
}
