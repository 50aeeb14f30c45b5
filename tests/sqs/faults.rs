use crate::support::*;
use aws_sdk_sqs::config::retry::RetryConfig;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::error::SdkError;
use inqueue::Faults;
use inqueue::sqs::{Action, BatchAction, Refusal};

fn without_retries(mut jobs: Queue) -> Queue {
    let config = jobs.sqs.config().to_builder().retry_config(RetryConfig::disabled());
    jobs.client = Client::from_conf(config.build());
    jobs
}

#[tokio::test(start_paused = true)]
async fn the_sdk_retries_what_it_would_retry_in_production() {
    for refusal in [Refusal::Internal, Refusal::Unavailable, Refusal::Throttled] {
        let jobs = standard().await;
        (0..5).for_each(|_| jobs.sqs.fail_next(Action::SendMessage, refusal));
        refused(jobs.message("lost").send().await);
        jobs.send(&["third time"]).await;
        assert_eq!(jobs.sqs.usage().calls(Action::SendMessage), 6);
        assert_eq!(jobs.bodies().await, ["third time"]);
    }
}

#[tokio::test]
async fn a_scripted_error_fails_one_call_of_its_action() {
    let jobs = without_retries(standard().await);
    for (refusal, code, status) in [
        (Refusal::Internal, "InternalError", 500),
        (Refusal::Unavailable, "ServiceUnavailable", 503),
        (Refusal::Throttled, "RequestThrottled", 403),
        (Refusal::AccessDenied, "AccessDenied", 403),
        (Refusal::OverLimit, "OverLimit", 403),
        (Refusal::KmsAccessDenied, "KMS.AccessDeniedException", 400),
        (Refusal::KmsDisabled, "KMS.DisabledException", 400),
        (Refusal::KmsThrottled, "KMS.ThrottlingException", 400),
    ] {
        jobs.sqs.fail_next(Action::ReceiveMessage, refusal);
        jobs.send(&["m"]).await;
        assert_eq!(refused(jobs.poll().send().await).has(code).status, status);
        assert_eq!(jobs.bodies().await, ["m"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_fault_waits_for_a_batch_that_is_not_rejected() {
    let jobs = standard().await;
    jobs.sqs.fail_next_entry(BatchAction::Send, 0);
    jobs.sqs.fail_next(Action::SendMessageBatch, Refusal::AccessDenied);
    refused(jobs.batch([entry("a", "a")]).send().await).has("AccessDenied");
    assert_eq!(jobs.batch([entry("a", "a")]).send().await.unwrap().failed.len(), 1);
}

#[tokio::test]
async fn a_scripted_entry_fails_alone_and_has_no_effect() {
    let jobs = standard().await;
    jobs.sqs.fail_next_entry(BatchAction::Send, 1);
    assert!(jobs.batch([entry("a", "a")]).send().await.unwrap().failed.is_empty());
    let output = jobs.batch(["b", "c", "d"].map(|id| entry(id, id))).send().await.unwrap();
    let [failure] = output.failed() else { panic!("{output:?}") };
    assert_eq!((failure.id(), failure.code(), failure.sender_fault), ("c", "InternalError", false));

    let received = jobs.receive(10).await;
    assert_eq!(bodies(&received), ["a", "b", "d"]);
    let handles: Vec<_> = received.iter().map(handle).collect();
    jobs.sqs.fail_next_entry(BatchAction::Delete, 0);
    assert_eq!(jobs.delete_batch(&handles).await[0].id, "0");
    assert_eq!(jobs.native().peek(10).len(), 1);

    jobs.sqs.fail_next_entry(BatchAction::ChangeVisibility, 0);
    let entry = json!({"Id": "a", "ReceiptHandle": handles[0], "VisibilityTimeout": 0});
    let batch = json!({"QueueUrl": "jobs", "Entries": [entry]});
    assert_eq!(
        raw(&jobs.sqs, "ChangeMessageVisibilityBatch", batch).await.1["Failed"][0]["Id"],
        "a"
    );
    assert_eq!(jobs.counts().await, [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_doubles_a_standard_send_but_not_a_fifo_one() {
    for (jobs, stored) in [(standard().await, 2), (fifo().await, 1)] {
        jobs.sqs.lose_next_reply(Action::SendMessage);
        jobs.send(&["m"]).await;
        assert_eq!(jobs.counts().await, [stored, 0, 0]);
    }
    let jobs = without_retries(standard().await);
    jobs.sqs.lose_next_reply(Action::SendMessage);
    assert!(
        matches!(jobs.message("m").send().await, Err(SdkError::DispatchFailure(it)) if it.is_io())
    );
    assert_eq!(jobs.counts().await, [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_read_timeout_shorter_than_the_poll_fails_it() {
    let mut jobs = standard().await;
    let timeouts = TimeoutConfig::builder().read_timeout(Duration::from_secs(5)).build();
    jobs.client =
        Client::from_conf(jobs.sqs.config().to_builder().timeout_config(timeouts).build());
    jobs.poll().wait_time_seconds(4).send().await.unwrap();
    let outcome = jobs.poll().wait_time_seconds(20).send().await;
    assert!(matches!(outcome, Err(SdkError::DispatchFailure(it)) if it.is_timeout()));
}

#[tokio::test(start_paused = true)]
async fn only_an_attempt_id_recovers_a_lost_receive() {
    for (attempt_id, recovered) in [(None, 0), (Some("once".into()), 1)] {
        let jobs = fifo().await;
        jobs.send(&["m"]).await;
        jobs.sqs.lose_next_reply(Action::ReceiveMessage);
        let poll = jobs.poll().set_receive_request_attempt_id(attempt_id);
        assert_eq!(messages(poll).await.len(), recovered);
    }
}

#[tokio::test(start_paused = true)]
async fn fifo_throttling_counts_a_batch_as_one_call() {
    let jobs = without_retries(fifo().await);
    jobs.sqs.set_faults(Faults::none().fifo_throttling(true)).unwrap();
    let batch = || jobs.batch(["a", "b"].map(|id| entry(id, id).message_group_id("g"))).send();
    for _ in 0..300 {
        batch().await.unwrap();
    }
    let outcome = batch().await;
    assert!(outcome.as_ref().unwrap_err().as_service_error().unwrap().is_request_throttled());
    refused(outcome).shaped(403, "RequestThrottled");
    pass(1).await;
    batch().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_high_throughput_queue_is_throttled_by_group() {
    let mode =
        [("DeduplicationScope", "messageGroup"), ("FifoThroughputLimit", "perMessageGroupId")];
    let jobs = without_retries(Queue::new(&Sqs::new(), "jobs.fifo", &mode).await);
    jobs.sqs.set_faults(Faults::none().fifo_throttling(true)).unwrap();
    for _ in 0..300 {
        jobs.batch(["x", "y"].map(|id| entry(id, id).message_group_id("a"))).send().await.unwrap();
        jobs.send(&["b"]).await;
        jobs.bodies().await;
    }
    jobs.send(&["c"]).await;
    assert_eq!(jobs.bodies().await, ["c"]);
    refused(jobs.message("a").send().await).has("RequestThrottled");
    pass(1).await;
    jobs.send(&["a"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_poll_can_swallow_a_message() {
    let sqs = Sqs::builder().faults(Faults::seeded(1).swallowed_polls(1.0)).build().unwrap();
    let jobs = Queue::new(&sqs, "jobs", &[]).await;
    let poll = jobs.poll().wait_time_seconds(20).send();
    tokio::time::timeout(Duration::from_secs(1), poll).await.unwrap_err();
    jobs.send(&["m"]).await;
    assert!(jobs.bodies().await.is_empty());
    pass(30).await;
    assert_eq!(system(&jobs.take().await, "ApproximateReceiveCount"), Some("2"));
}

/// Sends 60 messages under the usual faults, and returns their bodies in delivery order.
async fn history(name: &str, seed: u64) -> (Vec<String>, Vec<String>) {
    let sqs = Sqs::builder().faults(Faults::usual(seed)).build().unwrap();
    let jobs = Queue::new(&sqs, name, &[]).await;
    let sent: Vec<_> = (0..60).map(|number| format!("a{number:02}")).collect();
    jobs.send(&Vec::from_iter(sent.iter().map(String::as_str))).await;
    let mut delivered = Vec::new();
    while !jobs.native().peek(1).is_empty() {
        for message in jobs.receive(10).await {
            jobs.delete(&message).await.unwrap();
            delivered.extend(message.body);
        }
        pass(1).await;
    }
    (sent, delivered)
}

#[tokio::test(start_paused = true)]
async fn seeded_faults_are_repeatable_and_keep_fifo_guarantees() {
    let (sent, mut delivered) = history("jobs", 7).await;
    assert_ne!(delivered, sent);
    assert_eq!(history("jobs", 7).await.1, delivered);
    delivered.sort();
    delivered.dedup();
    assert_eq!(delivered, sent);
    assert_eq!(history("jobs.fifo", 7).await.1, sent);
}
