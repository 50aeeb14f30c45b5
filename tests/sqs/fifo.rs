use crate::support::*;

#[tokio::test]
async fn a_send_needs_a_group_and_a_deduplication_id() {
    let jobs = fifo().await;
    refused(jobs.message("m").set_message_group_id(None).send().await)
        .is("MissingParameter", "The request must contain the parameter MessageGroupId.");
    jobs.set(&[("ContentBasedDeduplication", "false")]).await.unwrap();
    refused(jobs.message("m").send().await).is(
        INVALID,
        "The queue should either have ContentBasedDeduplication enabled or \
         MessageDeduplicationId provided explicitly",
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_queue_may_delay() {
    let jobs = Queue::new(&Sqs::new(), "jobs.fifo", &[("DelaySeconds", "5")]).await;
    let reason = "The request include parameter that is not valid for this queue type.";
    refused(jobs.message("m").delay_seconds(2).send().await).blames("DelaySeconds", 2, reason);
    jobs.message("m").delay_seconds(0).send().await.unwrap();
    assert_eq!(jobs.counts().await, [0, 0, 1]);
    pass(5).await;
    assert_eq!(jobs.bodies().await, ["m"]);
}

#[tokio::test]
async fn a_group_is_locked_until_all_that_was_received_is_deleted() {
    let jobs = fifo().await;
    jobs.send(&["a1", "a2", "a3"]).await;
    for message in jobs.receive(2).await {
        assert!(jobs.bodies().await.is_empty());
        assert_eq!(jobs.counts().await[0], 1);
        jobs.delete(&message).await.unwrap();
    }
    assert_eq!(jobs.bodies().await, ["a3"]);
}

#[tokio::test(start_paused = true)]
async fn a_receive_stops_at_a_groups_first_hidden_message() {
    let all = ["a1", "a2", "a3"];
    for extended in 0..3 {
        let jobs = fifo().await;
        jobs.send(&all).await;
        jobs.hide(&jobs.receive(3).await[extended], 100).await.unwrap();
        pass(30).await;
        assert_eq!(jobs.bodies().await, all[..extended]);
    }
    let jobs = fifo().await;
    jobs.send(&all).await;
    jobs.hide(&jobs.receive(2).await[0], 0).await.unwrap();
    assert_eq!(jobs.bodies().await, ["a1"]);
}

#[tokio::test]
async fn a_batch_finishes_one_group_before_the_next() {
    let jobs = fifo().await;
    jobs.send(&["a1", "b1", "a2", "a3"]).await;
    assert_eq!(jobs.bodies().await, ["a1", "a2", "a3", "b1"]);
}

#[tokio::test]
async fn a_duplicate_with_another_body_leaves_the_originals_digest_as_it_is() {
    let jobs = fifo().await;
    let send = async |body| jobs.message(body).message_deduplication_id("d").send().await.unwrap();
    let (original, duplicate) = (send("first").await, send("second").await);
    assert_ne!(duplicate.md5_of_message_body, original.md5_of_message_body);
    assert_eq!(jobs.take().await.md5_of_body, original.md5_of_message_body);
}

#[tokio::test]
async fn each_message_of_a_long_backlog_is_received_with_its_own_digest() {
    let (jobs, mut digests) = (fifo().await, Vec::new());
    for number in 0..300 {
        digests.push(jobs.message(&number.to_string()).send().await.unwrap().md5_of_message_body);
    }
    for digest in digests {
        let message = jobs.take().await;
        assert_eq!(message.md5_of_body, digest);
        jobs.delete(&message).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_gets_the_original_response_for_five_minutes() {
    let jobs = fifo().await;
    let send = async |body| jobs.message(body).message_deduplication_id("d").send().await.unwrap();
    let original = send("first").await;
    jobs.delete(&jobs.take().await).await.unwrap();
    pass(299).await;
    let duplicate = send("message").await;
    assert_eq!(duplicate.message_id, original.message_id);
    assert_eq!(duplicate.sequence_number, original.sequence_number);
    assert_eq!(duplicate.md5_of_message_body(), Some("78e731027d8fd50ed642340b7c9a63b3"));
    assert_eq!(jobs.counts().await, [0; 3]);

    pass(1).await;
    assert_ne!(send("after the window").await.message_id, original.message_id);
    jobs.purge().await;
    send("after a purge").await;
    assert_eq!(jobs.bodies().await, ["after a purge"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_deduplication_scope_reads_back_at_once_and_applies_in_a_minute() {
    let jobs = fifo().await;
    let send_to = async |group| jobs.message("m").message_group_id(group).send().await.unwrap();
    send_to("a").await;
    jobs.set(&[("DeduplicationScope", "messageGroup")]).await.unwrap();
    assert_eq!(jobs.get("DeduplicationScope").await.unwrap(), "messageGroup");
    pass(30).await;
    jobs.set(&[("VisibilityTimeout", "5")]).await.unwrap();
    send_to("b").await;
    assert_eq!(jobs.counts().await[0], 1);
    pass(30).await;
    send_to("b").await;
    send_to("b").await;
    assert_eq!(jobs.counts().await[0], 2);

    let scoped = Queue::new(&jobs.sqs, "new.fifo", &[("DeduplicationScope", "messageGroup")]).await;
    assert_eq!(scoped.native().config().dedup_scope, inqueue::DedupScope::Group);
}

#[tokio::test]
async fn receivers_see_the_bodys_hash_and_a_long_rising_sequence_number() {
    let jobs = fifo().await;
    let sent = jobs.message("Test single").send().await.unwrap();
    jobs.send(&["Test other"]).await;
    let received = jobs.receive(2).await;
    assert_eq!(
        system(&received[0], "MessageDeduplicationId").unwrap(),
        "2591186cff6c740cb9e0cfce1653a7e6998d57da12e1da13d85344b1c08be4cb"
    );
    let [first, second] = [0, 1].map(|at| system(&received[at], "SequenceNumber").unwrap());
    assert_eq!(sent.sequence_number(), Some(first));
    assert!(first.len() == 20 && first.parse::<u64>().is_err() && first < second);
}

#[tokio::test]
async fn an_attempt_id_repeats_a_receive() {
    let jobs = fifo().await;
    jobs.send(&["a"]).await;
    let attempt = |id: &str| jobs.poll().receive_request_attempt_id(id);
    let first = messages(attempt("one")).await;
    assert_eq!(messages(attempt("one")).await, first);
    assert!(messages(attempt("two")).await.is_empty());
    refused(attempt("a b").send().await).has(INVALID);
}
