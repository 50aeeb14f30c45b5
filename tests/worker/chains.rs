//! `Job::send_on_success`.

use crate::support::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn full_queue() -> Queue {
    let queue = Queue::builder("mails").capacity(1).build().unwrap();
    queue.send("blocker").unwrap();
    queue
}

/// Spawns a worker that forwards each job, and waits until it has found `target` full.
fn blocked_worker(jobs: &Queue, target: &Queue) -> (Worker, Arc<AtomicUsize>) {
    let (target, calls) = (target.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let worker = Worker::builder(jobs).spawn(move |job: &Job| {
        counter.fetch_add(1, Relaxed);
        job.send_on_success(&target, job);
        Ok(())
    });
    let worker = worker.unwrap();
    eventually(|| worker.report().queue_errors > 0);
    (worker, calls)
}

#[test]
fn only_the_run_that_succeeds_sends() {
    let (jobs, mails) = (standard(ManualClock::new()), Queue::new("mails").unwrap());
    jobs.send("a").unwrap();
    let report = Worker::builder(&jobs).run_until_idle(|job: &Job| {
        job.send_on_success(&mails, format!("try {}", job.receive_count()));
        job.send_on_success(&mails, job);
        match job.receive_count() {
            1 => Err("failed".into()),
            2 => panic!("panicked"),
            _ => Ok(()),
        }
    });
    assert_eq!((report.unwrap().succeeded, bodies(&jobs).len()), (1, 0));
    assert_eq!(bodies(&mails), ["try 3", "a"]);
}

#[test]
fn a_job_that_has_lost_its_message_sends_nothing() {
    let clock = ManualClock::new();
    let (jobs, mails) = (standard(&clock), Queue::new("mails").unwrap());
    jobs.send("a").unwrap();
    let report = Worker::builder(&jobs).run_until_idle(|job: &Job| {
        job.send_on_success(&mails, job.receive_count().to_string());
        if job.receive_count() == 1 {
            clock.advance(HOUR);
        }
        Ok(())
    });
    let report = report.unwrap();
    assert_eq!((report.lost, report.succeeded, bodies(&mails)), (1, 1, vec!["2".into()]));
}

#[test]
fn a_refused_send_fails_the_job_with_its_reason() {
    let (jobs, mails) = (standard(ManualClock::new()), Queue::new("mails").unwrap());
    let failed = with_dead_letters(&jobs, 2);
    jobs.send("a").unwrap();
    let handler = |job: &Job| {
        job.send_on_success(&mails, "fine");
        job.send_on_success(&mails, "");
        Ok(())
    };
    Worker::builder(&jobs).run_until_idle(handler).unwrap();
    assert!(failed.peek(1)[0].dead_letter_reason().unwrap().contains("body is empty"));
    assert_eq!(mails.stats().sent, 0);
}

#[test]
fn a_job_stays_hidden_while_the_target_is_full_and_runs_once() {
    let (clock, mails) = (ManualClock::new(), full_queue());
    let jobs = standard(&clock);
    jobs.send("a").unwrap();
    let (worker, calls) = blocked_worker(&jobs, &mails);
    for _ in 0..20 {
        asleep(&clock, 2);
        clock.advance(secs(5));
    }
    assert_eq!((jobs.stats().in_flight, jobs.peek(1)[0].receive_count()), (1, 1));
    mails.purge().unwrap();
    eventually(|| {
        clock.advance(Duration::from_millis(10));
        worker.report().succeeded == 1
    });
    assert_eq!((calls.load(Relaxed), bodies(&mails)), (1, vec!["a".into()]));
}

#[test]
fn a_payload_is_not_written_again_for_every_retry_of_a_commit() {
    let (clock, store, mails) = (ManualClock::new(), MemoryStore::new(), full_queue());
    let (jobs, large) = (standard(&clock), Payloads::new(store.clone()).attach(&mails));
    jobs.send("a").unwrap();
    let target = large.clone();
    let worker = Worker::builder(&jobs).spawn(move |job: &Job| {
        job.send_on_success(&target, vec![7; 300_000]);
        Ok(())
    });
    let worker = worker.unwrap();
    eventually(|| worker.report().queue_errors > 0);
    for _ in 0..5 {
        asleep(&clock, 2);
        clock.advance(secs(1));
    }
    eventually(|| store.keys().len() == 1);
    let keys = store.keys();

    mails.purge().unwrap();
    eventually(|| {
        clock.advance(Duration::from_millis(10));
        worker.report().succeeded == 1
    });
    assert_eq!((store.keys(), large.receive().unwrap().unwrap().body().len()), (keys, 300_000));
}

#[test]
fn a_shutdown_releases_a_job_that_waits_for_room() {
    let (jobs, mails) = (Queue::new("jobs").unwrap(), full_queue());
    jobs.send("a").unwrap();
    let (worker, _) = blocked_worker(&jobs, &mails);
    _ = worker.shutdown(ZERO);
    eventually(|| jobs.stats().visible == 1);
    assert_eq!((jobs.peek(1)[0].receive_count(), bodies(&mails)), (0, vec!["blocker".into()]));
}

#[test]
fn a_run_on_this_thread_ends_although_the_target_stays_full() {
    let (jobs, mails) = (standard(ManualClock::new()), full_queue());
    jobs.send("a").unwrap();
    let report = Worker::builder(&jobs).run_until_idle(|job: &Job| {
        job.send_on_success(&mails, job);
        Ok(())
    });
    assert_eq!((report.unwrap().postponed, jobs.peek(1)[0].receive_count()), (1, 0));
}

#[test]
fn a_worker_makes_room_in_its_own_full_queue() {
    let clock = ManualClock::new();
    let jobs = Queue::builder("jobs").clock(&clock).capacity(2).build().unwrap();
    jobs.send_batch(["split", "other"]).unwrap();
    let target = jobs.clone();
    let worker = Worker::builder(&jobs).spawn(move |job: &Job| {
        if text(job) == "split" {
            ["left", "right"].iter().for_each(|half| job.send_on_success(&target, half));
        }
        Ok(())
    });
    let worker = worker.unwrap();
    eventually(|| {
        clock.advance(Duration::from_millis(100));
        worker.report().succeeded == 4
    });
}

#[test]
fn a_batch_that_is_run_again_job_by_job_sends_once() {
    let (jobs, mails) = (standard(ManualClock::new()), Queue::new("mails").unwrap());
    with_dead_letters(&jobs, 1);
    jobs.send_batch(["a", "poison", "b"]).unwrap();
    let handler = |batch: &[Job]| {
        batch.iter().for_each(|job| job.send_on_success(&mails, job));
        match batch.iter().any(|job| text(job) == "poison") {
            true => Err("poisoned".into()),
            false => Ok(vec![Ok(()); batch.len()]),
        }
    };
    Worker::builder(&jobs).batches(10).run_until_idle(handler).unwrap();
    assert_eq!(bodies(&mails), ["a", "b"]);
}

#[test]
fn a_refused_commit_holds_back_the_rest_of_its_fifo_group() {
    let (jobs, mails) = (fifo(ManualClock::new()), Queue::new("mails").unwrap());
    jobs.send_batch(["quiet", "a", "b", "c"].map(|body| ("g", body))).unwrap();
    let handler = |batch: &[Job]| {
        for job in batch.iter().filter(|job| text(job) != "quiet") {
            let is_refused = text(job) == "b" && job.receive_count() == 1;
            job.send_on_success(&mails, if is_refused { String::new() } else { text(job) });
        }
        Ok(vec![Ok(()); batch.len()])
    };
    let report = Worker::builder(&jobs).batches(10).run_until_idle(handler).unwrap();
    assert_eq!(bodies(&mails), ["a", "b", "c"]);
    assert_eq!((report.succeeded, report.retried, bodies(&jobs).len()), (4, 1, 0));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_job_sends_through_a_payload_store() {
    let jobs = Queue::new("jobs").unwrap();
    let large = Payloads::new(MemoryStore::new()).attach(Queue::new("large").unwrap());
    let target = large.clone();
    let _worker = Worker::builder(&jobs).spawn_async(move |job: Job| {
        let target = target.clone();
        async move {
            job.send_on_success(&target, vec![7; 300_000]);
            Ok(())
        }
    });
    jobs.send("a").unwrap();
    let delivery = large.receive_wait_async(PATIENCE).await.unwrap().unwrap();
    assert_eq!((delivery.body().len(), bodies(&jobs).len()), (300_000, 0));
}

#[test]
fn a_job_arms_its_successor_under_its_own_key() {
    for (shards, capacity) in [(1, None), (4, None), (4, Some(1))] {
        let jobs = Queue::builder("jobs").clock(ManualClock::new()).shards(shards).build().unwrap();
        jobs.configure(|config| config.capacity = capacity).unwrap();
        let clock = jobs.clock().clone();
        let next = || Message::new("report").deliver_at(clock.now() + HOUR).unique_key("hourly");
        jobs.send(next()).unwrap();
        let report = Worker::builder(&jobs).run_for(5 * HOUR, |job: &Job| {
            assert_eq!(jobs.send(next())?.id(), job.id());
            job.send_on_success(&jobs, next());
            Ok(())
        });
        assert_eq!((report.unwrap().succeeded, jobs.stats().delayed), (5, 1));
        assert!(jobs.send(next()).unwrap().is_duplicate());
    }
}
