//! Moving the queues' time while the clock runs.

use crate::support::*;
use inqueue::{Broker, Error, ManualClock, Worker};
use std::sync::mpsc;
use std::thread;
use std::time::{Instant, SystemTime};
use tokio::runtime::{Builder, Runtime};

const HOUR: Duration = Duration::from_secs(3600);

/// Shorter than any wait that these tests skip.
const SOON: Duration = Duration::from_secs(10);

fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn since(start: SystemTime, sqs: &Sqs) -> Duration {
    sqs.broker().clock().now().duration_since(start).unwrap()
}

async fn until_polled(sqs: &Sqs) {
    sqs.wait_until(SOON, |sqs| sqs.report().contains("1 poll waiting")).await.unwrap();
}

#[tokio::test]
async fn advance_ends_a_visibility_timeout() {
    let queue = Queue::new(&Sqs::new(), "jobs", &[("VisibilityTimeout", "7200")]).await;
    queue.send(&["a"]).await;
    queue.take().await;
    queue.sqs.advance(HOUR).unwrap();
    assert_eq!(queue.counts().await, [0, 1, 0]);
    queue.sqs.advance(HOUR).unwrap();
    assert_eq!(queue.bodies().await, ["a"]);
}

#[tokio::test]
async fn advance_delivers_a_delayed_message_to_an_open_poll() {
    let queue = standard().await;
    queue.message("a").delay_seconds(900).send().await.unwrap();
    let poll = tokio::spawn(messages(queue.poll().wait_time_seconds(20)));
    until_polled(&queue.sqs).await;
    queue.sqs.advance(HOUR).unwrap();
    assert_eq!(bodies(&tokio::time::timeout(SOON, poll).await.unwrap().unwrap()), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_partial_advance_shortens_a_wait() {
    for (delay, expected) in [(None, 5), (Some(18), 3)] {
        let queue = standard().await;
        if let Some(delay) = delay {
            queue.message("a").delay_seconds(delay).send().await.unwrap();
        }
        let start = tokio::time::Instant::now();
        let poll = tokio::spawn(messages(queue.poll().wait_time_seconds(20)));
        until_polled(&queue.sqs).await;
        queue.sqs.advance(Duration::from_secs(15)).unwrap();
        assert_eq!(poll.await.unwrap().len(), usize::from(delay.is_some()));
        assert_eq!(start.elapsed().as_secs(), expected);
    }
}

#[test]
fn advance_wakes_a_blocked_thread_with_no_runtime() {
    let sqs = Sqs::new();
    let jobs = sqs.create_queue("jobs", []).unwrap();
    let start = Instant::now();
    let poll = thread::spawn(move || jobs.receive_wait(Duration::from_secs(20)).unwrap());
    while !sqs.report().contains("1 poll waiting") {
        thread::yield_now();
    }
    sqs.advance(HOUR).unwrap();
    assert!(poll.join().unwrap().is_none());
    assert!(start.elapsed() < SOON);
}

#[test]
fn advance_reaches_a_worker_on_threads() {
    let sqs = Sqs::new();
    let jobs = sqs.create_queue("jobs", [("DelaySeconds", "900")]).unwrap();
    let (sender, handled) = mpsc::channel();
    let handler = move |job: &inqueue::Job| Ok(sender.send(job.id())?);
    let _worker = Worker::builder(&jobs).spawn(handler).unwrap();
    let sent = jobs.send_message("a".into()).unwrap();
    sqs.advance(HOUR).unwrap();
    assert_eq!(handled.recv_timeout(SOON), Ok(sent.id()));
}

#[tokio::test]
async fn advance_ends_the_sixty_second_rules() {
    let queue = standard().await;
    queue.remove().await;
    assert!(queue.sqs.create_queue("jobs", []).is_err());
    queue.sqs.advance(Duration::from_secs(60)).unwrap();
    queue.sqs.create_queue("jobs", []).unwrap();
}

#[test]
fn advance_moves_a_manual_clock_and_refuses_the_system_clock() {
    let clock = ManualClock::new();
    let start = clock.now();
    Sqs::with_broker(Broker::builder().clock(&clock).build()).advance(HOUR).unwrap();
    assert_eq!(clock.now(), start + HOUR);
    assert!(matches!(Sqs::with_broker(Broker::new()).advance(HOUR), Err(Error::SystemClock)));
}

#[test]
fn an_advance_past_the_end_of_the_clock_changes_nothing() {
    let sqs = Sqs::new();
    let start = sqs.broker().clock().now();
    assert!(matches!(sqs.advance(Duration::MAX), Err(Error::OutOfRange { .. })));
    assert!(since(start, &sqs) < HOUR);
}

#[test]
fn the_clock_follows_the_next_runtime_when_its_own_has_ended() {
    let sqs = Sqs::new();
    let start = sqs.broker().clock().now();
    for hours in 1..=3 {
        paused_runtime().block_on(async {
            assert_eq!(since(start, &sqs).as_secs() / 3600, hours - 1);
            tokio::time::sleep(HOUR).await;
            assert_eq!(since(start, &sqs).as_secs() / 3600, hours);
        });
    }
}

#[test]
fn the_clock_runs_in_real_time_when_its_paused_runtime_has_ended() {
    let sqs = paused_runtime().block_on(async { Sqs::new() });
    let start = sqs.broker().clock().now();
    thread::sleep(Duration::from_millis(5));
    assert!(since(start, &sqs) >= Duration::from_millis(5));
}
