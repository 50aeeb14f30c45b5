//! Sending messages. A call stores either all of its messages or none.
//!
//! Messages are passed by mutable reference, and a queue in memory moves their contents out when it
//! stores them. Any other message stays with the caller, and is dropped outside the locks.

use super::wait::WaitFor;
use super::{Engine, Operation, Phase};
use crate::config::limits::BATCH_LENGTH;
use crate::config::{Config, Dedup, Kind};
use crate::error::{Error, Result};
use crate::faults::{QueueCall, ScriptedFault};
use crate::message::{Message, Sent};
use crate::shard::{SendReason, ShardState, Usage};
use std::ops::DerefMut;
use std::slice;
use std::time::Duration;

/// Who waits for a send to reach the disk, if the queue is durable.
#[derive(Clone, Copy)]
pub(crate) enum Commit {
    /// The send blocks until it is committed.
    Now,
    /// The caller commits, because it is async or must first leave a wait list.
    ByCaller,
}

impl Engine {
    #[inline]
    pub(crate) fn send(&self, message: &mut Message, commit: Commit) -> Result<Sent> {
        self.inject_send_faults(slice::from_ref(message))?;
        self.send_one(message, commit)
    }

    fn send_one(&self, message: &mut Message, commit: Commit) -> Result<Sent> {
        let mut result = None;
        self.send_all(slice::from_mut(message), commit, |sent| result = Some(sent))?;
        self.inject_scripted(QueueCall::Send, ScriptedFault::LoseReply)?;
        Ok(result.expect("a successful send reports every message"))
    }

    pub(crate) fn send_wait(&self, mut message: Message, wait: Duration) -> Result<Sent> {
        self.inject_send_faults(slice::from_ref(&message))?;
        let mut sent = self.try_send_unless_full(&mut message)?;
        if sent.is_none() {
            sent = self.block_on(WaitFor::Capacity, wait, || self.try_send(&mut message))?;
        }
        let sent = self.finish_send(sent, &mut message)?;
        self.commit_as(Operation::Send).map(|()| sent)
    }

    /// Waits for capacity and sends. Returns `None` after a timeout. The caller must commit.
    #[cfg(feature = "tokio")]
    pub(crate) async fn send_waiting_async(
        &self,
        message: &mut Message,
        wait: Duration,
    ) -> Result<Option<Sent>> {
        let (start, runtime_start) = (self.clock.time(), tokio::time::Instant::now());
        let (bytes, mut remaining) = (self.space_for([&*message]), wait);
        loop {
            // If other sends have taken the disk space, an attempt would allocate more on this
            // thread. It ends the wait with no result instead.
            let attempt = || match self.has_room(bytes) {
                true => Ok(self.try_send(message)?.map(Some)),
                false => Ok(Some(None)),
            };
            let outcome = self.wait_async(WaitFor::Capacity, remaining, attempt).await?;
            if let Some(Some(sent)) = outcome {
                return Ok(Some(sent));
            }
            self.make_room_async(slice::from_ref(message)).await?;
            if outcome.is_none() {
                return Ok(None);
            }
            let elapsed = self.clock.time().since(start).max(runtime_start.elapsed());
            remaining = wait.saturating_sub(elapsed);
        }
    }

    /// Makes one attempt to send. Returns `None` if the queue is full. The caller must commit.
    pub(crate) fn try_send(&self, message: &mut Message) -> Result<Option<Sent>> {
        match self.send_one(message, Commit::ByCaller) {
            Err(Error::Full { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Makes the first attempt of a send that can wait. Failing to send costs far more than sending,
    /// so this leaves a queue that seems full to the wait loop.
    #[inline]
    pub(crate) fn try_send_unless_full(&self, message: &mut Message) -> Result<Option<Sent>> {
        if self.counters.capacity.seems_full() { Ok(None) } else { self.try_send(message) }
    }

    /// Converts the outcome of a wait into the send's result. After a timeout it tries once more,
    /// so that the [`Error::Full`] contains the message.
    pub(crate) fn finish_send(&self, sent: Option<Sent>, message: &mut Message) -> Result<Sent> {
        sent.map_or_else(|| self.send_one(message, Commit::ByCaller), Ok)
    }

    pub(crate) fn send_batch(
        &self,
        mut messages: Vec<Message>,
        commit: Commit,
    ) -> Result<Vec<Sent>> {
        BATCH_LENGTH.check(self.limits(), messages.len())?;
        self.inject_send_faults(&messages)?;
        if self.injector.is_active() {
            (0..messages.len()).try_for_each(|index| {
                self.inject_scripted(QueueCall::Send, ScriptedFault::FailEntry(index))
            })?;
        }
        let mut results = Vec::with_capacity(messages.len());
        self.send_all(&mut messages, commit, |sent| results.push(sent))?;
        self.inject_scripted(QueueCall::Send, ScriptedFault::LoseReply)?;
        Ok(results)
    }

    /// Checks the messages of one send against the queue's settings. It locks an inbox.
    pub(crate) fn check_messages(&self, messages: &[Message]) -> Result<()> {
        self.shards[0].inbox.lock().config.check_messages(messages)
    }

    /// Validates and stores messages. In the common case of an in-memory standard queue, it takes
    /// only the inbox lock.
    #[inline(always)]
    fn send_all(
        &self,
        messages: &mut [Message],
        commit: Commit,
        mut on_sent: impl FnMut(Sent),
    ) -> Result<()> {
        messages.iter().try_for_each(|message| message.check_form(self.queue_id.kind()))?;
        let may_skip_state = self.queue_id.kind() == Kind::Standard
            && messages[0].stored.metadata.group().is_none()
            && !self.is_durable();
        if may_skip_state && self.push_to_inbox(messages, &mut on_sent)? {
            self.receivers.wake(messages.len());
            return Ok(());
        }
        self.send_to_shards(messages, on_sent)?;
        match commit {
            Commit::Now => self.commit_as(Operation::Send),
            Commit::ByCaller => Ok(()),
        }
    }

    /// Stores a standard queue's messages under the inbox lock alone. Returns `false`, having
    /// stored nothing, if they need the shard state. The caller must wake the receivers.
    #[inline(always)]
    pub(super) fn push_to_inbox(
        &self,
        messages: &mut [Message],
        mut on_sent: impl FnMut(Sent),
    ) -> Result<bool> {
        if self.history().is_some() {
            return Ok(false);
        }
        let mut inbox = self.shards[self.shard_for(&messages[0].stored.metadata)].inbox.lock();
        let now = self.clock.read(&mut inbox.cached_time);
        self.require_before(Phase::Closed)?;
        inbox.config.check_messages(messages)?;
        let needed = || messages.iter().map(|message| Usage::in_memory(&message.stored)).sum();
        // Take the slow path when an expiry is due, so that a queue with no receivers still
        // expires its messages.
        let simple = !inbox.is_due(now) && messages.iter().all(|message| inbox.accepts(message));
        if simple && self.counters.capacity.reserve(&inbox.config, Usage::default(), needed) {
            for message in messages {
                on_sent(Sent::new(self.queue_id, inbox.push(message, now)));
            }
            return Ok(true);
        }
        Ok(false)
    }

    #[inline(never)]
    fn send_to_shards(
        &self,
        messages: &mut [Message],
        mut on_sent: impl FnMut(Sent),
    ) -> Result<()> {
        if self.dedups_by_content() {
            messages.iter_mut().for_each(Message::set_content_dedup_id);
        }
        let _reservation;
        if self.is_durable() {
            self.check_payload_refs(messages)?;
            _reservation = self.reserve_space_if(&*messages, || self.check_messages(messages))?;
        }
        let shard = self.shard_for(&messages[0].stored.metadata);
        if messages[1..].iter().all(|message| self.shard_for(&message.stored.metadata) == shard) {
            // Only a refusal is copied out, since an `Error` is large.
            let mut refusal = None;
            let is_stored = self.with_shard(shard, |state| {
                !state.is_expiry_paused()
                    && self
                        .enqueue(&mut [state], shard, messages, SendReason::Send, &mut on_sent)
                        .map_err(|error| refusal = Some(error))
                        .is_ok()
            });
            match refusal {
                None if is_stored => return Ok(()),
                // Retry under all locks. The capacity may be occupied by expired messages in an
                // inbox or in another shard.
                None | Some(Error::Full { .. }) => {}
                Some(error) => return Err(error),
            }
        }
        let mut outcome = self.with_all_shards(|states| {
            if states[0].is_expiry_paused() {
                // Validate first, because a rejected send must not cause messages to expire.
                self.require_before(Phase::Closed)?;
                states[0].config().check_messages(messages)?;
                self.resume_expiry(states);
            }
            self.enqueue(states, 0, messages, SendReason::Send, on_sent)
        });
        if let Err(Error::Full { messages: refused, .. }) = &mut outcome {
            *refused = messages.to_vec();
        }
        outcome
    }

    /// Stores either all of `messages` or none. `states` holds consecutive locked shards, starting
    /// at index `first`.
    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        states: &mut [impl DerefMut<Target = ShardState>],
        first: usize,
        messages: &mut [Message],
        reason: SendReason,
        mut on_sent: impl FnMut(Sent),
    ) -> Result<()> {
        let freed = states.iter().map(|state| state.freed()).sum();
        let config = states[0].config();
        self.require_before(Phase::Closed)?;
        if config.dedup == Dedup::ByContent {
            // This was already done outside the lock, unless the setting has just changed.
            messages.iter_mut().for_each(Message::set_content_dedup_id);
        }
        config.check_messages(messages)?;
        let several = states.len() > 1;
        let index_of = |m: &Message| if several { self.shard_for(&m.stored.metadata) } else { 0 };
        let count_new = || {
            let count_in = |(index, state): (usize, &ShardState)| {
                state.count_new(messages.iter().filter(|m| index_of(m) == index), reason, |_| false)
            };
            states.iter().map(|state| &**state).enumerate().map(count_in).sum()
        };
        if !self.counters.capacity.reserve(config, freed, count_new) {
            return Err(self.refuse_for_capacity(&states[0], messages));
        }
        for message in messages {
            let index = index_of(message);
            on_sent(self.store_message(&mut states[index], first + index, message, reason));
        }
        Ok(())
    }

    /// Stores a message that has been checked, and whose capacity has been reserved.
    #[inline(always)]
    pub(super) fn store_message(
        &self,
        state: &mut ShardState,
        shard: usize,
        message: &mut Message,
        reason: SendReason,
    ) -> Sent {
        let copy = self.history().and_then(|_| self.copy_sent(message, state));
        let sent = match self.queue_id.kind() {
            Kind::Fifo => state.send_fifo(message, reason),
            Kind::Standard => {
                let mut inbox = self.shards[shard].inbox.lock();
                let now = self.clock.read(&mut inbox.cached_time);
                state.send_standard(&mut inbox, message, now)
            }
        };
        if let Some(copy) = copy {
            self.record_sent(copy, &sent);
        }
        sent
    }

    /// The error for messages whose capacity could not be reserved. A batch is merely `Full` if each
    /// of its messages could fit, since that error hands them back to be sent separately.
    #[cold]
    fn refuse_for_capacity(&self, state: &ShardState, messages: &[Message]) -> Error {
        let check = |message| self.check_could_fit(state.config(), state.send_usage(message));
        let too_large = messages.iter().try_for_each(check).err();
        too_large.unwrap_or_else(|| self.full_error(state.config(), Vec::new()))
    }

    /// Fails if not even the empty queue would have the capacity that is `needed`.
    #[cold]
    pub(super) fn check_could_fit(&self, config: &Config, needed: Usage) -> Result<()> {
        let Usage { messages, bytes } = needed;
        let (capacity, capacity_bytes) =
            (config.capacity.unwrap_or(usize::MAX), config.capacity_bytes);
        if messages <= capacity && capacity_bytes.is_none_or(|most| bytes <= most as u64) {
            return Ok(());
        }
        let queue = self.name.to_string();
        Err(Error::ExceedsCapacity { queue, messages, bytes, capacity, capacity_bytes })
    }

    #[cold]
    pub(super) fn full_error(&self, config: &Config, messages: Vec<Message>) -> Error {
        let (queue, capacity) = (self.name.to_string(), config.capacity.unwrap_or(usize::MAX));
        Error::Full { queue, capacity, capacity_bytes: config.capacity_bytes, messages }
    }
}
