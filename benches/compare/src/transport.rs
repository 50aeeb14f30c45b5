//! A common interface to a queue and a channel, so that the same code can measure both.

use std::cell::Cell;
use std::hint::black_box;
use std::time::Duration;

use inqueue::{AnyQueue, Dedup, Delivery, FifoQueue, Queue};

use crate::peers::channel::Channel;
use crate::workloads::fifo;

const WAIT: Duration = Duration::from_secs(20);

pub trait Transport: Sync {
    type Received;

    fn push(&self, body: Vec<u8>);

    /// Blocks until there is a message.
    fn pop(&self) -> Self::Received;

    /// Acknowledges a message. A channel only drops it.
    fn ack(&self, received: Self::Received);

    fn is_drained(&self) -> bool;
}

/// A way of sending to a queue. All are received from in the same way.
pub trait Producer: Sync {
    fn produce(&self, body: Vec<u8>);

    fn queue(&self) -> &AnyQueue;
}

impl Producer for Queue {
    #[inline]
    fn produce(&self, body: Vec<u8>) {
        black_box(self.send(body).unwrap());
    }

    fn queue(&self) -> &AnyQueue {
        self
    }
}

/// A queue with a capacity, whose senders wait for room.
pub struct Bounded(pub Queue);

impl Producer for Bounded {
    #[inline]
    fn produce(&self, body: Vec<u8>) {
        black_box(self.0.send_wait(body, WAIT).unwrap());
    }

    fn queue(&self) -> &AnyQueue {
        &self.0
    }
}

/// A FIFO queue without deduplication. Each thread sends to its groups in turn.
pub struct Grouped {
    queue: FifoQueue,
    groups: Vec<String>,
}

impl Grouped {
    pub fn new() -> Self {
        let groups = (0..1000).map(|group| format!("group-{group}")).collect();
        Self { queue: fifo::queue(Dedup::Off), groups }
    }
}

impl Producer for Grouped {
    #[inline]
    fn produce(&self, body: Vec<u8>) {
        thread_local!(static NEXT: Cell<usize> = const { Cell::new(0) });
        let group = &self.groups[NEXT.replace((NEXT.get() + 1) % self.groups.len())];
        black_box(self.queue.send(group, body).unwrap());
    }

    fn queue(&self) -> &AnyQueue {
        &self.queue
    }
}

impl<P: Producer> Transport for P {
    type Received = Delivery;

    #[inline]
    fn push(&self, body: Vec<u8>) {
        self.produce(body);
    }

    #[inline]
    fn pop(&self) -> Delivery {
        self.queue().receive_wait(WAIT).unwrap().expect("a message arrives")
    }

    #[inline]
    fn ack(&self, delivery: Delivery) {
        self.queue().delete(black_box(&delivery)).unwrap();
    }

    fn is_drained(&self) -> bool {
        self.queue().wait_drained(Duration::ZERO)
    }
}

impl Transport for Channel {
    type Received = Vec<u8>;

    #[inline]
    fn push(&self, body: Vec<u8>) {
        self.sender.send(body).unwrap();
    }

    #[inline]
    fn pop(&self) -> Vec<u8> {
        self.receiver.recv().unwrap()
    }

    #[inline]
    fn ack(&self, body: Vec<u8>) {
        black_box(body);
    }

    fn is_drained(&self) -> bool {
        self.receiver.is_empty()
    }
}
