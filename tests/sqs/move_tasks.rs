use crate::support::*;
use aws_sdk_sqs::operation::start_message_move_task::builders::StartMessageMoveTaskFluentBuilder;
use aws_sdk_sqs::types::ListMessageMoveTasksResultEntry as Task;
use base64::prelude::*;

/// Creates a queue and its dead-letter queue, with `count` messages already dead-lettered.
async fn dead_letters(suffix: &str, count: usize) -> (Queue, Queue) {
    let (jobs, failed) = with_dead_letters(suffix, 1).await;
    for number in 0..count {
        jobs.send(&[&format!("a{number}")]).await;
    }
    jobs.fail_all().await;
    (jobs, failed)
}

fn start(source: &Queue) -> StartMessageMoveTaskFluentBuilder {
    source.client.start_message_move_task().source_arn(&source.arn)
}

async fn start_at(source: &Queue, rate: i32) -> String {
    start(source).max_number_of_messages_per_second(rate).send().await.unwrap().task_handle.unwrap()
}

async fn latest(source: &Queue) -> Task {
    let call = source.client.list_message_move_tasks().source_arn(&source.arn);
    let [task] = call.send().await.unwrap().results.unwrap().try_into().unwrap();
    task
}

async fn assert_progress(source: &Queue, status: &str, moved: i64) {
    let task = latest(source).await;
    assert_eq!(
        (task.status().unwrap(), task.approximate_number_of_messages_moved),
        (status, moved)
    );
}

#[tokio::test(start_paused = true)]
async fn messages_return_to_their_own_sources_as_new_ones() {
    let (jobs, failed) = dead_letters("", 1).await;
    let other =
        Queue::new(&jobs.sqs, "other", &[("RedrivePolicy", &redrive_policy(&failed, 1))]).await;
    let sent = other
        .message("b")
        .message_group_id("tenant")
        .message_attributes("k", typed("String", "v"))
        .send()
        .await
        .unwrap();
    other.fail_all().await;
    let sent_at = failed.native().peek(2)[1].sent_at();
    pass(5).await;
    start(&failed).send().await.unwrap();

    assert_eq!(jobs.bodies().await, ["a0"]);
    assert_eq!(other.native().peek(1)[0].sent_at(), sent_at + Duration::from_secs(5));
    let moved = other.take().await;
    assert_ne!(moved.message_id, sent.message_id);
    assert_eq!(moved.md5_of_message_attributes, sent.md5_of_message_attributes);
    assert_eq!(system(&moved, "ApproximateReceiveCount"), Some("1"));
    assert_eq!(system(&moved, "MessageGroupId"), Some("tenant"));
    assert_eq!(system(&moved, "DeadLetterQueueSourceArn"), None);

    let (_, mut listed) =
        raw(&jobs.sqs, "ListMessageMoveTasks", json!({"SourceArn": failed.arn})).await;
    assert!(listed["Results"][0]["StartedTimestamp"].take().as_u64().unwrap() > 1_000_000_000_000);
    let expected = json!({
        "Status": "COMPLETED", "SourceArn": failed.arn, "StartedTimestamp": null,
        "ApproximateNumberOfMessagesMoved": 2, "ApproximateNumberOfMessagesToMove": 2,
    });
    assert_eq!(listed["Results"][0], expected);
}

#[tokio::test(start_paused = true)]
async fn a_task_runs_at_its_rate_between_calls() {
    let (jobs, failed) = dead_letters("", 6).await;
    let elsewhere = Queue::new(&jobs.sqs, "elsewhere", &[]).await;
    let call = start(&failed).destination_arn(&elsewhere.arn).max_number_of_messages_per_second(2);
    let handle = call.send().await.unwrap().task_handle.unwrap();
    let decoded: Value = serde_json::from_slice(&BASE64_STANDARD.decode(&handle).unwrap()).unwrap();
    assert_eq!(decoded["sourceArn"], failed.arn);
    assert_eq!(decoded["taskId"].as_str().unwrap().len(), 36);

    pass(2).await;
    assert_progress(&failed, "RUNNING", 4).await;
    let task = latest(&failed).await;
    assert_eq!(
        (task.task_handle(), task.destination_arn()),
        (Some(&*handle), Some(&*elsewhere.arn))
    );
    assert_eq!(task.max_number_of_messages_per_second, Some(2));
    assert_eq!(task.approximate_number_of_messages_to_move, Some(6));

    pass(2).await;
    assert_eq!(elsewhere.native().stats().visible, 6);
    assert_eq!(elsewhere.bodies().await, ["a0", "a1", "a2", "a3", "a4", "a5"]);
    assert_progress(&failed, "COMPLETED", 6).await;
}

#[tokio::test]
async fn a_manual_clock_paces_a_task() {
    let clock = inqueue::ManualClock::new();
    let sqs = Sqs::with_broker(inqueue::Broker::builder().clock(&clock).build());
    let failed = Queue::new(&sqs, "failed", &[]).await;
    let jobs = Queue::new(&sqs, "jobs", &[("RedrivePolicy", &redrive_policy(&failed, 1))]).await;
    failed.send(&["a", "b", "c"]).await;
    let call = start(&failed).destination_arn(&jobs.arn).max_number_of_messages_per_second(1);
    call.send().await.unwrap();
    clock.advance(Duration::from_secs(2));
    assert_eq!(jobs.bodies().await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_task_leaves_the_rest() {
    let (jobs, failed) = dead_letters("", 5).await;
    let handle = start_at(&failed, 1).await;
    pass(2).await;
    let cancel = || jobs.client.cancel_message_move_task().task_handle(&handle).send();
    assert_eq!(cancel().await.unwrap().approximate_number_of_messages_moved, 2);
    assert_progress(&failed, "CANCELLING", 2).await;
    pass(10).await;
    assert_progress(&failed, "CANCELLED", 2).await;
    assert_eq!((jobs.counts().await[0], failed.counts().await[0]), (2, 3));
    refused(cancel().await).is(INVALID, "Only active tasks can be cancelled.");

    start(&failed).send().await.unwrap();
    let list = jobs.client.list_message_move_tasks().source_arn(&failed.arn).max_results(10);
    let tasks = list.send().await.unwrap().results.unwrap();
    assert_eq!(Vec::from_iter(tasks.iter().flat_map(Task::status)), ["COMPLETED", "CANCELLED"]);
}

#[tokio::test(start_paused = true)]
async fn a_fifo_task_waits_for_a_locked_group() {
    let (jobs, failed) = dead_letters(".fifo", 2).await;
    let held = failed.take().await;
    start(&failed).send().await.unwrap();
    pass(29).await;
    assert_progress(&failed, "RUNNING", 0).await;
    pass(2).await;
    assert_progress(&failed, "COMPLETED", 2).await;
    let moved = jobs.receive(10).await;
    assert_eq!(bodies(&moved), ["a0", "a1"]);
    assert_eq!(system(&moved[0], "MessageDeduplicationId"), held.message_id());
}

#[tokio::test(start_paused = true)]
async fn a_task_ends_though_its_messages_keep_coming_back() {
    let (jobs, failed) = dead_letters("", 2).await;
    start_at(&failed, 1).await;
    for _ in 0..5 {
        pass(1).await;
        jobs.fail_all().await;
    }
    assert_progress(&failed, "COMPLETED", 2).await;
    assert_eq!(failed.counts().await, [2, 0, 0]);
}

#[tokio::test]
async fn a_fifo_message_whose_id_the_destination_has_seen_is_dropped() {
    let (jobs, failed) = dead_letters(".fifo", 1).await;
    let id = failed.native().peek(1)[0].id().to_string();
    jobs.message("b").message_deduplication_id(id).send().await.unwrap();
    start(&failed).send().await.unwrap();
    assert_eq!((jobs.bodies().await, failed.counts().await), (vec!["b".into()], [0; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_task_fails_when_a_message_has_no_destination() {
    let (jobs, failed) = dead_letters("", 3).await;
    start_at(&failed, 1).await;
    pass(1).await;
    jobs.remove().await;
    pass(1).await;
    assert_progress(&failed, "FAILED", 1).await;
    assert_eq!(latest(&failed).await.failure_reason(), Some(NO_QUEUE));
    assert_eq!(failed.counts().await, [2, 0, 0]);

    let (_jobs, failed) = dead_letters("", 0).await;
    failed.send(&["sent straight here"]).await;
    start(&failed).send().await.unwrap();
    assert_eq!(latest(&failed).await.failure_reason(), Some("CouldNotDetermineMessageSource"));
    assert_eq!(failed.counts().await, [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn bad_starts_and_cancellations_are_refused() {
    let (jobs, failed) = dead_letters("", 2).await;
    let absent = jobs.sqs.queue_arn("absent");
    let not_found = "ResourceNotFoundException";
    let lacks =
        |name| format!("The resource that you specified for the {name} parameter doesn't exist.");
    refused(start(&jobs).send().await)
        .is(INVALID, "Source queue must be configured as a Dead Letter Queue.");
    refused(start(&jobs).source_arn(&absent).send().await)
        .is(not_found, &lacks("SourceArn"))
        .shaped(404, not_found);
    refused(start(&failed).destination_arn(&absent).send().await)
        .is(not_found, &lacks("DestinationArn"));
    let other_kind = Queue::new(&jobs.sqs, "other.fifo", &[]).await;
    refused(start(&failed).destination_arn(other_kind.arn).send().await).has(INVALID);
    for rate in [0, 501] {
        refused(start(&failed).max_number_of_messages_per_second(rate).send().await).is(
            INVALID,
            "Value for parameter MaxNumberOfMessagesPerSecond is invalid. Reason: You must enter a \
             number that's between 1 and 500.",
        );
    }
    start_at(&failed, 1).await;
    refused(start(&failed).send().await).is(
        INVALID,
        "There is already a task running. Only one active task is allowed for a source queue arn \
         at a given time.",
    );

    let cancel = |handle: String| jobs.client.cancel_message_move_task().task_handle(handle).send();
    let of =
        |arn: &str| BASE64_STANDARD.encode(json!({"taskId": "0", "sourceArn": arn}).to_string());
    refused(cancel("garbage".into()).await)
        .is(INVALID, "Value for parameter TaskHandle is invalid.");
    refused(cancel(of(&absent)).await).is(not_found, &lacks("SourceArn"));
    refused(cancel(of(&failed.arn)).await).is(not_found, "Task does not exist.");
}
