//! Damage that opening does not read: bodies, and the indexes of runs.

use crate::support::*;
use inqueue::Worker;

/// A closed store of `count` messages, whose last checkpoint comes after all of their bodies.
fn closed(count: usize) -> FakeDisk {
    let disk = FakeDisk::default();
    let broker = open(&small().sync_sends(false), &disk);
    send_all(&jobs(&broker), 0..count);
    broker.queue("other").build().unwrap().send(vec![b'x'; 100_000]).unwrap();
    broker.close().unwrap();
    disk
}

/// Changes the first letter of a body to `M`.
fn damage(disk: &FakeDisk, body: &str) {
    let files = without_spares(disk.files());
    let found =
        files.iter().find_map(|(name, file)| Some((name, find(file, format!("{body}\0"))?)));
    let (name, at) = found.unwrap();
    disk.corrupt(name, |file| file[at] = b'M');
}

/// A queue of 10 messages, of which number 3 is damaged.
fn damaged() -> (Queue, FakeDisk) {
    let disk = closed(10);
    damage(&disk, "message 3");
    (jobs(&open(&small().clock(ManualClock::new()), &disk)), disk)
}

fn the_others() -> Vec<String> {
    [numbered(0..3), numbered(4..10)].concat()
}

/// Checks that one of `outcomes` reports the damage, and that the others are first deliveries.
fn check(outcomes: Vec<inqueue::Result<inqueue::Delivery>>) {
    let (jobs, errors): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    let jobs = Vec::from_iter(jobs.into_iter().flatten());
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.text().unwrap())), the_others());
    assert!(jobs.iter().all(|job| job.receive_count() == 1));
    assert!(matches!(errors[..], [Err(Error::Store(StoreError::DamagedMessage { .. }))]));
}

#[test]
fn a_receive_reports_a_damaged_body_and_sets_it_aside_for_good() {
    let (queue, disk) = damaged();
    assert!(matches!(
        refusal(verify(&small(), &disk.image().after_kill())),
        StoreError::Damaged { .. }
    ));
    assert_eq!(bodies(&queue), the_others());
    assert_eq!(take(&queue, 3, 1), numbered(0..3));
    let error = refusal(queue.receive());
    let StoreError::DamagedMessage { queue: name, id, saved_as, .. } = &error else {
        panic!("{error}")
    };
    assert!(name == "jobs" && error.to_string().contains(&id.to_string()));
    let saved = saved_as.as_ref().unwrap().file_name().unwrap().to_str().unwrap();
    assert!(disk.files()[saved].starts_with(b"Message 3"));

    let reopened = disk.image().after_kill();
    verify(&small(), &reopened).unwrap();
    assert_eq!(take(&jobs(&open(&small(), &reopened)), 99, 1), numbered(4..10));
    assert_eq!(take(&queue, 99, 1), numbered(4..10));
}

#[test]
fn a_damaged_message_stays_until_a_file_can_be_created_for_its_bytes() {
    let (queue, disk) = damaged();
    assert_eq!(take(&queue, 3, 1), numbered(0..3));
    disk.on_call(|call, _| match call {
        Io::Create => Err(std::io::Error::other("too many open files")),
        _ => Ok(()),
    });
    assert!(matches!(refusal(queue.receive()), StoreError::Io { .. }));
    disk.clear_hook();
    let error = refusal(queue.receive());
    assert!(matches!(error, StoreError::DamagedMessage { saved_as: Some(_), .. }), "{error}");
}

#[test]
fn a_batch_loses_only_the_damaged_message() {
    let (queue, _) = damaged();
    let error = queue.receive_batch(10).unwrap_err();
    check(queue.receive_batch(10).unwrap().into_iter().map(Ok).chain([Err(error)]).collect());
}

#[test]
fn an_iterator_goes_on_after_a_damaged_message() {
    check(damaged().0.iter().take(10).collect());
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_stream_goes_on_after_a_damaged_message() {
    use tokio_stream::StreamExt;

    check(damaged().0.stream().take(10).collect().await);
}

#[test]
fn a_worker_reports_a_damaged_message_and_goes_on() {
    let (until_idle, spawned) = (damaged().0, damaged().0);
    spawned.close();
    for report in [
        Worker::builder(&until_idle).run_until_idle(|_| Ok(())).unwrap(),
        Worker::builder(&spawned).spawn(|_| Ok(())).unwrap().join().unwrap(),
    ] {
        assert_eq!((report.succeeded, report.queue_errors), (9, 1));
        assert!(report.last_queue_error.unwrap().contains("damaged"));
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_worker_reports_a_damaged_message_and_goes_on() {
    let (queue, _) = damaged();
    queue.close();
    let worker = Worker::builder(&queue).spawn_async(|_| async { Ok(()) }).unwrap();
    let report = worker.join_async().await.unwrap();
    assert_eq!((report.succeeded, report.queue_errors), (9, 1));
}

#[test]
fn a_fifo_group_goes_on_after_its_damaged_message() {
    let disk = FakeDisk::default();
    let queue = open(&small().cache_size(0), &disk)
        .fifo_queue("jobs.fifo")
        .dedup(Dedup::Off)
        .build()
        .unwrap();
    numbered(0..10).iter().for_each(|body| _ = queue.send("g", body).unwrap());
    queue.send("g", vec![b'x'; 100_000]).unwrap();
    damage(&disk, "message 3");
    assert!(matches!(refusal(queue.receive_batch(5)), StoreError::DamagedMessage { .. }));
    assert_eq!(take(&queue, 9, 2), the_others());
}

#[test]
fn a_redrive_moves_all_but_the_damaged_message() {
    let disk = closed(10);
    damage(&disk, "message 3");
    let broker = open(&small(), &disk);
    let target = broker.queue("target").build().unwrap();
    let error = jobs(&broker).redrive_to(&target).unwrap_err();
    assert!(matches!(error, Error::RedriveIncomplete { moved: 9, left: 1, .. }), "{error}");
    assert_eq!(bodies(&target), the_others());
}

#[test]
fn salvage_removes_only_the_damaged_message_of_a_run() {
    let disk = closed(2000);
    damage(&disk, "message 700");
    let report = salvage(&small(), &disk);
    assert_eq!((report.messages, report.losses.len()), (2000, 1));
    verify(&small(), &disk).unwrap();
    assert!(stored(&open(&small(), &disk)) == [numbered(0..700), numbered(701..2000)].concat());
}

#[test]
fn salvage_rebuilds_a_damaged_index_from_the_records_of_the_sends() {
    let disk = closed(2000);
    // The index of the first run follows the body of the first message after that run.
    let files = without_spares(disk.files());
    let found = files.iter().find_map(|(name, file)| Some((name, find(file, "message 1024\0")?)));
    let (name, at) = found.unwrap();
    disk.corrupt(name, |file| file[at + 100] ^= 1);
    assert!(matches!(refusal(verify(&small(), &disk)), StoreError::Damaged { .. }));

    let queue = jobs(&open(&small(), &disk.image().after_kill()));
    assert_eq!(take(&queue, 512, 1), numbered(0..512));
    assert!(matches!(refusal(queue.receive()), StoreError::Damaged { .. }));

    salvage(&small(), &disk);
    verify(&small(), &disk).unwrap();
    // Only the batch whose frame holds the index may be lost.
    let kept = stored(&open(&small(), &disk));
    assert!(kept.starts_with(&numbered(0..1000)) && kept.ends_with(&numbered(1100..2000)));
}
