use crate::support::*;

const BAD_NAME: &str = "InvalidAttributeName";
const BAD_VALUE: &str = "InvalidAttributeValue";

#[tokio::test]
async fn a_new_queue_has_the_defaults_of_its_kind() {
    let mut expected = json!({
        "VisibilityTimeout": "30", "DelaySeconds": "0", "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600", "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "true", "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesNotVisible": "0", "ApproximateNumberOfMessagesDelayed": "0",
    });
    let lasting = async |queue: Queue| {
        let mut all = queue.attributes(&["All"]).await;
        for name in ["QueueArn", "CreatedTimestamp", "LastModifiedTimestamp"] {
            all.remove(name).unwrap();
        }
        json!(all)
    };
    assert_eq!(lasting(standard().await).await, expected);

    expected["FifoQueue"] = "true".into();
    expected["ContentBasedDeduplication"] = "true".into();
    expected["DeduplicationScope"] = "queue".into();
    expected["FifoThroughputLimit"] = "perQueue".into();
    assert_eq!(lasting(fifo().await).await, expected);
}

#[tokio::test]
async fn timestamps_are_whole_seconds_on_the_brokers_clock() {
    let start = std::time::UNIX_EPOCH + Duration::from_millis(1_700_000_000_900);
    let clock = inqueue::ManualClock::starting_at(start);
    let sqs = Sqs::with_broker(inqueue::Broker::builder().clock(&clock).build());
    let jobs = Queue::new(&sqs, "jobs", &[]).await;
    clock.advance(Duration::from_secs(5));
    assert_eq!(jobs.get("LastModifiedTimestamp").await.unwrap(), "1700000000");
    jobs.set(&[("DelaySeconds", "1")]).await.unwrap();
    assert_eq!(jobs.get("CreatedTimestamp").await.unwrap(), "1700000000");
    assert_eq!(jobs.get("LastModifiedTimestamp").await.unwrap(), "1700000005");
}

#[tokio::test]
async fn only_attributes_that_are_asked_for_and_set_are_returned() {
    let jobs = standard().await;
    assert!(jobs.attributes(&[]).await.is_empty());
    let some = jobs.attributes(&["DelaySeconds", "Policy", "RedrivePolicy"]).await;
    assert_eq!(json!(some), json!({"DelaySeconds": "0"}));
    let call = jobs.client.get_queue_attributes().queue_url(&jobs.url);
    refused(call.attribute_names("Colour".into()).send().await)
        .is(BAD_NAME, "Unknown Attribute Colour.")
        .shaped(400, BAD_NAME);
    refused(jobs.set(&[("QueueArn", "x")]).await).is(BAD_NAME, "Unknown Attribute QueueArn.");
}

#[tokio::test]
async fn numeric_attributes_are_range_checked() {
    let jobs = Queue::new(&Sqs::new(), "jobs", &[("KmsMasterKeyId", "key")]).await;
    for (name, min, max) in [
        ("VisibilityTimeout", 0, 43_200),
        ("DelaySeconds", 0, 900),
        ("MaximumMessageSize", 1024, 1_048_576),
        ("MessageRetentionPeriod", 60, 1_209_600),
        ("ReceiveMessageWaitTimeSeconds", 0, 20),
        ("KmsDataKeyReusePeriodSeconds", 60, 86_400),
    ] {
        for value in [min, max].map(|value| value.to_string()) {
            jobs.set(&[(name, &value)]).await.unwrap();
            assert_eq!(jobs.get(name).await, Some(value));
        }
        for value in [&(min - 1).to_string(), &(max + 1).to_string(), "", "1.5", "ten"] {
            refused(jobs.set(&[(name, value)]).await)
                .is(BAD_VALUE, &format!("Invalid value for the parameter {name}."))
                .shaped(400, BAD_VALUE);
        }
    }
}

#[tokio::test]
async fn a_failed_call_changes_nothing() {
    let jobs = standard().await;
    let before = jobs.attributes(&["All"]).await;
    let change = [("DelaySeconds", "1"), ("KmsMasterKeyId", "key"), ("VisibilityTimeout", "-1")];
    refused(jobs.set(&change).await);
    assert_eq!(jobs.attributes(&["All"]).await, before);
}

#[tokio::test]
async fn a_standard_queue_refuses_fifo_attributes() {
    let jobs = standard().await;
    for name in ["FifoQueue", "ContentBasedDeduplication"] {
        let text = format!("Unknown Attribute {name}.");
        refused(jobs.set(&[(name, "false")]).await).is(BAD_NAME, &text);
        refused(create(&jobs.sqs, "new", &[(name, "false")]).send().await).is(BAD_NAME, &text);
    }
    for (name, value) in [("DeduplicationScope", "queue"), ("FifoThroughputLimit", "perQueue")] {
        let text = format!("You can specify the {name} only when FifoQueue is set to true.");
        refused(jobs.set(&[(name, value)]).await).is(BAD_NAME, &text);
    }
}

#[tokio::test]
async fn a_fifo_queue_stays_one_and_its_booleans_ignore_case() {
    let jobs = fifo().await;
    jobs.set(&[("FifoQueue", "True"), ("ContentBasedDeduplication", "FALSE")]).await.unwrap();
    assert_eq!(jobs.get("ContentBasedDeduplication").await.unwrap(), "false");
    refused(jobs.set(&[("FifoQueue", "false")]).await).is(
        BAD_VALUE,
        "Invalid value for the parameter FifoQueue. Reason: Modifying queue type is not supported.",
    );
}

#[tokio::test]
async fn throughput_per_group_needs_deduplication_per_group() {
    let jobs = fifo().await;
    let per_group = [("FifoThroughputLimit", "perMessageGroupId")];
    refused(jobs.set(&per_group).await).has(BAD_VALUE);
    jobs.set(&[("DeduplicationScope", "messageGroup")]).await.unwrap();
    jobs.set(&per_group).await.unwrap();
    refused(jobs.set(&[("DeduplicationScope", "queue")]).await).has(BAD_VALUE);
}

#[tokio::test]
async fn an_empty_string_clears_an_attribute() {
    let (jobs, _) = with_dead_letters("", 3).await;
    let allow = ("RedriveAllowPolicy", r#"{ "redrivePermission": "denyAll" }"#);
    jobs.set(&[("Policy", r#"{"Statement":[]}"#), ("KmsMasterKeyId", "key"), allow]).await.unwrap();
    assert_eq!(jobs.get(allow.0).await.unwrap(), r#"{"redrivePermission":"denyAll"}"#);
    for name in ["Policy", "RedrivePolicy", "KmsMasterKeyId", "RedriveAllowPolicy"] {
        assert!(jobs.get(name).await.is_some());
        jobs.set(&[(name, "")]).await.unwrap();
        assert_eq!(jobs.get(name).await, None);
    }
    assert!(jobs.native().dead_letter_queue().is_none());
}

#[tokio::test]
async fn a_kms_key_replaces_managed_encryption() {
    let jobs = standard().await;
    let names = ["KmsMasterKeyId", "KmsDataKeyReusePeriodSeconds", "SqsManagedSseEnabled"];
    refused(jobs.set(&[(names[0], "key"), (names[2], "true")]).await).is(
        BAD_NAME,
        "You can use one type of server-side encryption (SSE) at one time. You can either enable \
         KMS SSE or SQS SSE.",
    );
    jobs.set(&[(names[0], "alias/none")]).await.unwrap();
    let expected = json!({names[0]: "alias/none", names[1]: "300", names[2]: "false"});
    assert_eq!(json!(jobs.attributes(&names).await), expected);
    jobs.set(&[(names[0], "")]).await.unwrap();
    assert_eq!(json!(jobs.attributes(&names).await), json!({names[2]: "false"}));
}
