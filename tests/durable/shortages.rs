//! A lack of space or of file descriptors loses nothing, and is not hidden from the caller.

use crate::support::*;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

#[test]
fn the_sync_thread_pauses_between_attempts_that_fail() {
    let disk = FakeDisk::default();
    let builder = Broker::builder().segment_size(1 << 20).sync_sends(false);
    let queue = jobs(&simulation::open(builder, disk.handle()).unwrap());
    // The sync thread waits here while sends get far enough ahead to make the next sync urgent.
    let gate = Arc::new(std::sync::RwLock::new(()));
    let (closed, in_hook) = (gate.write().unwrap(), gate.clone());
    disk.on_call(move |call, _| {
        if call == Io::Sync && std::thread::current().name() == Some("inqueue-sync") {
            drop(in_hook.read());
        }
        Ok(())
    });
    queue.send("first").unwrap();
    std::thread::sleep(Duration::from_millis(100));
    (0..4).for_each(|_| _ = queue.send(vec![b'x'; 100_000]).unwrap());

    let (attempts, start) = (Arc::new(AtomicU32::new(0)), Instant::now());
    let counted = attempts.clone();
    disk.on_call(move |call, _| {
        if call != Io::Write {
            return Ok(());
        }
        counted.fetch_add(1, Relaxed);
        Err(ErrorKind::Other.into())
    });
    queue.send("refused").unwrap_err();
    drop(closed);
    std::thread::sleep(Duration::from_millis(200));
    let attempts = u128::from(attempts.load(Relaxed));
    assert!(attempts < 10 + start.elapsed().as_millis() / 5, "{attempts} attempts");
    disk.clear_hook();
}

#[test]
fn a_redrive_that_a_full_disk_stops_does_not_report_success() {
    let disk = FakeDisk::default();
    disk.set_free_space(Some(30 << 14));
    let broker = open(&small().sync_sends(false).clock(ManualClock::new()), &disk);
    let (queue, target) = (jobs(&broker), broker.queue("target").build().unwrap());
    while queue.send("x").is_ok() {}
    disk.keep_full();
    while queue.receive().unwrap_or(None).is_some() {}
    let waiting = queue.stats().visible;
    assert!(waiting > 0, "receives were not paused");

    let Err(Error::RedriveIncomplete { moved: 0, left, cause, .. }) = queue.redrive_to(&target)
    else {
        panic!("the redrive did not fail");
    };
    assert!(left == waiting && matches!(*cause, Error::Store(StoreError::DiskFull { .. })));
    disk.set_free_space(None);
    assert_eq!(queue.redrive_to(&target).unwrap(), waiting);
}
