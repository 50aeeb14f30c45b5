//! Scheduled messages and unique keys across restarts.

use crate::support::*;
use std::time::{SystemTime, UNIX_EPOCH};

const DAY: Duration = Duration::from_secs(86_400);

/// A day, counted from a date in 2024.
fn day(number: u32) -> SystemTime {
    UNIX_EPOCH + (20_000 + number) * DAY
}

/// Opens a copy of the store when the wall clock shows `time`.
fn reopen(disk: &mut FakeDisk, time: SystemTime) -> (Broker, Queue, ManualClock) {
    *disk = disk.image().after_kill();
    let clock = ManualClock::starting_at(time);
    let broker = open(&Broker::builder().clock(&clock), disk);
    let failed = broker.queue("failed").build().unwrap();
    let builder = broker.queue("jobs").shards(4).retention(2 * DAY);
    let queue = builder.dead_letter_queue(&failed, 5).build().unwrap();
    (broker, queue, clock)
}

fn report() -> Message {
    Message::new("report").deliver_at(day(30)).unique_key("report")
}

#[test]
fn a_job_that_is_armed_at_every_start_runs_once_at_its_time() {
    let (mut disk, mut ids) = (FakeDisk::default(), Vec::new());
    for today in [0, 1, 20] {
        let (broker, queue, _) = reopen(&mut disk, day(today));
        ids.push(queue.send(report()).unwrap().id());
        assert_eq!(queue.find(ids[0]).unwrap().unwrap().visible_at(), Some(day(30)));
        if today == 1 {
            broker.close().unwrap();
        }
    }
    let (_broker, queue, clock) = reopen(&mut disk, day(29));
    clock.advance(DAY - Duration::from_nanos(1));
    assert!(queue.receive().unwrap().is_none());
    clock.advance(Duration::from_nanos(1));
    let job = queue.receive().unwrap().unwrap();
    assert_eq!(ids, [job.id(); 3]);
    queue.delete(job).unwrap();
    assert!(!reopen(&mut disk, day(31)).1.send(report()).unwrap().is_duplicate());
}

#[test]
fn retention_counts_from_a_time_that_passed_while_the_store_was_closed() {
    let mut disk = FakeDisk::default();
    let (_broker, queue, _) = reopen(&mut disk, day(0));
    queue.send(report()).unwrap();
    let (_broker, queue, clock) = reopen(&mut disk, day(31));
    assert_eq!(queue.stats().visible, 1);
    clock.advance(DAY);
    assert_eq!(queue.stats().expired, 1);
}

#[test]
fn a_message_follows_a_wall_clock_that_was_set_back() {
    let mut disk = FakeDisk::default();
    let (_broker, queue, _) = reopen(&mut disk, day(29));
    queue.send(report()).unwrap();
    let (_broker, queue, clock) = reopen(&mut disk, day(10));
    clock.advance(19 * DAY);
    assert_eq!(queue.stats().delayed, 1);
    clock.advance(DAY);
    queue.release(queue.receive().unwrap().unwrap()).unwrap();
    // Its retention has moved with it.
    assert_eq!(reopen(&mut disk, day(31)).1.stats().visible, 1);
}

#[test]
fn a_dead_letter_keeps_its_key_for_a_redrive_without_holding_it() {
    let mut disk = FakeDisk::default();
    let (_broker, queue, _) = reopen(&mut disk, day(30));
    queue.send(report()).unwrap();
    queue.dead_letter(queue.receive().unwrap().unwrap(), "broken").unwrap();

    let (broker, queue, _) = reopen(&mut disk, day(30));
    let (failed, successor) = (broker.get("failed").unwrap(), queue.send(report()).unwrap());
    assert!(!successor.is_duplicate());
    assert!(matches!(failed.redrive(), Err(Error::RedriveIncomplete { left: 1, .. })));
    queue.remove(successor.id()).unwrap();
    assert_eq!(failed.redrive().unwrap(), 1);
    assert!(reopen(&mut disk, day(30)).1.send(report()).unwrap().is_duplicate());
}
