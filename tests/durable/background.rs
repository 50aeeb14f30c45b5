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
fn a_send_frees_its_body_before_it_returns_and_outside_every_lock() {
    let broker = open(&Broker::builder(), &FakeDisk::default());
    let fifo = broker.fifo_queue("orders.fifo").dedup(Dedup::Off).build().unwrap();
    for (queue, group) in [(jobs(&broker).into(), None), (AnyQueue::from(fifo), Some("g"))] {
        let ((sender, seen), inner) = (mpsc::channel(), (broker.clone(), queue.clone()));
        let look = move || sender.send((inner.0.list("").len(), inner.1.stats().visible)).unwrap();
        let message = Message::new(Bytes::from_owner(OnDrop(look)));
        let message = group.into_iter().fold(message, Message::group);
        let sending = thread::spawn(move || queue.send_message(message).map(|_| queue));
        assert_eq!(seen.recv_timeout(PATIENCE), Ok((2, 1)));
        assert_eq!(sending.join().unwrap().unwrap().receive().unwrap().unwrap().body().len(), 2000);
    }
}

/// Maintenance applies deadlines, and wakes no waiter itself.
#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_waiter_gets_a_message_that_maintenance_made_visible() {
    use std::task::{Context, Waker};

    let builder = Broker::builder().clock(inqueue::Clock::tokio()).segment_size(1024);
    let broker = open(&builder, &FakeDisk::default());
    let queue = jobs(&broker);
    queue.send(Message::new("delayed").delay(seconds(2))).unwrap();

    let start = tokio::time::Instant::now();
    let mut waiter = std::pin::pin!(queue.receive_wait_async(seconds(20)));
    assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    tokio::time::advance(seconds(5)).await;
    simulation::maintain(&broker).unwrap();
    let job = waiter.await.unwrap().unwrap();
    assert_eq!((job.text().unwrap(), start.elapsed().as_secs()), ("delayed", 5));
}

#[test]
fn a_failure_that_only_a_background_thread_meets_ends_waiting_calls() {
    for failing in [Io::Sync, Io::SyncDirectory] {
        let (clock, disk) = (ManualClock::new(), FakeDisk::default());
        let builder = Broker::builder().clock(&clock).sync_sends(false).segment_size(1 << 16);
        let broker = simulation::open(builder, disk.handle()).unwrap();
        let (idle, busy) = (jobs(&broker), broker.queue("busy").build().unwrap());
        busy.send(vec![b'x'; 40_000]).unwrap();
        let is_synced = || open(&small(), &disk.image().after_total_loss()).get("busy");
        eventually("it is synced", || is_synced().is_some_and(|it| it.stats().visible == 1));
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
        // The directory is synced when a segment is started, which the large message does.
        busy.send(vec![b'x'; if failing == Io::Sync { 1 } else { 30_000 }]).unwrap();
        drop(release);
        assert!(matches!(refusal(outcome.recv_timeout(PATIENCE).unwrap()), StoreError::Io { .. }));
    }
}
