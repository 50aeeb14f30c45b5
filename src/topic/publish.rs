//! Publishing one message to a topic's subscribers.

use super::envelope::{self, Heading};
use super::subscription::Subscription;
use crate::clock::Time;
use crate::config::limits::DEFAULT_DEDUP_WINDOW;
use crate::config::{Dedup, Kind};
use crate::error::{Error, Miss, Result, Undelivered};
use crate::message::{Message, MessageId, Number, QueueKey};
use crate::payload::{Payloads, Written, handing_back};
use crate::queue::AnyQueue;
use crate::util::collections::{Lookup, Window};
use compact_str::CompactString;
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use uuid::Uuid;

/// Decides whether the topic may send to a queue.
pub(crate) type Gate = Arc<dyn Fn(&AnyQueue) -> Result<()> + Send + Sync>;

/// The state behind every handle to a topic.
pub(super) struct Hub {
    pub(super) name: String,
    pub(super) arn: String,
    pub(super) kind: Kind,
    pub(super) dedup: Dedup,
    pub(super) gate: Option<Gate>,
    /// A FIFO topic publishes under the write lock, so that every queue sees the same order.
    pub(super) subscribers: RwLock<Vec<Subscriber>>,
    /// With a count of the envelopes made, it gives each its id.
    pub(super) key: QueueKey,
    pub(super) envelopes: AtomicU64,
}

pub(super) struct Subscriber {
    id: Uuid,
    pub(super) terms: Subscription,
    /// Present if the topic deduplicates, since the queue's own `dedup` can change at any time.
    recent: Option<Mutex<Recent>>,
    /// Whether the queue takes a message just as it was published.
    is_plain: bool,
}

impl Subscriber {
    pub(super) fn new(terms: Subscription, hub: &Hub) -> Self {
        let remembers = hub.dedup != Dedup::Off;
        let is_plain = terms.queue.is_fifo() == (hub.kind == Kind::Fifo)
            && !(remembers || terms.enveloped || terms.payloads.is_some() || hub.gate.is_some());
        Self { id: Uuid::new_v4(), terms, recent: remembers.then(Mutex::default), is_plain }
    }

    /// Carries on from the same queue's `old` subscription, with its retries and its memory.
    pub(super) fn succeed(&mut self, old: &mut Subscriber) {
        self.id = old.id;
        self.recent = old.recent.take();
    }
}

/// A topic's answer to a publish.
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

/// Who has missed a message, and what has been made once for all the subscribers that need it.
/// Most publishes have none of this.
#[derive(Default)]
struct Progress {
    misses: Vec<Miss>,
    number: Option<Number>,
    envelope: Option<Message>,
    written: Written,
}

impl Hub {
    #[inline]
    pub(super) fn publish(
        &self,
        message: &mut Message,
        subject: Option<&str>,
    ) -> Result<Published> {
        message.check_form(self.kind)?;
        match self.dedup {
            Dedup::ById if message.entry.extras.dedup_id().is_none() => {
                return Err(Error::MissingDedupId);
            }
            Dedup::ByContent => message.identify_by_content(),
            _ => {}
        }
        self.fan_out(message, subject, None, |subscriber, message| {
            subscriber.terms.accepts(message)
        })
    }

    pub(super) fn retry(&self, undelivered: Box<Undelivered>) -> Result<Published> {
        if undelivered.key != self.key {
            return Err(Error::Undelivered(undelivered));
        }
        let Undelivered { misses, mut message, subject, number, .. } = *undelivered;
        self.fan_out(&mut message, subject.as_deref(), number, |subscriber, _| {
            misses.iter().any(|miss| miss.subscription == subscriber.id)
        })
    }

    #[inline(always)]
    fn fan_out(
        &self,
        message: &mut Message,
        subject: Option<&str>,
        number: Option<Number>,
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
        let mut progress =
            number.map(|it| Box::new(Progress { number: Some(it), ..Default::default() }));
        for (index, subscriber) in subscribers.iter().enumerate() {
            if !is_due(subscriber, message) {
                continue;
            }
            let queue = &subscriber.terms.queue;
            let is_duplicate = if !subscriber.is_plain {
                self.deliver(subscriber, message, subject, progress.get_or_insert_default())
            } else if index + 1 == subscribers.len() && progress.is_none() {
                // Nobody else will need the message, unless this send fails.
                queue.offer(message).map(|sent| sent.is_duplicate())
            } else {
                queue.send_message(message.clone()).map(|sent| sent.is_duplicate())
            };
            match is_duplicate {
                Ok(false) => published.delivered += 1,
                Ok(true) => published.duplicates += 1,
                Err(error) => {
                    let miss =
                        Miss { queue: queue.name().into(), error, subscription: subscriber.id };
                    progress.get_or_insert_default().misses.push(miss);
                }
            }
        }
        match progress {
            Some(progress) if !progress.misses.is_empty() => {
                Err(self.undelivered(message, subject, *progress))
            }
            _ => Ok(published),
        }
    }

    #[cold]
    fn undelivered(&self, message: &Message, subject: Option<&str>, progress: Progress) -> Error {
        Error::Undelivered(Box::new(Undelivered {
            topic: self.name.clone(),
            key: self.key,
            misses: progress.misses,
            message: message.clone(),
            subject: subject.map(Into::into),
            number: progress.number,
        }))
    }

    /// Sends a message in the form that the subscriber needs. Returns whether it was a duplicate.
    #[inline(never)]
    fn deliver(
        &self,
        subscriber: &Subscriber,
        message: &Message,
        subject: Option<&str>,
        progress: &mut Progress,
    ) -> Result<bool> {
        let Subscription { queue, payloads, enveloped, .. } = &subscriber.terms;
        self.gate.as_ref().map_or(Ok(()), |gate| gate(queue))?;
        let dedup_id = message.entry.extras.dedup_id();
        let mut recent = subscriber.recent.as_ref().map(Mutex::lock).zip(dedup_id);
        let queue_dedups = recent.is_some() && queue.config().dedup != Dedup::Off;
        if let Some((recent, id)) = &mut recent
            && recent.is_repeat(id, queue.clock().time(), queue_dedups)
        {
            return Ok(true);
        }
        let mut whole = if *enveloped {
            self.envelope(message, subject, queue, progress)?
        } else {
            message.clone()
        };
        if dedup_id.is_some() && !queue.is_fifo() {
            whole.entry.extras.edit().dedup_id = None;
        }
        let offload = |payloads: &Payloads| payloads.offload(&whole, queue, &mut progress.written);
        let sent = match payloads.as_ref().map_or(Ok(None), offload)? {
            Some(small) => queue.send_message(small).map_err(|e| handing_back(e, vec![whole]))?,
            None => queue.send_message(whole)?,
        };
        if let Some((recent, id)) = recent.as_mut().filter(|_| !sent.is_duplicate()) {
            recent.note(id, queue.clock().time(), queue_dedups);
        }
        Ok(sent.is_duplicate())
    }

    /// Its time is that of the first queue to need it.
    fn envelope(
        &self,
        message: &Message,
        subject: Option<&str>,
        queue: &AnyQueue,
        progress: &mut Progress,
    ) -> Result<Message> {
        if let Some(envelope) = &progress.envelope {
            return Ok(envelope.clone());
        }
        let number =
            *progress.number.get_or_insert_with(|| Number(self.envelopes.fetch_add(1, Relaxed)));
        let heading = Heading {
            topic_arn: &self.arn,
            id: MessageId::derive(self.key, number),
            sequence: (self.kind == Kind::Fifo).then(|| number.sequence()),
            subject,
            time: queue.clock().now(),
        };
        Ok(progress.envelope.insert(envelope::wrap(message, &heading)?).clone())
    }
}

/// The deduplication ids that one queue was sent in the last five minutes.
#[derive(Default)]
pub(super) struct Recent(Window<Noted>);

struct Noted {
    id: CompactString,
    /// Whether the queue was deduplicating, and so has its own record of the id.
    queue_dedups: bool,
}

impl Recent {
    /// Whether `id` is a repeat that the queue would not recognise. One that it would is left to
    /// the queue's own window and scope.
    pub(super) fn is_repeat(&mut self, id: &str, now: Time, queue_dedups: bool) -> bool {
        self.0.forget(|at| at.plus(DEFAULT_DEDUP_WINDOW) <= now);
        self.0.get(&self.look_up(id)).is_some_and(|noted| !(noted.queue_dedups && queue_dedups))
    }

    pub(super) fn note(&mut self, id: &str, now: Time, queue_dedups: bool) {
        self.0.note(self.look_up(id), now, Noted { id: id.into(), queue_dedups });
    }

    fn look_up(&self, id: &str) -> Lookup {
        self.0.look_up(id, |noted| noted.id == id)
    }
}
