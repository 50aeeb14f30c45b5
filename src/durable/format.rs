//! The records, exactly as postcard stores them. `docs/store-format.md` describes each.
//!
//! Existing stores depend on the order of these fields and variants. Never change, move or remove
//! one: add a variant at the end of its enum, and raise the format's version.
//!
//! Timestamps are wall-clock times and deadlines are [store times](super::timebase), both in
//! nanoseconds since 1970.

use crate::shard::{Location, Position};
use postcard::fixint::le;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize, Serializer};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    /// What the wall clock showed at a store time.
    Clock {
        #[serde(with = "le")]
        time: u64,
        #[serde(with = "le")]
        wall: u64,
    },
    /// The key of the queue that the following records of this frame are about.
    Queue(#[serde(with = "le")] u64),
    Defined {
        name: &'a str,
        settings: Vec<Setting<'a>>,
    },
    Deleted,
    Numbered {
        last: u64,
        first_dedup: u64,
    },
    Purged {
        shard: u8,
    },
    Queued(Message),
    Run {
        first: u64,
        last: u64,
        len: u32,
        #[serde(with = "le")]
        oldest: u64,
        /// A difference from `oldest`.
        newest: i64,
        index: Location,
        segments: Vec<(Position, u64)>,
    },
    Dequeued {
        seq_no: u64,
        delivery_state: DeliveryState,
    },
    Trimmed {
        through: u64,
    },
    Present {
        message: Message,
        fields: Vec<Field<'a>>,
        /// `None` if it has been visible, and untouched, since its retention started.
        delivery_state: Option<DeliveryState>,
    },
    Updated {
        seq_no: u64,
        delivery_state: DeliveryState,
    },
    Removed {
        seq_no: u64,
    },
    Accepted(Accepted<&'a str>),
    /// An entry of a table that belongs to no queue. Without a value, the entry is removed.
    Entry {
        table: u8,
        #[serde(serialize_with = "as_bytes")]
        key: &'a [u8],
        value: Option<&'a [u8]>,
    },
    /// A part of the records of a change that is too long for one frame.
    Fragment {
        #[serde(with = "le")]
        id: u64,
        offset: u64,
        is_last: bool,
        #[serde(serialize_with = "as_bytes")]
        bytes: &'a [u8],
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Message {
    pub(super) seq_no: u64,
    #[serde(with = "le")]
    pub(super) sent_at: u64,
    /// A store time, as a difference from `sent_at`.
    pub(super) retention_start: i64,
    pub(super) location: Location,
}

/// A send in a deduplication window.
#[derive(Serialize, Deserialize)]
pub(super) struct Accepted<S> {
    pub(super) seq_no: u64,
    #[serde(with = "le")]
    pub(super) at: u64,
    pub(super) id: S,
    pub(super) group: S,
    pub(super) dead_letter: bool,
}

/// A setting that is left out has its default under SQS's limits.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Setting<'a> {
    VisibilityTimeout(Duration),
    Delay(Duration),
    Retention(Duration),
    DefaultWait(Duration),
    MaxMessageSize(u64),
    MaxReceives(u32),
    DeadLetterQueue(&'a str),
    Capacity(u64),
    RelaxedLimits,
    Shards(u16),
    DedupById,
    DedupByContent,
    DedupOff,
    DedupByGroup,
    DedupWindow(Duration),
    CreatedAt(u64),
    /// Bytes that belong to the layer of this name.
    Attachment(&'a str, #[serde(serialize_with = "as_bytes")] &'a [u8]),
    CapacityBytes(u64),
}

/// A part of a message that is kept in memory.
#[derive(Serialize, Deserialize)]
pub(super) enum Field<'a> {
    Id([u8; 16]),
    Group(&'a str),
    /// It takes the place of the one in the message's blob.
    DedupId(&'a str),
    DeadLetterSource {
        queue: &'a str,
        reason: Option<&'a str>,
    },
    /// A large payload that this store frees.
    Payload {
        bucket: &'a str,
        key: &'a str,
    },
    /// The wall-clock time at which it is due.
    DeliverAt(#[serde(with = "le")] u64),
    UniqueKey(&'a str),
}

/// The other times are differences from `received_at`, which makes them short.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct DeliveryState {
    pub(super) state: State,
    #[serde(with = "le")]
    pub(super) received_at: u64,
    pub(super) visible_at: i64,
    pub(super) delay_ends_at: i64,
    /// By the wall clock.
    pub(super) first_received_at: i64,
    pub(super) receive_count: u32,
    pub(super) inherited_receives: u32,
    pub(super) deliveries: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum State {
    Visible,
    InFlight,
    Delayed,
}

/// What follows the body in the blob of a message that has any of these.
#[derive(Serialize, Deserialize)]
pub(super) struct Trailer<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub(super) attributes: &'a [u8],
    pub(super) dedup_id: Option<&'a str>,
    pub(super) trace_header: Option<&'a str>,
}

/// One entry in the index of a run: the differences of a [`Message`]'s sequence number, two times
/// and position from the previous entry's, and the length of its blob.
pub(super) type IndexEntry = ([i64; 4], u32);

impl Record<'_> {
    #[inline]
    pub(super) fn add_to(&self, buffer: &mut Vec<u8>) {
        append(self, buffer);
    }
}

/// Adds the encoding of `value` to the end of `buffer`.
#[inline]
pub(super) fn append(value: &impl Serialize, buffer: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appender(buffer)).expect("a `Vec` takes any bytes");
}

/// Has postcard write to the end of a borrowed buffer.
struct Appender<'b>(&'b mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most integers are this short, and copying them would cost a call.
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Gives the same bytes as serde's default for a slice, which writes them one by one.
fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
