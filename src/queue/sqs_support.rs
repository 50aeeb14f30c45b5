//! Queue and registry operations that only the SQS protocol uses.

use super::any::AnyQueue;
use super::builder::QueueBuilder;
use crate::config::{Config, Kind, Limits};
use crate::engine::redrive::RedriveProgress;
use crate::engine::{NATIVE_ATTACHMENT, Phase, Registry, SQS_ATTACHMENT};
use crate::error::{Error, Result};
use crate::message::{Message, ReceiptHandle};
use crate::util::sync::Ordering;
use std::any::Any;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{iter, slice};

impl AnyQueue {
    /// Returns this queue's extension of type `T`, creating it on first use.
    pub(crate) fn extension<T: Any + Default + Send + Sync>(&self) -> &T {
        self.engine.extensions.get()
    }

    /// Returns the attachment that a durable queue has stored, if any.
    pub(crate) fn stored_attachment(&self) -> Option<Box<[u8]>> {
        self.engine.stored_attachment(SQS_ATTACHMENT)
    }

    /// Records a new attachment, if the queue is durable. It performs no I/O.
    pub(crate) fn store_attachment(&self, bytes: impl FnOnce() -> Vec<u8>) {
        self.mark_if_native();
        self.engine.store_attachment(SQS_ATTACHMENT, bytes);
    }

    /// Like [`store_attachment`](Self::store_attachment), but for use during a configuration
    /// change. After a crash, either both changes are present or neither is.
    pub(crate) fn stage_attachment(&self, bytes: impl FnOnce() -> Vec<u8>) {
        self.mark_if_native();
        self.engine.stage_attachment(SQS_ATTACHMENT, bytes);
    }

    /// Before a queue gets its first attachment, notes that `CreateQueue` did not make it. The mark
    /// is recorded together with that attachment.
    fn mark_if_native(&self) {
        if self.stored_attachment().is_none() {
            self.engine.stage_attachment(NATIVE_ATTACHMENT, Vec::new);
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.engine.queue_id.kind()
    }

    pub(crate) fn created_at(&self) -> SystemTime {
        self.engine.stored_creation().unwrap_or(self.engine.created_at)
    }

    /// Returns the name of the dead-letter queue, even if no queue has that name now.
    pub(crate) fn dead_letter_name(&self) -> Option<String> {
        self.engine.dead_letter_name().as_deref().map(Into::into)
    }

    pub(crate) fn in_flight(&self) -> usize {
        let in_shard = |shard| self.engine.with_shard(shard, |state| state.in_flight());
        (0..self.engine.shards.len()).map(in_shard).sum()
    }

    /// Changes the settings and the dead-letter queue atomically, validating with
    /// [`Config::check_as_sqs`], which lets a delay outlast the retention. The callback that `edit`
    /// returns runs if the change is accepted, and may call
    /// [`stage_attachment`](Self::stage_attachment).
    pub(crate) fn configure_as_sqs<A: FnOnce()>(
        &self,
        edit: impl FnOnce(&mut Config) -> A,
        dead_letter: Option<&AnyQueue>,
    ) -> Result<()> {
        let target = dead_letter.map(|queue| &queue.engine);
        self.engine.configure_with(edit, target, false)
    }

    /// Sets whether injected throttling applies to each group instead of the whole queue.
    pub(crate) fn set_high_throughput(&self, on: bool) {
        self.engine.injector.high_throughput.store(on, Ordering::Relaxed);
    }

    /// Validates a message as a send would, so that a batch can omit invalid entries.
    pub(crate) fn check_message(&self, message: &Message) -> Result<()> {
        message.check_form(self.kind())?;
        self.engine.check_messages(slice::from_ref(message))
    }

    /// Like `change_visibility`, but a standard queue also accepts an outdated receipt handle.
    pub(crate) fn change_visibility_as_sqs(
        &self,
        receipt: ReceiptHandle,
        timeout: Duration,
    ) -> Result<()> {
        self.engine.change_visibility_with(receipt, |state| {
            state.change_visibility_as_sqs(receipt, timeout)
        })
    }

    /// Describes each scripted fault that has yet to happen.
    pub(crate) fn scripted_faults(&self) -> Vec<String> {
        self.engine.injector.describe_script()
    }

    pub(crate) fn waiting_receives(&self) -> usize {
        self.engine.receivers.len()
    }

    /// Keeps a just-received message hidden for at least `span`, if it is still in the queue.
    pub(crate) fn keep_hidden(&self, receipt: ReceiptHandle, span: Duration) {
        let _gone_or_stopped = self.engine.settle(receipt, |state| {
            state.keep_hidden(receipt, span);
            Ok(())
        });
    }

    pub(crate) fn can_redrive_to(&self, destination: &AnyQueue) -> Result<()> {
        self.engine.check_destination(&destination.engine)
    }

    /// Redrives the next message, at a cost independent of the queue's length. Returns `false` if
    /// none was available.
    pub(crate) fn redrive_next(&self, destination: Option<&AnyQueue>) -> Result<bool> {
        let (engine, chosen) = (&self.engine, destination.map(|queue| &queue.engine));
        engine.require_writable(Phase::Deleted)?;
        let mut progress = RedriveProgress::default();
        while progress.moved == 0 {
            let Some(next) = engine.next_candidate()? else { return Ok(false) };
            let destination = engine.destination(chosen, &next)?;
            engine.redrive_batch(&[next], &destination, &mut progress);
            progress.cause.take().map_or(Ok(()), Err)?;
        }
        engine.commit().map(|()| true)
    }
}

impl Registry {
    /// Creates a queue with the default settings, which cannot be looked up until it is published.
    pub(crate) fn draft(self: &Arc<Self>, name: &str, kind: Kind) -> Result<AnyQueue> {
        let builder: QueueBuilder = QueueBuilder::new(name, Some(self.clone()));
        let engine = builder.limits(Limits::Sqs).create(kind, self.clock.clone())?;
        engine.use_sqs_fairness();
        Ok(AnyQueue { engine })
    }

    /// Registers a draft under its name and returns it, or returns the existing queue if the name
    /// is taken. A durable broker stores the draft together with its `attachment`.
    pub(crate) fn publish(
        &self,
        draft: &AnyQueue,
        attachment: impl FnOnce() -> Vec<u8>,
    ) -> Result<AnyQueue> {
        let writable = self.check_writable();
        let mut names = self.names.lock();
        if names.closed {
            return Err(Error::Closed { queue: draft.name().into() });
        }
        draft.set_faults(names.faults.clone())?;
        if let Some(engine) = names.queues.get(draft.name()) {
            return Ok(AnyQueue { engine: engine.clone() });
        }
        writable?;
        self.register(&draft.engine, || Some((SQS_ATTACHMENT, attachment())));
        names.queues.insert(draft.name().into(), draft.engine.clone());
        Ok(draft.clone())
    }

    /// Returns the first `max` names after `after` of the queues whose dead-letter queue is
    /// `target`.
    pub(crate) fn dead_letter_sources(
        &self,
        target: &AnyQueue,
        after: &str,
        max: usize,
    ) -> Vec<String> {
        let target = &target.engine.name;
        let is_source = |name: &Arc<str>| {
            self.get(name).and_then(|queue| queue.dead_letter_name()).as_ref() == Some(target)
        };
        // The index may also hold the link of a deleted queue, or one that is not installed yet.
        let next = |after: &Arc<str>| {
            let (links, start) = (self.sources.0.lock(), Excluded((target.clone(), after.clone())));
            let ((found, source), _) = links.range((start, Unbounded)).next()?;
            (found == target).then(|| source.clone())
        };
        let linked = iter::successors(next(&after.into()), next);
        linked.filter(is_source).take(max).map(|name| name.to_string()).collect()
    }
}
