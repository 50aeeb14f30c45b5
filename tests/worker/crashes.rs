//! Jobs on a durable broker whose process ends while they run.

use crate::support::*;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::UNIX_EPOCH;
use std::{env, fs, thread};
use tempfile::tempdir;

const DIR: &str = "INQUEUE_TEST_CRASH_DIR";
const RUN: &str = "INQUEUE_TEST_CRASH_RUN";

/// Each run starts an hour after the last, when every visibility timeout has ended.
fn open(dir: &Path, run: u32) -> Broker {
    let clock = ManualClock::starting_at(UNIX_EPOCH + secs(1_800_000_000) + HOUR * run);
    Broker::builder().clock(clock).segment_size(8192).open(dir).unwrap()
}

fn declare(broker: &Broker, name: &str, tries: u32) -> Queue {
    let failed = broker.queue("failed").build().unwrap();
    broker.queue(name).dead_letter_queue(&failed, tries).build().unwrap()
}

/// Works until both queues are empty, unless the poison message aborts the process first.
fn work_in_child(dir: &Path, run: u32) {
    let broker = open(dir, run);
    let handle = |job: &Job| {
        thread::sleep(Duration::from_millis(20));
        if text(job) == "poison" {
            process::abort();
        }
        thread::sleep(Duration::from_millis(40));
        Ok(())
    };
    let [jobs, batches] = ["jobs", "batches"].map(|name| broker.get(name).unwrap());
    let _single = Worker::builder(&jobs).concurrency(8).spawn(handle).unwrap();
    let batched = Worker::builder(&batches).batches(4);
    let _batched = batched.spawn(move |jobs| Ok(jobs.iter().map(handle).collect())).unwrap();
    eventually(|| bodies(&jobs).is_empty() && bodies(&batches).is_empty());
}

#[test]
fn only_the_job_that_aborts_the_process_is_dead_lettered() {
    if let Some(dir) = env::var_os(DIR) {
        return work_in_child(dir.as_ref(), env::var(RUN).unwrap().parse().unwrap());
    }
    for (tries, poisoned) in [(3, "jobs"), (1, "jobs"), (1, "batches")] {
        let dir = tempdir().unwrap();
        let broker = open(dir.path(), 0);
        for (name, healthy) in [("jobs", 7), ("batches", 3)] {
            let queue = declare(&broker, name, tries);
            if name == poisoned {
                queue.send("poison").unwrap();
            }
            send_numbers(&queue, healthy);
        }
        drop(broker);

        let succeeds = |run: &u32| {
            let mut child = Command::new(env::current_exe().unwrap());
            child.args([
                "--exact",
                "crashes::only_the_job_that_aborts_the_process_is_dead_lettered",
            ]);
            child.env(DIR, dir.path()).env(RUN, run.to_string()).current_dir(env::temp_dir());
            child.output().unwrap().status.success()
        };
        // Each of its tries, and the extra one, ends a run.
        assert_eq!((1..10).find(succeeds), Some(tries + 2));

        let failed = open(dir.path(), 10).get("failed").unwrap();
        assert_eq!(bodies(&failed), ["poison"]);
        assert_eq!(
            failed.peek(1)[0].dead_letter_reason(),
            Some("the process ended during its last try, which it ran alone")
        );
    }
}

/// Leaves `count` messages in flight on the queue `jobs`, each on its only try.
fn interrupt(dir: &Path, count: usize) {
    let broker = open(dir, 0);
    let jobs = declare(&broker, "jobs", 1);
    send_numbers(&jobs, count);
    assert_eq!(jobs.receive_batch(count).unwrap().len(), count);
}

#[test]
fn an_interrupted_job_waits_for_other_queues_jobs_and_they_wait_for_it() {
    let dir = tempdir().unwrap();
    interrupt(dir.path(), 1);
    let broker = open(dir.path(), 1);
    let (jobs, others) = (broker.get("jobs").unwrap(), declare(&broker, "others", 5));
    let (gate, handler) = Gate::new();
    let other_worker = Worker::builder(&others).concurrency(2).spawn(handler.clone()).unwrap();
    others.send("earlier").unwrap();
    let earlier = gate.next();

    let worker = Worker::builder(&jobs).spawn(handler).unwrap();
    eventually(|| worker.report().running == 1);
    assert_eq!(jobs.peek(1)[0].receive_count(), 1, "a crash now must cost it nothing");
    assert!(gate.is_empty());
    earlier.end(Ok(()));
    let alone = gate.next();
    assert_eq!((text(&alone.job), alone.job.receive_count()), ("0".into(), 2));
    assert_eq!(jobs.peek(1)[0].receive_count(), 2);

    others.send("later").unwrap();
    eventually(|| other_worker.report().running == 1);
    assert!(gate.is_empty());
    alone.end(Ok(()));
    assert_eq!(text(&gate.next().job), "later");
}

/// Moves the clock on until a job starts, and returns that job and the time that this took.
fn advance_to_next(broker: &Broker, clock: &ManualClock, gate: &Gate) -> (Running, Duration) {
    let start = broker.clock().now();
    eventually(|| {
        clock.advance(secs(10));
        !gate.is_empty()
    });
    (gate.next(), broker.clock().now().duration_since(start).unwrap())
}

/// Reopens a store with `count` interrupted jobs, whose visibility timeout outlasts the test.
fn reopen_interrupted(dir: &Path, count: usize) -> (Broker, ManualClock, AnyQueue) {
    interrupt(dir, count);
    let clock = ManualClock::starting_at(UNIX_EPOCH + secs(1_800_000_000) + HOUR);
    let broker = Broker::builder().clock(&clock).open(dir).unwrap();
    let jobs = broker.get("jobs").unwrap();
    jobs.configure(|config| config.visibility_timeout = 12 * HOUR).unwrap();
    (broker, clock, jobs)
}

#[test]
fn a_job_that_hangs_keeps_an_interrupted_one_waiting_for_a_minute() {
    let dir = tempdir().unwrap();
    let (broker, clock, jobs) = reopen_interrupted(dir.path(), 1);
    let others = broker.queue("others").visibility_timeout(12 * HOUR).build().unwrap();
    let (gate, handler) = Gate::new();
    let other_worker = Worker::builder(&others).concurrency(2).spawn(handler.clone()).unwrap();
    others.send("hangs").unwrap();
    let _hanging = gate.next();
    let worker = Worker::builder(&jobs).spawn(handler).unwrap();
    eventually(|| worker.report().running == 1);

    clock.advance(secs(59));
    asleep(&clock, 2);
    assert!(gate.is_empty());
    clock.advance(secs(1));
    let alone = gate.next();
    assert_eq!(text(&alone.job), "0");

    others.send("later").unwrap();
    eventually(|| other_worker.report().running == 2);
    assert!(gate.is_empty());
    alone.end(Ok(()));
    assert_eq!(text(&gate.next().job), "later");
}

#[test]
fn an_interrupted_job_that_hangs_holds_up_new_jobs_for_a_minute_and_its_like_for_an_hour() {
    let dir = tempdir().unwrap();
    let (broker, clock, jobs) = reopen_interrupted(dir.path(), 2);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(2).spawn(handler).unwrap();
    let _hanging = gate.next();
    eventually(|| worker.report().running == 2);
    jobs.send_message(Message::new("new")).unwrap();

    clock.advance(secs(60));
    let new = gate.next();
    assert_eq!(text(&new.job), "new");
    new.end(Ok(()));
    eventually(|| worker.report().succeeded == 1);

    let (second, waited) = advance_to_next(&broker, &clock, &gate);
    assert!(waited >= HOUR - secs(60), "{waited:?}");
    assert_eq!(second.job.receive_count(), 2, "waiting must cost it nothing");
    assert!(bodies(&broker.get("failed").unwrap()).is_empty());
}

#[test]
fn a_time_limit_keeps_an_interrupted_job_alone_for_that_long() {
    let dir = tempdir().unwrap();
    let (broker, clock, jobs) = reopen_interrupted(dir.path(), 1);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(2).time_limit(secs(600));
    let _worker = worker.spawn(handler).unwrap();
    let _hanging = gate.next();
    jobs.send_message(Message::new("new")).unwrap();

    let (new, waited) = advance_to_next(&broker, &clock, &gate);
    assert_eq!(text(&new.job), "new");
    assert!(waited >= secs(600), "{waited:?}");
}

#[test]
fn a_shutdown_does_not_spend_the_extra_try() {
    let dir = tempdir().unwrap();
    interrupt(dir.path(), 2);
    {
        let broker = open(dir.path(), 1);
        let started = Arc::new(AtomicUsize::new(0));
        let counter = started.clone();
        let worker =
            Worker::builder(broker.get("jobs").unwrap()).concurrency(2).spawn(move |job| {
                counter.fetch_add(1, SeqCst);
                eventually(|| job.check().is_err());
                Ok(job.check()?)
            });
        let worker = worker.unwrap();
        eventually(|| worker.report().running == 2 && started.load(SeqCst) == 1);
        assert_eq!((worker.shutdown(PATIENCE).released, started.load(SeqCst)), (2, 1));
        broker.close().unwrap();
    }
    let broker = open(dir.path(), 2);
    let report = Worker::builder(broker.get("jobs").unwrap()).run_until_idle(|_| Ok(()));
    assert_eq!(report.unwrap().succeeded, 2);
}

#[test]
fn the_extra_try_outlasts_compaction_and_further_restarts() {
    let dir = tempdir().unwrap();
    interrupt(dir.path(), 1);
    let files = || -> BTreeSet<PathBuf> {
        fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect()
    };
    for run in 1..4 {
        let broker = open(dir.path(), run);
        assert_eq!(broker.get("jobs").unwrap().stats().visible, 1);
        let (before, filler) = (files(), broker.queue("filler").build().unwrap());
        eventually(|| {
            filler.send(vec![b'x'; 4096]).unwrap();
            filler.delete(filler.receive().unwrap().unwrap()).unwrap();
            !before.is_subset(&files())
        });
    }
    let broker = open(dir.path(), 4);
    let report = Worker::builder(broker.get("jobs").unwrap()).run_until_idle(|_| Ok(()));
    assert_eq!(report.unwrap().succeeded, 1);
}

#[test]
fn jobs_that_were_interrupted_before_the_queue_had_a_limit_get_one_extra_try() {
    let dir = tempdir().unwrap();
    for run in 0..10 {
        let jobs = open(dir.path(), run).queue("jobs").build().unwrap();
        if run == 0 {
            jobs.send_batch(["poison", "healthy"]).unwrap();
        }
        assert_eq!(jobs.receive_batch(2).unwrap().len(), 2);
    }
    {
        let broker = open(dir.path(), 10);
        let (gate, handler) = Gate::new();
        let worker = Worker::builder(declare(&broker, "jobs", 3)).spawn(handler).unwrap();
        let running = gate.next();
        assert_eq!((text(&running.job), running.job.receive_count()), ("poison".into(), 11));
        broker.close().unwrap();
        drop(worker);
    }
    let broker = open(dir.path(), 11);
    let report = Worker::builder(declare(&broker, "jobs", 3)).run_until_idle(|_| Ok(()));
    assert_eq!(report.unwrap().succeeded, 1);
    assert_eq!(bodies(&broker.get("failed").unwrap()), ["poison"]);
}

#[test]
fn jobs_that_were_in_a_backoff_keep_it_and_do_not_run_alone() {
    let dir = tempdir().unwrap();
    {
        let broker = open(dir.path(), 0);
        let jobs = declare(&broker, "jobs", 2);
        send_numbers(&jobs, 2);
        let worker = Worker::builder(&jobs).backoff(2 * HOUR).spawn(|_| Err("outage".into()));
        let worker = worker.unwrap();
        eventually(|| worker.report().retried == 2);
        worker.shutdown(PATIENCE);
        broker.close().unwrap();
    }
    assert_eq!(open(dir.path(), 1).get("jobs").unwrap().stats().in_flight, 2);

    let (gate, handler) = Gate::new();
    let jobs = open(dir.path(), 3).get("jobs").unwrap();
    let _worker = Worker::builder(jobs).concurrency(2).spawn(handler).unwrap();
    let together = [gate.next(), gate.next()];
    assert!(together.iter().all(|running| running.job.receive_count() == 2));
}

#[test]
fn a_plain_receive_gives_no_extra_try() {
    let dir = tempdir().unwrap();
    interrupt(dir.path(), 1);
    let broker = open(dir.path(), 1);
    assert!(broker.get("jobs").unwrap().receive().unwrap().is_none());
    let letters = broker.get("failed").unwrap().peek(1);
    assert_eq!(letters[0].dead_letter_reason(), Some(Delivery::OUT_OF_RECEIVES));
}
