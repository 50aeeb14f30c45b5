//! Autoscaling on threads. The tests that need many steps of time are in `asynchronous`.

use crate::support::*;

#[test]
fn the_pool_follows_the_backlog_and_its_idle_threads_leave() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    send_numbers(&jobs, 30);
    let (gate, handler) = Gate::new();
    let worker = Worker::builder(&jobs).autoscale(1..=8, 10).spawn(handler).unwrap();
    let mut running = vec![gate.next(), gate.next(), gate.next()];
    assert_eq!(worker.report().concurrency, 3);

    send_numbers(&jobs, 1000);
    clock.advance(secs(1));
    running.extend((3..8).map(|_| gate.next()));
    assert_eq!(worker.report().concurrency, 8);

    drop((gate, running));
    assert!(jobs.wait_drained(PATIENCE));
    eventually(|| {
        clock.advance(secs(10));
        worker.report().concurrency == 1
    });
    jobs.send("one more").unwrap();
    jobs.close();
    assert_eq!(worker.join().unwrap().succeeded, 1031);
}
