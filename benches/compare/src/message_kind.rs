//! The kinds of message that each interface is timed with.

use bytes::Bytes;
use inqueue::{AnyQueue, Broker, Dedup, Message};

use crate::workloads::fresh_body;

pub const MIB: usize = 1 << 20;
pub const ATTRIBUTE_NAMES: [&str; 10] =
    ["kind", "tenant", "trace", "region", "format", "a", "b", "c", "d", "e"];
pub const ATTRIBUTE_VALUE: &str = "a short value";

static LARGE_BODY: [u8; MIB] = [b'x'; MIB];

#[derive(Clone, Copy, PartialEq)]
pub enum MessageKind {
    Plain,
    /// Each message in a group of its own, without deduplication.
    Fifo,
    Attributes,
    /// One body, which every message shares.
    Large,
}

impl MessageKind {
    /// The kinds that are compared with the plain one, and their rows' names.
    pub const OTHERS: [(&str, Self); 3] = [
        ("FIFO, a group each", Self::Fifo),
        ("Ten attributes", Self::Attributes),
        ("A 1 MiB body", Self::Large),
    ];

    pub fn queue(self, broker: &Broker) -> AnyQueue {
        match self {
            Self::Fifo => broker.fifo_queue("bench.fifo").dedup(Dedup::Off).build().unwrap().into(),
            _ => broker.queue("bench").max_message_size(MIB).build().unwrap().into(),
        }
    }

    #[inline]
    pub fn message(self, serial: u64) -> Message {
        let add = |message: Message, name| message.attribute(name, ATTRIBUTE_VALUE);
        match self {
            Self::Plain => Message::new(fresh_body()),
            Self::Fifo => Message::new(fresh_body()).group(serial.to_string()),
            Self::Attributes => ATTRIBUTE_NAMES.iter().fold(Message::new(fresh_body()), add),
            Self::Large => Message::new(Bytes::from_static(&LARGE_BODY)),
        }
    }

    /// A queue that holds `count` messages.
    pub fn backlog(self, broker: &Broker, count: usize) -> AnyQueue {
        let queue = self.queue(broker);
        (0..count as u64).for_each(|serial| _ = queue.send_message(self.message(serial)).unwrap());
        queue
    }
}
