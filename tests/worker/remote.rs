//! What is particular to a remote queue, through the SDK in paused time.

mod fifo;
mod transport;

use crate::rig::TIMEOUT;
use crate::support::*;
use aws_sdk_sqs::config::retry::RetryConfig;
use inqueue::sqs::{Action, BatchAction, Refusal, RemoteQueue, Sqs};
use std::future::ready;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use tokio::time::{Instant, sleep, timeout};

struct Server {
    sqs: Sqs,
    local: Queue,
    /// Its client does not retry, so every scripted fault reaches the worker.
    jobs: RemoteQueue,
}

impl Server {
    fn with(count: usize) -> Self {
        let sqs = Sqs::new();
        let local = sqs.broker().queue("jobs").build().unwrap();
        send_numbers(&local, count);
        Self { jobs: remote(&sqs, "jobs"), sqs, local }
    }

    fn dead_letters(&self, max_receives: u32) -> Queue {
        let failed = self.sqs.broker().queue("failed").build().unwrap();
        self.local.set_dead_letter_queue(&failed, max_receives).unwrap();
        failed
    }

    fn fail(&self, action: Action, refusal: Refusal, times: usize) {
        (0..times).for_each(|_| self.sqs.fail_next(action, refusal));
    }

    /// Runs jobs that each take `span` and end in `result`, until the queue has drained.
    async fn drain(&self, concurrency: usize, span: Duration, result: Handled) -> Report {
        let worker = Worker::builder(&self.jobs).concurrency(concurrency).spawn_async(move |_| {
            let result = result.clone();
            async move {
                sleep(span).await;
                result
            }
        });
        self.local.wait_drained_async(secs(600)).await;
        worker.unwrap().shutdown_async(HOUR).await
    }
}

fn remote(sqs: &Sqs, name: &str) -> RemoteQueue {
    let config = sqs.config().to_builder().retry_config(RetryConfig::disabled());
    RemoteQueue::new(aws_sdk_sqs::Client::from_conf(config.build()), sqs.queue_url(name))
}

#[tokio::test(start_paused = true)]
async fn receives_deletes_and_heartbeats_go_in_batches() {
    let server = Server::with(100);
    assert_eq!(server.drain(20, secs(35), Ok(())).await.succeeded, 100);
    let usage = server.sqs.usage();
    assert_eq!((server.local.stats().received, usage.short_polls()), (100, 0));
    assert!(usage.calls(Action::ReceiveMessage) <= 20, "{usage:?}");
    assert_eq!(usage.calls(Action::DeleteMessageBatch), 10);
    assert_eq!(usage.calls(Action::ChangeMessageVisibilityBatch), 30);
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_keeps_one_long_poll_open() {
    let server = Server::with(0);
    let worker =
        Worker::builder(&server.jobs).autoscale(50..=100, 1).spawn_async(|_| ready(Ok(())));
    sleep(secs(199)).await;
    let start = Instant::now();
    worker.unwrap().shutdown_async(HOUR).await;
    assert_eq!((start.elapsed(), server.sqs.usage().total_calls()), (ZERO, 11));
    server.local.send("job").unwrap();
    sleep(secs(1)).await;
    assert_eq!(server.local.stats().received, 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_with_backoff() {
    let server = Server::with(5);
    server.fail(Action::GetQueueAttributes, Refusal::Unavailable, 2);
    server.fail(Action::ReceiveMessage, Refusal::Throttled, 10);
    let start = Instant::now();
    let report = server.drain(2, ZERO, Ok(())).await;
    assert_eq!((report.succeeded, report.queue_errors), (5, 12));
    assert!(report.last_queue_error.unwrap().contains("RequestThrottled"));
    assert!(start.elapsed() > secs(50));
}

#[tokio::test(start_paused = true)]
async fn failed_deletes_and_heartbeats_are_sent_again_and_no_job_is_repeated() {
    let server = Server::with(6);
    server.fail(Action::DeleteMessageBatch, Refusal::Internal, 3);
    (0..2).for_each(|_| server.sqs.fail_next_entry(BatchAction::Delete, 2));
    server.fail(Action::ChangeMessageVisibilityBatch, Refusal::Throttled, 4);
    server.sqs.lose_next_reply(Action::DeleteMessageBatch);
    server.sqs.fail_next_entry(BatchAction::ChangeVisibility, 1);
    let report = server.drain(6, secs(100), Ok(())).await;
    assert_eq!((report.succeeded, report.queue_errors, server.local.stats().received), (6, 10, 6));
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_is_refused_leaves_the_message_to_come_back() {
    let server = Server::with(1);
    server.fail(Action::DeleteMessageBatch, Refusal::AccessDenied, 1);
    let report = server.drain(1, ZERO, Ok(())).await;
    assert_eq!((report.lost, report.succeeded), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_heartbeats_fail_is_told_and_leaves_the_next_holder_alone() {
    let server = Server::with(1);
    server.fail(Action::ChangeMessageVisibilityBatch, Refusal::AccessDenied, 2);
    let worker = Worker::builder(&server.jobs).backoff(ZERO).spawn_async(|job| async move {
        assert_eq!(job.interrupted().await, Interruption::Lost);
        sleep(secs(5)).await;
        Err("too late".into())
    });
    sleep(secs(32)).await;
    let _elsewhere = server.local.receive().unwrap().unwrap();
    sleep(secs(20)).await;
    let report = worker.unwrap().shutdown_async(HOUR).await;
    assert_eq!((report.lost, report.panicked, server.local.stats().received), (1, 0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_url_or_a_missing_right_ends_the_worker_at_once() {
    let server = Server::with(0);
    let join = |queue| Worker::builder(queue).spawn_async(|_| ready(Ok(()))).unwrap().join_async();
    assert!(matches!(join(remote(&server.sqs, "typo")).await, Err(Error::QueueNotFound { .. })));
    server.fail(Action::ReceiveMessage, Refusal::AccessDenied, 1);
    let error = join(server.jobs).await.unwrap_err();
    assert!(error.to_string().contains("AccessDenied: ReceiveMessage"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_good_start_is_waited_out() {
    let server = Server::with(1);
    let worker = Worker::builder(&server.jobs).spawn_async(|_| ready(Ok(()))).unwrap();
    sleep(secs(1)).await;
    server.fail(Action::ReceiveMessage, Refusal::AccessDenied, 3);
    sleep(secs(60)).await;
    server.local.send("later").unwrap();
    sleep(secs(1)).await;
    assert!(matches!(worker.report(), Report { succeeded: 2, queue_errors: 3, .. }));
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_deleted_only_once_its_copy_is_safe() {
    let server = Server::with(1);
    let failed = server.dead_letters(5);
    server.fail(Action::SendMessage, Refusal::Unavailable, 2);
    let report = server.drain(1, ZERO, Err(Failure::permanent("a \0 in the name"))).await;
    assert_eq!((report.dead_lettered, bodies(&failed)), (1, vec!["0".into()]));

    server.local.send("1").unwrap();
    server.fail(Action::SendMessage, Refusal::AccessDenied, 2);
    assert_eq!(server.drain(1, ZERO, Err(Failure::permanent("no"))).await.kept, 1);
    assert_eq!(bodies(&server.local), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_kept_without_a_dead_letter_queue() {
    let server = Server::with(1);
    assert_eq!(server.drain(1, ZERO, Err(Failure::permanent("no"))).await.kept, 1);
    assert_eq!(bodies(&server.local), ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_with_no_room_for_its_reason_goes_without() {
    let server = Server::with(0);
    let failed = server.dead_letters(5);
    let full =
        (0..10).fold(Message::new("job"), |message, n| message.attribute(format!("a{n}"), n));
    server.jobs.send_async(full).await.unwrap();
    server.drain(1, ZERO, Err(Failure::permanent("no"))).await;
    assert_eq!(failed.peek(1)[0].attributes().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_message_out_of_tries_is_moved_by_the_server_and_can_be_redriven() {
    let server = Server::with(1);
    let failed = server.dead_letters(3);
    assert!(matches!(
        server.drain(1, ZERO, Err("no".into())).await,
        Report { retried: 2, dead_lettered: 1, .. }
    ));
    assert_eq!(failed.redrive().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_window_fills_a_batch_over_several_polls_and_wastes_no_receive() {
    let server = Server::with(25);
    let (sizes, log) = Log::pair();
    let worker =
        Worker::builder(&server.jobs).batches(20).window(secs(45)).spawn_async(move |jobs| {
            log.push(jobs.len());
            ready(Ok(vec![Ok(()); jobs.len()]))
        });
    sleep(secs(44)).await;
    server.local.send("in time").unwrap();
    assert!(server.local.wait_drained_async(secs(60)).await);
    worker.unwrap().shutdown_async(HOUR).await;
    assert_eq!((sizes.all(), server.local.stats().received), (vec![20, 6], 26));
}

#[tokio::test(start_paused = true)]
async fn what_sqs_cannot_take_is_refused_before_any_call() {
    let Server { sqs, jobs, .. } = Server::with(0);
    for body in [&b"\xff"[..], b"\x01"] {
        assert!(matches!(jobs.send_async(body).await, Err(Error::BodyNotSqsText)));
    }
    let large = "x".repeat(1 << 20);
    assert!(matches!(jobs.send_async("").await, Err(Error::EmptyBody)));
    assert!(matches!(
        jobs.send_async(large.clone() + "x").await,
        Err(Error::MessageTooLarge { .. })
    ));
    assert!(matches!(remote(&sqs, "a.fifo").send_async("x").await, Err(Error::MissingGroup)));
    for refused in [
        jobs.send_batch_async([Message::new("x").delay(secs(901))]).await,
        jobs.send_batch_async(std::iter::repeat("x")).await,
        jobs.send_batch_async([""; 0]).await,
        jobs.send_batch_async([&large, &large]).await,
    ] {
        assert!(matches!(refused, Err(Error::OutOfRange { .. })), "{refused:?}");
    }
    assert_eq!(sqs.usage().total_calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_send_names_the_entries_that_failed() {
    let server = Server::with(0);
    server.sqs.fail_next_entry(BatchAction::Send, 1);
    let Err(Error::Batch { failures, .. }) = server.jobs.send_batch_async(["a", "b", "c"]).await
    else {
        panic!("the batch should fail");
    };
    assert!(matches!(
        failures[..],
        [BatchFailure { index: 1, error: Error::Remote { transient: true, .. }, .. }]
    ));
    assert_eq!(bodies(&server.local), ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_is_rounded_up() {
    let server = Server::with(0);
    server.jobs.send_async(Message::new("job").delay(Duration::from_millis(1001))).await.unwrap();
    let start = Instant::now();
    server.local.receive_wait_async(secs(20)).await.unwrap().unwrap();
    assert_eq!(start.elapsed(), secs(2));
}

#[tokio::test]
async fn blocking_calls_work_inside_a_runtime_that_they_block() {
    let server = Server::with(0);
    for _ in 0..150 {
        server.jobs.send_batch(["job"]).unwrap();
    }
    let worker = Worker::builder(&server.jobs).concurrency(10).spawn(|_| Ok(())).unwrap();
    assert!(server.local.wait_drained(PATIENCE));
    assert_eq!(worker.shutdown(PATIENCE).succeeded, 150);
}

#[test]
fn an_async_send_outside_a_runtime_is_an_error() {
    let jobs = Server::with(0).jobs;
    let mut context = Context::from_waker(Waker::noop());
    let outcome = pin!(jobs.send_async("job")).poll(&mut context);
    assert!(matches!(outcome, Poll::Ready(Err(Error::NoRuntime))));
}

#[tokio::test(start_paused = true)]
async fn a_message_over_max_receives_that_the_server_does_not_move_still_backs_off() {
    let server = Server::with(1);
    server.dead_letters(2);
    server.sqs.broker().delete_queue("failed").unwrap();
    let worker = Worker::builder(&server.jobs).backoff(secs(10));
    let worker = worker.spawn_async(|_| ready(Err("no".into()))).unwrap();
    sleep(secs(35)).await;
    let report = worker.shutdown_async(HOUR).await;
    assert_eq!((report.retried, server.local.stats().received), (4, 5));
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_needs_no_lookup_and_a_missing_dead_letter_queue_is_reported() {
    let server = Server::with(1);
    server.dead_letters(5);
    assert_eq!(server.drain(1, ZERO, Err(Failure::permanent("no"))).await.dead_lettered, 1);
    assert_eq!(server.sqs.usage().calls(Action::GetQueueUrl), 0);

    let worker =
        Worker::builder(&server.jobs).spawn_async(|_| ready(Err(Failure::permanent("no"))));
    sleep(secs(1)).await;
    server.sqs.broker().delete_queue("failed").unwrap();
    server.local.send("1").unwrap();
    sleep(secs(1)).await;
    let report = worker.unwrap().shutdown_async(HOUR).await;
    assert_eq!((report.kept, report.queue_errors), (1, 1));
    assert!(report.last_queue_error.unwrap().contains("\"failed\""));
}

#[tokio::test(start_paused = true)]
async fn a_running_worker_notices_a_new_dead_letter_queue() {
    let server = Server::with(0);
    let _worker =
        Worker::builder(&server.jobs).spawn_async(|_| ready(Err(Failure::permanent("no"))));
    sleep(secs(1)).await;
    let failed = server.dead_letters(5);
    sleep(secs(330)).await;
    server.local.send("job").unwrap();
    sleep(secs(1)).await;
    assert_eq!(bodies(&failed), ["job"]);
}

#[tokio::test(start_paused = true)]
async fn an_exported_payload_is_freed_only_after_its_job_and_its_delete_succeed() {
    let mut server = Server::with(0);
    let failed = server.dead_letters(5);
    let store = MemoryStore::new();
    let payloads = Payloads::new(store.clone()).threshold(0);
    server.jobs = server.jobs.free_payloads(&payloads);
    let send = || server.local.send(payloads.export("large".into()).unwrap()).unwrap();

    // The job runs again after the refused delete, and finds its payload.
    send();
    server.fail(Action::DeleteMessageBatch, Refusal::AccessDenied, 1);
    let report = server.drain(1, ZERO, Ok(())).await;
    assert_eq!((report.lost, report.succeeded, report.retried), (1, 1, 0));
    assert_eq!(store.keys().len(), 0);

    send();
    assert_eq!(server.drain(1, ZERO, Err(Failure::permanent("no"))).await.dead_lettered, 1);
    assert_eq!(payloads.load(failed.receive().unwrap().unwrap()).unwrap().text().unwrap(), "large");
}

#[tokio::test]
async fn heartbeats_continue_while_a_handler_blocks_the_runtime() {
    let server = Server::with(1);
    let local = server.local.clone();
    let worker =
        Worker::builder(&server.jobs).visibility_timeout(TIMEOUT).spawn_async(move |job| {
            let taken = local.receive_wait(TIMEOUT * 3 / 2).unwrap();
            ready(if taken.is_none() {
                job.check().map_err(Failure::new)
            } else {
                Err("lost".into())
            })
        });
    assert!(server.local.wait_drained_async(PATIENCE).await);
    let report = worker.unwrap().shutdown_async(PATIENCE).await;
    assert_eq!((report.succeeded, server.local.stats().received), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_remote_queue_schedules_only_what_a_delay_can_express() {
    let server = Server::with(0);
    let due_in = |span| Message::new("a").deliver_at(std::time::SystemTime::now() + span);
    for message in [due_in(HOUR), Message::new("a").unique_key("report")] {
        let outcome = server.jobs.send_async(message).await;
        assert!(matches!(outcome, Err(Error::UnsupportedOption { .. })), "{outcome:?}");
    }
    server.jobs.send_async(due_in(secs(600))).await.unwrap();
    sleep(secs(500)).await;
    assert_eq!(server.local.stats().delayed, 1);
    sleep(secs(101)).await;
    assert_eq!(server.local.stats().visible, 1);
}
