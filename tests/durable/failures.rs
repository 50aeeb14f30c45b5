//! A disk that is full, or fails.

use crate::support::*;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

fn fail_every(disk: &FakeDisk, kind: Io) {
    disk.on_call(
        move |call, _| if call == kind { Err(ErrorKind::StorageFull.into()) } else { Ok(()) },
    );
}

/// Sends 30 messages and deletes most, until a call fails. Returns how many sends and how many
/// deletes were acknowledged.
fn work(builder: &BrokerBuilder, disk: &FakeDisk) -> (usize, usize) {
    let (mut sent, mut deleted) = (0, 0);
    let mut run = || {
        let broker = try_open(builder, disk)?;
        let queue = broker.queue("jobs").build()?;
        for body in numbered(0..30) {
            queue.send(body)?;
            sent += 1;
            if sent > 3 {
                queue.delete(queue.receive()?.unwrap())?;
                deleted += 1;
            }
            simulation::tend(&broker)?;
        }
        broker.close()
    };
    if let Err(error) = run() {
        assert!(matches!(error, Error::Store(StoreError::Io { .. })), "{error}");
    }
    (sent, deleted)
}

#[test]
fn a_failure_of_any_one_call_loses_nothing_that_was_acknowledged() {
    for builder in builders() {
        let builder = builder.segment_size(2048);
        for doomed in 0.. {
            let (disk, calls) = (FakeDisk::default(), Arc::new(AtomicUsize::new(0)));
            let counter = calls.clone();
            disk.on_call(move |_, _| match counter.fetch_add(1, Relaxed) {
                call if call == doomed => Err(ErrorKind::StorageFull.into()),
                _ => Ok(()),
            });
            let (sent, deleted) = work(&builder, &disk);
            if calls.load(Relaxed) <= doomed {
                assert!(doomed > 200 && sent == 30);
                break;
            }
            assert_eq!(calls.load(Relaxed), doomed + 1, "nothing is written after a failure");

            let on_the_disk = stored(&open(&builder, &disk.image().after_total_loss()));
            assert!(numbered(deleted..sent).iter().all(|body| on_the_disk.contains(body)));
            let broker = open(&builder, &disk);
            let kept = stored(&broker);
            assert!(kept == numbered(deleted..sent) || kept == numbered(deleted..sent + 1));
            // Opening made sure of what a failed sync had left readable but unstored.
            assert_eq!(stored(&open(&builder, &disk.image().after_total_loss())), kept);
        }
    }
}

#[test]
fn after_a_failure_every_change_is_refused_with_its_cause() {
    for kind in [Io::Write, Io::Sync] {
        let disk = FakeDisk::default();
        let broker = open(&Broker::builder(), &disk);
        let queue = jobs(&broker);
        let orders = broker.fifo_queue("orders.fifo").dedup(Dedup::ByContent).build().unwrap();
        queue.send_batch(["a", "b"]).unwrap();
        let job = queue.receive().unwrap().unwrap();
        fail_every(&disk, kind);
        let first = refusal(orders.send("g", "lost"));
        let StoreError::Io { cause, .. } = &first else { panic!("{first}") };
        assert_eq!(cause.kind(), ErrorKind::StorageFull);
        assert!(first.to_string().contains(".segment"));

        disk.clear_hook();
        for outcome in [
            orders.send("g", "lost").map(drop),
            queue.send("c").map(drop),
            queue.receive().map(drop),
            queue.iter().next().unwrap().map(drop),
            queue.release(&job),
            queue.delete(&job),
            queue.delete_batch([&job]),
            queue.configure(|config| config.capacity = Some(9)),
            queue.purge(),
            broker.queue("other").build().map(drop),
            broker.queue("other").build().map(drop),
            broker.close(),
        ] {
            assert_eq!(refusal(outcome).to_string(), first.to_string());
        }
        assert_eq!(stored(&open(&Broker::builder(), &disk)), ["a", "b"]);
    }
}

#[test]
fn a_failure_ends_long_polls_on_other_queues() {
    let (clock, disk) = (ManualClock::new(), FakeDisk::default());
    let broker = open(&Broker::builder().clock(&clock), &disk);
    let (idle, busy) = (jobs(&broker), broker.queue("busy").build().unwrap());
    thread::scope(|scope| {
        let poll = scope.spawn(|| idle.receive_wait(PATIENCE));
        assert!(clock.wait_for_waiters(1, PATIENCE));
        fail_every(&disk, Io::Sync);
        refusal(busy.send("a"));
        assert!(matches!(refusal(poll.join().unwrap()), StoreError::Io { .. }));
    });
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_send_hears_of_a_failed_sync() {
    let disk = FakeDisk::default();
    let queue = jobs(&simulation::open(Broker::builder(), disk.handle()).unwrap());
    fail_every(&disk, Io::Sync);
    assert!(matches!(refusal(queue.send_async("a").await), StoreError::Io { action: "sync", .. }));
}
