//! What a queue and a channel have in common, so that one piece of code can measure both.

use std::hint::black_box;
use std::time::Duration;

use inqueue::{Delivery, Queue};

use crate::peers::channel::Channel;

pub trait Contestant: Sync {
    type Taken;

    fn put(&self, body: Vec<u8>);

    /// Blocks until there is a message.
    fn take(&self) -> Self::Taken;

    /// Does whatever ends a message's life.
    fn finish(&self, taken: Self::Taken);

    fn is_drained(&self) -> bool;
}

impl Contestant for Queue {
    type Taken = Delivery;

    #[inline]
    fn put(&self, body: Vec<u8>) {
        black_box(self.send(body).unwrap());
    }

    #[inline]
    fn take(&self) -> Delivery {
        self.receive_wait(Duration::from_secs(20)).unwrap().expect("a message arrives")
    }

    #[inline]
    fn finish(&self, delivery: Delivery) {
        self.delete(black_box(&delivery)).unwrap();
    }

    fn is_drained(&self) -> bool {
        self.wait_drained(Duration::ZERO)
    }
}

impl Contestant for Channel {
    type Taken = Vec<u8>;

    #[inline]
    fn put(&self, body: Vec<u8>) {
        self.sender.send(body).unwrap();
    }

    #[inline]
    fn take(&self) -> Vec<u8> {
        self.receiver.recv().unwrap()
    }

    #[inline]
    fn finish(&self, body: Vec<u8>) {
        black_box(body);
    }

    fn is_drained(&self) -> bool {
        self.receiver.is_empty()
    }
}
