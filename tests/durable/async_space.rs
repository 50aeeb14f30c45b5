//! Async sends that need more disk space. Their stores have no thread that allocates it ahead.

use crate::support::*;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;
use tokio::task::spawn_blocking;

/// No two bodies of this size fit in one segment.
const LARGE: usize = 10_000;

fn open_on(disk: &FakeDisk) -> Broker {
    open(&small().sync_sends(false).clock(ManualClock::new()), disk)
}

fn count_allocations_on_this_thread(disk: &FakeDisk) -> Arc<AtomicUsize> {
    let (this, count) = (thread::current().id(), Arc::new(AtomicUsize::new(0)));
    let counter = count.clone();
    disk.on_call(move |call, _| {
        if call == Io::Allocate && thread::current().id() == this {
            counter.fetch_add(1, Relaxed);
        }
        Ok(())
    });
    count
}

#[test]
fn a_send_whose_room_was_taken_makes_more_off_the_runtimes_thread() {
    // One blocking thread runs its work in order.
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let disk = FakeDisk::default();
        let queue = jobs(&open_on(&disk));
        (0..3).for_each(|_| _ = queue.send(vec![b'x'; LARGE]).unwrap());
        let allocations = count_allocations_on_this_thread(&disk);

        let (resume, paused) = mpsc::channel::<()>();
        spawn_blocking(move || paused.recv());
        let mut send = pin!(queue.send_async(vec![b'x'; LARGE]));
        assert!(send.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        drop(resume);
        let rival = queue.clone();
        spawn_blocking(move || rival.send(vec![b'x'; LARGE])).await.unwrap().unwrap();

        send.await.unwrap();
        assert_eq!((allocations.load(Relaxed), bodies(&queue).len()), (0, 5));
    });
}

#[tokio::test]
async fn a_send_whose_room_was_taken_while_it_waited_for_capacity_makes_more_off_that_thread() {
    let disk = FakeDisk::default();
    let broker = open_on(&disk);
    let (bounded, rival) = (broker.queue("bounded").capacity(1).build().unwrap(), jobs(&broker));
    bounded.send("first").unwrap();
    let first = bounded.receive().unwrap().unwrap();

    let mut send = pin!(bounded.send_wait_async(vec![b'x'; LARGE], Duration::from_secs(20)));
    assert!(send.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    (0..4).for_each(|_| _ = rival.send(vec![b'x'; LARGE]).unwrap());
    bounded.delete(first).unwrap();

    let allocations = count_allocations_on_this_thread(&disk);
    send.await.unwrap();
    assert_eq!((allocations.load(Relaxed), bodies(&bounded).len()), (0, 1));
}

#[tokio::test]
async fn a_send_that_gets_a_deduplication_id_allocates_nothing_on_the_runtimes_thread() {
    // At some of these sizes, the message fits the first segment only without its id.
    for size in (LARGE..16_000).step_by(32) {
        let disk = FakeDisk::default();
        let broker = open_on(&disk);
        let queue = broker.fifo_queue("jobs.fifo").dedup(Dedup::ByContent).build().unwrap();
        queue.send("group", "first").unwrap();
        let allocations = count_allocations_on_this_thread(&disk);
        queue.send_async("group", vec![b'x'; size]).await.unwrap();
        assert_eq!(allocations.load(Relaxed), 0, "{size}");
    }
}

#[tokio::test]
async fn a_message_that_is_too_large_takes_no_space_and_is_refused_for_its_size() {
    let disk = FakeDisk::default();
    let queue = open_on(&disk).queue("jobs").build().unwrap();
    let size = disk.size();
    for free in [None, Some(0)] {
        disk.set_free_space(free);
        let error = queue.send_async(vec![b'x'; 2 << 20]).await.unwrap_err();
        assert!(matches!(error, Error::MessageTooLarge { .. }), "{error}");
        assert_eq!(disk.size(), size);
    }
}

#[tokio::test]
async fn a_transaction_with_a_message_that_is_too_large_takes_no_space() {
    let disk = FakeDisk::default();
    let broker = open_on(&disk);
    let queue = broker.queue("jobs").build().unwrap();
    let size = disk.size();
    for free in [None, Some(0)] {
        disk.set_free_space(free);
        let mut transaction = inqueue::Transaction::new();
        transaction.send(&queue, vec![b'x'; 2 << 20]);
        for error in
            [transaction.commit().unwrap_err(), transaction.commit_async().await.unwrap_err()]
        {
            assert!(matches!(error, Error::MessageTooLarge { .. }), "{error}");
        }
        assert_eq!(disk.size(), size);
    }
}
