//! The handle to a remote queue, and sending through it.

use super::connection::{Connection, RUNTIME};
use super::convert;
use crate::config::limits::{self, Limits};
use crate::error::{BatchFailure, Error, Result};
use crate::message::{Message, MessageId};
use crate::payload::Payloads;
use aws_sdk_sqs::Client;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, panic};

/// A queue on Amazon SQS, or on any server that speaks its protocol.
///
/// It sends the same [`Message`]s as a local queue, and a [`Worker`](crate::Worker) consumes it
/// with the same handlers. It needs the feature `aws-sdk`. Clones share one client.
///
/// ```
/// use inqueue::sqs::{RemoteQueue, Sqs};
/// use inqueue::{Job, Worker};
/// use std::time::Duration;
///
/// # let sqs = Sqs::new();
/// # let local = sqs.broker().queue("jobs").build()?;
/// # let (client, url) = (sqs.client(), sqs.queue_url("jobs"));
/// let jobs = RemoteQueue::new(client, url);
/// jobs.send("resize cat.png")?;
///
/// let worker = Worker::builder(&jobs).spawn(|job: &Job| {
///     println!("{}", job.text()?);
///     Ok(())
/// })?;
/// # assert!(local.wait_drained(Duration::from_secs(10)));
/// worker.shutdown(Duration::from_secs(30));
/// # inqueue::Result::<()>::Ok(())
/// ```
///
/// Blocking sends and workers run the SDK on one background thread, which all remote queues share
/// and which lasts as long as the process. Async sends run it on the caller's runtime.
#[derive(Clone)]
pub struct RemoteQueue {
    pub(super) connection: Arc<Connection>,
    pub(super) poll_wait: Duration,
    pub(super) payloads_to_free: Option<Payloads>,
}

/// The server's response to a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteSent {
    id: MessageId,
    sequence: Option<u128>,
}

impl RemoteSent {
    pub(super) fn new(id: &str, sequence: Option<&str>) -> Self {
        Self { id: convert::message_id(id), sequence: sequence.and_then(|text| text.parse().ok()) }
    }

    /// The message's id. For a duplicate, this is the id of the original.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// On a FIFO queue, the sequence number, which increases within a group.
    pub fn sequence(&self) -> Option<u128> {
        self.sequence
    }
}

impl RemoteQueue {
    /// Creates a handle to the queue at `url`. This makes no call, so a wrong URL is reported when
    /// the queue is first used.
    pub fn new(client: Client, url: impl AsRef<str>) -> Self {
        let connection = Arc::new(Connection::new(client, url.as_ref().trim()));
        Self { connection, poll_wait: limits::WAIT.max(Limits::Sqs), payloads_to_free: None }
    }

    /// Sets how long each of a worker's long polls waits. The default and the maximum are 20
    /// seconds. Shorten it if the client or a proxy times out sooner.
    #[must_use]
    pub fn poll_wait(mut self, wait: Duration) -> Self {
        self.poll_wait = wait;
        self
    }

    /// Makes this queue's workers read [exported](Payloads::export) payloads from `payloads`, and
    /// delete each one after its job has succeeded and the server has confirmed the message's delete.
    ///
    /// A dead letter keeps its payload. So does a message whose visibility timeout ended before
    /// the delete, since it may be delivered again. A payload that the store fails to delete is
    /// counted in [`Report::queue_errors`](crate::Report::queue_errors).
    ///
    /// If other queues receive the same pointers, as the subscribers of an SNS topic do, use
    /// [`WorkerBuilder::payloads`](crate::WorkerBuilder::payloads), which only reads.
    #[must_use]
    pub fn free_payloads(mut self, payloads: &Payloads) -> Self {
        self.payloads_to_free = Some(payloads.clone());
        self
    }

    /// The queue's URL.
    pub fn url(&self) -> &str {
        &self.connection.url
    }

    /// The queue's name, which is the last segment of its URL.
    pub fn name(&self) -> &str {
        &self.connection.name
    }

    /// Whether the name ends in `.fifo`.
    pub fn is_fifo(&self) -> bool {
        self.connection.is_fifo()
    }

    /// Sends a message. For a FIFO queue, it must have a [group](Message::group). A delay is
    /// rounded up to whole seconds.
    ///
    /// # Errors
    ///
    /// A message that breaks one of SQS's rules is refused before any call is made, for example
    /// with [`Error::BodyNotSqsText`]. If the call fails after the client's own retries, the error
    /// is [`Error::QueueNotFound`] or [`Error::Remote`].
    pub fn send(&self, message: impl Into<Message>) -> Result<RemoteSent> {
        let (queue, message) = (self.clone(), message.into());
        self.block_on(async move { queue.send_async(message).await })
    }

    /// Sends 1 to 10 messages, totalling at most 1 MiB, in one call.
    ///
    /// # Errors
    ///
    /// The same as for [`send`](Self::send). Unlike a local queue, a server may accept only some
    /// of the messages: [`Error::Batch`] lists the others.
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<RemoteSent>> {
        let (queue, messages) = (self.clone(), collect(messages)?);
        self.block_on(async move { queue.send_batch_async(messages).await })
    }

    /// The async form of [`send`](Self::send). If the future is dropped, the message may or may
    /// not have been sent.
    pub async fn send_async(&self, message: impl Into<Message>) -> Result<RemoteSent> {
        let message = message.into();
        self.connection.send_one(message).await
    }

    /// The async form of [`send_batch`](Self::send_batch). If the future is dropped, the
    /// messages may or may not have been sent.
    pub async fn send_batch_async(
        &self,
        messages: impl IntoIterator<Item: Into<Message>>,
    ) -> Result<Vec<RemoteSent>> {
        let messages = collect(messages)?;
        let (mut sent, mut failures) = (Vec::new(), Vec::new());
        for (index, result) in self.connection.send_batch(&messages).await?.into_iter().enumerate()
        {
            match result {
                Ok(response) => sent.push(response),
                Err(error) => failures.push(BatchFailure { index, error }),
            }
        }
        if failures.is_empty() { Ok(sent) } else { Err(Error::Batch { failures }) }
    }

    /// Runs `call` on the background runtime, and blocks until it ends.
    fn block_on<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        RUNTIME.run(call).map_err(Error::Spawn)?.unwrap_or_else(|error| {
            match error.try_into_panic() {
                Ok(payload) => panic::resume_unwind(payload),
                Err(_) => Err(Error::NoRuntime),
            }
        })
    }
}

/// Collects a batch, and refuses one that is empty or too long.
fn collect(messages: impl IntoIterator<Item: Into<Message>>) -> Result<Vec<Message>> {
    let messages = limits::collect_batch(Limits::Sqs, messages.into_iter().map(Into::into))?;
    limits::BATCH_LENGTH.check(Limits::Sqs, messages.len())?;
    Ok(messages)
}

impl fmt::Debug for RemoteQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RemoteQueue").field(&self.url()).finish()
    }
}
