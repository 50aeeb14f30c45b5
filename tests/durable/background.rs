//! Waiting calls and destructors, beside a store's background work and its broker's lock.

use crate::support::*;
use inqueue::Bytes;
use std::io::ErrorKind;
use std::sync::mpsc;
use std::thread;

/// A body that runs a closure when it is freed.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> AsRef<[u8]> for OnDrop<F> {
    fn as_ref(&self) -> &[u8] {
        &[b'x'; 2000]
    }
}

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[test]
fn deleting_a_queue_frees_an_expired_body_outside_the_brokers_lock() {
    let clock = ManualClock::new();
    let broker = open(&Broker::builder().clock(&clock), &FakeDisk::default());
    let queue = broker.queue("jobs").retention(seconds(60)).build().unwrap();
    let ((sender, names), inner) = (mpsc::channel(), broker.clone());
    queue.send(Bytes::from_owner(OnDrop(move || sender.send(inner.list("")).unwrap()))).unwrap();
    clock.advance(seconds(60));

    let deleting = thread::spawn(move || broker.delete_queue("jobs"));
    assert_eq!(names.recv_timeout(PATIENCE), Ok(Vec::new()));
    deleting.join().unwrap().unwrap();
}

/// A waiter's attempt frees an expired body, which lets the test act just after that attempt.
#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_waiter_gets_a_message_that_reclaiming_made_visible_just_after_its_attempt() {
    use std::task::{Context, Waker};

    let builder = Broker::builder().clock(inqueue::Clock::tokio()).segment_size(1024);
    let broker = open(&builder, &FakeDisk::default());
    let builder = broker.queue("jobs").retention(seconds(60)).visibility_timeout(seconds(600));
    let queue = builder.build().unwrap();
    let reclaim_later = move || {
        // Its first poll moves the clock.
        let advance = std::pin::pin!(tokio::time::advance(seconds(5)));
        _ = advance.poll(&mut Context::from_waker(Waker::noop()));
        simulation::tend(&broker).unwrap();
    };
    queue.send(Bytes::from_owner(OnDrop(reclaim_later))).unwrap();
    queue.receive().unwrap();
    tokio::time::advance(seconds(55)).await;
    queue.send(Message::new("delayed").delay(seconds(7))).unwrap();

    let start = tokio::time::Instant::now();
    let job = queue.receive_wait_async(seconds(20)).await.unwrap().unwrap();
    assert_eq!((job.text().unwrap(), start.elapsed().as_secs()), ("delayed", 10));
}

#[test]
fn a_failure_that_only_a_background_thread_meets_ends_waiting_calls() {
    for failing in [Io::Sync, Io::SyncDirectory] {
        let (clock, disk) = (ManualClock::new(), FakeDisk::default());
        let builder = Broker::builder().clock(&clock).sync_sends(false).segment_size(4096);
        let broker = simulation::open(builder, disk.handle()).unwrap();
        let (idle, busy) = (jobs(&broker), broker.queue("busy").build().unwrap());
        let (sender, outcome) = mpsc::channel();
        thread::spawn(move || sender.send(idle.receive_wait(Duration::MAX)));
        assert!(clock.wait_for_waiters(1, PATIENCE));

        // The failure is held back until the last call has returned.
        let (release, held) = crossbeam_channel::bounded::<()>(0);
        disk.on_call(move |call, _| {
            if call != failing {
                return Ok(());
            }
            _ = held.recv();
            Err(ErrorKind::StorageFull.into())
        });
        busy.send(vec![b'x'; if failing == Io::Sync { 1 } else { 4000 }]).unwrap();
        drop(release);
        assert!(matches!(refusal(outcome.recv_timeout(PATIENCE).unwrap()), StoreError::Io { .. }));
    }
}
