//! A common interface to a queue and a channel, so that the same code can measure both.

use std::hint::black_box;
use std::time::Duration;

use inqueue::{Delivery, Queue};

use crate::peers::channel::Channel;

pub trait Transport: Sync {
    type Received;

    fn push(&self, body: Vec<u8>);

    /// Blocks until there is a message.
    fn pop(&self) -> Self::Received;

    /// Acknowledges a message. A channel only drops it.
    fn ack(&self, received: Self::Received);

    fn is_drained(&self) -> bool;
}

impl Transport for Queue {
    type Received = Delivery;

    #[inline]
    fn push(&self, body: Vec<u8>) {
        black_box(self.send(body).unwrap());
    }

    #[inline]
    fn pop(&self) -> Delivery {
        self.receive_wait(Duration::from_secs(20)).unwrap().expect("a message arrives")
    }

    #[inline]
    fn ack(&self, delivery: Delivery) {
        self.delete(black_box(&delivery)).unwrap();
    }

    fn is_drained(&self) -> bool {
        self.wait_drained(Duration::ZERO)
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
