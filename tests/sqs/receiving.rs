use crate::support::*;
use tokio::time::Instant;

#[tokio::test]
async fn parameters_out_of_range_are_refused() {
    let jobs = standard().await;
    for max in [0, 11] {
        refused(jobs.poll().max_number_of_messages(max).send().await).blames(
            "MaxNumberOfMessages",
            max,
            "Must be between 1 and 10, if provided.",
        );
    }
    for wait in [-1, 21] {
        refused(jobs.poll().wait_time_seconds(wait).send().await).blames(
            "WaitTimeSeconds",
            wait,
            "Must be >= 0 and <= 20, if provided.",
        );
    }
    for timeout in [-1, 43_201] {
        refused(jobs.poll().visibility_timeout(timeout).send().await).blames(
            "VisibilityTimeout",
            timeout,
            "Must be between 0 and 43200, if provided.",
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_message_comes_by_default_and_a_redelivery_keeps_its_place() {
    let jobs = standard().await;
    jobs.send(&["a", "b"]).await;
    assert_eq!(bodies(&messages(jobs.poll()).await), ["a"]);
    pass(30).await;
    assert_eq!(jobs.bodies().await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn system_attributes_come_on_request() {
    let jobs = standard().await;
    jobs.send(&["m"]).await;
    pass(2).await;
    assert_eq!(messages(jobs.poll().visibility_timeout(0)).await[0].attributes, None);

    #[allow(deprecated)]
    let merged = jobs.poll().attribute_names("SenderId".into()).visibility_timeout(0);
    let merged = merged.message_system_attribute_names("SentTimestamp".into());
    let merged = &messages(merged.message_system_attribute_names("SequenceNumber".into())).await[0];
    assert_eq!(merged.attributes().unwrap().len(), 2);
    assert!(system(merged, "SenderId").unwrap().starts_with("AIDA"));

    pass(5).await;
    let all = jobs.take().await;
    let millis = |name| system(&all, name).unwrap().parse::<u64>().unwrap();
    assert_eq!(all.attributes().unwrap().len(), 4);
    assert_eq!(system(&all, "ApproximateReceiveCount"), Some("3"));
    assert_eq!(millis("ApproximateFirstReceiveTimestamp") - millis("SentTimestamp"), 2000);
    assert_eq!(system(&all, "SentTimestamp").unwrap().len(), 13);
}

#[tokio::test]
async fn message_attributes_are_filtered_by_name_or_prefix_and_then_digested() {
    let jobs = standard().await;
    let all = ["Hello", "Help.Me", "k"];
    let call = all
        .iter()
        .fold(jobs.message("m"), |call, name| call.message_attributes(*name, typed("String", "x")));
    call.send().await.unwrap();
    let select = async |patterns: &[&str]| {
        let patterns = patterns.iter().map(|&pattern| pattern.into()).collect();
        let poll = jobs.poll().visibility_timeout(0).set_message_attribute_names(Some(patterns));
        let message = messages(poll).await.remove(0);
        let mut names = Vec::from_iter(message.message_attributes.unwrap_or_default().into_keys());
        names.sort();
        (names, message.md5_of_message_attributes)
    };
    for pattern in ["All", ".*", "*"] {
        assert_eq!(select(&[pattern]).await.0, all);
    }
    assert_eq!(select(&["Hel.*"]).await.0, ["Hello", "Help.Me"]);
    assert_eq!(select(&["k"]).await.1.unwrap(), "a45daa70926828a2f0a1db3418e6feb4");
    assert_eq!(select(&[]).await, (vec![], None));
    assert_eq!(select(&["hello", "Hel", "Hel*", "AWS.!"]).await, (vec![], None));
}

#[tokio::test(start_paused = true)]
async fn the_queues_wait_applies_unless_the_request_has_its_own() {
    let jobs = Queue::new(&Sqs::new(), "jobs", &[("ReceiveMessageWaitTimeSeconds", "7")]).await;
    for (wait, expected) in [(None, 7), (Some(0), 0), (Some(20), 20)] {
        let start = Instant::now();
        assert_eq!(jobs.poll().set_wait_time_seconds(wait).send().await.unwrap().messages, None);
        assert_eq!(start.elapsed().as_secs(), expected);
    }
}

/// Runs `event` one second into a long poll. Returns the bodies received and the seconds elapsed.
async fn poll_during(jobs: &Queue, event: impl Future) -> (Vec<String>, u64) {
    let start = Instant::now();
    let poll = tokio::spawn(messages(jobs.poll().max_number_of_messages(10).wait_time_seconds(20)));
    pass(1).await;
    event.await;
    (bodies(&poll.await.unwrap()), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_returns_as_soon_as_anything_is_available() {
    let one = |body: &str, seconds| (vec![body.to_owned()], seconds);
    let jobs = standard().await;
    assert_eq!(poll_during(&jobs, jobs.send(&["sent"])).await, one("sent", 1));
    let delayed = jobs.message("delayed").delay_seconds(4).send();
    assert_eq!(poll_during(&jobs, delayed).await, one("delayed", 5));

    let jobs = fifo().await;
    jobs.send(&["a1", "a2"]).await;
    let first = jobs.take().await;
    assert_eq!(poll_during(&jobs, jobs.delete(&first)).await, one("a2", 1));
    pass(15).await;
    assert_eq!(poll_during(&jobs, async {}).await, one("a2", 15));
}

#[tokio::test(start_paused = true)]
async fn deleting_the_queue_ends_a_poll() {
    let jobs = standard().await;
    let poll = tokio::spawn(jobs.poll().wait_time_seconds(20).send());
    pass(1).await;
    jobs.remove().await;
    refused(poll.await.unwrap()).has(NO_QUEUE);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_poll_receives_nothing() {
    let jobs = standard().await;
    let poll = jobs.poll().wait_time_seconds(20).send();
    tokio::time::timeout(Duration::from_secs(1), poll).await.unwrap_err();
    jobs.send(&["m"]).await;
    assert_eq!(system(&jobs.take().await, "ApproximateReceiveCount"), Some("1"));
}

#[tokio::test]
async fn a_consumer_that_never_waits_lets_other_tasks_run() {
    let jobs = standard().await;
    tokio::spawn(jobs.message("m").send());
    let mut polls = 0;
    while jobs.receive(1).await.is_empty() {
        polls += 1;
        assert!(polls < 1000, "the producer never ran");
    }
}

#[tokio::test(start_paused = true)]
async fn messages_expire_by_the_current_retention_even_in_flight() {
    let jobs = Queue::new(&Sqs::new(), "jobs", &[("VisibilityTimeout", "600")]).await;
    jobs.send(&["held", "visible"]).await;
    let held = jobs.take().await;
    pass(61).await;
    jobs.set(&[("MessageRetentionPeriod", "60")]).await.unwrap();
    assert_eq!(jobs.counts().await, [0; 3]);
    jobs.delete(&held).await.unwrap();
}

#[tokio::test]
async fn a_quiet_tenant_is_served_before_a_noisy_ones_backlog() {
    let jobs = standard().await;
    for tenant in ["noisy"; 50].into_iter().chain(["quiet"]) {
        jobs.message(tenant).message_group_id(tenant).send().await.unwrap();
    }
    for _ in 0..3 {
        assert_eq!(jobs.bodies().await, ["noisy"; 10]);
    }
    assert_eq!(jobs.take().await.body(), Some("quiet"));
}

/// Puts `in_flight` messages in flight through the native API, and leaves ten more visible.
fn fill_in_flight(jobs: &Queue, in_flight: usize) -> Vec<inqueue::Delivery> {
    let native = jobs.native();
    native.configure(|config| config.limits = inqueue::Limits::Relaxed).unwrap();
    for number in 0..in_flight + 10 {
        let number = number.to_string();
        native.send_message(inqueue::Message::new(&number).group(number)).unwrap();
    }
    let options = inqueue::ReceiveOptions::max(in_flight);
    native.receive_batch(options.visibility_timeout(Duration::from_secs(600))).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_in_flight_quota_fails_short_polls_and_starves_long_ones() {
    let jobs = standard().await;
    let held = fill_in_flight(&jobs, 119_999);
    assert_eq!(jobs.bodies().await.len(), 1);
    refused(jobs.poll().send().await).has("OverLimit").shaped(403, "OverLimit");
    assert_eq!(poll_during(&jobs, async {}).await, (vec![], 20));
    let delete = async { jobs.native().delete(&held[0]).unwrap() };
    assert_eq!(poll_during(&jobs, delete).await, (vec!["120000".into()], 1));

    let lenient = Sqs::builder().broker(jobs.sqs.broker().clone()).quotas(false).build().unwrap();
    assert_eq!(Queue::new(&lenient, "jobs", &[]).await.bodies().await.len(), 8);
}

#[tokio::test]
async fn a_fifo_queue_at_its_in_flight_quota_returns_no_messages() {
    let jobs = fifo().await;
    fill_in_flight(&jobs, 120_000);
    assert!(jobs.bodies().await.is_empty());
}
