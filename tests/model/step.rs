//! The calls that a history makes and the answers that they get, in terms common to both sides.

use inqueue::{Dedup, DedupScope, Limits, MessageState, Quantity, Stats};
use std::collections::HashMap;
use std::hash::Hash;

/// A span, or a time since the history began.
pub type Millis = u64;
pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
/// The retention of a queue that has none.
pub const FOR_EVER: Millis = Millis::MAX;
pub const HOUR: Millis = 60 * MINUTE;

/// A history has this many queues, and at first each dead-letters to the next.
pub const QUEUES: usize = 3;
/// FIFO groups are numbered below this.
pub const GROUPS: u16 = 800;

pub fn queue_name(kind: Kind, queue: usize) -> String {
    format!("q{queue}{}", if kind == Kind::Fifo { ".fifo" } else { "" })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Standard,
    Fifo,
}

#[derive(Debug)]
pub struct Setup {
    pub kind: Kind,
    pub limits: Limits,
    pub shards: usize,
    pub max_receives: u32,
}

#[derive(Clone, Debug)]
pub enum Step {
    Advance(Millis),
    Call(usize, Call),
}

#[derive(Clone, Debug)]
pub enum Call {
    Send(Draft),
    SendBatch(Vec<Draft>),
    Receive,
    ReceiveBatch { max: usize, timeout: Option<Millis>, attempt: Option<u8> },
    Delete(Label),
    DeleteBatch(Vec<Label>),
    ChangeVisibility(Label, Millis),
    ChangeVisibilityBatch(Vec<(Label, Millis)>),
    Release(Label),
    DeadLetter(Label, String),
    Configure(Vec<Setting>),
    SetDeadLetterQueue { target: usize, max_receives: u32 },
    Purge,
    Redrive { to: Option<usize> },
    Close,
    Shutdown,
    Stats,
    Peek(usize),
    IsDrained,
}

/// A message to send.
#[derive(Clone, Debug)]
pub struct Draft {
    pub content: Content,
    pub delay: Option<Millis>,
    pub dedup_id: Option<String>,
}

/// What a message keeps wherever it goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub body: String,
    /// The length of the attribute `pad`, which it has unless this is 0.
    pub padding: usize,
    pub group: Option<u16>,
}

impl Content {
    pub fn size(&self) -> usize {
        self.body.len() + if self.padding > 0 { "padString".len() + self.padding } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DedupId {
    Text(String),
    /// The id of a message that was moved.
    Message(Label),
}

#[derive(Clone, Copy, Debug)]
pub enum Setting {
    VisibilityTimeout(Millis),
    Delay(Millis),
    Retention(Millis),
    MaxMessageSize(usize),
    MaxReceives(Option<u32>),
    Capacity(Option<usize>),
    Dedup(Dedup),
    DedupScope(DedupScope),
    DedupWindow(Millis),
}

pub type Outcome = Result<Vec<Answer>, Refusal>;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Sent { id: Label, sequence: Option<Label>, duplicate: bool },
    Delivered(Seen, Label),
    Peeked(Seen, MessageState),
    Moved(usize),
    Stats(Stats),
    Drained(bool),
}

/// Everything that a delivery or a peek shows of a message.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub id: Label,
    pub sequence: Option<Label>,
    pub content: Content,
    pub dedup_id: Option<DedupId>,
    pub receive_count: u32,
    pub sent_at: Millis,
    pub first_received_at: Option<Millis>,
    pub source: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Full { returned: usize },
    Closed,
    ReceiptExpired,
    ReceiptInvalid,
    MessageGone,
    MessageTooLarge,
    EmptyBody,
    MissingDedupId,
    OutOfRange(Quantity),
    InvalidConfig,
    NoDeadLetterQueue,
    NoDestination,
    RedriveIncomplete { moved: usize, left: usize, cause: Box<Refusal> },
    Batch(Vec<(usize, Refusal)>),
}

/// Stands for an id, a sequence number or a receipt, whose value the model cannot know.
pub type Label = usize;

/// Labels values in the order that they first appear. Both sides come to the same labels only
/// if they repeat a value in just the same places.
#[derive(Clone)]
pub struct Labels<T> {
    pub values: Vec<T>,
    labels: HashMap<T, Label>,
}

impl<T: Copy + Eq + Hash> Labels<T> {
    pub fn new() -> Self {
        Self { values: Vec::new(), labels: HashMap::new() }
    }

    pub fn known(&self, value: T) -> Label {
        self.labels[&value]
    }

    pub fn of(&mut self, value: T) -> Label {
        *self.labels.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }
}
