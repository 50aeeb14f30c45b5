//! What is built around the queues: topics and large payloads.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../engine/support.rs"]
mod support;

#[cfg(feature = "tokio")]
mod cancellation;
#[cfg(feature = "durable")]
mod durable;
mod fifo_topics;
mod lifetime;
mod payloads;
mod pointers;
mod stores;
mod topics;
mod workers;

use support::*;

/// The default threshold.
const THRESHOLD: usize = 256 * 1024;

/// A body in which a misplaced byte would show.
fn body(length: usize) -> Bytes {
    let period: Vec<u8> = (0..251).collect();
    Bytes::from(period.repeat(length / period.len() + 1)).slice(..length)
}

/// It is text, so that it can be exported.
fn large() -> Bytes {
    let period: Vec<u8> = (0..127).collect();
    Bytes::from(period.repeat(THRESHOLD / period.len() + 1)).slice(..=THRESHOLD)
}

fn in_memory() -> (MemoryStore, Payloads) {
    let store = MemoryStore::new();
    (store.clone(), Payloads::new(store))
}

/// Receives a message, which must have the large body.
fn whole(queue: &PayloadQueue) -> Delivery {
    let got = queue.receive().unwrap().unwrap();
    assert!(got.body() == &large());
    got
}

/// The bodies that a queue holds, in order.
fn held(queue: &AnyQueue) -> Vec<String> {
    queue.peek(usize::MAX).iter().map(|message| message.text().unwrap().to_owned()).collect()
}

/// The fault in an [`Error::Payload`].
fn fault<T: std::fmt::Debug>(outcome: Result<T>) -> PayloadFault {
    match outcome {
        Err(Error::Payload { fault, .. }) => *fault,
        other => panic!("expected a payload's fault, not {other:?}"),
    }
}

fn undelivered(outcome: Result<Published>) -> Box<Undelivered> {
    match outcome {
        Err(Error::Undelivered(undelivered)) => undelivered,
        other => panic!("expected a miss, not {other:?}"),
    }
}

fn topic_of(name: &str, subscriptions: impl IntoIterator<Item: Into<Subscription>>) -> Topic {
    let topic = Topic::new(name).unwrap();
    subscriptions.into_iter().for_each(|terms| topic.subscribe(terms).unwrap());
    topic
}

fn queues<const N: usize>(names: [&str; N]) -> [Queue; N] {
    names.map(|name| Queue::new(name).unwrap())
}
