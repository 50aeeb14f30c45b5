//! Subscriptions and their attributes.

use crate::support::*;
use std::collections::HashMap;

async fn attributes(rig: &Rig, arn: &str) -> HashMap<String, String> {
    let get = rig.sns.get_subscription_attributes().subscription_arn(arn);
    get.send().await.unwrap().attributes.unwrap()
}

#[tokio::test]
async fn an_endpoint_must_suit_its_protocol_and_its_topic() {
    let rig = Rig::new();
    let (topic, fifo) = (rig.topic("t", &[]).await, rig.topic("t.fifo", &[FIFO]).await);
    let on_standard = "Invalid parameter: Endpoint Reason: FIFO SQS Queues can not be subscribed to standard SNS topics";
    for (topic, protocol, endpoint, expected) in [
        (&topic, "fax", "1", invalid("Amazon SNS does not support this protocol string: fax")),
        (&topic, "sqs", &rig.sqs.queue_url("q"), invalid("SQS endpoint ARN")),
        (&topic, "sqs", &rig.sqs.queue_arn("q.fifo"), invalid(on_standard)),
        (&topic, "sms", "+1--2", "InvalidParameter: Invalid SMS endpoint: +1--2".into()),
        (&fifo, "sms", "+12", invalid("Invalid protocol type: sms")),
    ] {
        let subscribe = rig.sns.subscribe().topic_arn(topic).protocol(protocol).endpoint(endpoint);
        assert_eq!(error(subscribe.send().await), expected);
    }
}

#[tokio::test]
async fn subscribing_again_succeeds_only_if_the_request_agrees() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let arn = rig.subscribe(&topic, "q", &[("FilterPolicy", r#"{"a": [1]}"#)]).await;
    assert!(arn.starts_with(&format!("{topic}:")));
    let same = [("RawMessageDelivery", "FALSE"), ("FilterPolicy", r#"{"a":[1]}"#)];
    assert_eq!(rig.subscribe(&topic, "q", &same).await, arn);

    for (queue, pair, reason) in [
        ("q", RAW, "Subscription already exists with different attributes"),
        ("r", ("Colour", "red"), "Unknown attribute Colour"),
    ] {
        let subscribe = rig
            .sns
            .subscribe()
            .topic_arn(&topic)
            .protocol("sqs")
            .endpoint(rig.sqs.queue_arn(queue));
        let outcome = subscribe.set_attributes(map(&[pair])).send().await;
        assert_eq!(error(outcome), invalid(&format!("Attributes Reason: {reason}")));
    }
    assert_eq!(rig.sns.list_subscriptions().send().await.unwrap().subscriptions().len(), 1);
}

#[tokio::test]
async fn attributes_have_defaults_and_are_checked() {
    let rig = Rig::new();
    let topic = rig.topic("t.fifo", &[FIFO]).await;
    let arn = rig.subscribe(&topic, "q.fifo", &[]).await;
    let defaults = map(&[
        ("SubscriptionArn", &arn),
        ("TopicArn", &topic),
        ("Owner", "123456789012"),
        ("Protocol", "sqs"),
        ("Endpoint", &rig.sqs.queue_arn("q.fifo")),
        ("SubscriptionPrincipal", "arn:aws:iam::123456789012:user/admin"),
        ("PendingConfirmation", "false"),
        ("ConfirmationWasAuthenticated", "true"),
        ("RawMessageDelivery", "false"),
    ])
    .unwrap();
    let set = |name: &str, value: &str| {
        rig.sns
            .set_subscription_attributes()
            .subscription_arn(&arn)
            .attribute_name(name)
            .attribute_value(value)
            .send()
    };
    let redrive = |arn: &str| json!({"deadLetterTargetArn": arn}).to_string();
    let nested = r#"{"a": {"b": [1]}}"#;
    for (name, value, problem) in [
        ("Colour", "red", "AttributeName"),
        ("RawMessageDelivery", "", "RawMessageDelivery: Invalid value []. Must be true or false."),
        ("FilterPolicyScope", "x", "FilterPolicyScope: Invalid value [x]. Please use either"),
        ("FilterPolicy", "{", "FilterPolicy: failed to parse JSON. "),
        ("FilterPolicy", nested, "Filter policy scope MessageAttributes does not support nested"),
        ("RedrivePolicy", "", "RedrivePolicy: missing required value"),
        ("RedrivePolicy", r#"{"x": 1}"#, "RedrivePolicy: invalid JSON. Attribute x is unknown."),
        ("RedrivePolicy", &redrive("q"), "RedrivePolicy: deadLetterTargetArn is an invalid arn"),
        (
            "RedrivePolicy",
            &redrive(&topic),
            "RedrivePolicy: deadLetterTargetArn must be a SQS queue",
        ),
        (
            "RedrivePolicy",
            &redrive(&rig.sqs.queue_arn("d")),
            "RedrivePolicy: must use a FIFO queue",
        ),
    ] {
        let error = error(set(name, value).await);
        assert!(error.starts_with(&invalid(problem)), "{error}");
    }
    set("FilterPolicyScope", "MessageBody").await.unwrap();
    assert_eq!(attributes(&rig, &arn).await, defaults);

    set("FilterPolicy", nested).await.unwrap();
    let filtered = attributes(&rig, &arn).await;
    assert_eq!(filtered["FilterPolicy"], r#"{"a":{"b":[1]}}"#);
    assert_eq!(filtered["FilterPolicyScope"], "MessageBody");
    set("FilterPolicyScope", "MessageAttributes").await.unwrap_err();
    set("FilterPolicy", "{}").await.unwrap();
    assert_eq!(attributes(&rig, &arn).await, defaults);
}

#[tokio::test]
async fn unsubscribing_is_idempotent_but_needs_a_whole_arn() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let arn = rig.subscribe(&topic, "q", &[]).await;
    for _ in 0..2 {
        rig.sns.unsubscribe().subscription_arn(&arn).send().await.unwrap();
    }
    rig.publish(&topic, "m").send().await.unwrap();
    assert!(rig.bodies("q").is_empty());
    let get = rig.sns.get_subscription_attributes().subscription_arn(&arn);
    assert_eq!(error(get.send().await), "NotFound: Subscription does not exist");
    assert_eq!(
        error(rig.sns.unsubscribe().subscription_arn(&topic).send().await),
        invalid("SubscriptionId")
    );
    let no_value = invalid("SubscriptionArn Reason: no value for required parameter");
    assert_eq!(error(rig.sns.unsubscribe().send().await), no_value);
}

#[tokio::test]
async fn an_http_subscription_can_be_confirmed_but_is_never_connected_to() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let subscribe = rig.sns.subscribe().topic_arn(&topic).protocol("http").endpoint(url);
    assert_eq!(
        subscribe.clone().send().await.unwrap().subscription_arn(),
        Some("pending confirmation")
    );
    let arn =
        subscribe.return_subscription_arn(true).send().await.unwrap().subscription_arn.unwrap();
    let listed = rig.sns.list_subscriptions().send().await.unwrap();
    assert_eq!(listed.subscriptions()[0].subscription_arn(), Some("PendingConfirmation"));
    assert!(error(rig.sns.unsubscribe().subscription_arn(&arn).send().await).contains("pending"));

    let confirm =
        |token: &str| rig.sns.confirm_subscription().topic_arn(&topic).token(token).send();
    assert_eq!(error(confirm("xyz").await), "InvalidParameter: Invalid token");
    assert_eq!(error(confirm("abc").await), invalid("Token"));
    let report = rig.sqs.report();
    let token = &report.split_once("token is ").unwrap().1[..32];
    // A token can be used again.
    for _ in 0..2 {
        assert_eq!(confirm(token).await.unwrap().subscription_arn(), Some(&*arn));
    }
    assert_eq!(attributes(&rig, &arn).await["PendingConfirmation"], "false");

    rig.publish(&topic, "m").send().await.unwrap();
    assert!(rig.sqs.report().contains("was not sent to the http endpoint"));
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
