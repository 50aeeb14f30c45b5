//! Running jobs for a span of a manual clock's time.

use crate::support::*;

#[test]
fn a_recurring_job_runs_up_to_the_end_of_the_span_and_goes_on_in_the_next() {
    let clock = ManualClock::new();
    let (jobs, start) = (standard(&clock), clock.now());
    let next = || Message::new("sweep").delay(secs(600));
    jobs.send(next()).unwrap();
    let run = |span| Worker::builder(&jobs).run_for(span, |_| Ok(_ = jobs.send(next())?)).unwrap();
    assert_eq!(run(HOUR).succeeded, 6);
    assert_eq!(run(secs(599)).succeeded, 0);
    assert_eq!(run(secs(1)).succeeded, 1);
    assert_eq!((clock.now(), jobs.stats().delayed), (start + secs(4200), 1));
}

#[test]
fn the_whole_span_passes_on_an_empty_queue() {
    let clock = ManualClock::new();
    let start = clock.now();
    Worker::builder(standard(&clock)).batches(2).run_for(HOUR, |_| Ok(vec![])).unwrap();
    assert_eq!(clock.now(), start + HOUR);
}

#[test]
fn a_handler_that_moves_the_clock_ends_the_run() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    send_numbers(&jobs, 10);
    let report = Worker::builder(&jobs)
        .run_for(secs(25), |_| {
            clock.advance(secs(10));
            Ok(())
        })
        .unwrap();
    assert_eq!((report.succeeded, report.released, jobs.stats().visible), (3, 0, 7));
}

#[test]
fn the_system_clock_is_refused() {
    let outcome = Worker::builder(Queue::new("jobs").unwrap()).run_for(HOUR, |_| Ok(()));
    assert!(matches!(outcome, Err(Error::InvalidConfig { .. })));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_handler_is_retried_within_the_span() {
    let jobs = standard(ManualClock::new());
    jobs.send("job").unwrap();
    let builder = Worker::builder(&jobs).backoff(secs(10));
    let report = builder.run_for_async(secs(35), |_| async { Err("no".into()) }).await.unwrap();
    assert_eq!(report.retried, 4);
}
