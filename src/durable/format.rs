//! The records, exactly as postcard stores them. `docs/store-format.md` describes each.
//!
//! Stores that exist depend on the order of these fields and variants. Never change, move or
//! remove one: add a variant at the end of an enum, and raise the journal's version.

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
    Present {
        seq_no: u64,
        /// By the wall clock.
        #[serde(with = "le")]
        sent_at: u64,
        /// A store time, less `sent_at`.
        retention_start: i64,
        #[serde(serialize_with = "at_once")]
        body: &'a [u8],
        fields: Vec<Field<'a>>,
        /// `None` if it has been visible, and untouched, since `retention_start`.
        delivery_state: Option<DeliveryState>,
    },
    Progressed {
        seq_no: u64,
        delivery_state: DeliveryState,
    },
    Left {
        seq_no: u64,
    },
    Accepted {
        seq_no: u64,
        #[serde(with = "le")]
        at: u64,
        id: &'a str,
        group: &'a str,
        dead_letter: bool,
    },
}

/// A setting that is left out has the default of a queue with SQS's limits.
#[derive(Serialize, Deserialize)]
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
    /// By the wall clock.
    CreatedAt(u64),
    /// Bytes that belong to the higher floor of this name.
    Attachment(&'a str, #[serde(serialize_with = "at_once")] &'a [u8]),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Field<'a> {
    Id([u8; 16]),
    Group(&'a str),
    DedupId(&'a str),
    TraceHeader(&'a str),
    Origin {
        queue: &'a str,
        reason: Option<&'a str>,
    },
    Attribute {
        name: &'a str,
        data_type: &'a str,
        #[serde(serialize_with = "at_once")]
        value: &'a [u8],
    },
    /// The attribute of this name, which came earlier, owns something.
    Claim(&'a str),
}

/// The other times are differences from `received_at`, which makes them short.
#[derive(Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
pub(super) enum State {
    Visible,
    InFlight,
    Delayed,
}

impl Record<'_> {
    pub(super) fn add_to(&self, buffer: &mut Vec<u8>) {
        postcard::serialize_with_flavor(self, Appender(buffer)).expect("a `Vec` takes any bytes");
    }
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

/// The same bytes as serde's default for a slice, which writes them one by one.
fn at_once<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
