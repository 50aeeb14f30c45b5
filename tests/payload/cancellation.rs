//! Async receives that are dropped while they read a payload.

use crate::*;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};

/// A store whose reads outlast a tick, and are counted.
#[derive(Clone, Default)]
struct Slow {
    store: MemoryStore,
    reads: Arc<AtomicUsize>,
}

impl PayloadStore for Slow {
    fn bucket(&self) -> &str {
        self.store.bucket()
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        self.store.put(key, body)
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.reads.fetch_add(1, Relaxed);
        std::thread::sleep(millis(30));
        self.store.get(key)
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        self.store.delete(key)
    }
}

/// Queues of both kinds that allow one try, with a large message in each of `groups` groups.
fn one_try_queues(store: &Slow, groups: usize) -> [PayloadQueue; 2] {
    let (failed, failed_fifo) = (Queue::new("failed").unwrap(), FifoQueue::new("f.fifo").unwrap());
    let standard = Queue::builder("jobs").dead_letter_queue(&failed, 1);
    let fifo = FifoQueue::builder("jobs.fifo").dedup(Dedup::Off).dead_letter_queue(&failed_fifo, 1);
    [AnyQueue::from(standard.build().unwrap()), fifo.build().unwrap().into()].map(|queue| {
        let jobs = Payloads::new(store.clone()).attach(queue);
        for group in 0..groups {
            jobs.send(Message::new(large()).group(group.to_string())).unwrap();
        }
        jobs
    })
}

#[tokio::test]
async fn a_dropped_receive_releases_its_messages_and_spends_no_try() {
    for jobs in one_try_queues(&Slow::default(), 3) {
        let mut cx = Context::from_waker(Waker::noop());
        assert!(Box::pin(jobs.receive_wait_async(LONG)).as_mut().poll(&mut cx).is_pending());
        assert!(Box::pin(jobs.receive_batch_async(10)).as_mut().poll(&mut cx).is_pending());
        for group in ["0", "1", "2"] {
            let got = whole(&jobs);
            assert_eq!((got.group(), got.receive_count()), (Some(group), 1));
        }
    }
}

#[tokio::test]
async fn a_receive_that_races_a_short_tick_gets_every_message_and_reads_each_once() {
    const MESSAGES: usize = 12;
    for max in [1, 10] {
        let store = Slow::default();
        for jobs in one_try_queues(&store, MESSAGES) {
            let start = std::time::Instant::now();
            while !jobs.queue().wait_drained(ZERO) {
                assert!(start.elapsed() < PATIENCE, "the receive makes no progress");
                tokio::select! {
                    batch = jobs.receive_batch_async(max) => for got in batch.unwrap() {
                        let got = got.unwrap();
                        assert!(got.body() == &large() && got.receive_count() == 1);
                        jobs.delete(&got).unwrap();
                    },
                    () = tokio::time::sleep(millis(2)) => {}
                }
            }
            assert_eq!(jobs.queue().stats().dead_lettered, 0);
        }
        assert_eq!((store.reads.load(Relaxed), store.store.keys().len()), (2 * MESSAGES, 0));
    }
}

#[tokio::test]
async fn a_missing_payload_is_still_reported_to_a_receive_that_races_a_tick() {
    let store = Slow::default();
    let [jobs, ..] = one_try_queues(&store, 1);
    store.store.keys().iter().for_each(|key| store.delete(key).unwrap());
    let outcome = loop {
        if let Ok(outcome) = tokio::time::timeout(millis(2), jobs.receive_wait_async(LONG)).await {
            break outcome;
        }
    };
    assert!(matches!(fault(outcome), PayloadFault::Missing { .. }));
    assert_eq!(jobs.queue().stats().in_flight, 1);
}
