//! Sending: all of a call's messages are stored, or none.
//!
//! Messages are passed by reference, and emptied as they are stored. So a refused or duplicate
//! message is still the caller's, and is dropped outside the locks.

use super::wait::Need;
use super::{Engine, Phase};
use crate::config::limits::BATCH_LENGTH;
use crate::config::{Dedup, Kind};
use crate::error::{Error, Result};
use crate::faults::{Cue, QueueCall};
use crate::message::{Message, Sent};
use crate::shard::{Occasion, Store};
use std::ops::DerefMut;
use std::slice;
use std::time::Duration;

/// Who waits for the disk, if the queue is durable.
#[derive(Clone, Copy)]
pub(crate) enum Commit {
    /// The send itself, by blocking.
    Now,
    /// Its caller, who is async or has a place in a line of waiters to give up first.
    ByCaller,
}

impl Engine {
    #[inline]
    pub(crate) fn send(&self, message: &mut Message, commit: Commit) -> Result<Sent> {
        self.begin_send(slice::from_ref(message))?;
        self.send_begun(message, commit)
    }

    fn send_begun(&self, message: &mut Message, commit: Commit) -> Result<Sent> {
        let mut answer = None;
        self.send_all(slice::from_mut(message), commit, |sent| answer = Some(sent))?;
        self.cue(QueueCall::Send, Cue::LoseReply)?;
        Ok(answer.expect("each accepted message is answered"))
    }

    pub(crate) fn send_wait(&self, mut message: Message, wait: Duration) -> Result<Sent> {
        self.begin_send(slice::from_ref(&message))?;
        let mut sent = self.try_send(&mut message)?;
        if sent.is_none() {
            sent = self.block_on(Need::Room, wait, || self.try_send(&mut message))?;
        }
        let sent = self.conclude_send(sent, &mut message)?;
        self.commit_send().map(|()| sent)
    }

    /// `None` if the queue is full. The caller commits.
    pub(crate) fn try_send(&self, message: &mut Message) -> Result<Option<Sent>> {
        match self.send_begun(message, Commit::ByCaller) {
            Err(Error::Full { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The result of a send whose wait is over. If it found no room, a last try hands it back.
    pub(crate) fn conclude_send(&self, sent: Option<Sent>, message: &mut Message) -> Result<Sent> {
        sent.map_or_else(|| self.send_begun(message, Commit::ByCaller), Ok)
    }

    pub(crate) fn send_batch(
        &self,
        mut messages: Vec<Message>,
        commit: Commit,
    ) -> Result<Vec<Sent>> {
        BATCH_LENGTH.check(self.limits(), messages.len())?;
        self.begin_send(&messages)?;
        if self.injector.is_active() {
            (0..messages.len())
                .try_for_each(|index| self.cue(QueueCall::Send, Cue::FailEntry(index)))?;
        }
        let mut answers = Vec::with_capacity(messages.len());
        self.send_all(&mut messages, commit, |sent| answers.push(sent))?;
        self.cue(QueueCall::Send, Cue::LoseReply)?;
        Ok(answers)
    }

    /// The usual send to a standard queue in memory takes the inbox's lock and no other.
    #[inline(always)]
    fn send_all(
        &self,
        messages: &mut [Message],
        commit: Commit,
        mut answer: impl FnMut(Sent),
    ) -> Result<()> {
        messages.iter().try_for_each(|message| message.check_form(self.home.kind()))?;
        if self.home.kind() == Kind::Standard {
            let mut inbox = self.shards[self.shard_for(&messages[0].entry.extras)].inbox.lock();
            let now = self.clock.read(&mut inbox.reading);
            self.require_before(Phase::Closed)?;
            inbox.config.admit(messages)?;
            let count = messages.len();
            // A store that only gets sends must still expire its messages.
            let simple = !inbox.is_due(now) && messages.iter().all(|message| inbox.takes(message));
            if simple && self.counters.held.reserve(&inbox.config, 0, || count) {
                for message in messages {
                    answer(Sent::new(self.home, inbox.push(message, now)));
                }
                drop(inbox);
                self.receivers.wake(count);
                return Ok(());
            }
        }
        self.send_to_stores(messages, answer)?;
        match commit {
            Commit::Now => self.commit_send(),
            Commit::ByCaller => Ok(()),
        }
    }

    #[inline(never)]
    fn send_to_stores(&self, messages: &mut [Message], mut answer: impl FnMut(Sent)) -> Result<()> {
        self.require_own_claims(messages)?;
        if self.dedups_by_content() {
            messages.iter_mut().for_each(Message::identify_by_content);
        }
        let shard = self.shard_for(&messages[0].entry.extras);
        if messages[1..].iter().all(|message| self.shard_for(&message.entry.extras) == shard) {
            let outcome = self.with_store(shard, |store| {
                (!store.is_expiry_paused()).then(|| {
                    self.enqueue(&mut [store], shard, messages, Occasion::Send, &mut answer)
                })
            });
            match outcome {
                // The room may be held by expired messages in an inbox, or in another shard.
                None | Some(Err(Error::Full { .. })) => {}
                Some(outcome) => return outcome,
            }
        }
        let mut outcome = self.with_stores(|stores| {
            if stores[0].is_expiry_paused() {
                // A send that is refused must remove nothing.
                self.require_before(Phase::Closed)?;
                stores[0].config().admit(messages)?;
                self.resume_expiry(stores);
            }
            self.enqueue(stores, 0, messages, Occasion::Send, answer)
        });
        if let Err(Error::Full { messages: refused, .. }) = &mut outcome {
            *refused = messages.to_vec();
        }
        outcome
    }

    /// Takes all of `messages` into `stores`, which start at shard `first`, or none.
    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        stores: &mut [impl DerefMut<Target = Store>],
        first: usize,
        messages: &mut [Message],
        occasion: Occasion,
        mut answer: impl FnMut(Sent),
    ) -> Result<()> {
        let freed = stores.iter_mut().map(|store| store.changes().freed).sum();
        let config = stores[0].config();
        self.require_before(Phase::Closed)?;
        if config.dedup == Dedup::ByContent {
            // Already done outside the lock, unless the setting has only just changed.
            messages.iter_mut().for_each(Message::identify_by_content);
        }
        config.admit(messages)?;
        let several = stores.len() > 1;
        let index_of = |m: &Message| if several { self.shard_for(&m.entry.extras) } else { 0 };
        let count_new = || {
            let count_in = |(index, store): (usize, &Store)| {
                store.count_new(messages.iter().filter(|m| index_of(m) == index), occasion)
            };
            stores.iter().map(|store| &**store).enumerate().map(count_in).sum()
        };
        if !self.counters.held.reserve(config, freed, count_new) {
            let (queue, capacity) = (self.name.to_string(), config.capacity.unwrap_or(usize::MAX));
            return Err(Error::Full { queue, capacity, messages: Vec::new() });
        }
        for message in messages {
            let index = index_of(message);
            answer(match self.home.kind() {
                Kind::Fifo => stores[index].send_fifo(message, occasion),
                Kind::Standard => {
                    let mut inbox = self.shards[first + index].inbox.lock();
                    let now = self.clock.read(&mut inbox.reading);
                    stores[index].send_standard(&mut inbox, message, now)
                }
            });
        }
        Ok(())
    }
}
