//! `open_existing`, `open_read_only` and `verify`.

use crate::fixtures;
use crate::support::*;

#[test]
fn a_missing_or_empty_directory_is_not_found_and_stays_as_it_was() {
    let root = tempdir().unwrap();
    for dir in [root.path().join("missing"), root.path().into()] {
        for error in [
            refusal(Broker::open_existing(&dir)),
            refusal(Broker::open_read_only(&dir)),
            refusal(Broker::verify(&dir)),
        ] {
            assert!(matches!(error, StoreError::NotFound { .. }), "{error}");
        }
    }
    assert!(files_in(&root).is_empty());
    jobs(&Broker::open(&root).unwrap()).send("a").unwrap();
    assert_eq!(stored(&Broker::open_existing(&root).unwrap()), ["a"]);
}

/// The same queues in each format: version 1, version 2 closed, and version 2 after a kill.
fn stores() -> [tempfile::TempDir; 3] {
    let (disk, clock) = (FakeDisk::default(), fixtures::clock());
    let broker = open(&small().clock(&clock), &disk);
    fixtures::fill(&broker, &clock);
    let killed = directory_of(&disk.files());
    broker.close().unwrap();
    [fixtures::copy_of("v1-plain"), directory_of(&disk.files()), killed]
}

#[test]
fn every_change_is_refused_and_no_byte_changes() {
    for dir in stores() {
        let (before, clock) = (files_in(&dir), fixtures::clock());
        clock.advance(seconds(1));
        Broker::verify(&dir).unwrap();
        let broker = Broker::builder().clock(&clock).open_read_only(&dir).unwrap();
        let seen = contents(&broker);
        let (queue, failed) =
            (broker.queue("jobs").build().unwrap(), broker.get("failed").unwrap());
        let copy = directory_of(&before);
        let writable = Broker::builder().clock(&clock).open(&copy).unwrap();
        assert_eq!(contents(&writable), seen);
        let receipt = writable.get("jobs").unwrap().receive().unwrap().unwrap().receipt_handle();
        for (index, outcome) in [
            queue.send("a").map(drop),
            queue.send_batch(["a"]).map(drop),
            queue.send_wait("a", seconds(1)).map(drop),
            queue.receive().map(drop),
            queue.receive_batch(10).map(drop),
            queue.iter().next().unwrap().map(drop),
            queue.delete(receipt),
            queue.delete_batch([receipt]),
            queue.release(receipt),
            queue.change_visibility(receipt, seconds(1)),
            queue.dead_letter(receipt, "bad"),
            queue.configure(|config| config.capacity = Some(9)),
            queue.set_dead_letter_queue(&failed, 9),
            queue.purge(),
            failed.redrive().map(drop),
            broker.queue("other").build().map(drop),
            broker.delete_queue("jobs"),
        ]
        .into_iter()
        .enumerate()
        {
            let is_refused = matches!(outcome, Err(Error::Store(StoreError::ReadOnly { .. })));
            assert!(is_refused, "call {index}: {outcome:?}");
        }
        assert!(broker.queue("jobs").capacity(9).build().is_err());
        assert_eq!((contents(&broker), queue.config().capacity), (seen, Some(50)));
        broker.close().unwrap();
        assert!(files_in(&dir) == before);
    }
}

#[test]
fn a_reader_sees_a_long_backlog_and_expires_none_of_it() {
    let (clock, disk) = (ManualClock::new(), FakeDisk::default());
    let builder = small().clock(&clock).cache_size(0);
    let queue = open(&builder, &disk).queue("jobs").limits(Limits::Relaxed).retention(seconds(60));
    send_all(&queue.build().unwrap(), 0..2000);
    clock.advance(seconds(1000));
    disk.on_call(|call, _| panic!("a reader called {call:?}"));
    let broker = simulation::open_read_only(builder, disk.handle()).unwrap();
    refusal(broker.get("jobs").unwrap().receive());
    _ = broker.queue("jobs").limits(Limits::Relaxed).retention(seconds(60)).build().unwrap();
    clock.advance(seconds(1000));
    assert_eq!(stored(&broker).len(), 2000);
}

#[test]
fn readers_share_a_store_with_each_other_but_not_with_a_writer() {
    for dir in stores() {
        let readers = [(); 2].map(|()| Broker::open_read_only(&dir).unwrap());
        Broker::verify(&dir).unwrap();
        assert!(matches!(refusal(Broker::open(&dir)), StoreError::Locked { .. }));
        readers.iter().for_each(|reader| reader.close().unwrap());
        let _writer = Broker::open(&dir).unwrap();
        assert!(matches!(refusal(Broker::open_read_only(&dir)), StoreError::Locked { .. }));
        assert!(matches!(refusal(Broker::verify(&dir)), StoreError::Locked { .. }));
    }
}

/// An older release locks only the directory. Between the hosts of a network file system, only the
/// lock on the file works.
#[cfg(unix)]
#[test]
fn either_lock_alone_keeps_a_broker_out_and_a_broker_holds_both() {
    use std::fs::{self, File};

    let dir = tempdir().unwrap();
    for path in [dir.path().into(), dir.path().join("inqueue.lock")] {
        let broker = Broker::open(&dir).unwrap();
        let other = File::open(path).unwrap();
        assert!(matches!(other.try_lock(), Err(fs::TryLockError::WouldBlock)));
        broker.close().unwrap();
        other.try_lock().unwrap();
        assert!(matches!(refusal(Broker::open(&dir)), StoreError::Locked { .. }));
        assert!(matches!(refusal(Broker::open_read_only(&dir)), StoreError::Locked { .. }));
        other.unlock().unwrap();
    }
}
