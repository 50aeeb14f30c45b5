//! Publishing one message to a topic's subscribers.

use super::envelope::{self, EnvelopeHeader};
use super::subscription::Subscription;
use crate::clock::Time;
use crate::config::limits::DEFAULT_DEDUP_WINDOW;
use crate::config::{Dedup, Kind};
use crate::error::{Error, Miss, Result, Undelivered};
use crate::message::{Message, MessageId, QueueKey, SeqNo};
use crate::payload::{Payloads, WrittenPayloads, with_original_messages};
use crate::queue::AnyQueue;
use crate::util::collections::{ExpiringMap, Lookup};
use compact_str::CompactString;
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use uuid::Uuid;

/// Decides whether the topic may send to a queue.
pub(crate) type Authorizer = Arc<dyn Fn(&AnyQueue) -> Result<()> + Send + Sync>;

/// The state behind every handle to a topic.
pub(super) struct TopicInner {
    pub(super) name: String,
    pub(super) arn: String,
    pub(super) kind: Kind,
    pub(super) dedup: Dedup,
    pub(super) authorizer: Option<Authorizer>,
    /// A FIFO topic publishes under the write lock, so that every queue sees the same order.
    pub(super) subscribers: RwLock<Vec<Subscriber>>,
    /// Combined with a count of the envelopes created, this gives each envelope its id.
    pub(super) key: QueueKey,
    pub(super) envelopes: AtomicU64,
}

pub(super) struct Subscriber {
    id: Uuid,
    pub(super) subscription: Subscription,
    /// Present if the topic deduplicates, since the queue's own `dedup` can change at any time.
    recent: Option<Mutex<RecentIds>>,
    /// Whether the queue receives each message exactly as it was published.
    is_plain: bool,
}

impl Subscriber {
    pub(super) fn new(subscription: Subscription, inner: &TopicInner) -> Self {
        let needs_dedup = inner.dedup != Dedup::Off;
        let is_plain = subscription.queue.is_fifo() == (inner.kind == Kind::Fifo)
            && !(needs_dedup
                || subscription.enveloped
                || subscription.payloads.is_some()
                || inner.authorizer.is_some());
        Self {
            id: Uuid::new_v4(),
            subscription,
            recent: needs_dedup.then(Mutex::default),
            is_plain,
        }
    }

    /// Takes over the identity and the recent deduplication ids of the same queue's `old`
    /// subscription, so that retries and deduplication still apply.
    pub(super) fn inherit_from(&mut self, old: &mut Subscriber) {
        self.id = old.id;
        self.recent = old.recent.take();
    }
}

/// The result of a successful publish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Published {
    delivered: usize,
    duplicates: usize,
}

impl Published {
    /// How many queues stored the message.
    pub fn delivered(&self) -> usize {
        self.delivered
    }

    /// How many queues of a FIFO topic had been sent this deduplication id, and stored nothing.
    pub fn duplicates(&self) -> usize {
        self.duplicates
    }
}

/// The state of one publish: the subscribers that missed the message, and values that are computed
/// once and shared between subscribers. Most publishes need none of it.
#[derive(Default)]
struct PublishState {
    misses: Vec<Miss>,
    seq_no: Option<SeqNo>,
    envelope: Option<Message>,
    written: WrittenPayloads,
}

impl TopicInner {
    #[inline]
    pub(super) fn publish(
        &self,
        message: &mut Message,
        subject: Option<&str>,
    ) -> Result<Published> {
        message.check_form(self.kind)?;
        match self.dedup {
            Dedup::ById if message.stored.metadata.dedup_id().is_none() => {
                return Err(Error::MissingDedupId);
            }
            Dedup::ByContent => message.set_content_dedup_id(),
            _ => {}
        }
        self.fan_out(message, subject, None, |subscriber, message| {
            subscriber.subscription.accepts(message)
        })
    }

    pub(super) fn retry(&self, undelivered: Box<Undelivered>) -> Result<Published> {
        if undelivered.key != self.key {
            return Err(Error::Undelivered(undelivered));
        }
        let Undelivered { misses, mut message, subject, seq_no, .. } = *undelivered;
        self.fan_out(&mut message, subject.as_deref(), seq_no, |subscriber, _| {
            misses.iter().any(|miss| miss.subscription == subscriber.id)
        })
    }

    #[inline(always)]
    fn fan_out(
        &self,
        message: &mut Message,
        subject: Option<&str>,
        seq_no: Option<SeqNo>,
        is_due: impl Fn(&Subscriber, &Message) -> bool,
    ) -> Result<Published> {
        let (shared_lock, sole_lock);
        let subscribers: &[Subscriber] = if self.kind == Kind::Standard {
            shared_lock = self.subscribers.read();
            &shared_lock
        } else {
            sole_lock = self.subscribers.write();
            &sole_lock
        };
        let mut published = Published::default();
        let mut state =
            seq_no.map(|it| Box::new(PublishState { seq_no: Some(it), ..Default::default() }));
        for (index, subscriber) in subscribers.iter().enumerate() {
            if !is_due(subscriber, message) {
                continue;
            }
            let queue = &subscriber.subscription.queue;
            let is_duplicate = if !subscriber.is_plain {
                self.deliver(subscriber, message, subject, state.get_or_insert_default())
            } else if index + 1 == subscribers.len() && state.is_none() {
                // This is the last subscriber, so the queue can take the message without a clone.
                // We need it again only if the send fails.
                queue.send_by_ref(message).map(|sent| sent.is_duplicate())
            } else {
                queue.send_message(message.clone()).map(|sent| sent.is_duplicate())
            };
            match is_duplicate {
                Ok(false) => published.delivered += 1,
                Ok(true) => published.duplicates += 1,
                Err(error) => {
                    let miss =
                        Miss { queue: queue.name().into(), error, subscription: subscriber.id };
                    state.get_or_insert_default().misses.push(miss);
                }
            }
        }
        match state {
            Some(state) if !state.misses.is_empty() => {
                Err(self.undelivered(message, subject, *state))
            }
            _ => Ok(published),
        }
    }

    #[cold]
    fn undelivered(&self, message: &Message, subject: Option<&str>, state: PublishState) -> Error {
        Error::Undelivered(Box::new(Undelivered {
            topic: self.name.clone(),
            key: self.key,
            misses: state.misses,
            message: message.clone(),
            subject: subject.map(Into::into),
            seq_no: state.seq_no,
        }))
    }

    /// Sends a message in the form that the subscriber needs. Returns whether it was a duplicate.
    #[inline(never)]
    fn deliver(
        &self,
        subscriber: &Subscriber,
        message: &Message,
        subject: Option<&str>,
        state: &mut PublishState,
    ) -> Result<bool> {
        let Subscription { queue, payloads, enveloped, .. } = &subscriber.subscription;
        self.authorizer.as_ref().map_or(Ok(()), |authorizer| authorizer(queue))?;
        let dedup_id = message.stored.metadata.dedup_id();
        let mut recent = subscriber.recent.as_ref().map(Mutex::lock).zip(dedup_id);
        let queue_dedups = recent.is_some() && queue.config().dedup != Dedup::Off;
        if let Some((recent, id)) = &mut recent
            && recent.is_repeat(id, queue.clock().time(), queue_dedups)
        {
            return Ok(true);
        }
        let mut whole = if *enveloped {
            self.envelope(message, subject, queue, state)?
        } else {
            message.clone()
        };
        if dedup_id.is_some() && !queue.is_fifo() {
            whole.stored.metadata.fields_mut().dedup_id = None;
        }
        let offload = |payloads: &Payloads| payloads.offload(&whole, queue, &mut state.written);
        let sent = match payloads.as_ref().map_or(Ok(None), offload)? {
            Some(small) => {
                queue.send_message(small).map_err(|e| with_original_messages(e, vec![whole]))?
            }
            None => queue.send_message(whole)?,
        };
        if let Some((recent, id)) = recent.as_mut().filter(|_| !sent.is_duplicate()) {
            recent.insert(id, queue.clock().time(), queue_dedups);
        }
        Ok(sent.is_duplicate())
    }

    /// Returns the envelope, creating it on first use. Its timestamp comes from the clock of the
    /// first queue that needs it.
    fn envelope(
        &self,
        message: &Message,
        subject: Option<&str>,
        queue: &AnyQueue,
        state: &mut PublishState,
    ) -> Result<Message> {
        if let Some(envelope) = &state.envelope {
            return Ok(envelope.clone());
        }
        let seq_no =
            *state.seq_no.get_or_insert_with(|| SeqNo(self.envelopes.fetch_add(1, Relaxed)));
        let header = EnvelopeHeader {
            topic_arn: &self.arn,
            id: MessageId::derive(self.key, seq_no),
            sequence: (self.kind == Kind::Fifo).then(|| seq_no.sequence()),
            subject,
            time: queue.clock().now(),
        };
        Ok(state.envelope.insert(envelope::wrap(message, &header)?).clone())
    }
}

/// The deduplication ids that one queue was sent in the last five minutes.
#[derive(Default)]
pub(super) struct RecentIds(ExpiringMap<RecentId>);

struct RecentId {
    id: CompactString,
    /// Whether the queue was deduplicating, and so has its own record of the id.
    queue_dedups: bool,
}

impl RecentIds {
    /// Returns whether `id` is a duplicate that the queue itself would not detect. Duplicates that
    /// it can detect are left to its own window and scope.
    pub(super) fn is_repeat(&mut self, id: &str, now: Time, queue_dedups: bool) -> bool {
        self.0.remove_expired(|at| at.plus(DEFAULT_DEDUP_WINDOW) <= now);
        self.0
            .get(&self.lookup(id))
            .is_some_and(|recent_id| !(recent_id.queue_dedups && queue_dedups))
    }

    pub(super) fn insert(&mut self, id: &str, now: Time, queue_dedups: bool) {
        self.0.insert(self.lookup(id), now, RecentId { id: id.into(), queue_dedups });
    }

    fn lookup(&self, id: &str) -> Lookup {
        self.0.lookup(id, |recent_id| recent_id.id == id)
    }
}
