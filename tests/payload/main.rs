//! Large payloads, kept in a store while the queue carries a pointer.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../engine/support.rs"]
mod support;
#[path = "../topic/helpers.rs"]
mod topic_helpers;

#[cfg(feature = "tokio")]
mod cancellation;
#[cfg(feature = "durable")]
mod crashes;
#[cfg(feature = "durable")]
mod damage;
#[cfg(feature = "durable")]
#[path = "../durable/disk.rs"]
mod disk;
#[cfg(feature = "durable")]
mod durable;
mod forwarding;
mod freeing;
mod lifetime;
#[cfg(feature = "durable")]
mod orphans;
mod payloads;
mod pointers;
mod stores;
mod workers;

use support::*;
use topic_helpers::*;

/// The default threshold.
const THRESHOLD: usize = 256 * 1024;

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

/// Waits for the background thread to bring the store down to `count` payloads.
fn wait_for_count(store: &MemoryStore, count: usize) {
    let deadline = std::time::Instant::now() + PATIENCE;
    while store.keys().len() > count && std::time::Instant::now() < deadline {
        std::thread::yield_now();
    }
    assert_eq!(store.keys().len(), count);
}

/// The queue's first message, rebuilt from its body and clones of its attributes.
fn relayed(queue: &PayloadQueue) -> Message {
    let raw = queue.queue().peek(1).remove(0);
    raw.attributes().fold(Message::new(raw.body()), |copy, (name, it)| copy.attribute(name, it))
}

/// The fault in an [`Error::Payload`].
fn fault<T: std::fmt::Debug>(outcome: Result<T>) -> PayloadFault {
    match outcome {
        Err(Error::Payload { fault, .. }) => *fault,
        other => panic!("expected a payload's fault, not {other:?}"),
    }
}
