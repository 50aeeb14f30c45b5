//! Reading a store of format version 1, in order to migrate it.
//!
//! Version 1 kept each message's body in its record, and all of them in memory.

mod journal;
mod migrate;

pub(super) use migrate::{Migration, remove_segments};

use super::format::{Accepted, DeliveryState, Setting};
use postcard::fixint::le;
use serde::Deserialize;

/// Whether a file of this name is a version 1 segment.
pub(super) fn is_segment(name: &str) -> bool {
    journal::segment_number(name).is_some()
}

#[derive(Deserialize)]
enum Record<'a> {
    Clock {
        #[serde(with = "le")]
        time: u64,
        #[serde(with = "le")]
        wall: u64,
    },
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
    Present(Present<'a>),
    Updated {
        seq_no: u64,
        delivery_state: DeliveryState,
    },
    Removed {
        seq_no: u64,
    },
    Accepted(Accepted<&'a str>),
}

#[derive(Deserialize)]
struct Present<'a> {
    seq_no: u64,
    #[serde(with = "le")]
    sent_at: u64,
    retention_start: i64,
    body: &'a [u8],
    #[serde(borrow)]
    fields: Vec<Field<'a>>,
    delivery_state: Option<DeliveryState>,
}

#[derive(Deserialize)]
enum Field<'a> {
    Id([u8; 16]),
    Group(&'a str),
    DedupId(&'a str),
    TraceHeader(&'a str),
    DeadLetterSource {
        queue: &'a str,
        reason: Option<&'a str>,
    },
    Attribute {
        name: &'a str,
        data_type: &'a str,
        value: &'a [u8],
    },
    /// The attribute of this name marks a large payload that the store frees.
    OwnsPayload(#[expect(dead_code, reason = "it is always the marker's name")] &'a str),
}
