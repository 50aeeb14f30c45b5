//! Calls, faults, usage and resets, and topics that are shared with native code or stored.

use crate::support::*;
use inqueue::sqs::{Refusal, SnsAction};

#[tokio::test]
async fn calls_are_scripted_logged_counted_and_reset() {
    let rig = Rig::new();
    let (topic, other) = (rig.topic("t", &[]).await, rig.topic("u", &[]).await);
    rig.subscribe(&topic, "q", &[RAW]).await;
    rig.sqs.fault(SnsAction::Publish).topic(&topic).refuse(Refusal::AccessDenied);
    rig.publish(&other, "a").send().await.unwrap();
    assert!(error(rig.publish(&topic, "b").send().await).starts_with("AuthorizationError"));
    assert!(rig.bodies("q").is_empty());

    let calls = rig.sqs.calls();
    let last = calls.last().unwrap();
    assert_eq!(
        (last.action(), last.queue(), last.error()),
        ("Publish", Some("t"), Some("AuthorizationError"))
    );
    let usage = rig.sqs.usage();
    assert_eq!(
        (usage.calls(SnsAction::Publish), usage.total_calls(), usage.billable_requests()),
        (2, 5, 0)
    );

    rig.sqs.reset();
    assert_eq!(rig.sqs.usage().total_calls(), 0);
    assert!(rig.sns.list_topics().send().await.unwrap().topics().is_empty());
}

#[tokio::test]
async fn a_delivery_that_meets_a_fault_is_retried() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    rig.subscribe(&topic, "q", &[RAW]).await;
    rig.sqs.broker().get("q").unwrap().fail_next(inqueue::QueueCall::Send);
    rig.publish(&topic, "m").send().await.unwrap();
    assert_eq!((rig.bodies("q"), rig.sqs.pending_faults()), (vec!["m".into()], 0));
}

#[tokio::test]
async fn native_code_and_clients_share_topics() {
    let rig = Rig::new();
    let arn = rig.topic("t", &[]).await;
    rig.subscribe(&arn, "remote", &[RAW]).await;
    let topic = rig.sqs.broker().get_topic("t").unwrap();
    topic.subscribe(rig.sqs.create_queue("native", []).unwrap()).unwrap();

    topic.publish("a").unwrap();
    rig.publish(&arn, "b").send().await.unwrap();
    assert_eq!([rig.bodies("remote"), rig.bodies("native")], [["a", "b"]; 2]);
}

#[cfg(feature = "durable")]
#[tokio::test]
async fn a_store_keeps_attributes_subscriptions_and_deduplication_ids() {
    let (dir, mut seen) = (tempfile::tempdir().unwrap(), Vec::new());
    let topic = format!("{ARN}:t.fifo");
    for is_first in [true, false] {
        let broker = inqueue::Broker::open(&dir).unwrap();
        let rig =
            Rig::of(Sqs::builder().broker(broker).check_topic_policies(false).build().unwrap());
        if is_first {
            rig.topic(
                "t.fifo",
                &[FIFO, ("ContentBasedDeduplication", "true"), ("DisplayName", "T")],
            )
            .await;
            rig.subscribe(&topic, "q", &[RAW]).await;
        }
        seen.push((
            rig.publish(&topic, "m").message_group_id("g").send().await.unwrap().message_id,
            rig.sns.get_topic_attributes().topic_arn(&topic).send().await.unwrap().attributes,
            rig.sns.list_subscriptions().send().await.unwrap().subscriptions,
        ));
        assert_eq!(rig.sqs.broker().get("q").unwrap().stats().visible, 1);
        rig.sqs.broker().close().unwrap();
    }
    assert_eq!(seen[0], seen[1]);
}

#[tokio::test]
async fn a_topic_declared_on_the_service_is_the_one_that_clients_see() {
    let rig = Rig::of(Sqs::builder().region("eu-west-1").build().unwrap());
    let checked = rig.sqs.topic("t").build().unwrap();
    let unchecked = rig.sqs.broker().topic("u").build().unwrap();
    for topic in [&checked, &unchecked] {
        rig.subscribe(topic.arn(), "q", &[]).await;
    }
    assert_eq!(rig.sqs.topic("t").build().unwrap().subscribers().len(), 1);

    let Err(inqueue::Error::Undelivered(missed)) = checked.publish("a") else { panic!() };
    assert!(matches!(missed.misses()[0].error, inqueue::Error::AccessDenied { .. }));
    checked.retry(missed).unwrap_err();
    unchecked.publish("b").unwrap();
    assert_eq!(
        parse(&rig.bodies("q").concat())["TopicArn"],
        "arn:aws:sns:eu-west-1:123456789012:u"
    );
}

#[tokio::test]
async fn a_subscription_to_a_deleted_queue_can_be_replaced_or_ended_from_the_other_api() {
    let rig = Rig::new();
    let (broker, topic) = (rig.sqs.broker(), rig.sqs.topic("t").build().unwrap());
    let old = broker.queue("q").build().unwrap();
    topic.subscribe(&old).unwrap();
    broker.delete_queue("q").unwrap();
    rig.subscribe(topic.arn(), "q", &[RAW]).await;
    rig.publish(topic.arn(), "a").send().await.unwrap();
    assert_eq!(rig.bodies("q"), ["a"]);
    assert!(topic.unsubscribe(&old));

    let new = broker.get("q").unwrap();
    broker.delete_queue("q").unwrap();
    topic.publish("b").unwrap_err();
    assert!(topic.unsubscribe(&new));
    assert_eq!(topic.publish("c").unwrap().delivered(), 0);
}
