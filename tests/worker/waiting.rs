//! Waiting for a worker to die or to be told to stop, and then shutting it down.

use crate::support::*;

#[test]
fn a_stop_handle_ends_the_wait_and_running_jobs_still_finish() {
    let jobs = Queue::new("jobs").unwrap();
    send_numbers(&jobs, 2);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).spawn(handler).unwrap();
    let (running, handle): (_, StopHandle) = (gate.next(), worker.stop_handle());
    let signal = handle.clone();
    std::thread::spawn(move || signal.stop());
    worker.wait().unwrap();

    assert_eq!(running.job.interruption(), Some(Interruption::ShuttingDown));
    running.end(Ok(()));
    assert_eq!((worker.shutdown(PATIENCE).succeeded, bodies(&jobs)), (1, vec!["1".into()]));
    handle.stop();
}

#[test]
fn the_wait_returns_the_error_while_a_job_is_still_running() {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").build().unwrap();
    jobs.send("job").unwrap();
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).concurrency(2).spawn(handler).unwrap();
    let _running = gate.next();
    broker.delete_queue("jobs").unwrap();
    assert!(matches!(worker.wait(), Err(Error::QueueDeleted { .. })));
    assert_eq!(worker.shutdown(ZERO).running, 1);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_leaves_the_worker_running() {
    let jobs = standard(Clock::tokio());
    let worker = Worker::builder(&jobs).spawn_async(|_| async { Ok(()) }).unwrap();
    assert!(tokio::time::timeout(HOUR, worker.wait_async()).await.is_err());
    jobs.send("job").unwrap();
    jobs.close();
    worker.wait_async().await.unwrap();
    assert_eq!(worker.shutdown_async(HOUR).await.succeeded, 1);
}
