//! Faults that name a queue, repeat or add latency, and those that never fire.

use crate::support::*;
use aws_sdk_sqs::config::retry::RetryConfig;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::error::SdkError;
use inqueue::QueueCall;
use inqueue::sqs::{Action, Refusal};
use tokio::time::{Instant, timeout};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_fault_on_one_queue_repeats_and_spares_the_others() {
    let jobs = standard().await;
    let (sqs, receipts) = (&jobs.sqs, Queue::new(&jobs.sqs, "receipts", &[]).await);
    sqs.fault(Action::SendMessage).queue("receipts").times(4).refuse(Refusal::Throttled);
    sqs.fault(Action::SendMessage).times(0).refuse(Refusal::AccessDenied);
    jobs.send(&["a"]).await;
    assert_eq!(sqs.pending_faults(), 4);

    refused(receipts.message("b").send().await).has("RequestThrottled");
    assert_eq!(sqs.pending_faults(), 1);
    receipts.send(&["c"]).await;
    assert_eq!((sqs.pending_faults(), receipts.bodies().await), (0, vec!["c".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_delay_holds_a_call_before_it_takes_effect() {
    let queue = standard().await;
    queue.sqs.fault(Action::SendMessage).queue(&queue.url).times(2).delay(MINUTE);
    timeout(MINUTE / 2, queue.send(&["abandoned"])).await.unwrap_err();
    let start = Instant::now();
    queue.send(&["late"]).await;
    assert_eq!((start.elapsed(), queue.bodies().await), (MINUTE, vec!["late".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_delay_trips_a_read_timeout_longer_than_any_poll() {
    let sqs = Sqs::new();
    let config = sqs.config().to_builder().retry_config(RetryConfig::disabled());
    let config = config.timeout_config(TimeoutConfig::builder().read_timeout(MINUTE).build());
    sqs.fault(Action::ListQueues).delay(2 * MINUTE);
    let error = Client::from_conf(config.build()).list_queues().send().await.unwrap_err();
    assert!(matches!(error, SdkError::DispatchFailure(failure) if failure.is_timeout()));
}

#[tokio::test]
async fn advance_ends_a_delay() {
    let queue = standard().await;
    queue.sqs.fault(Action::SendMessage).delay(60 * MINUTE);
    let send = tokio::spawn(queue.message("a").send());
    queue.sqs.wait_until(MINUTE, |sqs| sqs.pending_faults() == 0).await.unwrap();
    queue.sqs.advance(60 * MINUTE).unwrap();
    timeout(MINUTE, send).await.unwrap().unwrap().unwrap();
    assert_eq!(queue.bodies().await, ["a"]);
}

#[tokio::test]
async fn faults_that_have_not_fired_are_counted_and_reported() {
    let queue = standard().await;
    queue.sqs.fail_next(Action::SendMessageBatch, Refusal::Internal);
    queue.native().fail_next(QueueCall::Delete);
    queue.send(&["a"]).await;
    assert_eq!(queue.sqs.pending_faults(), 2);
    let report = queue.sqs.report();
    assert!(report.contains("SendMessageBatch: refuse with Internal (1 left)"), "{report}");
    assert!(report.contains("fail Delete on jobs (native)"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_is_already_open_loses_its_reply() {
    let queue = standard().await;
    let poll = tokio::spawn(messages(queue.poll().wait_time_seconds(20)));
    pass(1).await;
    queue.sqs.lose_next_reply(Action::ReceiveMessage);
    queue.send(&["a"]).await;
    assert!(poll.await.unwrap().is_empty());
    assert_eq!((queue.sqs.pending_faults(), queue.counts().await), (0, [0, 1, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_poll_leaves_a_lost_reply_pending() {
    let queue = standard().await;
    queue.sqs.lose_next_reply(Action::ReceiveMessage);
    timeout(Duration::from_secs(1), queue.poll().wait_time_seconds(20).send()).await.unwrap_err();
    assert_eq!(queue.sqs.pending_faults(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_native_fault_fails_a_change_of_visibility_over_the_protocol() {
    let queue = standard().await;
    queue.send(&["a"]).await;
    let message = queue.take().await;
    queue.native().fail_next(QueueCall::ChangeVisibility);
    queue.hide(&message, 60).await.unwrap();
    let calls = queue.sqs.calls();
    let errors: Vec<_> = calls[calls.len() - 2..].iter().map(|call| call.error()).collect();
    assert_eq!(errors, [Some("InternalError"), None]);
}
