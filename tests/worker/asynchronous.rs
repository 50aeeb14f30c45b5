//! Workers on tokio, in paused time.

use crate::support::*;
use std::future::pending;
use tokio::time::{Instant, sleep};

async fn take(span: Duration) -> Handled {
    sleep(span).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn long_jobs_run_side_by_side_and_keep_their_messages() {
    let jobs = standard(Clock::tokio());
    send_numbers(&jobs, 100);
    jobs.close();
    let start = Instant::now();
    let worker = Worker::builder(&jobs).concurrency(50).spawn_async(|_| take(secs(600))).unwrap();
    assert_eq!(worker.join_async().await.unwrap().succeeded, 100);
    assert_eq!((start.elapsed(), jobs.stats().received), (secs(1200), 100));
}

#[tokio::test(start_paused = true)]
async fn a_panic_before_or_after_an_await_is_retried() {
    let jobs = standard(Clock::tokio());
    jobs.send("job").unwrap();
    jobs.close();
    let worker = Worker::builder(&jobs).spawn_async(|job| {
        assert!(job.receive_count() > 1);
        async move {
            sleep(secs(1)).await;
            assert!(job.receive_count() > 2);
            Ok(())
        }
    });
    let report = worker.unwrap().join_async().await.unwrap();
    assert_eq!((report.panicked, report.succeeded), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_job_is_dropped_at_its_time_limit() {
    let jobs = standard(Clock::tokio());
    let failed = with_dead_letters(&jobs, 2);
    jobs.send("job").unwrap();
    jobs.close();
    let start = Instant::now();
    let worker = Worker::builder(&jobs).time_limit(secs(95)).backoff(secs(10));
    let report = worker.spawn_async(|_| pending()).unwrap().join_async().await.unwrap();
    assert_eq!((report.timed_out, start.elapsed()), (2, secs(200)));
    assert_eq!(failed.peek(1)[0].dead_letter_reason(), Some("the job passed its time limit"));
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_grace_drops_jobs_and_releases_their_messages() {
    let jobs = standard(Clock::tokio());
    jobs.send_batch(["5", "500", "1"]).unwrap();
    let handler = |job: Job| take(secs(job.json().unwrap()));
    let worker = Worker::builder(&jobs).concurrency(2).spawn_async(handler).unwrap();
    sleep(secs(1)).await;
    let start = Instant::now();
    let report = worker.shutdown_async(secs(60)).await;
    assert_eq!((report.succeeded, report.released, report.running), (1, 1, 0));
    assert_eq!(start.elapsed(), secs(60));
    assert!(jobs.receive_batch(10).unwrap().iter().map(Delivery::receive_count).eq([1, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_job_can_wait_to_be_interrupted() {
    let jobs = standard(Clock::tokio());
    let (told, mut reasons) = tokio::sync::mpsc::unbounded_channel();
    let worker = Worker::builder(&jobs).spawn_async(move |job| {
        let told = told.clone();
        async move { Ok(told.send(job.interrupted().await)?) }
    });
    jobs.send("purged").unwrap();
    sleep(secs(100)).await;
    jobs.purge().unwrap();
    assert_eq!(reasons.recv().await, Some(Interruption::Lost));

    jobs.send("stopped").unwrap();
    sleep(secs(100)).await;
    worker.unwrap().shutdown_async(HOUR).await;
    assert_eq!(reasons.recv().await, Some(Interruption::ShuttingDown));
}

#[test]
fn a_runtime_that_ends_releases_its_messages() {
    let jobs = standard(Clock::system());
    send_numbers(&jobs, 3);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let worker = runtime
        .block_on(async { Worker::builder(&jobs).concurrency(2).spawn_async(|_| pending()) });
    eventually(|| jobs.stats().in_flight == 2);
    drop(runtime);
    assert_eq!((worker.unwrap().join().unwrap().released, jobs.stats().visible), (2, 3));
}

#[test]
fn outside_a_runtime_there_is_an_error() {
    let worker = Worker::builder(standard(Clock::system())).spawn_async(|_| pending());
    assert!(matches!(worker, Err(Error::NoRuntime)));
}

#[tokio::test]
async fn a_handler_that_never_waits_lets_other_tasks_run() {
    let jobs = standard(Clock::system());
    send_numbers(&jobs, 10_000);
    let worker = Worker::builder(&jobs).spawn_async(|_| async { Ok(()) }).unwrap();
    while worker.report().succeeded == 0 {
        tokio::task::yield_now().await;
    }
    assert!(jobs.stats().visible > 0);
}

#[tokio::test]
async fn async_handlers_run_until_idle() {
    let jobs = standard(ManualClock::new());
    let flaky = |job: &Job| if job.receive_count() < 4 { Err("no".into()) } else { Ok(()) };
    send_numbers(&jobs, 2);
    let single = Worker::builder(&jobs).run_until_idle_async(|job| async move { flaky(&job) });
    assert_eq!(single.await.unwrap().retried, 6);
    send_numbers(&jobs, 2);
    let batch = |jobs: Vec<Job>| async move { Ok(jobs.iter().map(flaky).collect()) };
    assert_eq!(
        Worker::builder(&jobs).batches(2).run_until_idle_async(batch).await.unwrap().retried,
        6
    );
}

#[tokio::test(start_paused = true)]
async fn a_load_that_comes_and_goes_does_not_make_the_pool_flap() {
    let jobs = standard(Clock::tokio());
    let worker =
        Worker::builder(&jobs).autoscale(2..=20, 5).spawn_async(|_| take(secs(1))).unwrap();
    let mut sizes = vec![worker.report().concurrency];
    for second in 0..300 {
        if second < 200 && second % 20 == 0 {
            send_numbers(&jobs, 50);
        }
        sleep(secs(1)).await;
        sizes.push(worker.report().concurrency);
    }
    assert!(sizes[1..200].iter().all(|&size| size == 10), "{sizes:?}");
    assert!(sizes[200..].is_sorted_by(|a, b| a >= b), "{sizes:?}");
    assert_eq!((sizes[0], sizes[300], worker.report().succeeded), (2, 2, 500));
}

#[tokio::test(start_paused = true)]
async fn the_pool_does_not_shrink_under_running_jobs() {
    let jobs = standard(Clock::tokio());
    send_numbers(&jobs, 40);
    let handler = |job: Job| take(if job.json::<u32>().unwrap() < 3 { HOUR } else { secs(1) });
    let worker = Worker::builder(&jobs).autoscale(1..=8, 5).scale_down_after(secs(5));
    let worker = worker.spawn_async(handler).unwrap();
    sleep(secs(100)).await;
    assert!(matches!(worker.report(), Report { concurrency: 3, running: 3, succeeded: 37, .. }));
}

#[tokio::test(start_paused = true)]
async fn an_alarm_keeps_up_with_paused_time() {
    let jobs = standard(Clock::tokio());
    let watch = Alarm::older_than(secs(60)).lasting(secs(60)).watch_async(&jobs).unwrap();
    jobs.send("job").unwrap();
    sleep(HOUR).await;
    assert_eq!(watch.changes().try_recv().unwrap().stats.oldest_age, Some(secs(121)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_filling_stays_hidden_even_without_a_heartbeat() {
    let jobs = standard(Clock::tokio());
    let failed = with_dead_letters(&jobs, 1);
    jobs.send("job").unwrap();
    let worker = Worker::builder(&jobs).heartbeat(false).batches(10).window(secs(100));
    let worker = worker.spawn_async(|jobs| async move { Ok(vec![Ok(()); jobs.len()]) }).unwrap();
    sleep(secs(101)).await;
    assert_eq!((worker.report().succeeded, bodies(&failed).len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn scripted_faults_apply_to_a_worker_which_counts_them_and_goes_on() {
    let jobs = standard(Clock::tokio());
    let (counts, log) = Log::pair();
    jobs.fail_next(QueueCall::Receive);
    jobs.lose_next_reply(QueueCall::Receive);
    jobs.fail_next(QueueCall::ChangeVisibility);
    jobs.fail_next(QueueCall::Delete);
    let worker = Worker::builder(&jobs).batches(2).spawn_async(move |jobs| {
        jobs.iter().for_each(|job| log.push(job.receive_count()));
        async move { take(secs(100)).await.map(|()| vec![Ok(()); jobs.len()]) }
    });
    sleep(secs(1)).await;
    jobs.send_batch(["a", "b"]).unwrap();
    jobs.close();
    let report = worker.unwrap().join_async().await.unwrap();
    assert_eq!((report.succeeded, report.queue_errors, counts.all()), (2, 4, vec![2, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_panics_as_it_is_dropped_does_not_end_the_worker() {
    struct MustCommit;
    impl Drop for MustCommit {
        fn drop(&mut self) {
            panic!("the transaction was left open");
        }
    }
    let jobs = standard(Clock::tokio());
    jobs.send("job").unwrap();
    jobs.close();
    let worker = Worker::builder(&jobs).time_limit(secs(5)).spawn_async(|job| async move {
        if job.receive_count() == 1 {
            let _transaction = MustCommit;
            pending::<()>().await;
        }
        Ok(())
    });
    let report = worker.unwrap().join_async().await.unwrap();
    assert_eq!((report.timed_out, report.panicked, report.succeeded), (1, 1, 1));
}
