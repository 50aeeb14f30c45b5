//! The crate's error types.

mod kinds;
mod payload;
#[cfg(feature = "durable")]
mod store;

pub use kinds::{NameKind, Quantity};
pub use payload::PayloadFault;
#[cfg(feature = "durable")]
pub use store::StoreError;

use crate::message::{AttributeFault, Message, ParseMessageIdError, QueueKey, SeqNo};
use std::fmt;

/// The result of a call on a queue.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused.
///
/// A refused call changes nothing, except where [`Batch`](Error::Batch),
/// [`Undelivered`](Error::Undelivered) and [`RedriveIncomplete`](Error::RedriveIncomplete) say that
/// a part of it succeeded, a test has [injected](Error::Injected) the failure, or a disk failed
/// during it.
///
/// An error that wraps one underlying error returns it from
/// [`source`](std::error::Error::source). The message includes the cause too, so it is complete
/// when printed by itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The queue is at its capacity. Sending again can succeed once messages are deleted.
    #[error(
        "queue {queue:?} has no room for this send within its capacity of {}; delete \
         messages, wait for room with `send_wait`, or raise the capacity",
        describe_capacity(*capacity, *capacity_bytes)
    )]
    #[non_exhaustive]
    Full {
        /// The queue's name.
        queue: String,
        /// The most messages that it holds, or `usize::MAX` if only their bytes are limited.
        capacity: usize,
        /// The most bytes that it holds, if that is limited.
        capacity_bytes: Option<usize>,
        /// The messages that were not sent, in their order.
        messages: Vec<Message>,
    },

    /// A message, or what one [transaction](crate::Transaction) sends to a queue, would not fit
    /// even if the queue were empty. Unlike with [`Full`](Error::Full), waiting does not help.
    #[error(
        "a send of {messages} {} and {bytes} bytes can never fit in queue {queue:?}, which has a \
         capacity of {}; send less at once, or raise the capacity",
        if *messages == 1 { "message" } else { "messages" },
        describe_capacity(*capacity, *capacity_bytes)
    )]
    #[non_exhaustive]
    ExceedsCapacity {
        /// The queue's name.
        queue: String,
        /// How many messages had to fit together.
        messages: usize,
        /// The bytes that they would take up.
        bytes: u64,
        /// The most messages that it holds, or `usize::MAX` if only their bytes are limited.
        capacity: usize,
        /// The most bytes that it holds, if that is limited.
        capacity_bytes: Option<usize>,
    },

    /// The queue takes no more sends, or has nothing more to deliver.
    #[error("queue {queue:?} is closed, and cannot be reopened; stop using it or build a new one")]
    #[non_exhaustive]
    Closed {
        /// The queue's name.
        queue: String,
    },

    /// A FIFO queue with [throttling](crate::Faults::fifo_throttling) on had too many calls.
    #[error(
        "queue {queue:?} allows {limit} calls of this kind a second; retry shortly, or use batches"
    )]
    #[non_exhaustive]
    Throttled {
        /// The queue's name.
        queue: String,
        /// The calls allowed in a second.
        limit: u32,
    },

    /// A [scripted fault](crate::AnyQueue#scripted-faults) was injected. The call may still have
    /// taken effect.
    #[error("a scripted fault was injected into this call on queue {queue:?}; try it again")]
    #[non_exhaustive]
    Injected {
        /// The queue's name.
        queue: String,
    },

    /// The queue was deleted from its broker.
    #[error("queue {queue:?} was deleted; declare it again, and use the new handle")]
    #[non_exhaustive]
    QueueDeleted {
        /// The queue's name.
        queue: String,
    },

    /// The broker has no queue of this name.
    #[error("there is no queue named {queue:?}; names are case-sensitive, and `list` shows them")]
    #[non_exhaustive]
    QueueNotFound {
        /// The name that was asked for.
        queue: String,
    },

    /// The broker already has a queue of this name, with another setting.
    #[error(
        "queue {queue:?} already exists with {setting} {existing}, not {requested}; leave the \
         setting out to use the queue as it is, or change it with `configure`"
    )]
    #[non_exhaustive]
    QueueExists {
        /// The queue's name.
        queue: String,
        /// The builder method whose value differs.
        setting: &'static str,
        /// The queue's value.
        existing: String,
        /// The builder's value.
        requested: String,
    },

    /// The receipt's visibility timeout has ended, so the message may have been redelivered.
    #[error(
        "receipt {receipt} has expired, and its message may have gone to another receiver; \
         receive it again, and extend long jobs with `change_visibility`"
    )]
    #[non_exhaustive]
    ReceiptExpired {
        /// The receipt handle, as text.
        receipt: String,
    },

    /// The receipt is malformed, or another queue issued it.
    #[error(
        "{receipt:?} is not a receipt handle{}; pass a delivery's handle, unchanged, to the \
         queue that delivered it",
        queue.as_ref().map(|queue| format!(" of queue {queue:?}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    ReceiptInvalid {
        /// The receipt handle, as text.
        receipt: String,
        /// The queue that refused it. `None` if the text is no queue's receipt.
        queue: Option<String>,
    },

    /// The receipt's message is no longer in the queue.
    #[error(
        "the message of receipt {receipt} was deleted, purged or dead-lettered, or has expired; \
         nothing more needs doing with it"
    )]
    #[non_exhaustive]
    MessageGone {
        /// The receipt handle, as text.
        receipt: String,
    },

    /// The body and attributes are larger than the queue allows.
    #[error(
        "a message of {size} bytes, attributes included, is over the limit of {limit}; raise \
         `max_message_size`, or attach a payload store"
    )]
    #[non_exhaustive]
    MessageTooLarge {
        /// The message's [size](Message::size).
        size: usize,
        /// The queue's `max_message_size`.
        limit: usize,
    },

    /// The body has no bytes.
    #[error("the message body is empty; send at least 1 byte")]
    EmptyBody,

    /// A number or a time span is outside its range.
    #[error("{quantity} {value} is out of range: it must be {allowed}")]
    #[non_exhaustive]
    OutOfRange {
        /// The quantity that is out of range.
        quantity: Quantity,
        /// The value given.
        value: String,
        /// The range, and the setting that widens it if there is one.
        allowed: String,
    },

    /// A name or an id is not of the form that SQS allows.
    #[error("{value:?} is not a valid {kind}: it must be {}", kind.form())]
    #[non_exhaustive]
    InvalidName {
        /// The kind of name or id.
        kind: NameKind,
        /// The text given.
        value: String,
    },

    /// A message attribute breaks one of SQS's rules.
    #[error("attribute {name:?} is not valid: {fault}")]
    #[non_exhaustive]
    InvalidAttribute {
        /// The attribute's name.
        name: String,
        /// The rule that it breaks.
        fault: AttributeFault,
    },

    /// A message for a FIFO queue has no group.
    #[error("a FIFO queue needs a group for each message; set one with `Message::group`")]
    MissingGroup,

    /// The group given to `send` is not the one on the message.
    #[error("a message of group {message:?} was sent to group {argument:?}; name only one of them")]
    #[non_exhaustive]
    GroupMismatch {
        /// The group given to `send`.
        argument: String,
        /// The group given to [`Message::group`].
        message: String,
    },

    /// A FIFO queue that deduplicates by id was sent a message without one.
    #[error(
        "this FIFO queue needs a deduplication id for each message; set one with \
         `Message::dedup_id`, or build the queue with `Dedup::ByContent` or `Dedup::Off`"
    )]
    MissingDedupId,

    /// A standard queue was sent a message with a deduplication id.
    #[error(
        "a standard queue cannot deduplicate by the id {id:?}; leave it out, or use a FIFO queue"
    )]
    #[non_exhaustive]
    DedupIdOnStandard {
        /// The message's deduplication id.
        id: String,
    },

    /// A message has an option that only a standard queue in this process can honour.
    #[error(
        "{queue_kind} cannot honour {option}; leave it out, or use a standard queue in this process"
    )]
    #[non_exhaustive]
    UnsupportedOption {
        /// The option, as the error's text names it.
        option: &'static str,
        /// `a FIFO queue` or `an SQS queue`.
        queue_kind: &'static str,
    },

    /// A redrive left a message, because its destination has another with the same
    /// [unique key](crate::Message::unique_key).
    #[error(
        "queue {queue:?} already has a message with the unique key {key:?}; remove one of the two, \
         or redrive when that one has left"
    )]
    #[non_exhaustive]
    UniqueKeyTaken {
        /// The destination's name.
        queue: String,
        /// The key.
        key: String,
    },

    /// A queue of one kind was given where the other is needed.
    #[error("queue {queue:?} is not a {expected} queue; use one that is")]
    #[non_exhaustive]
    WrongKind {
        /// The queue's name.
        queue: String,
        /// `standard` or `FIFO`.
        expected: &'static str,
    },

    /// Settings contradict one another, or one of them cannot change.
    #[error("the settings of {queue:?} are not valid: {problem}")]
    #[non_exhaustive]
    InvalidConfig {
        /// The name of the queue, or of a topic.
        queue: String,
        /// What is wrong, and what to do.
        problem: String,
    },

    /// A [transaction](crate::Transaction)'s queues are neither all in memory nor all in one store.
    #[error(
        "queues {queue:?} and {other:?} are not in the same store, so a crash could keep part of a \
         transaction; use queues that are all in memory, or all of one durable broker"
    )]
    #[non_exhaustive]
    MixedStores {
        /// The name of one of the queues.
        queue: String,
        /// The name of a queue that is kept elsewhere.
        other: String,
    },

    /// `dead_letter` has nowhere to move the message, which stays where it is.
    #[error(
        "queue {queue:?} has no open dead-letter queue, so the message stays; give it one with \
         `dead_letter_queue` or `set_dead_letter_queue`"
    )]
    #[non_exhaustive]
    NoDeadLetterQueue {
        /// The source queue's name.
        queue: String,
    },

    /// A redrive has no queue to move a message to.
    #[error("a message in queue {queue:?} has no other queue to go to; name one with `redrive_to`")]
    #[non_exhaustive]
    NoDestination {
        /// The dead-letter queue's name.
        queue: String,
    },

    /// A redrive moved what it could, and left the rest in the dead-letter queue.
    #[error("the redrive moved {moved} messages and left {left} where they were: {cause}")]
    #[non_exhaustive]
    RedriveIncomplete {
        /// How many messages moved.
        moved: usize,
        /// How many were refused, or wait in a FIFO group behind one that was.
        left: usize,
        /// Why the first of them was refused.
        #[source]
        cause: Box<Error>,
    },

    /// Some entries of a batch failed. All the others succeeded.
    #[error("{} of the batch's entries failed{}", failures.len(), first_failure(failures))]
    #[non_exhaustive]
    Batch {
        /// The entries that failed, in their order.
        failures: Vec<BatchFailure>,
    },

    /// A remote queue's server refused a call, or could not be reached.
    #[error(
        "a call on remote queue {queue:?} failed{}: {message}; {}",
        code.as_ref().map(|code| format!(" with {code}")).unwrap_or_default(),
        if *transient { "try again later" } else { "check the request and the client's rights" }
    )]
    #[non_exhaustive]
    Remote {
        /// The queue's name.
        queue: String,
        /// The server's error code, if it answered with one.
        code: Option<String>,
        /// The action, and what the server or the client said.
        message: String,
        /// Whether the same call may succeed later: after throttling, a timeout or an outage.
        transient: bool,
    },

    /// A body that is not UTF-8, or holds a control character, was to travel through SQS.
    #[error("the body is not text that SQS can carry; encode it first, in base64 for instance")]
    BodyNotSqsText,

    /// A thread for background work could not be started.
    #[error("a thread could not be started ({0}); use fewer, or raise the system's limit")]
    Spawn(#[source] std::io::Error),

    /// A call that starts tasks was made outside a tokio runtime.
    #[error("there is no tokio runtime here; call this inside one, or use the blocking form")]
    NoRuntime,

    /// A server could not listen on its address.
    #[error(
        "cannot listen on {address}: {cause}; check the address, or use port 0 to pick a free port"
    )]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: std::net::SocketAddr,
        /// The system's error.
        cause: std::io::Error,
    },

    /// A test tried to move the time of queues that run on the system clock.
    #[error(
        "the system clock cannot be advanced; use `Sqs::new`, or build the broker with \
         `Clock::tokio` or a `ManualClock`"
    )]
    SystemClock,

    /// A test's wait for a condition timed out. The text reports what happened instead.
    #[error("{0}")]
    ConditionNotMet(Box<dyn std::error::Error + Send + Sync>),

    /// Some of a topic's subscribers missed a message. All the others got it, so pass this to
    /// [`Topic::retry`](crate::Topic::retry), and do not publish again.
    #[error("{0}")]
    Undelivered(Box<Undelivered>),

    /// A large body could not be put in its store, or read from it.
    ///
    /// After a receive, this affects only one message. It stays in flight, and is redelivered
    /// or is dead-lettered like any other that was not deleted.
    #[error("{fault}")]
    #[non_exhaustive]
    Payload {
        /// What went wrong.
        #[source]
        fault: Box<PayloadFault>,
        /// After a receive, the handle that settles the message, as text: `parse` it.
        receipt: Option<String>,
    },

    /// The broker has no topic of this name, or the topic has been deleted.
    #[error(
        "there is no topic named {topic:?}; names are case-sensitive, and `list_topics` shows them"
    )]
    #[non_exhaustive]
    TopicNotFound {
        /// The topic's name.
        topic: String,
    },

    /// A filter policy, an identity policy or a principal's condition key cannot be evaluated.
    #[error("the policy is refused: {problem}")]
    #[non_exhaustive]
    InvalidPolicy {
        /// What is wrong, and what to do.
        problem: String,
    },

    /// A queue's access policy does not let a topic send to it.
    #[error("{denial}; let `sns.amazonaws.com` send in the queue's `Policy`")]
    #[non_exhaustive]
    AccessDenied {
        /// The denial, as SQS words it.
        denial: String,
    },

    /// A body was read as text, but is not UTF-8.
    #[error("the body is not text ({0}); read its bytes with `body`")]
    NotText(#[source] std::str::Utf8Error),

    /// A value could not be written as JSON, or a body could not be read as the type asked for.
    #[error("the body and the type do not convert through JSON: {0}")]
    Json(#[source] serde_json::Error),

    /// Text could not be parsed as a message id.
    #[error(transparent)]
    InvalidMessageId(#[from] ParseMessageIdError),

    /// A store on disk could not be opened or written. It needs the feature `durable`.
    #[cfg(feature = "durable")]
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<PayloadFault> for Error {
    fn from(fault: PayloadFault) -> Self {
        Error::Payload { fault: Box::new(fault), receipt: None }
    }
}

/// One failed entry of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct BatchFailure {
    /// The entry's position in the batch, from 0.
    pub index: usize,
    /// Why it failed.
    pub error: Error,
}

fn describe_capacity(messages: usize, bytes: Option<usize>) -> String {
    match (messages, bytes) {
        (_, None) => messages.to_string(),
        (usize::MAX, Some(bytes)) => format!("{bytes} bytes"),
        (_, Some(bytes)) => format!("{messages} messages and {bytes} bytes"),
    }
}

fn first_failure(failures: &[BatchFailure]) -> String {
    let describe = |first: &BatchFailure| format!("; entry {}: {}", first.index, first.error);
    failures.first().map(describe).unwrap_or_default()
}

/// A message that some of a topic's subscribers missed.
#[derive(Debug)]
pub struct Undelivered {
    pub(crate) topic: String,
    /// Distinguishes the topic from others with the same name.
    pub(crate) key: QueueKey,
    pub(crate) misses: Vec<Miss>,
    pub(crate) message: Message,
    pub(crate) subject: Option<String>,
    /// The id and sequence number in its envelope, if it has had one.
    pub(crate) seq_no: Option<SeqNo>,
}

impl Undelivered {
    /// The subscribers that missed it, in the order that they subscribed.
    pub fn misses(&self) -> &[Miss] {
        &self.misses
    }

    /// The message.
    pub fn message(&self) -> &Message {
        &self.message
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {:?} reached all its subscribers but ", self.topic)?;
        for Miss { queue, error, .. } in &self.misses {
            write!(f, "{queue:?} ({error}), ")?;
        }
        f.write_str("so send to those alone with `Topic::retry`, or unsubscribe them")
    }
}

/// One subscriber that missed a message.
#[derive(Debug)]
#[non_exhaustive]
pub struct Miss {
    /// The queue's name.
    pub queue: String,
    /// Why the send failed.
    pub error: Error,
    /// Identifies the subscription. Unlike the queue's name, it is unique.
    pub(crate) subscription: uuid::Uuid,
}

impl Error {
    /// Whether this is an error from a store that is still running, so that the call may succeed
    /// when it is repeated.
    pub(crate) fn is_temporary_store_error(&self) -> bool {
        match self {
            #[cfg(feature = "durable")]
            Self::Store(error) => error.is_temporary(),
            _ => false,
        }
    }

    /// Whether a receive failed because of one damaged message, which it has set aside.
    pub(crate) fn is_damaged_message(&self) -> bool {
        match self {
            #[cfg(feature = "durable")]
            Self::Store(StoreError::DamagedMessage { .. }) => true,
            _ => false,
        }
    }
}
