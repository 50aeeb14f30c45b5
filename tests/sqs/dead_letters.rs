use crate::support::*;

#[tokio::test]
async fn a_redrive_policy_accepts_a_string_or_number_count_and_is_minified() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    for (target, count) in [(&failed.arn, "3"), (&failed.arn, "\"3\""), (&jobs.arn, "3")] {
        let policy =
            format!(r#" {{ "maxReceiveCount" : {count}, "deadLetterTargetArn": "{target}" }}"#);
        jobs.set(&[("RedrivePolicy", &policy)]).await.unwrap();
        let expected = format!(r#"{{"deadLetterTargetArn":"{target}","maxReceiveCount":3}}"#);
        assert_eq!(jobs.get("RedrivePolicy").await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_bad_redrive_policy_is_refused_with_its_reason() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    let other_kind = Queue::new(&jobs.sqs, "failed.fifo", &[]).await;
    let to = |arn: &str| json!({"deadLetterTargetArn": arn, "maxReceiveCount": 1}).to_string();
    let range = |count| {
        format!(
            "Invalid value for maxReceiveCount: {count}, valid values are from 1 to 1000 both inclusive."
        )
    };
    let lacks = |key| format!("Redrive policy does not contain mandatory attribute: {key}.");
    for (policy, reason) in [
        (redrive_policy(&failed, 0), &*range(0)),
        (redrive_policy(&failed, 1001), &range(1001)),
        (json!({"maxReceiveCount": 1}).to_string(), &lacks("deadLetterTargetArn")),
        (json!({"deadLetterTargetArn": failed.arn}).to_string(), &lacks("maxReceiveCount")),
        (to("failed"), "Invalid value for deadLetterTargetArn."),
        (to(&jobs.sqs.queue_arn("absent")), "Dead letter target does not exist."),
        (to(&failed.arn.replace("us-east-1", "eu-west-1")), "Dead letter target does not exist."),
        (to(&other_kind.arn), "Dead-letter queue must be same type of queue as the source.."),
        ("{".into(), "Redrive policy is not a valid JSON map."),
    ] {
        refused(jobs.set(&[("RedrivePolicy", &policy)]).await).blames(
            "RedrivePolicy",
            policy,
            reason,
        );
    }
}

#[tokio::test]
async fn a_redrive_allow_policy_restricts_only_new_sources() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    let allow =
        async |policy: Value| failed.set(&[("RedriveAllowPolicy", &policy.to_string())]).await;
    let policy = redrive_policy(&failed, 2);
    let join = |name| create(&jobs.sqs, name, &[("RedrivePolicy", &policy)]).send();

    allow(json!({"redrivePermission": "denyAll"})).await.unwrap();
    refused(join("new").await).blames(
        "RedrivePolicy",
        format!("RedrivePolicy(maxReceiveCount=2, deadLetterTargetArn={})", failed.arn),
        "The value for the dead-letter queue's RedriveAllowPolicy attribute prevents you from \
         completing this request.",
    );
    jobs.send(&["m"]).await;
    jobs.fail_all().await;
    assert_eq!(failed.bodies().await, ["m"]);

    let arn = jobs.sqs.queue_arn("new");
    allow(json!({"redrivePermission": "byQueue", "sourceQueueArns": [arn]})).await.unwrap();
    join("new").await.unwrap();
    refused(join("other").await).has(INVALID);

    for bad in [
        json!({"redrivePermission": "some"}),
        json!({"redrivePermission": "byQueue"}),
        json!({"redrivePermission": "byQueue", "sourceQueueArns": ["new"]}),
        json!({"redrivePermission": "byQueue", "sourceQueueArns": vec![&arn; 11]}),
        json!({"redrivePermission": "allowAll", "sourceQueueArns": [arn]}),
    ] {
        refused(allow(bad).await).has(INVALID);
    }
}

#[tokio::test(start_paused = true)]
async fn exceeding_max_receives_moves_a_message_with_its_history() {
    for suffix in ["", ".fifo"] {
        let (jobs, failed) = with_dead_letters(suffix, 2).await;
        let message = jobs.message("a1").message_group_id("a");
        let message = message.message_system_attributes("AWSTraceHeader".into(), trace(TRACE));
        message.message_attributes("k", typed("String", "v")).send().await.unwrap();
        jobs.send(&["a2"]).await;
        let original = jobs.take().await;
        pass(30).await;
        jobs.take().await;
        pass(30).await;
        assert_eq!(failed.counts().await, [0; 3]);
        assert_eq!(jobs.take().await.body(), Some("a2"));

        let letter = failed.take().await;
        assert_eq!(letter.message_id, original.message_id);
        assert_eq!(letter.message_attributes, original.message_attributes);
        for kept in ["SentTimestamp", "ApproximateFirstReceiveTimestamp", "MessageGroupId"] {
            assert_eq!(system(&letter, kept).unwrap(), system(&original, kept).unwrap());
        }
        assert_eq!(system(&letter, "AWSTraceHeader"), Some(TRACE));
        assert_eq!(system(&letter, "ApproximateReceiveCount"), Some("3"));
        assert_eq!(system(&letter, "DeadLetterQueueSourceArn"), Some(&*jobs.arn));
        if !suffix.is_empty() {
            assert_eq!(system(&letter, "MessageDeduplicationId"), letter.message_id());
            assert_ne!(system(&letter, "SequenceNumber"), system(&original, "SequenceNumber"));
            let again = failed.message("b").set_message_deduplication_id(letter.message_id);
            again.send().await.unwrap();
            assert_eq!(failed.counts().await, [0, 1, 0]);
        }
    }
}

#[tokio::test]
async fn a_source_outlives_its_dead_letter_queue() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    failed.remove().await;
    jobs.set(&[("VisibilityTimeout", "0")]).await.unwrap();
    assert_eq!(jobs.get("RedrivePolicy").await.unwrap(), redrive_policy(&failed, 1));
    jobs.send(&["m"]).await;
    for _ in 0..3 {
        assert_eq!(jobs.bodies().await, ["m"]);
    }
}

#[tokio::test]
async fn sources_are_listed_in_pages() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    let other =
        Queue::new(&jobs.sqs, "other", &[("RedrivePolicy", &redrive_policy(&failed, 5))]).await;
    let sources =
        |queue: &Queue| jobs.client.list_dead_letter_source_queues().queue_url(&queue.url);
    let first = sources(&failed).max_results(1).send().await.unwrap();
    assert_eq!(first.queue_urls, [&*jobs.url]);
    let second =
        sources(&failed).max_results(1).set_next_token(first.next_token).send().await.unwrap();
    assert_eq!((second.queue_urls, second.next_token), (vec![other.url], None));
    assert!(sources(&jobs).send().await.unwrap().queue_urls.is_empty());
}

#[tokio::test]
async fn the_list_of_sources_follows_each_change() {
    let (jobs, failed) = with_dead_letters("", 1).await;
    let sources = async || {
        let call = jobs.client.list_dead_letter_source_queues().queue_url(&failed.url);
        call.send().await.unwrap().queue_urls
    };
    let policy = redrive_policy(&failed, 2);
    jobs.set(&[("RedrivePolicy", &policy)]).await.unwrap();
    assert_eq!(sources().await, [&*jobs.url]);
    jobs.set(&[("RedrivePolicy", "")]).await.unwrap();
    assert!(sources().await.is_empty());

    jobs.set(&[("RedrivePolicy", &policy)]).await.unwrap();
    let (broker, deleted) = (jobs.sqs.broker(), jobs.native());
    jobs.remove().await;
    let successor = broker.queue(deleted.name()).build().unwrap();
    assert!(sources().await.is_empty());

    jobs.set(&[("RedrivePolicy", &policy)]).await.unwrap();
    drop((deleted, successor));
    assert_eq!(sources().await, [&*jobs.url]);
}
