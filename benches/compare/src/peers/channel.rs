//! crossbeam-channel: a message is gone once it is received, so this is the lower bound.

use crossbeam_channel::{Receiver, Sender};

use crate::transport::Transport;
use crate::workloads::{BATCH, Workload, fresh_body};

pub const NAME: &str = "crossbeam-channel";

/// Both ends of a channel.
pub struct Channel {
    pub sender: Sender<Vec<u8>>,
    pub receiver: Receiver<Vec<u8>>,
}

impl Channel {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver }
    }

    pub fn bounded(capacity: usize) -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(capacity);
        Self { sender, receiver }
    }

    pub fn holding(count: usize) -> Self {
        let channel = Self::new();
        (0..count).for_each(|_| channel.push(fresh_body()));
        channel
    }
}

/// A send, then a receive.
pub fn cycle() -> Workload {
    bursts::<1>()
}

/// Ten sends, then ten receives: a channel has no batch calls.
pub fn batches() -> Workload {
    bursts::<BATCH>()
}

/// Building a channel while thousands of others exist.
pub fn building() -> Workload {
    Workload::building(Channel::new)
}

fn bursts<const LEN: usize>() -> Workload {
    let channel = Channel::new();
    Workload::repeating(LEN, move || {
        (0..LEN).for_each(|_| channel.push(fresh_body()));
        (0..LEN).for_each(|_| channel.ack(channel.pop()));
    })
}
