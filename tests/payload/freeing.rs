//! Which thread frees a payload.

use crate::*;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

/// Records the thread of each delete.
#[derive(Clone, Default)]
struct Watched {
    store: MemoryStore,
    deleters: Arc<Mutex<Vec<ThreadId>>>,
    panics: bool,
}

impl PayloadStore for Watched {
    fn bucket(&self) -> &str {
        self.store.bucket()
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        self.store.put(key, body)
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.store.get(key)
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        assert!(!self.panics, "the store is broken");
        self.deleters.lock().unwrap().push(thread::current().id());
        self.store.delete(key)
    }
}

/// Sends a large message, runs `remove`, and returns whether this thread deleted the payload.
fn is_freed_here(remove: impl FnOnce(&PayloadQueue, &Broker, &ManualClock)) -> bool {
    let (watched, clock) = (Watched::default(), ManualClock::new());
    let broker = Broker::builder().clock(&clock).build();
    let queue = broker.queue("q").retention(DAY).build().unwrap();
    let jobs = Payloads::new(watched.clone()).attach(queue);
    jobs.send(large()).unwrap();
    remove(&jobs, &broker, &clock);
    wait_for_count(&watched.store, 0);
    *watched.deleters.lock().unwrap() == [thread::current().id()]
}

#[test]
fn deletes_and_purges_free_on_the_calling_thread() {
    assert!(is_freed_here(|jobs, _, _| jobs.delete(whole(jobs)).unwrap()));
    assert!(is_freed_here(|jobs, _, _| jobs.queue().delete_batch([&whole(jobs)]).unwrap()));
    assert!(is_freed_here(|jobs, _, _| jobs.queue().purge().unwrap()));
    assert!(is_freed_here(|_, broker, _| broker.delete_queue("q").unwrap()));
}

#[test]
fn drops_and_expiry_free_in_the_background() {
    assert!(!is_freed_here(|jobs, _, _| {
        let pointer = jobs.queue().receive().unwrap().unwrap();
        jobs.delete(&pointer).unwrap();
    }));
    assert!(!is_freed_here(|jobs, _, _| {
        let _peeked = jobs.queue().peek(1);
        jobs.queue().purge().unwrap();
    }));
    assert!(!is_freed_here(|jobs, _, clock| {
        clock.advance(DAY);
        assert_eq!(jobs.queue().stats().expired, 1);
    }));
}

#[test]
fn dropping_the_last_handle_finishes_the_background_frees() {
    let (store, payloads) = in_memory();
    let jobs = payloads.threshold(0).attach(Queue::new("q").unwrap());
    (0..500).for_each(|_| _ = jobs.send("hello").unwrap());
    let peeked = jobs.queue().peek(500);
    jobs.queue().purge().unwrap();
    drop((peeked, jobs));
    assert!(store.keys().is_empty());
}

#[test]
fn a_store_that_panics_in_the_background_is_counted_each_time() {
    let payloads = Payloads::new(Watched { panics: true, ..Watched::default() });
    let jobs = payloads.attach(Queue::new("q").unwrap());
    for count in 1..=2 {
        jobs.send(large()).unwrap();
        let pointer = jobs.queue().receive().unwrap().unwrap();
        jobs.delete(&pointer).unwrap();
        drop(pointer);
        let deadline = std::time::Instant::now() + PATIENCE;
        while payloads.unfreed() < count && std::time::Instant::now() < deadline {
            thread::yield_now();
        }
        assert_eq!(payloads.unfreed(), count);
    }
}

#[cfg(feature = "durable")]
#[test]
fn a_background_free_does_not_keep_a_dropped_broker_locked() {
    let (dir, (_, payloads)) = (tempfile::tempdir().unwrap(), in_memory());
    for _ in 0..30 {
        let jobs = payloads.attach(Broker::open(&dir).unwrap().queue("q").build().unwrap());
        jobs.send(large()).unwrap();
        let pointer = jobs.queue().receive().unwrap().unwrap();
        jobs.delete(&pointer).unwrap();
        drop(pointer);
    }
    assert_eq!(Broker::open(&dir).unwrap().get("q").unwrap().stats().in_flight, 0);
}
