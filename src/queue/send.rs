//! Sending: all of a call's messages are stored, or none.

use super::engine::{Engine, Phase};
use super::wait::Need;
use crate::config::{Config, Dedup, Kind};
use crate::delivery::Sent;
use crate::error::{Error, Result};
use crate::limits::BATCH_LENGTH;
use crate::message::Message;
use crate::store::{Occasion, Store};
use crate::sync::Ordering;
use std::ops::DerefMut;
use std::time::Duration;

/// The messages of one call: `[Message; 1]` or a `Vec`.
pub(super) trait Parcel:
    AsRef<[Message]> + AsMut<[Message]> + IntoIterator<Item = Message> + Into<Vec<Message>>
{
}

impl Parcel for [Message; 1] {}
impl Parcel for Vec<Message> {}

impl Engine {
    #[inline(always)]
    pub(super) fn send(&self, mut message: Message) -> Result<Sent> {
        self.prepare(&mut message)?;
        self.send_prepared(message)
    }

    pub(super) fn send_wait(&self, mut message: Message, wait: Duration) -> Result<Sent> {
        self.prepare(&mut message)?;
        let mut outcome = self.send_prepared(message);
        if matches!(outcome, Err(Error::Full { .. })) {
            self.block_on(Need::Room, wait, || {
                if let Err(Error::Full { messages, .. }) = &mut outcome
                    && let Some(message) = messages.pop()
                {
                    outcome = self.send_prepared(message);
                }
                Ok((!matches!(outcome, Err(Error::Full { .. }))).then_some(()))
            })?;
        }
        outcome
    }

    #[inline]
    pub(super) fn send_batch(&self, mut messages: Vec<Message>) -> Result<Vec<Sent>> {
        BATCH_LENGTH.check(self.limits(), messages.len())?;
        messages.iter_mut().try_for_each(|message| self.prepare(message))?;
        let mut answers = Vec::with_capacity(messages.len());
        self.store(messages, |sent| answers.push(sent))?;
        Ok(answers)
    }

    /// Collects a batch from a user's iterator, which may be far too long, or endless.
    #[inline]
    pub(super) fn collect_batch<T>(&self, mut entries: impl Iterator<Item = T>) -> Result<Vec<T>> {
        let limits = self.limits();
        let batch: Vec<T> = entries.by_ref().take(BATCH_LENGTH.max(limits)).collect();
        if batch.len() == BATCH_LENGTH.max(limits) && entries.next().is_some() {
            let at_least = entries.size_hint().0.saturating_add(batch.len() + 1);
            BATCH_LENGTH.check(limits, at_least)?;
        }
        Ok(batch)
    }

    /// Does the checking and hashing that needs no lock.
    #[inline(always)]
    fn prepare(&self, message: &mut Message) -> Result<()> {
        message.check_form(self.home.kind)?;
        if self.dedups_by_content() {
            message.identify_by_content();
        }
        Ok(())
    }

    #[inline(always)]
    fn send_prepared(&self, message: Message) -> Result<Sent> {
        let mut answer = None;
        self.store([message], |sent| answer = Some(sent))?;
        Ok(answer.expect("each stored message is answered"))
    }

    /// The usual send to a standard queue takes the inbox's lock and no other.
    #[inline(always)]
    fn store(&self, messages: impl Parcel, mut answer: impl FnMut(Sent)) -> Result<()> {
        let list = messages.as_ref();
        if self.home.kind == Kind::Standard {
            let mut inbox = self.shards[self.shard_for(&list[0].extras)].inbox.lock();
            let now = self.clock.read(&mut inbox.reading);
            self.require_before(Phase::Closed)?;
            inbox.config.admit(list)?;
            let count = list.len();
            let undelayed = list.iter().all(|message| inbox.delay_of(message).is_zero());
            if undelayed && self.reserve(&inbox.config, 0, || count) {
                for message in messages {
                    answer(self.home.sent(inbox.push(message, now)));
                }
                drop(inbox);
                self.receivers.wake(count);
                return Ok(());
            }
        }
        self.store_in_slots(messages, answer)
    }

    #[inline(never)]
    fn store_in_slots<P: Parcel>(&self, messages: P, mut answer: impl FnMut(Sent)) -> Result<()> {
        // The messages stay out here until they are accepted, so that none is dropped under a lock.
        let shard = self.shard_for(&messages.as_ref()[0].extras);
        let local = messages.as_ref()[1..].iter().all(|m| self.shard_for(&m.extras) == shard);
        let mut pending = Some(messages);
        if local {
            let outcome = self.with_store(shard, |store| {
                self.enqueue(&mut [store], shard, &mut pending, Occasion::Send, &mut answer)
            });
            // Messages that are due to expire in other shards, or in an inbox, may hold the room.
            if !matches!(outcome, Err(Error::Full { .. })) {
                return outcome;
            }
        }
        let mut outcome = self.with_stores(|stores| {
            self.enqueue(stores, 0, &mut pending, Occasion::Send, &mut answer)
        });
        if let Err(Error::Full { messages, .. }) = &mut outcome {
            *messages = pending.map(P::into).unwrap_or_default();
        }
        outcome
    }

    /// Takes all of `pending` into `stores`, which start at shard `first`, or leaves it be.
    #[inline]
    pub(super) fn enqueue(
        &self,
        stores: &mut [impl DerefMut<Target = Store>],
        first: usize,
        pending: &mut Option<impl Parcel>,
        occasion: Occasion,
        mut answer: impl FnMut(Sent),
    ) -> Result<()> {
        let messages = pending.as_mut().map_or(&mut [][..], AsMut::as_mut);
        let freed = stores.iter_mut().map(|store| store.changes().freed).sum();
        let config = stores[0].config();
        self.require_before(Phase::Closed)?;
        if config.dedup == Dedup::ByContent {
            // Already done, unless the setting has only just changed.
            messages.iter_mut().for_each(Message::identify_by_content);
        }
        config.admit(messages)?;
        let several = stores.len() > 1;
        let index_of =
            |message: &Message| if several { self.shard_for(&message.extras) } else { 0 };
        let count_new = || {
            let count_in = |(index, store): (usize, &Store)| {
                store.count_new(messages.iter().filter(|m| index_of(m) == index), occasion)
            };
            stores.iter().map(|store| &**store).enumerate().map(count_in).sum()
        };
        if !self.reserve(config, freed, count_new) {
            let (queue, capacity) = (self.name.to_string(), config.capacity.unwrap_or(usize::MAX));
            return Err(Error::Full { queue, capacity, messages: Vec::new() });
        }
        for message in pending.take().into_iter().flatten() {
            let index = index_of(&message);
            answer(match self.home.kind {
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

    /// Claims room for `count` messages, if there is that much. `freed` messages have left under
    /// the caller's locks, and are counted as held until it releases them.
    #[inline(always)]
    fn reserve(&self, config: &Config, freed: usize, count: impl FnOnce() -> usize) -> bool {
        config.capacity.is_none_or(|capacity| {
            let (count, capacity) = (count(), capacity.saturating_add(freed));
            let claim = |held: usize| held.checked_add(count).filter(|&total| total <= capacity);
            count == 0
                || self
                    .counters
                    .held
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
                    .is_ok()
        })
    }
}
