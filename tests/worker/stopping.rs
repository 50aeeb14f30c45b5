//! The ways in which a worker on threads ends.

use crate::support::*;
use std::sync::mpsc;
use std::thread;

#[test]
fn a_worker_ends_when_its_closed_queue_has_drained() {
    let jobs = standard(Clock::system());
    send_numbers(&jobs, 5_000);
    jobs.close();
    let (done, results) = mpsc::channel::<usize>();
    let worker = Worker::builder(&jobs).concurrency(4).backoff(ZERO).spawn(move |job| {
        match job.receive_count() {
            1 => Err("once more".into()),
            _ => Ok(done.send(job.json::<usize>()?)?),
        }
    });
    let report = worker.unwrap().join().unwrap();
    assert_eq!((report.succeeded, report.retried), (5_000, 5_000));
    assert_eq!(results.try_iter().sum::<usize>(), (0..5_000).sum::<usize>());
    assert_eq!(results.try_recv(), Err(mpsc::TryRecvError::Disconnected), "the handler lives on");
}

#[test]
fn a_deleted_queue_ends_its_worker_with_the_error() {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").build().unwrap();
    let worker = Worker::builder(jobs).concurrency(2).spawn(|_| Ok(())).unwrap();
    broker.delete_queue("jobs").unwrap();
    eventually(|| worker.is_finished());
    assert!(matches!(worker.join(), Err(Error::QueueDeleted { .. })));
}

#[test]
fn a_job_that_gives_way_to_a_shutdown_keeps_its_tries() {
    let jobs = standard(ManualClock::new());
    with_dead_letters(&jobs, 1);
    jobs.send("job").unwrap();
    let (started, start) = mpsc::channel();
    let worker = Worker::builder(&jobs).spawn(move |job| {
        started.send(())?;
        loop {
            job.check()?;
            thread::yield_now();
        }
    });
    start.recv().unwrap();
    assert_eq!(worker.unwrap().shutdown(PATIENCE).released, 1);
    assert_eq!(jobs.receive().unwrap().unwrap().receive_count(), 1);
}

#[test]
fn a_thread_that_outlasts_the_grace_is_reported_and_still_settled() {
    let jobs = standard(ManualClock::new());
    jobs.send("job").unwrap();
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(3).spawn(handler).unwrap();
    let running = gate.next();
    let report = worker.shutdown(ZERO);
    assert_eq!((report.running, report.succeeded, jobs.stats().in_flight), (1, 0, 1));
    running.end(Ok(()));
    assert!(jobs.wait_drained(PATIENCE));
}

#[test]
fn a_batch_that_has_not_started_is_released() {
    let jobs = standard(ManualClock::new());
    send_numbers(&jobs, 3);
    let worker = Worker::builder(&jobs).batches(10).window(HOUR).spawn(|_| unreachable!()).unwrap();
    eventually(|| worker.report().running == 3);
    assert_eq!(worker.shutdown(ZERO).released, 3);
    assert!(jobs.receive_batch(10).unwrap().iter().map(Delivery::receive_count).eq([1; 3]));
}

#[test]
fn dropping_a_worker_finishes_its_job_and_takes_no_more() {
    let jobs = standard(ManualClock::new());
    send_numbers(&jobs, 3);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).spawn(handler).unwrap();
    let running = gate.next();
    drop(worker);
    running.end(Ok(()));
    eventually(|| jobs.stats().deleted == 1);
    assert_eq!((jobs.stats().received, jobs.stats().visible), (1, 2));
}

#[test]
fn stopping_one_worker_leaves_the_others_polling() {
    let jobs = standard(Clock::system());
    let start = || Worker::builder(&jobs).concurrency(2).spawn(|_| Ok(())).unwrap();
    let (staying, mut handled) = (start(), 0);
    for _ in 0..200 {
        let leaving = start();
        jobs.send("job").unwrap();
        handled += leaving.shutdown(PATIENCE).succeeded;
        assert!(jobs.wait_drained(PATIENCE));
    }
    assert_eq!(handled + staying.shutdown(PATIENCE).succeeded, 200);
}

#[test]
fn a_busy_worker_tells_its_jobs_that_the_queue_has_shut_down() {
    let jobs = standard(ManualClock::new());
    jobs.send("job").unwrap();
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).spawn(handler).unwrap();
    let running = gate.next();
    jobs.shutdown();
    assert_eq!(running.job.check(), Err(Interruption::ShuttingDown));
    running.end(Err("cut short".into()));
    assert_eq!(worker.join().unwrap().released, 1);
}
