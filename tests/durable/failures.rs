//! A disk that fails, for a moment or for good.

use crate::support::*;
use std::fmt::Debug;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::thread;

fn fail_every(disk: &FakeDisk, kind: Io) {
    disk.on_call(move |call, _| if call == kind { Err(ErrorKind::Other.into()) } else { Ok(()) });
}

/// Makes the call with this number fail, counting reads too. Returns the calls that were made.
pub fn fail_call(disk: &FakeDisk, doomed: usize) -> Arc<Mutex<Vec<Io>>> {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let shared = calls.clone();
    let hook = move |call, _: &FakeDisk| {
        let mut calls = shared.lock().unwrap();
        calls.push(call);
        if calls.len() == doomed + 1 { Err(ErrorKind::Other.into()) } else { Ok(()) }
    };
    disk.on_call(hook.clone());
    disk.on_read(hook);
    calls
}

/// What a program was told of its calls.
#[derive(Default)]
struct Account {
    sent: Vec<String>,
    /// The messages whose deletes were attempted.
    deleted: Vec<String>,
    errors: usize,
}

impl Account {
    fn note<T: Debug>(&mut self, outcome: inqueue::Result<T>) -> Option<T> {
        if outcome.is_ok() {
            return outcome.ok();
        }
        assert!(matches!(refusal(outcome), StoreError::Io { .. }));
        self.errors += 1;
        None
    }
}

/// Sends 30 messages and deletes most, whatever fails.
fn work(builder: &BrokerBuilder, disk: &FakeDisk) -> Account {
    let mut account = Account::default();
    let broker = account.note(try_open(builder, disk)).unwrap_or_else(|| open(builder, disk));
    let declare = || broker.queue("jobs").build();
    let Some(queue) = account.note(declare()).or_else(|| declare().ok()) else { return account };
    for (index, body) in numbered(0..30).into_iter().enumerate() {
        if account.note(queue.send(&body)).is_some() {
            account.sent.push(body);
        }
        if index > 3
            && let Some(Some(job)) = account.note(queue.receive())
        {
            account.deleted.push(job.text().unwrap().into());
            account.note(queue.delete(&job));
        }
        account.note(simulation::maintain(&broker));
    }
    account.note(broker.close());
    account
}

#[test]
fn a_failure_of_any_one_call_loses_nothing_and_only_a_failed_sync_stops_the_store() {
    for (builder, step) in builders().into_iter().zip([1, 5]) {
        let builder = builder.segment_size(1024).cache_size(0);
        for doomed in (0..).step_by(step) {
            let disk = FakeDisk::default();
            let calls = fail_call(&disk, doomed);
            let Account { sent, deleted, errors } = work(&builder, &disk);
            disk.clear_hook();
            let Some(&failed) = calls.lock().unwrap().get(doomed) else {
                assert!(doomed > 200 && sent.len() == 30 && errors == 0);
                break;
            };
            let context = format!("{failed:?}, call {doomed}");
            assert!(errors <= 1 || matches!(failed, Io::Sync | Io::SyncDirectory), "{context}");

            let on_the_disk = stored(&open(&builder, &disk.image().after_total_loss()));
            let broker = open(&builder, &disk);
            let kept = stored(&broker);
            for body in sent.iter().filter(|body| !deleted.contains(body)) {
                assert!(on_the_disk.contains(body) && kept.contains(body), "{context}");
            }
            assert!(kept.iter().filter(|body| deleted.contains(body)).count() <= 1, "{context}");
            // Opening made sure of what a failed sync had left readable but unstored.
            assert_eq!(stored(&open(&builder, &disk.image().after_total_loss())), kept);
        }
    }
}

#[test]
fn changes_are_refused_while_writes_fail_and_for_good_after_a_failed_sync() {
    for kind in [Io::Write, Io::Sync] {
        let disk = FakeDisk::default();
        let broker = open(&small(), &disk);
        let queue = jobs(&broker);
        let orders = broker.fifo_queue("orders.fifo").dedup(Dedup::ByContent).build().unwrap();
        queue.send_batch(["a", "b"]).unwrap();
        let job = queue.receive().unwrap().unwrap();
        fail_every(&disk, kind);
        let first = refusal(orders.send("g", "doubtful"));
        let StoreError::Io { cause, .. } = &first else { panic!("{first}") };
        assert_eq!(cause.kind(), ErrorKind::Other);
        assert!(first.to_string().contains(".log"));

        if kind == Io::Sync {
            disk.clear_hook();
        }
        for outcome in [
            orders.send("g", "doubtful").map(drop),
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
            broker.delete_queue("jobs"),
        ] {
            assert_eq!(refusal(outcome).to_string(), first.to_string());
        }
        disk.clear_hook();
        assert_eq!(queue.send("d").is_ok(), kind == Io::Write);
        assert_eq!(broker.close().is_ok(), kind == Io::Write);
        let expected = if kind == Io::Write { &["a", "b", "d"][..] } else { &["a", "b"] };
        assert_eq!(stored(&open(&small(), &disk)), expected);
    }
}

#[test]
fn a_shortage_of_file_descriptors_fails_only_the_calls_of_that_moment() {
    let (builder, disk) = (small().cache_size(0), FakeDisk::default());
    let broker = open(&builder, &disk);
    let (queue, body) = (jobs(&broker), vec![b'x'; 1000]);
    let is_short = |call, _: &FakeDisk| match call {
        Io::Create | Io::Open => Err(ErrorKind::Other.into()),
        _ => Ok(()),
    };
    disk.on_call(is_short);
    disk.on_read(is_short);
    let sent = (0..100).filter(|_| queue.send(body.clone()).is_ok()).count();
    assert!((10..100).contains(&sent));
    assert!(matches!(refusal(queue.receive()), StoreError::Io { action: "open", .. }));

    disk.clear_hook();
    queue.send(body.clone()).unwrap();
    assert_eq!(queue.stats().visible, sent + 1);
    assert_eq!(stored(&open(&builder, &disk.image().after_total_loss())).len(), sent + 1);
    assert_eq!(queue.receive().unwrap().unwrap().body(), &body[..]);
}

#[test]
fn a_receive_that_fails_does_not_count_towards_dead_lettering() {
    for kind in [Io::Read, Io::Write] {
        let (builder, disk) = (small().cache_size(0), FakeDisk::default());
        let declare = |broker: &Broker| {
            let failed = broker.queue("failed").build().unwrap();
            broker.queue("jobs").dead_letter_queue(&failed, 1).build().unwrap()
        };
        declare(&open(&builder, &disk)).send_batch(numbered(0..3)).unwrap();
        let queue = declare(&open(&builder, &disk));
        fail_every(&disk, kind);
        disk.on_read(
            move |call, _| if call == kind { Err(ErrorKind::Other.into()) } else { Ok(()) },
        );
        for _ in 0..3 {
            assert!(matches!(refusal(queue.receive_batch(10)), StoreError::Io { .. }));
        }
        disk.clear_hook();
        let batch = queue.receive_batch(10).unwrap();
        let found = batch.iter().map(|job| (job.text().unwrap().to_owned(), job.receive_count()));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(numbered(0..3).into_iter().zip([1; 3])));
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
