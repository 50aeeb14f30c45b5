//! Finding and removing messages by id, all over a queue that holds many.

use std::hint::black_box;
use std::time::{Duration, Instant};

use inqueue::{Broker, Message, MessageId, Queue};

use super::{Workload, fresh_body};

/// A prime, so that the steps visit every message, and far apart.
const STRIDE: usize = 104_729;

/// The state of the queue's messages.
#[derive(Clone, Copy)]
pub enum Held {
    Visible,
    Delayed,
}

/// `find` among `count` messages.
pub fn find(broker: &Broker, held: Held, count: usize) -> Workload {
    let ((queue, ids), mut index) = (filled(broker, held, count), 0);
    Workload::repeating(1, move || {
        index = (index + STRIDE) % count;
        assert!(black_box(queue.find(ids[index]).unwrap()).is_some());
    })
}

/// `remove` among `count` messages. Sending each one's replacement is not timed.
pub fn remove(broker: &Broker, held: Held, count: usize) -> Workload {
    let ((queue, mut ids), mut index) = (filled(broker, held, count), 0);
    Workload::new(1, move |steps| {
        let step = |_| {
            index = (index + STRIDE) % count;
            let start = Instant::now();
            assert!(queue.remove(ids[index]).unwrap());
            let elapsed = start.elapsed();
            ids[index] = send(&queue, held);
            elapsed
        };
        (0..steps).map(step).sum()
    })
}

fn filled(broker: &Broker, held: Held, count: usize) -> (Queue, Vec<MessageId>) {
    let queue = broker.queue("bench").build().unwrap();
    let ids: Vec<_> = (0..count).map(|_| send(&queue, held)).collect();
    // The first lookup builds the index of delayed messages.
    queue.find(ids[0]).unwrap();
    (queue, ids)
}

fn send(queue: &Queue, held: Held) -> MessageId {
    let delay = match held {
        Held::Visible => Duration::ZERO,
        Held::Delayed => Duration::from_secs(900),
    };
    queue.send(Message::new(fresh_body()).delay(delay)).unwrap().id()
}
