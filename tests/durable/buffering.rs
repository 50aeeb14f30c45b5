//! `buffer_writes`.

use crate::support::*;

fn builder() -> BrokerBuilder {
    small().buffer_writes(true)
}

#[test]
fn calls_do_not_write_and_closing_loses_nothing() {
    let disk = FakeDisk::default();
    let broker = open(&builder().cache_size(0), &disk);
    let (queue, before) = (jobs(&broker), disk.files());
    send_all(&queue, 0..20);
    assert_eq!(take(&queue, 5, 1), numbered(0..5));
    assert!(disk.files() == before);
    send_all(&queue, 20..3000);
    assert_eq!(take(&queue, 1500, 7), numbered(5..1505));
    broker.close().unwrap();
    assert_eq!(stored(&open(&small(), &disk.image().after_total_loss())), numbered(1505..3000));
}

#[test]
fn changes_reach_the_disk_with_no_further_call() {
    let disk = FakeDisk::default();
    let queue = jobs(&simulation::open(builder(), disk.handle()).unwrap());
    let synced = || stored(&open(&small(), &disk.image().after_total_loss()));
    for count in 1..4 {
        send_all(&queue, count - 1..count);
        eventually("the send is synced", || synced() == numbered(0..count));
    }
    take(&queue, 1, 1);
    eventually("the delete is synced", || synced() == numbered(1..3));
}

#[test]
fn a_crash_undoes_only_the_latest_changes() {
    let disk = FakeDisk::default();
    let broker = open(&builder(), &disk);
    let (images, mut rng) = (disk.images(), fastrand::Rng::with_seed(1));
    for start in (0..1200).step_by(100) {
        send_all(&jobs(&broker), start..start + 100);
    }
    broker.close().unwrap();
    disk.clear_hook();
    for image in images {
        let kept = stored(&open(&builder(), &image.after_power_cut(&mut rng)));
        assert!(kept.len().is_multiple_of(100) && kept == numbered(0..kept.len()));
    }
}

#[test]
fn a_message_that_kills_the_process_reaches_the_dead_letter_queue() {
    let (clock, mut disk) = (ManualClock::new(), FakeDisk::default());
    let declare = |disk: &FakeDisk| {
        let broker = open(&builder().clock(&clock), disk);
        let failed = broker.queue("failed").build().unwrap();
        (broker.queue("jobs").dead_letter_queue(&failed, 3).build().unwrap(), failed)
    };
    declare(&disk).0.send("poison").unwrap();
    let mut kills = 0;
    loop {
        let (queue, failed) = declare(&disk);
        if queue.receive().unwrap().is_none() {
            break assert_eq!(bodies(&failed), ["poison"]);
        }
        disk = disk.image().after_kill();
        clock.advance(seconds(60));
        kills += 1;
        assert!(kills <= 4, "only the first try may go uncounted");
    }
}

#[test]
fn a_failed_background_write_is_reported_and_loses_nothing_if_it_passes() {
    let disk = FakeDisk::default();
    let broker = simulation::open(builder(), disk.handle()).unwrap();
    let queue = jobs(&broker);
    disk.on_call(
        |call, _| if call == Io::Write { Err(std::io::ErrorKind::Other.into()) } else { Ok(()) },
    );
    let mut sent = 0;
    eventually("a send is refused", || {
        queue.send(format!("message {sent}")).map(|_| sent += 1).is_err()
    });
    disk.clear_hook();
    eventually("the failure has passed", || queue.send(format!("message {sent}")).is_ok());
    broker.close().unwrap();
    assert_eq!(stored(&open(&small(), &disk)), numbered(0..sent + 1));
}
