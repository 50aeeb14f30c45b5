//! Publishing one message to a topic's subscribers.
//!
//! A queue in memory that takes the message unchanged is sent it at once. Every other send is
//! prepared first, so that those to one store can be made together.

use super::dedup::{self, DedupHistory};
use super::envelope::{Envelope, EnvelopeHeader};
use super::filter::{Candidate, FilterPolicy, Mismatch};
use super::state::{Subscriber, Target, TopicInner};
use crate::config::limits::DEFAULT_DEDUP_WINDOW;
use crate::config::{Dedup, Kind};
use crate::engine::{Commit, Engine, LockedQueues, Operation, Persistence, send_together};
use crate::error::{Error, Miss, Result, Undelivered};
use crate::message::{Message, MessageId, Sent, SentId, SeqNo, StorageId};
use crate::payload::{WrittenPayloads, with_original_messages};
use crate::queue::AnyQueue;
use compact_str::CompactString;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, mem};

/// How many times a publish through the protocol repeats a send that met an injected fault.
const MAX_RETRIES: usize = 100;

/// Decides whether the topic may send to a queue.
type Authorizer = Box<dyn Fn(&AnyQueue) -> Result<()> + Send + Sync>;

/// The identity under which a handle publishes, if queues' policies apply to it.
pub(crate) struct Sender {
    pub(crate) arn: String,
    pub(crate) authorizer: Authorizer,
}

/// The result of a successful publish. Two results are equal if their counts are.
#[derive(Clone, Copy)]
pub struct Published {
    id: SentId,
    pub(crate) seq_no: SeqNo,
    counts: Counts,
}

/// How many queues stored a message, and how many had it already.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    delivered: usize,
    duplicates: usize,
}

impl Counts {
    #[inline]
    fn of(sent: Sent) -> Self {
        let duplicates = usize::from(sent.is_duplicate());
        Self { delivered: 1 - duplicates, duplicates }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.delivered += other.delivered;
        self.duplicates += other.duplicates;
    }
}

impl Published {
    /// The message's id, which its envelopes have as `MessageId`. Each queue gives its own copy
    /// another id. If a broker's FIFO topic dropped the message as a duplicate, this is the id of
    /// the original.
    pub fn id(&self) -> MessageId {
        self.id.resolve(self.seq_no)
    }

    /// How many queues stored the message.
    pub fn delivered(&self) -> usize {
        self.counts.delivered
    }

    /// How many queues stored nothing, because they had been sent this deduplication id or have a
    /// message with this [unique key](Message::unique_key).
    pub fn duplicates(&self) -> usize {
        self.counts.duplicates
    }
}

impl Default for Published {
    fn default() -> Self {
        Self {
            id: SentId::Known(uuid::Uuid::nil().into()),
            seq_no: SeqNo(0),
            counts: Counts::default(),
        }
    }
}

impl fmt::Debug for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Published")
            .field("id", &self.id())
            .field("delivered", &self.delivered())
            .field("duplicates", &self.duplicates())
            .finish()
    }
}

impl PartialEq for Published {
    fn eq(&self, other: &Self) -> bool {
        self.counts == other.counts
    }
}

impl Eq for Published {}

/// What the SNS protocol adds to a publish. With it, deduplication is by topic and comes before
/// filtering, a miss is reported instead of returned, and the caller must commit.
#[derive(Clone, Copy)]
pub(crate) struct ProtocolRequest<'a> {
    pub(crate) topic_arn: &'a str,
    pub(crate) signature_version: &'a str,
    /// SNS leaves the sequence number out of a structured message's envelope.
    pub(crate) is_structured: bool,
    /// Decides whether a queue may be sent the message, in the form that it would get.
    pub(crate) admit: &'a dyn Fn(&AnyQueue, &Message) -> Result<()>,
    pub(crate) report: &'a dyn Fn(&Subscriber, Skipped<'_>),
}

/// Why a subscriber, or its dead-letter queue, did not get a message.
#[cfg_attr(not(feature = "sqs"), allow(dead_code))]
pub(crate) enum Skipped<'a> {
    Filtered(&'a FilterPolicy, Mismatch),
    External,
    Refused { queue: &'a str, error: &'a Error },
}

/// The parameters of a publish, other than its message.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) subject: Option<&'a str>,
    pub(crate) sender: Option<&'a Sender>,
    pub(crate) protocol: Option<ProtocolRequest<'a>>,
}

/// What a FIFO topic remembers of one publish.
#[cfg_attr(not(feature = "durable"), allow(dead_code))]
pub(super) struct Remembered<'a> {
    pub(super) key: &'a str,
    pub(super) original: Option<(MessageId, SeqNo)>,
    /// The queues that stored the message, and whether each of them deduplicates.
    pub(super) queues: Vec<(&'a AnyQueue, bool)>,
}

impl TopicInner {
    #[inline]
    pub(crate) fn publish(&self, message: &mut Message, request: Request<'_>) -> Result<Published> {
        message.check_form(self.kind)?;
        self.fan_out(message, request, None)
    }

    pub(super) fn retry(
        &self,
        undelivered: Box<Undelivered>,
        sender: Option<&Sender>,
    ) -> Result<Published> {
        if undelivered.key != self.key {
            return Err(Error::Undelivered(undelivered));
        }
        let Undelivered { misses, mut message, subject, seq_no, .. } = *undelivered;
        let request = Request { subject: subject.as_deref(), sender, protocol: None };
        self.fan_out(&mut message, request, seq_no.map(|seq_no| (seq_no, &misses[..])))
    }

    #[inline(always)]
    fn fan_out(
        &self,
        message: &mut Message,
        request: Request<'_>,
        retry: Option<(SeqNo, &[Miss])>,
    ) -> Result<Published> {
        let subscribers = self.subscribers.read();
        self.require_exists()?;
        if self.storage.is_some() {
            self.require_writable()?;
        }
        let mut history = (self.kind == Kind::Fifo).then(|| self.history.lock());
        if let Some(history) = history.as_mut().filter(|it| it.queues.len() > subscribers.len()) {
            self.forget_former_queues(history, &subscribers);
        }
        let dedup =
            history.as_mut().map(|it| self.deduplication(message, it)).transpose()?.flatten();
        let original = dedup.as_ref().and_then(|dedup| dedup.original);
        if let Some((id, seq_no)) = original.filter(|_| request.protocol.is_some()) {
            return Ok(Published { id: SentId::Known(id), seq_no, ..Published::default() });
        }
        let seq_no = retry.map_or_else(|| self.take_seq_no(), |(seq_no, _)| seq_no);
        let id = SentId::Numbered(self.key);
        let published = Published { id, seq_no, counts: Counts::default() };
        let mut fan_out = FanOut { topic: self, request, dedup, published, work: None };
        let counts = fan_out.visit(&subscribers, message, retry.map(|(_, misses)| misses));
        // Only a broker's topic remembers originals, and so has more to do for its keys.
        let has_broker = || self.registry.strong_count() > 0;
        if fan_out.work.is_none() && !(fan_out.dedup.is_some() && has_broker()) {
            return Ok(Published { id, seq_no, counts });
        }
        fan_out.published.counts.add(counts);
        let (mut published, mut work) = fan_out.send_prepared(&subscribers, message);
        if let Some((id, seq_no)) = original.filter(|_| published.delivered() == 0) {
            (published.id, published.seq_no) = (SentId::Known(id), seq_no);
        }
        // Waiting for the disk under no lock lets concurrent publishes share a sync.
        drop(history);
        drop(subscribers);
        if request.protocol.is_some() {
            work.commit_other_stores(self.store())?;
            return work.store_error.map_or(Ok(published), Err);
        }
        work.commit();
        if work.misses.is_empty() {
            return self.commit().map(|()| published);
        }
        work.misses.sort_by_key(|&(index, _)| index);
        Err(Error::Undelivered(Box::new(Undelivered {
            topic: self.name.clone(),
            key: self.key,
            misses: work.misses.into_iter().map(|(_, miss)| miss).collect(),
            message: message.clone(),
            subject: request.subject.map(Into::into),
            seq_no: Some(seq_no),
        })))
    }

    #[inline]
    fn take_seq_no(&self) -> SeqNo {
        SeqNo(match self.kind {
            // Only the holder of `history` gets here.
            Kind::Fifo => {
                let next = self.next_seq_no.load(Relaxed);
                self.next_seq_no.store(next + 1, Relaxed);
                next
            }
            Kind::Standard => unique_number(),
        })
    }

    /// Frees the expired keys of queues that were deleted, or whose subscription was not restored.
    #[cold]
    fn forget_former_queues(&self, history: &mut DedupHistory, subscribers: &[Subscriber]) {
        let Some(now) = self.registry.upgrade().map(|it| it.clock.time()) else { return };
        let queues = subscribers.iter().filter_map(|subscriber| self.queue_of(subscriber));
        let current: BTreeSet<_> = queues.map(|queue| dedup::identity(&queue)).collect();
        history.queues.retain(|queue, keys| current.contains(queue) || keys.has_unexpired(now));
    }

    /// Identifies the store that keeps the topic.
    fn store(&self) -> Option<StorageId> {
        self.registry.upgrade().and_then(|it| it.store.as_ref().map(|store| store.id()))
    }

    /// Gives a FIFO topic's message its deduplication id. Returns `None` if the topic has none.
    fn deduplication<'h>(
        &self,
        message: &mut Message,
        history: &'h mut DedupHistory,
    ) -> Result<Option<Deduplication<'h>>> {
        let settings = self.settings.read();
        match settings.dedup {
            Dedup::Off => return Ok(None),
            Dedup::ByContent => message.set_content_dedup_id(),
            Dedup::ById => {}
        }
        let key = dedup::key_of(message, settings.dedup_scope).ok_or(Error::MissingDedupId)?;
        let now = self.registry.upgrade().map(|registry| registry.clock.time());
        let original = now.and_then(|now| history.originals.get(&key, now));
        let deadline = now.filter(|_| original.is_none()).map(|now| now.plus(DEFAULT_DEDUP_WINDOW));
        Ok(Some(Deduplication { history, key, original, deadline }))
    }
}

/// Returns a number that no other call returns. Each thread reserves a block of them at a time, so
/// that publishers do not contend for a counter.
#[inline]
fn unique_number() -> u64 {
    const BLOCK: u64 = 1 << 16;
    static RESERVED: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    let number = match NEXT.get() {
        next if next.is_multiple_of(BLOCK) => RESERVED.fetch_add(BLOCK, Relaxed),
        next => next,
    };
    NEXT.set(number + 1);
    number
}

struct Deduplication<'h> {
    history: &'h mut DedupHistory,
    key: CompactString,
    /// An earlier publish of the same key.
    original: Option<(MessageId, SeqNo)>,
    /// When this publish stops being the original. It is taken once that has been recorded.
    deadline: Option<crate::clock::Time>,
}

/// One publish in progress.
struct FanOut<'a> {
    topic: &'a TopicInner,
    request: Request<'a>,
    dedup: Option<Deduplication<'a>>,
    published: Published,
    /// Most publishes need none of this.
    work: Option<Box<DeferredWork>>,
}

/// The state of a publish whose sends are not all made at once.
#[derive(Default)]
struct DeferredWork {
    prepared: Vec<PreparedSend>,
    envelope: Option<Envelope>,
    written: WrittenPayloads,
    /// Each with the index of its subscriber.
    misses: Vec<(usize, Miss)>,
    /// The durable queues that have the message, each with its subscriber.
    uncommitted: Vec<(AnyQueue, Route)>,
    /// The failure of a store, which a publish through the protocol does report.
    store_error: Option<Error>,
}

/// The subscription that a send is for, and which attempt it is.
#[derive(Clone, Copy)]
struct Route {
    index: usize,
    subscription: uuid::Uuid,
    is_dead_letter: bool,
    retries: usize,
}

struct PreparedSend {
    route: Route,
    queue: AnyQueue,
    message: Message,
    /// The message as it was before its body went to a payload store.
    whole: Option<Message>,
    queue_dedups: bool,
}

impl PreparedSend {
    fn store(&self) -> Option<StorageId> {
        self.queue.engine.store().map(Persistence::id)
    }
}

impl Route {
    fn new(index: usize, subscriber: &Subscriber) -> Self {
        Self { index, subscription: subscriber.id, is_dead_letter: false, retries: 0 }
    }

    /// Returns whether the topic must remember that the queue has the message's key. Dead letters
    /// are not checked against the topic's keys, so they add none.
    fn adds_key(self, outcome: &Result<Sent>) -> bool {
        !self.is_dead_letter && outcome.as_ref().is_ok_and(|sent| !sent.is_duplicate())
    }
}

impl FanOut<'_> {
    /// Sends or prepares the message for each subscriber that is due to get it. Counts those that
    /// it sends to.
    #[inline(always)]
    fn visit(
        &mut self,
        subscribers: &[Subscriber],
        message: &mut Message,
        only: Option<&[Miss]>,
    ) -> Counts {
        let mut counts = Counts::default();
        let candidate = Candidate::new();
        let is_plain = self.request.protocol.is_none() && self.request.sender.is_none();
        for (index, subscriber) in subscribers.iter().enumerate() {
            let is_due = match only {
                Some(misses) => misses.iter().any(|miss| miss.subscription == subscriber.id),
                None => self.passes_filters(subscriber, message, &candidate),
            };
            if !is_due {
                continue;
            }
            let route = Route::new(index, subscriber);
            let Some(queue) = self.plain_queue(subscriber).filter(|_| is_plain) else {
                self.prepare(subscriber, route, message);
                continue;
            };
            let queue_dedups = self.dedup.is_some() && queue.engine.dedups();
            if self.is_repeat(queue, queue_dedups) {
                counts.duplicates += 1;
                continue;
            }
            let outcome = if index + 1 == subscribers.len() && self.work.is_none() {
                // This is the last subscriber, so the queue can take the message without a clone.
                // We need it again only if the send fails.
                queue.send_by_ref(message)
            } else {
                queue.send_message(message.clone())
            };
            if self.dedup.is_some() && route.adds_key(&outcome) {
                self.remember_queues(&[(queue, queue_dedups)]);
            }
            match outcome {
                Ok(sent) => counts.add(Counts::of(sent)),
                Err(error) => self.fail(subscriber, route, queue.name(), error, message),
            }
        }
        counts
    }

    #[inline(always)]
    fn is_repeat(&mut self, queue: &AnyQueue, queue_dedups: bool) -> bool {
        self.dedup.as_mut().is_some_and(|it| it.history.is_repeat(queue, &it.key, queue_dedups))
    }

    #[inline(always)]
    fn passes_filters(&self, to: &Subscriber, message: &Message, candidate: &Candidate) -> bool {
        let matches = |policy: &Arc<FilterPolicy>| {
            let outcome = policy.check(message, candidate);
            outcome.inspect_err(|&why| self.report(to, Skipped::Filtered(policy, why))).is_ok()
        };
        to.options.policies.iter().all(matches)
            && to.options.filters.iter().all(|filter| filter.accepts(message))
    }

    /// Returns the subscriber's queue, if it is in memory and takes messages unchanged.
    #[inline(always)]
    fn plain_queue<'s>(&self, subscriber: &'s Subscriber) -> Option<&'s AnyQueue> {
        let Target::Queue(queue) = &subscriber.target else { return None };
        let is_plain = queue.is_fifo() == (self.topic.kind == Kind::Fifo)
            && !queue.engine.is_durable()
            && !subscriber.options.enveloped
            && subscriber.options.payloads.is_none();
        is_plain.then_some(queue)
    }

    fn report(&self, subscriber: &Subscriber, skipped: Skipped<'_>) {
        if let Some(protocol) = self.request.protocol {
            (protocol.report)(subscriber, skipped);
        }
    }

    #[inline(never)]
    fn prepare(&mut self, subscriber: &Subscriber, route: Route, message: &Message) {
        let dead_letter = subscriber.options.dead_letter_queue.as_ref();
        let queue = match (dead_letter.filter(|_| route.is_dead_letter), &subscriber.target) {
            (Some(name), _) | (None, Target::Named(name)) => match self.topic.queue_named(name) {
                Ok(queue) => queue,
                Err(error) => return self.fail(subscriber, route, name, error, message),
            },
            (None, Target::Queue(queue)) => queue.clone(),
            (None, Target::External) => return self.report(subscriber, Skipped::External),
        };
        match self.prepare_for(subscriber, route, &queue, message) {
            Ok(Some(send)) => self.work.get_or_insert_default().prepared.push(send),
            Ok(None) => {
                // The original may not have reached the disk yet.
                self.work.get_or_insert_default().await_commit(&queue, route);
                self.published.counts.duplicates += 1;
            }
            Err(error) => self.fail(subscriber, route, queue.name(), error, message),
        }
    }

    /// Puts the message in the form that the subscriber needs. Returns `None` for a duplicate.
    fn prepare_for(
        &mut self,
        subscriber: &Subscriber,
        route: Route,
        queue: &AnyQueue,
        message: &Message,
    ) -> Result<Option<PreparedSend>> {
        self.request.sender.map_or(Ok(()), |sender| (sender.authorizer)(queue))?;
        let queue_dedups = self.dedup.is_some() && queue.engine.dedups();
        if !route.is_dead_letter && self.is_repeat(queue, queue_dedups) {
            return Ok(None);
        }
        let is_from_protocol = matches!(subscriber.target, Target::Named(_));
        let mut whole = match subscriber.options.enveloped {
            true => self
                .envelope(message, queue)?
                .wrap(message, is_from_protocol.then_some(subscriber.id)),
            false => message.clone(),
        };
        if self.topic.kind == Kind::Fifo && !queue.is_fifo() {
            let fields = whole.stored.metadata.fields_mut();
            fields.dedup_id = None;
            fields.group.take_if(|_| is_from_protocol);
        }
        self.request.protocol.map_or(Ok(()), |protocol| (protocol.admit)(queue, &whole))?;
        let written = &mut self.work.get_or_insert_default().written;
        let payloads = subscriber.options.payloads.as_ref();
        let (message, whole) =
            match payloads.map_or(Ok(None), |it| it.offload(&whole, queue, written))? {
                Some(pointer) => (pointer, Some(whole)),
                None => (whole, None),
            };
        Ok(Some(PreparedSend { route, queue: queue.clone(), message, whole, queue_dedups }))
    }

    /// Returns the envelope, creating it on first use. Its timestamp comes from the clock of the
    /// first queue that needs it.
    fn envelope(&mut self, message: &Message, queue: &AnyQueue) -> Result<&Envelope> {
        let envelope = match &mut self.work.get_or_insert_default().envelope {
            Some(envelope) => return Ok(envelope),
            missing => missing,
        };
        let (Request { subject, sender, protocol }, is_fifo) =
            (self.request, self.topic.kind == Kind::Fifo);
        let is_numbered = is_fifo && !protocol.is_some_and(|it| it.is_structured);
        let native_arn = sender.map_or(&self.topic.arn, |it| &it.arn);
        let header = EnvelopeHeader {
            topic_arn: protocol.map_or(native_arn, |it| it.topic_arn),
            id: self.published.id(),
            sequence: is_numbered.then(|| self.published.seq_no.sequence()),
            subject,
            time: queue.clock().now(),
            signature_version: (!is_fifo).then(|| protocol.map_or("1", |it| it.signature_version)),
        };
        Ok(envelope.insert(Envelope::new(message, &header)?))
    }

    /// Handles a refusal: by a retry, with the subscription's dead-letter queue, or as a miss.
    #[cold]
    fn fail(
        &mut self,
        to: &Subscriber,
        route: Route,
        queue: &str,
        error: Error,
        message: &Message,
    ) {
        if self.request.protocol.is_some() {
            if is_store_error(&error) {
                self.work.get_or_insert_default().store_error = Some(error);
                return;
            }
            let is_transient = matches!(error, Error::Injected { .. } | Error::Throttled { .. });
            if is_transient && route.retries < MAX_RETRIES {
                return self.prepare(to, Route { retries: route.retries + 1, ..route }, message);
            }
        }
        self.report(to, Skipped::Refused { queue, error: &error });
        if to.options.dead_letter_queue.is_some() && !route.is_dead_letter {
            return self.prepare(to, Route { is_dead_letter: true, retries: 0, ..route }, message);
        }
        self.work.get_or_insert_default().miss(route, queue, error);
    }

    /// Makes the prepared sends, and then those that their failures give rise to.
    #[inline(never)]
    fn send_prepared(
        mut self,
        subscribers: &[Subscriber],
        message: &Message,
    ) -> (Published, DeferredWork) {
        let own_store = self.topic.store();
        loop {
            let mut sends = mem::take(&mut self.work.get_or_insert_default().prepared);
            if sends.is_empty() {
                break;
            }
            // The topic's own store comes last, because it records that the publish has happened.
            sends.sort_by_key(|send| (send.store() == own_store, send.store()));
            for group in sends.chunk_by_mut(|a, b| a.store() == b.store()) {
                if group[0].store().is_none() {
                    for send in group {
                        let outcome = self.send_in_memory(send);
                        self.record_outcome(&subscribers[send.route.index], send, outcome, message);
                    }
                    continue;
                }
                let outcomes = self.send_to_store(group, group[0].store() == own_store);
                for (send, outcome) in group.iter_mut().zip(outcomes) {
                    self.record_outcome(&subscribers[send.route.index], send, outcome, message);
                }
            }
        }
        self.remember(Vec::new(), true, None);
        (self.published, self.work.map(|work| *work).unwrap_or_default())
    }

    fn send_in_memory(&mut self, send: &mut PreparedSend) -> Result<Sent> {
        let outcome = send.queue.engine.send(&mut send.message, Commit::Now);
        if send.route.adds_key(&outcome) {
            self.remember_queues(&[(&send.queue, send.queue_dedups)]);
        }
        outcome
    }

    /// Sends to queues that are all in one store.
    fn send_to_store(
        &mut self,
        group: &mut [PreparedSend],
        is_own_store: bool,
    ) -> Vec<Result<Sent>> {
        let (queues, messages): (Vec<_>, Vec<_>) = group
            .iter_mut()
            .map(|it| ((&it.queue, it.queue_dedups, it.route), &mut it.message))
            .unzip();
        let stored = |outcomes: &[Result<Sent>]| -> Vec<_> {
            (queues.iter().zip(outcomes))
                .filter(|((.., route), outcome)| route.adds_key(outcome))
                .map(|(&(queue, dedups, _), _)| (queue, dedups))
                .collect()
        };
        let engines = queues.iter().map(|(queue, ..)| &*queue.engine);
        let mut sends: Vec<(&Engine, _)> = engines.zip(messages).collect();
        if is_own_store {
            return send_together(&mut sends, |outcomes, locked| {
                // After any failure, a repeated publish must still reach the queues that missed it.
                // A retry or a dead letter may follow, so the topic's key is recorded after those.
                let is_complete = outcomes.iter().all(Result::is_ok);
                self.remember(stored(outcomes), is_complete, Some(locked));
            });
        }
        let outcomes = send_together(&mut sends, |_, _| {});
        // A stored key must not outlive a message that a crash could lose, so it stays in memory.
        self.remember_queues(&stored(&outcomes));
        outcomes
    }

    fn record_outcome(
        &mut self,
        to: &Subscriber,
        send: &mut PreparedSend,
        outcome: Result<Sent>,
        message: &Message,
    ) {
        match outcome {
            Ok(sent) => {
                self.published.counts.add(Counts::of(sent));
                self.work.get_or_insert_default().await_commit(&send.queue, send.route);
            }
            Err(error) => {
                let error = match send.whole.take() {
                    Some(whole) => with_original_messages(error, vec![whole]),
                    None => error,
                };
                self.fail(to, send.route, send.queue.name(), error, message);
            }
        }
    }

    fn remember_queues(&mut self, queues: &[(&AnyQueue, bool)]) {
        let Some(Deduplication { history, key, .. }) = &mut self.dedup else { return };
        for &(queue, dedups) in queues {
            history.add(queue, key, dedups);
        }
    }

    /// Records the deduplication key for `queues` and, if the publish `is_complete`, for the topic.
    fn remember(
        &mut self,
        queues: Vec<(&AnyQueue, bool)>,
        is_complete: bool,
        locked: Option<&mut LockedQueues<'_>>,
    ) {
        self.remember_queues(&queues);
        let Some(Deduplication { history, key, deadline, .. }) = &mut self.dedup else { return };
        let is_finished =
            |work: &DeferredWork| work.store_error.is_none() && work.prepared.is_empty();
        let is_complete = is_complete && self.work.as_deref().is_none_or(is_finished);
        let original = deadline.take_if(|_| is_complete).map(|deadline| {
            let original = (self.published.id(), self.published.seq_no);
            history.originals.insert(key, deadline, original);
            original
        });
        if let Some(storage) = &self.topic.storage
            && (original.is_some() || !queues.is_empty())
        {
            storage.save_publish(
                self.topic,
                history,
                &Remembered { key, original, queues },
                locked,
            );
        }
    }
}

impl DeferredWork {
    fn miss(&mut self, route: Route, queue: &str, error: Error) {
        let miss = Miss { queue: queue.into(), error, subscription: route.subscription };
        self.misses.push((route.index, miss));
    }

    fn await_commit(&mut self, queue: &AnyQueue, route: Route) {
        if queue.engine.is_durable() {
            self.uncommitted.push((queue.clone(), route));
        }
    }

    /// Syncs the stores other than `own`, which the protocol's caller commits.
    fn commit_other_stores(&self, own: Option<StorageId>) -> Result<()> {
        let engines = self.uncommitted.iter().map(|(queue, _)| &queue.engine);
        engines
            .filter(|engine| engine.store().map(Persistence::id) != own)
            .try_for_each(|engine| engine.commit_as(Operation::Send))
    }

    /// Syncs each store once. If that fails, every queue of the store is a miss.
    fn commit(&mut self) {
        let mut committed = Vec::new();
        for (queue, route) in mem::take(&mut self.uncommitted) {
            let store = queue.engine.store().map(Persistence::id);
            if !committed.contains(&store) {
                match queue.engine.commit_as(Operation::Send) {
                    Ok(()) => committed.push(store),
                    Err(error) => self.miss(route, queue.name(), error),
                }
            }
        }
    }
}

fn is_store_error(error: &Error) -> bool {
    match error {
        #[cfg(feature = "durable")]
        Error::Store(_) => true,
        _ => false,
    }
}
