use crate::support::*;

#[tokio::test]
async fn a_malformed_batch_fails_as_a_whole() {
    let jobs = standard().await;
    let check = async |ids: &[&str], shape: &str, text: &str| {
        refused(jobs.batch(ids.iter().map(|id| entry(id, "m"))).send().await)
            .is(&format!("AWS.SimpleQueueService.{shape}"), text)
            .shaped(400, shape);
    };
    let text = "There should be at least one SendMessageBatchRequestEntry in the request.";
    check(&[], "EmptyBatchRequest", text).await;
    let text = "Maximum number of entries per request are 10. You have sent 12.";
    check(&["a"; 12], "TooManyEntriesInBatchRequest", text).await;
    check(&["a", "b", "b", "a"], "BatchEntryIdsNotDistinct", "Id b repeated.").await;
    for id in ["", "a.b", &"x".repeat(81)] {
        let text = "A batch entry id can only contain alphanumeric characters, hyphens and \
                    underscores. It can be at most 80 letters long.";
        check(&["a", id], "InvalidBatchEntryId", text).await;
    }
    assert_eq!(jobs.counts().await, [0; 3]);

    for action in ["DeleteMessageBatch", "ChangeMessageVisibilityBatch"] {
        let text = format!("There should be at least one {action}RequestEntry in the request.");
        assert_eq!(raw(&jobs.sqs, action, json!({"QueueUrl": "jobs"})).await.1["message"], text);
    }
}

#[tokio::test]
async fn a_batch_is_limited_to_one_mebibyte_in_total() {
    let jobs = standard().await;
    let half = "x".repeat(MIB / 2);
    let halves = || [entry("a", &half), entry("b", &half)];
    assert_eq!(jobs.batch(halves()).send().await.unwrap().successful.len(), 2);
    refused(jobs.batch(halves().into_iter().chain([entry("c", "x")])).send().await)
        .is(
            "AWS.SimpleQueueService.BatchRequestTooLong",
            "Batch requests cannot be longer than 1048576 bytes. You have sent 1048577 bytes.",
        )
        .shaped(400, "BatchRequestTooLong");
}

#[tokio::test]
async fn a_bad_entry_fails_alone() {
    let jobs = Queue::new(&Sqs::new(), "jobs", &[("MaximumMessageSize", "1024")]).await;
    let entries = [
        entry("large", &"x".repeat(1025)),
        entry("first", "message"),
        entry("binary", "\u{1}"),
        entry("attribute", "m").message_attributes("k", typed("Number", "ten")),
        entry("delay", "m").delay_seconds(901),
        entry("second", "last"),
    ];
    let output = jobs.batch(entries).send().await.unwrap();
    assert_eq!(Vec::from_iter(output.successful.iter().map(|it| it.id())), ["first", "second"]);
    assert_eq!(output.successful[0].md5_of_message_body, "78e731027d8fd50ed642340b7c9a63b3");
    let failed: Vec<_> = output.failed.iter().map(|it| (it.id(), it.code())).collect();
    let contents = "InvalidMessageContents";
    let expected =
        [("large", INVALID), ("binary", contents), ("attribute", INVALID), ("delay", INVALID)];
    assert_eq!(failed, expected);
    assert!(output.failed.iter().all(|failure| failure.sender_fault));
    assert_eq!(
        output.failed[0].message().unwrap(),
        "One or more parameters cannot be validated. Reason: Message must be shorter than 1024 bytes."
    );
    assert_eq!(jobs.bodies().await, ["message", "last"]);

    let output = jobs.batch([entry("only", "\u{1}")]).send().await.unwrap();
    assert_eq!((output.successful.len(), output.failed.len()), (0, 1));
}

#[tokio::test]
async fn an_entry_that_breaks_a_fifo_rule_fails_the_whole_batch() {
    let jobs = fifo().await;
    jobs.set(&[("ContentBasedDeduplication", "false")]).await.unwrap();
    let good = |id| entry(id, id).message_group_id("g").message_deduplication_id(id);
    let with = async |bad| refused(jobs.batch([good("a"), bad]).send().await);
    with(good("b").set_message_group_id(None))
        .await
        .is(INVALID, "The request must contain the parameter MessageGroupId.");
    with(good("b").set_message_deduplication_id(None)).await.has(INVALID);
    with(good("b").delay_seconds(1)).await.has(INVALID);
    assert_eq!(jobs.counts().await, [0; 3]);

    let output = jobs.batch([good("a"), good("b"), good("a").id("again")]).send().await.unwrap();
    assert_eq!(output.successful[2].message_id, output.successful[0].message_id);
    assert_eq!(jobs.bodies().await, ["a", "b"]);
}
