//! Native handles and the protocol on the same queues.

use crate::support::*;

#[tokio::test]
async fn native_and_sqs_calls_share_queues_messages_and_receipts() {
    let sqs = Sqs::new();
    let failed = sqs.broker().queue("failed").build().unwrap();
    let native = sqs.broker().queue("jobs").dead_letter_queue(&failed, 2).build().unwrap();
    let sent = native.send(inqueue::Message::new("seeded").attribute("width", 640)).unwrap();

    let jobs = Queue::new(&sqs, "jobs", &[("MaximumMessageSize", "262144")]).await;
    assert!(jobs.get("RedrivePolicy").await.unwrap().contains(&sqs.queue_arn("failed")));
    let message = jobs.take().await;
    assert_eq!(message.message_id().unwrap(), sent.id().to_string());
    assert_eq!(message.message_attributes().unwrap()["width"], typed("Number", "640"));
    native.delete(handle(&message).parse::<inqueue::ReceiptHandle>().unwrap()).unwrap();

    jobs.send(&["reply"]).await;
    assert_eq!(native.peek(10).iter().map(|it| it.text().unwrap()).collect::<Vec<_>>(), ["reply"]);
}

#[tokio::test]
async fn services_share_what_they_store_only_if_they_share_a_broker() {
    let jobs = standard().await;
    jobs.set(&[("KmsMasterKeyId", "key")]).await.unwrap();
    let key_in = async |sqs| Queue::new(&sqs, "jobs", &[]).await.get("KmsMasterKeyId").await;
    assert_eq!(key_in(Sqs::with_broker(jobs.sqs.broker().clone())).await.unwrap(), "key");
    assert_eq!(key_in(Sqs::new()).await, None);

    jobs.sqs.broker().delete_queue("jobs").unwrap();
    assert_eq!(key_in(jobs.sqs).await, None);
}

#[tokio::test]
async fn a_binary_body_is_reported_and_blocks_nothing() {
    for (body, max, timeout) in [(&b"\xff"[..], 1, 30), (b"\x01", 10, 30), (b"\xff", 10, 0)] {
        let jobs = standard().await;
        let id = jobs.native().send_message(body.into()).unwrap().id();
        jobs.send(&["text"]).await;
        let poll = jobs.poll().max_number_of_messages(max).visibility_timeout(timeout);
        let error = refused(poll.send().await);
        assert!(error.has("InvalidMessageContents").message.contains(&id.to_string()));

        let next = jobs.take().await;
        assert_eq!(
            (next.body(), system(&next, "ApproximateReceiveCount")),
            (Some("text"), Some("1"))
        );
        assert_eq!(jobs.native().peek(1)[0].body(), body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_not_text_does_not_starve_a_consumer_that_backs_off() {
    for max in [1, 10] {
        let jobs = standard().await;
        jobs.native().send_message(b"\xff"[..].into()).unwrap();
        jobs.send(&["text"]).await;
        let poll = || jobs.poll().max_number_of_messages(max);
        refused(poll().send().await).has("InvalidMessageContents");

        pass(60).await;
        let received = messages(poll()).await;
        assert_eq!(bodies(&received), ["text"]);
        jobs.delete(&received[0]).await.unwrap();

        pass(60).await;
        refused(poll().send().await).has("InvalidMessageContents");
    }
}

#[tokio::test(start_paused = true)]
async fn only_its_own_group_waits_behind_a_body_that_is_not_text() {
    let jobs = fifo().await;
    jobs.send(&["a1"]).await;
    jobs.native().send_message(inqueue::Message::new(&b"\xff"[..]).group("a")).unwrap();
    jobs.send(&["a3", "b1"]).await;
    refused(jobs.poll().max_number_of_messages(10).send().await).has("InvalidMessageContents");

    pass(60).await;
    assert_eq!(jobs.bodies().await, ["a1", "b1"]);
}

#[tokio::test]
async fn a_full_or_closed_queue_returns_a_descriptive_error() {
    let jobs = standard().await;
    jobs.native().configure(|config| config.capacity = Some(1)).unwrap();
    jobs.send(&["m"]).await;
    assert!(refused(jobs.message("m").send().await).has("OverLimit").message.contains("capacity"));
    jobs.native().close();
    assert!(refused(jobs.message("m").send().await).message.contains("closed"));
}

#[tokio::test(start_paused = true)]
async fn a_natively_scripted_fault_is_a_server_error_that_the_sdk_retries() {
    let jobs = standard().await;
    jobs.native().fail_next(inqueue::QueueCall::Send);
    jobs.send(&["m"]).await;
    assert_eq!(jobs.sqs.usage().calls(inqueue::sqs::Action::SendMessage), 2);

    jobs.native().fail_next_entry(inqueue::QueueCall::Delete, 0);
    let failed = jobs.delete_batch(&[handle(&jobs.take().await)]).await;
    assert_eq!((failed[0].code(), failed[0].sender_fault), ("InternalError", false));
}

#[tokio::test]
async fn a_delay_that_the_protocol_set_beyond_the_retention_blocks_no_other_change() {
    let jobs = standard().await;
    jobs.set(&[("DelaySeconds", "120"), ("MessageRetentionPeriod", "60")]).await.unwrap();
    jobs.native().configure(|config| config.visibility_timeout = Duration::from_secs(5)).unwrap();
    assert_eq!(jobs.get("VisibilityTimeout").await.unwrap(), "5");

    let longer = jobs.native().configure(|config| config.delay = Duration::from_secs(180));
    assert!(longer.unwrap_err().to_string().contains("retention"));
}

#[cfg(feature = "lambda")]
#[tokio::test]
async fn a_lambda_event_has_the_account_and_region_of_the_service() {
    let broker = inqueue::Broker::builder().clock(inqueue::ManualClock::new()).build();
    let builder = Sqs::builder().broker(broker).account("111122223333").region("eu-west-1");
    let sqs = builder.build().unwrap();
    let jobs = Queue::new(&sqs, "jobs", &[]).await;
    jobs.send(&["m"]).await;
    let mut records = Vec::new();
    let handler = |event: aws_lambda_events::sqs::SqsEvent| {
        records.extend(event.records);
        async { Ok::<_, String>(()) }
    };
    inqueue::Worker::builder(jobs.native()).lambda().run_until_idle_async(handler).await.unwrap();
    assert_eq!(
        records[0].event_source_arn.as_deref(),
        Some("arn:aws:sqs:eu-west-1:111122223333:jobs")
    );
    assert_eq!(records[0].aws_region.as_deref(), Some("eu-west-1"));
}
