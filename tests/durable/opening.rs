//! Which directories open, and who may have them.

use crate::support::*;
use std::fs;

#[test]
fn a_missing_directory_is_created_with_its_parents() {
    let root = tempdir().unwrap();
    let dir = root.path().join("var/queues é");
    jobs(&Broker::open(&dir).unwrap()).send("a").unwrap();
    assert_eq!(stored(&Broker::open(&dir).unwrap()), ["a"]);
}

#[test]
fn a_second_opener_is_refused_until_the_first_closes() {
    let dir = tempdir().unwrap();
    let first = Broker::open(&dir).unwrap();
    let queue = jobs(&first);
    assert!(matches!(refusal(Broker::open(&dir)), StoreError::Locked { .. }));
    assert!(matches!(refusal(Broker::salvage(&dir)), StoreError::Locked { .. }));
    queue.send("a").unwrap();

    first.close().unwrap();
    let second = Broker::open(&dir).unwrap();
    first.close().unwrap();
    drop((first, queue));
    assert!(matches!(refusal(Broker::open(&dir)), StoreError::Locked { .. }));
    assert_eq!(stored(&second), ["a"]);
}

#[test]
fn a_queue_keeps_its_store_open_without_the_broker() {
    let dir = tempdir().unwrap();
    let queue = jobs(&Broker::open(&dir).unwrap());
    queue.send("a").unwrap();
    assert!(matches!(refusal(Broker::open(&dir)), StoreError::Locked { .. }));
    drop(queue);
    assert_eq!(stored(&Broker::open(&dir).unwrap()), ["a"]);
}

#[test]
fn nothing_is_acknowledged_after_closing() {
    let dir = tempdir().unwrap();
    let broker = Broker::open(&dir).unwrap();
    let queue = jobs(&broker);
    queue.send("a").unwrap();
    let job = queue.receive().unwrap().unwrap();
    broker.close().unwrap();
    let files = files_in(&dir);

    assert!(matches!(queue.send("b"), Err(Error::Closed { .. })));
    assert!(matches!(queue.receive(), Err(Error::Closed { .. })));
    assert!(matches!(refusal(queue.delete(&job)), StoreError::Closed { .. }));
    assert!(matches!(refusal(queue.purge()), StoreError::Closed { .. }));
    assert!(matches!(refusal(broker.delete_queue("jobs")), StoreError::Closed { .. }));
    drop((broker, queue));
    assert_eq!(files_in(&dir), files);
}

#[test]
fn a_directory_that_holds_something_else_is_refused_untouched() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    let files = files_in(&dir);
    for error in [refusal(Broker::open(&dir)), refusal(Broker::salvage(&dir))] {
        assert!(matches!(error, StoreError::NotAStore { found, .. } if found == "notes.txt"));
    }
    assert_eq!(files_in(&dir), files);

    let error = refusal(Broker::open(dir.path().join("notes.txt")));
    assert!(error.to_string().contains("notes.txt"), "{error}");
}

#[test]
fn a_mount_point_counts_as_empty_and_other_files_in_a_store_are_left_alone() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    jobs(&Broker::open(&dir).unwrap()).send("a").unwrap();
    fs::write(dir.path().join("1.segment"), "mine").unwrap();
    assert_eq!(stored(&Broker::open(&dir).unwrap()), ["a"]);
    assert_eq!(fs::read(dir.path().join("1.segment")).unwrap(), b"mine");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (_, files) = filled(&Broker::builder(), 3);
    let disk = edited(&files, MANIFEST, |file| file.chunks_mut(4096).for_each(|it| it[8] = 3));
    let before = disk.files();
    let salvaged = simulation::salvage(Broker::builder(), disk.handle());
    for error in [refusal(try_open(&Broker::builder(), &disk)), refusal(salvaged)] {
        assert!(matches!(error, StoreError::NewerFormat { version: 3, .. }), "{error}");
    }
    assert_eq!(disk.files(), before);
}

#[test]
fn a_refused_call_creates_no_directory() {
    let root = tempdir().unwrap();
    let dir = root.path().join("store");
    assert!(matches!(Broker::builder().segment_size(1).open(&dir), Err(Error::OutOfRange { .. })));
    assert!(matches!(refusal(Broker::salvage(&dir)), StoreError::NotFound { .. }));
    assert!(!dir.exists());
}

#[cfg(unix)]
#[test]
fn files_are_private_to_their_owner() {
    use std::os::unix::fs::PermissionsExt;

    let root = tempdir().unwrap();
    let dir = root.path().join("store");
    jobs(&Broker::open(&dir).unwrap()).send("a").unwrap();
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = files_in(&dir).keys().map(|name| mode(dir.join(name))).collect();
    assert!(modes.len() > 2 && modes.iter().all(|&mode| mode == 0o600), "{modes:?}");
    assert_eq!(mode(dir), 0o700);
}
