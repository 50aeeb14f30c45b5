//! Takes a history's steps on real queues.

use crate::step::*;
use inqueue::{
    AnyQueue, Config, Delivery, Error, FifoQueue, FifoQueueBuilder, ManualClock, Message,
    MessageId, Queue, QueueBuilder, ReceiptHandle, ReceiveOptions, Sent,
};
use std::time::{Duration, SystemTime};

#[derive(Clone)]
pub struct Real {
    clock: ManualClock,
    start: SystemTime,
    queues: Vec<AnyQueue>,
    /// The model refuses a cycle of dead-letter queues, which a broker would allow.
    refuses_cycles: bool,
    ids: Labels<MessageId>,
    sequences: Labels<(usize, u128)>,
    last_sequence: [Option<u128>; QUEUES],
    receipts: Labels<ReceiptHandle>,
}

/// Reads a `Delivery` or a `Peeked`, which have the same methods but no trait.
macro_rules! seen {
    ($real:expr, $queue:expr, $message:expr) => {
        Seen {
            id: $real.ids.of($message.id()),
            sequence: $message.sequence().map(|number| $real.sequences.of(($queue, number))),
            content: Content {
                body: $message.text().unwrap().to_owned(),
                padding: $message.attribute("pad").map_or(0, |pad| pad.as_str().unwrap().len()),
                group: $message.group().map(|group| group.parse().unwrap()),
            },
            dedup_id: $message.dedup_id().map(|id| match id.parse() {
                Ok(id) => DedupId::Message($real.ids.of(id)),
                Err(_) => DedupId::Text(id.to_owned()),
            }),
            receive_count: $message.receive_count(),
            sent_at: $real.millis($message.sent_at()),
            first_received_at: Option::from($message.first_received_at()).map(|t| $real.millis(t)),
            source: $message.dead_letter_source().map(str::to_owned),
            reason: $message.dead_letter_reason().map(str::to_owned),
        }
    };
}

impl Real {
    pub fn new(setup: &Setup) -> Self {
        let clock = ManualClock::new();
        Self::with(setup, &clock, Queue::builder, FifoQueue::builder)
    }

    #[cfg(feature = "durable")]
    pub fn on(broker: &inqueue::Broker, clock: &ManualClock, setup: &Setup) -> Self {
        let real = Self::with(setup, clock, |it| broker.queue(it), |it| broker.fifo_queue(it));
        Self { refuses_cycles: true, ..real }
    }

    /// The same labels, for the queues of a broker that has been opened again. Each is declared with
    /// the settings that it has, so that its expiry resumes.
    #[cfg(feature = "durable")]
    pub fn reopened(&self, broker: &inqueue::Broker, clock: ManualClock) -> Self {
        let queues = self.queues.iter().map(|queue| redeclare(broker, queue.name())).collect();
        Self { clock, queues, ..self.clone() }
    }

    fn with(
        setup: &Setup,
        clock: &ManualClock,
        standard: impl Fn(String) -> QueueBuilder,
        fifo: impl Fn(String) -> FifoQueueBuilder,
    ) -> Self {
        macro_rules! build {
            ($start:ident, $queue:expr) => {{
                let builder = $start(queue_name(setup.kind, $queue)).clock(clock);
                let builder = builder.limits(setup.limits).shards(setup.shards);
                builder.build().unwrap().into()
            }};
        }
        let build = |queue| match setup.kind {
            Kind::Standard => build!(standard, queue),
            Kind::Fifo => build!(fifo, queue),
        };
        let queues: Vec<AnyQueue> = (0..QUEUES).map(build).collect();
        for pair in queues.windows(2) {
            pair[0].set_dead_letter_queue(&pair[1], setup.max_receives).unwrap();
        }
        Self {
            start: clock.now(),
            clock: clock.clone(),
            queues,
            refuses_cycles: false,
            ids: Labels::new(),
            sequences: Labels::new(),
            last_sequence: [None; QUEUES],
            receipts: Labels::new(),
        }
    }

    pub fn apply(&mut self, step: &Step) -> Outcome {
        match step {
            Step::Advance(millis) => {
                self.clock.advance(span(*millis));
                Ok(Vec::new())
            }
            &Step::Call(queue, Call::SetDeadLetterQueue { target, .. })
                if self.refuses_cycles && self.leads_to(target, queue) =>
            {
                Err(Refusal::InvalidConfig)
            }
            Step::Call(queue, call) => self.call(*queue, call).map_err(refusal),
        }
    }

    fn leads_to(&self, from: usize, to: usize) -> bool {
        std::iter::successors(Some(self.queues[from].clone()), AnyQueue::dead_letter_queue)
            .any(|queue| queue == self.queues[to])
    }

    fn call(&mut self, index: usize, call: &Call) -> inqueue::Result<Vec<Answer>> {
        let queue = self.queues[index].clone();
        let receipt = |label: &Label| self.receipts.values[*label];
        match call {
            Call::Send(draft) => {
                return Ok(vec![self.sent(index, queue.send_message(message(draft))?)]);
            }
            Call::SendBatch(drafts) => {
                let sent = send_batch(queue, drafts)?;
                return Ok(sent.into_iter().map(|sent| self.sent(index, sent)).collect());
            }
            Call::Receive => return Ok(self.delivered(index, queue.receive()?.as_slice())),
            &Call::ReceiveBatch { max, timeout, attempt } => {
                let mut options = ReceiveOptions::max(max);
                if let Some(timeout) = timeout {
                    options = options.visibility_timeout(span(timeout));
                }
                if let Some(attempt) = attempt {
                    options = options.attempt_id(attempt.to_string());
                }
                return Ok(self.delivered(index, &queue.receive_batch(options)?));
            }
            Call::Delete(label) => queue.delete(receipt(label))?,
            Call::DeleteBatch(labels) => queue.delete_batch(labels.iter().map(receipt))?,
            Call::ChangeVisibility(label, timeout) => {
                queue.change_visibility(receipt(label), span(*timeout))?;
            }
            Call::ChangeVisibilityBatch(entries) => queue.change_visibility_batch(
                entries.iter().map(|(label, timeout)| (receipt(label), span(*timeout))),
            )?,
            Call::Release(label) => queue.release(receipt(label))?,
            Call::DeadLetter(label, reason) => queue.dead_letter(receipt(label), reason)?,
            Call::Configure(settings) => {
                queue.configure(|config| settings.iter().for_each(|&new| set(config, new)))?;
            }
            &Call::SetDeadLetterQueue { target, max_receives } => {
                queue.set_dead_letter_queue(&self.queues[target], max_receives)?;
            }
            Call::Purge => queue.purge()?,
            Call::Redrive { to: None } => return Ok(vec![Answer::Moved(queue.redrive()?)]),
            &Call::Redrive { to: Some(to) } => {
                return Ok(vec![Answer::Moved(queue.redrive_to(&self.queues[to])?)]);
            }
            Call::Close => queue.close(),
            Call::Shutdown => queue.shutdown(),
            Call::Stats => return Ok(vec![Answer::Stats(queue.stats())]),
            &Call::Peek(max) => {
                let peeked = queue.peek(max).into_iter();
                return Ok(peeked
                    .map(|m| Answer::Peeked(seen!(self, index, m), m.state()))
                    .collect());
            }
            Call::IsDrained => return Ok(vec![Answer::Drained(queue.wait_drained(span(0)))]),
        }
        Ok(Vec::new())
    }

    fn sent(&mut self, queue: usize, sent: Sent) -> Answer {
        if sent.sequence().is_some() && !sent.is_duplicate() {
            assert!(sent.sequence() > self.last_sequence[queue], "sequence numbers must rise");
            self.last_sequence[queue] = sent.sequence();
        }
        Answer::Sent {
            id: self.ids.of(sent.id()),
            sequence: sent.sequence().map(|number| self.sequences.of((queue, number))),
            duplicate: sent.is_duplicate(),
        }
    }

    fn delivered(&mut self, queue: usize, batch: &[Delivery]) -> Vec<Answer> {
        let answer = |job: &Delivery| {
            Answer::Delivered(seen!(self, queue, job), self.receipts.of(job.receipt_handle()))
        };
        batch.iter().map(answer).collect()
    }

    fn millis(&self, time: SystemTime) -> Millis {
        time.duration_since(self.start).unwrap().as_millis() as Millis
    }
}

#[cfg(feature = "durable")]
fn redeclare(broker: &inqueue::Broker, name: &str) -> AnyQueue {
    let stored = broker.get(name).unwrap();
    let c = stored.config();
    macro_rules! build {
        ($builder:expr) => {{
            let mut builder = ($builder.limits(c.limits).retention(c.retention).delay(c.delay))
                .visibility_timeout(c.visibility_timeout)
                .max_message_size(c.max_message_size);
            if let Some(capacity) = c.capacity {
                builder = builder.capacity(capacity);
            }
            if let Some((target, max)) = stored.dead_letter_queue().zip(c.max_receives) {
                builder = builder.dead_letter_queue(&target.try_into().unwrap(), max);
            }
            builder.build().unwrap();
        }};
    }
    if stored.is_fifo() {
        let builder = broker.fifo_queue(name).dedup(c.dedup).dedup_scope(c.dedup_scope);
        build!(builder.dedup_window(c.dedup_window));
    } else {
        build!(broker.queue(name));
    }
    assert_eq!(stored.config(), c);
    stored
}

fn span(millis: Millis) -> Duration {
    if millis == FOR_EVER { Duration::MAX } else { Duration::from_millis(millis) }
}

fn message(Draft { content, delay, dedup_id }: &Draft) -> Message {
    let mut message = Message::new(&content.body);
    if content.padding > 0 {
        message = message.attribute("pad", "x".repeat(content.padding));
    }
    if let Some(group) = content.group {
        message = message.group(group.to_string());
    }
    if let Some(delay) = delay {
        message = message.delay(span(*delay));
    }
    if let Some(id) = dedup_id {
        message = message.dedup_id(id);
    }
    message
}

fn send_batch(queue: AnyQueue, drafts: &[Draft]) -> inqueue::Result<Vec<Sent>> {
    if !queue.is_fifo() {
        return Queue::try_from(queue)?.send_batch(drafts.iter().map(message));
    }
    let in_group = |draft: &Draft| (draft.content.group.unwrap().to_string(), message(draft));
    FifoQueue::try_from(queue)?.send_batch(drafts.iter().map(in_group))
}

fn set(config: &mut Config, setting: Setting) {
    match setting {
        Setting::VisibilityTimeout(millis) => config.visibility_timeout = span(millis),
        Setting::Delay(millis) => config.delay = span(millis),
        Setting::Retention(millis) => config.retention = span(millis),
        Setting::MaxMessageSize(size) => config.max_message_size = size,
        Setting::MaxReceives(count) => config.max_receives = count,
        Setting::Capacity(capacity) => config.capacity = capacity,
        Setting::Dedup(dedup) => config.dedup = dedup,
        Setting::DedupScope(scope) => config.dedup_scope = scope,
        Setting::DedupWindow(millis) => config.dedup_window = span(millis),
    }
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Full { messages, .. } => Refusal::Full { returned: messages.len() },
        Error::Closed { .. } => Refusal::Closed,
        Error::ReceiptExpired { .. } => Refusal::ReceiptExpired,
        Error::ReceiptInvalid { .. } => Refusal::ReceiptInvalid,
        Error::MessageGone { .. } => Refusal::MessageGone,
        Error::MessageTooLarge { .. } => Refusal::MessageTooLarge,
        Error::EmptyBody => Refusal::EmptyBody,
        Error::MissingDedupId => Refusal::MissingDedupId,
        Error::OutOfRange { quantity, .. } => Refusal::OutOfRange(quantity),
        Error::InvalidConfig { .. } => Refusal::InvalidConfig,
        Error::NoDeadLetterQueue { .. } => Refusal::NoDeadLetterQueue,
        Error::NoDestination { .. } => Refusal::NoDestination,
        Error::RedriveIncomplete { moved, left, cause, .. } => {
            Refusal::RedriveIncomplete { moved, left, cause: Box::new(refusal(*cause)) }
        }
        Error::Batch { failures, .. } => {
            Refusal::Batch(failures.into_iter().map(|f| (f.index, refusal(f.error))).collect())
        }
        error => panic!("no history should cause this: {error}"),
    }
}
