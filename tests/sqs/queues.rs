use crate::support::*;

#[tokio::test]
async fn a_queue_has_a_url_that_cannot_reach_aws_and_an_arn() {
    let jobs = standard().await;
    assert_eq!(jobs.url, "http://sqs.us-east-1.inqueue.invalid/123456789012/jobs");
    assert_eq!(jobs.url, jobs.sqs.queue_url("jobs"));
    assert_eq!(jobs.get("QueueArn").await.unwrap(), "arn:aws:sqs:us-east-1:123456789012:jobs");

    let sqs = Sqs::builder().account("000000000001").region("eu-west-1").build().unwrap();
    let other = Queue::new(&sqs, "jobs", &[]).await;
    assert_eq!(other.url, "http://sqs.eu-west-1.inqueue.invalid/000000000001/jobs");
    assert_eq!(other.client.config().region().unwrap().as_ref(), "eu-west-1");
    assert!(Sqs::builder().account("123").build().is_err());
    assert!(Sqs::builder().region("amazonaws.com/").build().is_err());
}

#[tokio::test]
async fn names_follow_the_rule_of_their_kind() {
    let sqs = Sqs::new();
    for name in ["", "a b", "a.b", "é", "jobs.fifo", &"a".repeat(81)] {
        refused(create(&sqs, name, &[]).send().await).is(
            INVALID,
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length",
        );
    }
    for name in ["jobs", ".fifo", &format!("{}.fifo", "a".repeat(76))] {
        refused(create(&sqs, name, &[("FifoQueue", "true")]).send().await).is(
            INVALID,
            "The name of a FIFO queue can only include alphanumeric characters, hyphens, or \
             underscores, must end with .fifo suffix and be 1 to 80 in length.",
        );
    }
    for name in ["jobs", "Jobs", &"a".repeat(80), &format!("{}.fifo", "a".repeat(75))] {
        Queue::new(&sqs, name, &[]).await;
    }
    assert_eq!(sqs.broker().list("").len(), 4);
}

#[tokio::test]
async fn a_queue_is_found_by_the_last_segment_of_its_url() {
    let jobs = standard().await;
    for url in ["jobs", "http://elsewhere.invalid/1/jobs", "/jobs/"] {
        jobs.message("m").queue_url(url).send().await.unwrap();
    }
    assert_eq!(jobs.counts().await, [3, 0, 0]);
    for url in [Some("http://elsewhere.invalid/1/other"), Some("%% ::"), Some(""), None] {
        let outcome = jobs.message("m").set_queue_url(url.map(Into::into)).send().await;
        assert!(
            outcome.as_ref().unwrap_err().as_service_error().unwrap().is_queue_does_not_exist()
        );
        refused(outcome)
            .is(NO_QUEUE, "The specified queue does not exist.")
            .shaped(400, "QueueDoesNotExist");
    }
}

#[tokio::test]
async fn a_url_is_looked_up_by_name_and_owner() {
    let jobs = standard().await;
    let find = |name: &str, owner: &str| {
        jobs.client.get_queue_url().queue_name(name).queue_owner_aws_account_id(owner).send()
    };
    assert_eq!(find("jobs", "123456789012").await.unwrap().queue_url.unwrap(), jobs.url);
    refused(find("Jobs", "123456789012").await).has(NO_QUEUE);
    refused(find("jobs", "000000000000").await).has(NO_QUEUE);
}

#[tokio::test]
async fn creating_again_compares_the_named_attributes_with_their_current_values() {
    let sqs = Sqs::new();
    let jobs = Queue::new(&sqs, "jobs", &[("DelaySeconds", "5")]).await;
    assert_eq!(Queue::new(&sqs, "jobs", &[]).await.url, jobs.url);
    Queue::new(&sqs, "jobs", &[("VisibilityTimeout", "30"), ("SqsManagedSseEnabled", "True")])
        .await;

    jobs.set(&[("DelaySeconds", "6")]).await.unwrap();
    create(&sqs, "jobs", &[("DelaySeconds", "6")]).tags("new", "tag").send().await.unwrap();
    let outcome = create(&sqs, "jobs", &[("DelaySeconds", "5")]).send().await;
    assert!(outcome.as_ref().unwrap_err().as_service_error().unwrap().is_queue_name_exists());
    let text = "A queue already exists with the same name and a different value for attribute \
                DelaySeconds";
    refused(outcome).is("QueueAlreadyExists", text).shaped(400, "QueueNameExists");
    assert_eq!(raw(&sqs, "ListQueueTags", json!({"QueueUrl": "jobs"})).await.1, json!({}));
}

#[tokio::test]
async fn creating_again_is_not_checked_against_attributes_that_it_does_not_name() {
    let sqs = Sqs::new();
    let current = [
        ("KmsMasterKeyId", "key"),
        ("DeduplicationScope", "messageGroup"),
        ("FifoThroughputLimit", "perMessageGroupId"),
    ];
    Queue::new(&sqs, "jobs.fifo", &current).await;
    for differing in [("SqsManagedSseEnabled", "true"), ("DeduplicationScope", "queue")] {
        let outcome = create(&sqs, "jobs.fifo", &[("FifoQueue", "true"), differing]).send().await;
        assert!(refused(outcome).has("QueueAlreadyExists").message.ends_with(differing.0));
    }
}

#[tokio::test]
async fn a_refused_creation_leaves_no_queue() {
    let sqs = Sqs::new();
    refused(create(&sqs, "jobs", &[("DelaySeconds", "901")]).send().await);
    refused(create(&sqs, "jobs", &[]).tags("aws:key", "").send().await);
    assert!(sqs.broker().list("").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_deleted_name_is_free_after_a_minute_and_keeps_nothing() {
    let jobs = standard().await;
    jobs.set(&[("KmsMasterKeyId", "key")]).await.unwrap();
    jobs.send(&["m"]).await;
    jobs.remove().await;
    refused(jobs.client.delete_queue().queue_url(&jobs.url).send().await).has(NO_QUEUE);

    pass(59).await;
    let text = "You must wait 60 seconds after deleting a queue before you can create another \
                with the same name.";
    refused(create(&jobs.sqs, "jobs", &[]).send().await)
        .is("AWS.SimpleQueueService.QueueDeletedRecently", text)
        .shaped(400, "QueueDeletedRecently");
    pass(1).await;
    let jobs = Queue::new(&jobs.sqs, "jobs", &[]).await;
    assert_eq!((jobs.counts().await, jobs.get("KmsMasterKeyId").await), ([0; 3], None));
}

#[tokio::test(start_paused = true)]
async fn a_purge_removes_messages_of_every_state_once_a_minute() {
    let jobs = standard().await;
    jobs.send(&["held", "visible"]).await;
    jobs.message("delayed").delay_seconds(9).send().await.unwrap();
    jobs.take().await;
    assert_eq!(jobs.counts().await, [1, 1, 1]);
    jobs.purge().await;
    assert_eq!(jobs.counts().await, [0; 3]);

    jobs.send(&["later"]).await;
    pass(59).await;
    refused(jobs.client.purge_queue().queue_url(&jobs.url).send().await)
        .is(
            "AWS.SimpleQueueService.PurgeQueueInProgress",
            "Only one PurgeQueue operation on jobs is allowed every 60 seconds.",
        )
        .shaped(403, "PurgeQueueInProgress");
    assert_eq!(jobs.counts().await, [1, 0, 0]);
    pass(1).await;
    jobs.purge().await;
}

#[tokio::test]
async fn disabling_quotas_removes_the_60_second_waits() {
    let sqs = Sqs::builder().quotas(false).build().unwrap();
    let jobs = Queue::new(&sqs, "jobs.fifo", &[]).await;
    jobs.purge().await;
    jobs.purge().await;
    jobs.remove().await;
    let jobs = Queue::new(&sqs, "jobs.fifo", &[]).await;
    jobs.set(&[("DeduplicationScope", "messageGroup")]).await.unwrap();
    assert_eq!(jobs.native().config().dedup_scope, inqueue::DedupScope::Group);
}

#[tokio::test]
async fn queues_are_listed_by_prefix_and_in_pages() {
    let sqs = Sqs::new();
    for number in 0..1001 {
        sqs.broker().queue(format!("q{number:04}")).build().unwrap();
    }
    let list = || sqs.client().list_queues();
    let all = list().send().await.unwrap();
    assert_eq!((all.queue_urls().len(), all.next_token()), (1000, None));
    assert!(list().queue_name_prefix("Q").send().await.unwrap().queue_urls.is_none());

    let pages = list().queue_name_prefix("q000").into_paginator().page_size(5).send();
    let pages = pages.try_collect().await.unwrap();
    assert_eq!(pages.len(), 2);
    let urls: Vec<_> = pages.iter().flat_map(|page| page.queue_urls().to_vec()).collect();
    assert_eq!(urls, Vec::from_iter((0..10).map(|n| sqs.queue_url(format!("q000{n}")))));

    for call in [list().max_results(0), list().max_results(1001), list().next_token("nonsense")] {
        refused(call.send().await).has(INVALID);
    }
}

#[tokio::test]
async fn tags_merge_by_case_sensitive_key() {
    let sqs = Sqs::new();
    create(&sqs, "jobs", &[]).tags("a", "1").tags("b", "2").send().await.unwrap();
    let client = sqs.client();
    let tag = client.tag_queue().queue_url("jobs");
    tag.tags("a", "é 3").tags("A", "").send().await.unwrap();
    client.untag_queue().queue_url("jobs").tag_keys("b").tag_keys("unknown").send().await.unwrap();
    let tags = client.list_queue_tags().queue_url("jobs").send().await.unwrap().tags;
    assert_eq!(json!(tags), json!({"a": "é 3", "A": ""}));
}

#[tokio::test]
async fn malformed_and_surplus_tags_are_refused() {
    let jobs = standard().await;
    let tag = || jobs.client.tag_queue().queue_url(&jobs.url);
    let (long_key, long_value) = ("k".repeat(129), "v".repeat(257));
    for (key, value) in [("", ""), (&long_key, ""), ("k", &long_value), ("k!", ""), ("AWS:k", "")] {
        refused(tag().tags(key, value).send().await).has(INVALID);
    }
    (0..50).fold(tag(), |call, n| call.tags(n.to_string(), "")).send().await.unwrap();
    tag().tags("7", "changed").send().await.unwrap();
    refused(tag().tags("one more", "").send().await).has(INVALID);
}
