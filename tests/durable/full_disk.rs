//! On a full disk, sends fail and everything that frees space keeps working.

use crate::support::*;
use std::process::Command;
use std::{env, fs};

const SEGMENT: usize = 1 << 14;

fn builder() -> BrokerBuilder {
    small().cache_size(0).sync_sends(false).clock(ManualClock::new())
}

fn body(number: usize, size: usize) -> String {
    format!("{number:<size$}")
}

/// Sends until the disk is full, and returns how many sends succeeded.
fn fill(mut send: impl FnMut(usize) -> inqueue::Result<inqueue::Sent>) -> usize {
    let (count, error) = (0..).find_map(|number| Some((number, send(number).err()?))).unwrap();
    assert!(matches!(error, Error::Store(StoreError::DiskFull { .. })), "{error}");
    count
}

fn disk_of(bytes: usize) -> FakeDisk {
    let disk = FakeDisk::default();
    disk.set_free_space(Some(bytes));
    disk
}

/// The numbers in the bodies that a queue delivers until it is empty, in order.
fn drain(queue: &AnyQueue, batch: usize) -> Vec<usize> {
    take(queue, usize::MAX, batch).iter().map(|body| body.trim().parse().unwrap()).collect()
}

#[test]
fn a_plain_backlog_drains_while_another_program_takes_every_freed_byte() {
    for (size, batch, space) in [(8, 1, 30), (8, 10, 30), (1000, 1, 60), (40_000, 1, 60)] {
        let disk = disk_of(space * SEGMENT);
        let queue = jobs(&open(&builder(), &disk));
        let sent = fill(|number| queue.send(body(number, size)));
        assert!(sent * (size + 64) > space * SEGMENT / 3, "only {sent} of {size} bytes fitted");
        disk.keep_full();
        assert!(drain(&queue, batch) == Vec::from_iter(0..sent));
        assert!(stored(&open(&builder(), &disk.image().after_kill())).is_empty());
    }
}

#[test]
fn a_fifo_backlog_drains_while_another_program_takes_every_freed_byte() {
    for size in [8, 1000] {
        let disk = disk_of(60 * SEGMENT);
        let queue = open(&builder(), &disk).fifo_queue("jobs.fifo").build().unwrap();
        let message = |number: usize| Message::new(body(number, size)).dedup_id(number.to_string());
        let sent = fill(|number| queue.send((number % 7).to_string(), message(number)));
        disk.keep_full();
        let mut drained = drain(&queue, 1);
        drained.sort_by_key(|number| number % 7);
        assert!(drained.into_iter().eq((0..7).flat_map(|group| (group..sent).step_by(7))));
    }
}

#[test]
fn a_backlog_whose_every_job_fails_can_still_be_drained() {
    for size in [8, 1000] {
        let disk = disk_of(30 * SEGMENT);
        let broker = open(&builder(), &disk);
        let failed = broker.queue("failed").build().unwrap();
        let queue = broker.queue("jobs").dead_letter_queue(&failed, 1).build().unwrap();
        let sent = fill(|number| queue.send(body(number, size)));
        disk.keep_full();
        let mut drained = Vec::new();
        while drained.len() < sent {
            // Dead letters take more space than a backlog, so receives may pause until some go.
            while let Ok(Some(job)) = queue.receive() {
                queue.dead_letter(&job, "a reason of some length").unwrap();
            }
            let dead = drain(&failed, 1);
            assert!(
                !dead.is_empty(),
                "stuck at {} of {sent}: {:?}",
                drained.len(),
                queue.receive()
            );
            drained.extend(dead);
        }
        assert!(drained.into_iter().eq(0..sent));
    }
}

#[test]
fn a_consumer_that_deletes_nothing_does_not_use_up_the_reserve() {
    let (clock, disk) = (ManualClock::new(), disk_of(30 * SEGMENT));
    let queue = jobs(&open(&builder().clock(&clock), &disk));
    let sent = fill(|number| queue.send(body(number, 8)));
    disk.keep_full();
    for _ in 0..3 {
        while let Ok(Some(_)) = queue.receive() {}
        clock.advance(seconds(60));
    }
    assert!(drain(&queue, 1).into_iter().eq(0..sent));
}

/// Fills the disk with batches of tiny messages, whose size on the disk is hardest to estimate.
fn fill_with_batches(broker: &Broker, queues: usize) -> Vec<(Queue, usize)> {
    let declare = |index| broker.queue(format!("queue-{index}")).build().unwrap();
    let mut queues = Vec::from_iter((0..queues).map(|index| (declare(index), 0)));
    for turn in (0..queues.len()).cycle() {
        let (queue, sent) = &mut queues[turn];
        match queue.send_batch((*sent..*sent + 10).map(|number| number.to_string())) {
            Ok(_) => *sent += 10,
            Err(Error::Store(StoreError::DiskFull { .. })) => break,
            Err(error) => panic!("{error}"),
        }
    }
    queues
}

#[test]
fn many_backlogs_of_tiny_messages_drain() {
    for (queues, space) in [(1, 60), (12, 130)] {
        let disk = disk_of(space * SEGMENT);
        let queues = fill_with_batches(&open(&builder(), &disk), queues);
        disk.keep_full();
        for (queue, sent) in queues {
            assert!(drain(&queue, 10).into_iter().eq(0..sent));
        }
    }
}

#[test]
fn neither_redeliveries_nor_openings_use_up_the_reserve() {
    let disk = disk_of(60 * SEGMENT);
    let (queue, sent) = fill_with_batches(&open(&builder(), &disk), 1).remove(0);
    disk.keep_full();
    (0..5000).for_each(|_| queue.release(queue.receive().unwrap().unwrap()).unwrap());
    drop(queue);
    let reopen = || open(&builder(), &disk).get("queue-0").unwrap();
    (0..40).for_each(|_| assert_eq!(reopen().stats().visible, sent));
    reopen().purge().unwrap();
}

#[test]
fn a_backlog_drains_beside_messages_that_make_every_checkpoint_long() {
    let disk = disk_of(80 * SEGMENT);
    let queue = jobs(&open(&builder(), &disk));
    (0..3000).for_each(|_| _ = queue.send(Message::new("x").delay(seconds(999))).unwrap());
    let sent = fill(|number| queue.send(body(number, 8)));
    disk.keep_full();
    assert!(sent > 2000 && drain(&queue, 1).into_iter().eq(0..sent));
}

#[test]
fn a_change_that_is_larger_than_any_segment_can_be_written() {
    let (clock, disk) = (ManualClock::new(), disk_of(100 * SEGMENT));
    let broker = open(&builder().clock(&clock), &disk);
    let queue =
        broker.queue("jobs").limits(Limits::Relaxed).retention(seconds(100)).build().unwrap();
    let sent = fill(|number| queue.send(Message::new(body(number, 8)).delay(seconds(1))));
    disk.keep_full();
    clock.advance(seconds(1));
    assert_eq!(queue.receive_batch(1000).unwrap().len(), 1000);
    let reopened = open(&builder().clock(&clock), &disk.image().after_kill());
    assert_eq!(jobs(&reopened).stats().in_flight, 1000);
    clock.advance(seconds(100));
    assert!(queue.receive().unwrap().is_none() && queue.stats().expired == sent as u64);
    queue.send("room again").unwrap();
    assert_eq!(stored(&open(&builder(), &disk.image().after_kill())), ["room again"]);
}

#[test]
fn a_new_store_goes_on_when_another_program_fills_the_disk() {
    let disk = FakeDisk::default();
    let queue = jobs(&open(&builder(), &disk));
    send_all(&queue, 0..10);
    disk.keep_full();
    assert_eq!(take(&queue, 99, 1), numbered(0..10));
}

#[test]
fn a_full_store_opens_any_number_of_times() {
    for is_killed in [false, true] {
        let mut disk = disk_of(40 * SEGMENT);
        let queue = jobs(&open(&builder(), &disk));
        let sent = fill(|number| queue.send(body(number, 1000)));
        disk.keep_full();
        drop(queue);
        for number in 0..40 {
            let broker = open(&builder(), &disk);
            assert_eq!(take(&jobs(&broker), 1, 1), [body(number, 1000)]);
            if is_killed {
                disk = disk.image().after_kill();
            } else {
                broker.close().unwrap();
            }
        }
        assert_eq!(salvage(&builder(), &disk).messages, sent - 40);
        assert!(drain(&jobs(&open(&builder(), &disk)), 10).into_iter().eq(40..sent));
    }
}

#[test]
fn sends_resume_after_a_purge_a_deletion_a_drain_or_when_space_is_freed() {
    let remedies: [fn(&Broker, &FakeDisk); 4] = [
        |broker, _| jobs(broker).purge().unwrap(),
        |broker, _| broker.delete_queue("jobs").unwrap(),
        |broker, _| _ = drain(&jobs(broker), 10),
        |_, disk| disk.set_free_space(Some(40 * SEGMENT)),
    ];
    for remedy in remedies {
        let disk = disk_of(40 * SEGMENT);
        let broker = open(&builder(), &disk);
        let first = fill(|number| jobs(&broker).send(body(number, 1000)));
        assert_eq!(jobs(&broker).stats().visible, first);
        remedy(&broker, &disk);
        let second = fill(|number| jobs(&broker).send(body(number, 1000)));
        assert!(second > first / 2, "{first}, and then {second}");
    }
}

#[test]
fn a_backlog_that_takes_most_of_the_disk_drains_with_background_compaction() {
    let disk = disk_of(100 * SEGMENT);
    let queue = jobs(&simulation::open(builder(), disk.handle()).unwrap());
    let sent = 70 * SEGMENT / 1064;
    (0..sent).for_each(|number| _ = queue.send(body(number, 1000)).unwrap());
    assert!(drain(&queue, 1).into_iter().eq(0..sent));
}

#[test]
fn a_crash_on_a_full_disk_loses_nothing() {
    let disk = disk_of(16 * SEGMENT);
    let queue = jobs(&open(&builder().sync_sends(true), &disk));
    let sent = fill(|number| queue.send(body(number, 100)));
    disk.keep_full();
    let (images, mut rng) = (disk.images(), fastrand::Rng::with_seed(1));
    for deleted in (50..sent).step_by(50) {
        take(&queue, 50, 50);
        for image in images.try_iter() {
            let after =
                if rng.bool() { image.after_kill() } else { image.after_power_cut(&mut rng) };
            after.keep_full();
            let found = stored(&open(&builder(), &after));
            assert!(found.ends_with(&Vec::from_iter((deleted..sent).map(|it| body(it, 100)))));
        }
    }
    disk.clear_hook();
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn async_calls_and_workers_go_on_too() {
    let disk = disk_of(40 * SEGMENT);
    let queue = jobs(&simulation::open(builder(), disk.handle()).unwrap());
    let sent = fill(|number| queue.send(body(number, 200)));
    disk.keep_full();
    let error = refusal(queue.send_async(vec![b'x'; 10 * SEGMENT]).await);
    assert!(matches!(error, StoreError::DiskFull { .. }));
    queue.close();
    let worker = inqueue::Worker::builder(&queue).spawn_async(|_| async { Ok(()) }).unwrap();
    let report = worker.join_async().await.unwrap();
    assert_eq!((report.succeeded, report.queue_errors), (sent as u64, 0));
}

/// Runs itself again in a mount namespace of its own, where it can have a small `tmpfs`.
#[test]
fn a_real_file_system_that_is_full_opens_and_drains() {
    const MOUNT: &str = "INQUEUE_TEST_MOUNT";
    let Some(mount) = env::var_os(MOUNT).map(std::path::PathBuf::from) else {
        let dir = tempdir().unwrap();
        let mounted = || {
            let script = format!(r#"mount -t tmpfs -o size=24m tmpfs "${MOUNT}" && exec "$@""#);
            let mut command = Command::new("unshare");
            command.args(["-Urm", "sh", "-c", &script, "sh"]).env(MOUNT, dir.path());
            command
        };
        if !mounted().arg("true").output().is_ok_and(|output| output.status.success()) {
            return eprintln!("skipped: this system does not let the test mount a file system");
        }
        let name = "full_disk::a_real_file_system_that_is_full_opens_and_drains";
        let output = mounted().arg(env::current_exe().unwrap()).args(["--exact", name]).output();
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(report.contains("1 passed"), "{report}");
    };
    let (dir, other) = (mount.join("store"), fs::File::create(mount.join("other")).unwrap());
    let take_all_space = || _ = std::io::copy(&mut std::io::repeat(1), &mut &other);
    let queue = jobs(&Broker::open(&dir).unwrap());
    let sent = fill(|number| queue.send(body(number, 4000)));
    assert!(sent > 3000, "{sent}");
    take_all_space();
    drop(queue);
    let mut drained = 0;
    while drained < sent {
        take_all_space();
        let broker = Broker::open(&dir).unwrap();
        for found in take(&jobs(&broker), 300, 10) {
            assert_eq!(found, body(drained, 4000));
            drained += 1;
        }
        take_all_space();
        broker.close().unwrap();
    }
    other.set_len(0).unwrap();
    jobs(&Broker::open(&dir).unwrap()).send("room again").unwrap();
}
