//! Topics, and their attributes, tags and permissions.

use crate::support::*;
use aws_sdk_sns::types::Tag;
use std::collections::HashMap;

async fn attributes(rig: &Rig, topic: &str) -> HashMap<String, String> {
    rig.sns.get_topic_attributes().topic_arn(topic).send().await.unwrap().attributes.unwrap()
}

fn tag(key: &str, value: &str) -> Tag {
    Tag::builder().key(key).value(value).build().unwrap()
}

#[tokio::test]
async fn creating_a_topic_again_succeeds_only_if_the_request_agrees() {
    let rig = Rig::new();
    let create = |name: &str, pairs| rig.sns.create_topic().name(name).set_attributes(map(pairs));
    create("t", &[("DisplayName", "T")]).tags(tag("a", "1")).send().await.unwrap();
    let same = [("FifoTopic", "false"), ("SignatureVersion", "1")];
    assert_eq!(rig.topic("t", &same).await, format!("{ARN}:t"));
    for (request, problem) in [
        (
            create("t", &[("DisplayName", "U")]),
            "Attributes Reason: Topic already exists with different attributes",
        ),
        (
            create("t", &[]).tags(tag("a", "2")),
            "Tags Reason: Topic already exists with different tags",
        ),
        (create("t", &[FIFO]), "Topic Name"),
        (create("u.fifo", &[]), "Topic Name"),
        (create("a b", &[]), "Topic Name"),
        (create("u", &[("Colour", "red")]), "Attributes Reason: Unknown attribute Colour"),
    ] {
        assert_eq!(error(request.send().await), invalid(problem));
    }
    assert_eq!(rig.sqs.broker().list_topics(""), ["t"]);
}

#[tokio::test]
async fn a_bad_or_missing_arn_is_refused_but_deleting_is_idempotent() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    rig.subscribe(&topic, "q", &[]).await;
    for _ in 0..2 {
        rig.sns.delete_topic().topic_arn(&topic).send().await.unwrap();
    }
    assert!(rig.sns.list_subscriptions().send().await.unwrap().subscriptions().is_empty());
    for (arn, expected) in [
        (&*topic, "NotFound: Topic does not exist".into()),
        ("", invalid("TopicArn Reason: An ARN must have at least 6 elements, not 1")),
        ("arn:aws:sns:eu-west-1:123456789012:t", invalid("TopicArn")),
    ] {
        assert_eq!(error(rig.sns.get_topic_attributes().topic_arn(arn).send().await), expected);
    }
}

#[tokio::test]
async fn attributes_have_defaults_and_are_checked() {
    let rig = Rig::new();
    let (topic, fifo) = (rig.topic("t", &[]).await, rig.topic("t.fifo", &[FIFO]).await);
    let defaults = attributes(&rig, &topic).await;
    let mut names = Vec::from_iter(defaults.keys().cloned());
    names.sort();
    let expected = "DisplayName EffectiveDeliveryPolicy Owner Policy SubscriptionsConfirmed \
                    SubscriptionsDeleted SubscriptionsPending TopicArn";
    assert_eq!(names.join(" "), expected);
    assert_eq!(parse(&defaults["Policy"])["Statement"][0]["Resource"], *topic);
    assert_eq!(attributes(&rig, &fifo).await["ContentBasedDeduplication"], "false");

    let set = |name: &str, value: &str| {
        rig.sns
            .set_topic_attributes()
            .topic_arn(&topic)
            .attribute_name(name)
            .attribute_value(value)
            .send()
    };
    for (name, value, problem) in [
        ("FifoTopic", "true", "AttributeName"),
        ("ContentBasedDeduplication", "true", "AttributeName"),
        ("Owner", "x", "AttributeName"),
        ("DisplayName", &"x".repeat(101), "DisplayName"),
        ("Policy", "{}", "Policy Error: null"),
        ("SignatureVersion", "3", "SignatureVersion: Invalid value '[3]'. Must be 1 or 2."),
        ("TracingConfig", "On", "Invalid tracing config value: On"),
        (
            "MaximumMessageSize",
            "1023",
            "MaximumMessageSize: 1023 is not an integer between 1024 and 1048576 bytes",
        ),
        (
            "SQSSuccessFeedbackSampleRate",
            "101",
            "SQSSuccessFeedbackSampleRate: 101 value provided is not an integer between 0-100",
        ),
    ] {
        assert_eq!(error(set(name, value).await), invalid(problem));
    }
    assert_eq!(attributes(&rig, &topic).await, defaults);

    let retries = json!({"http": {"defaultHealthyRetryPolicy": {"numRetries": 9}, "x": null}});
    set("DeliveryPolicy", &retries.to_string()).await.unwrap();
    let changed = attributes(&rig, &topic).await;
    let own = json!({"defaultHealthyRetryPolicy": {"numRetries": 9}, "disableSubscriptionOverrides": false});
    assert_eq!(parse(&changed["DeliveryPolicy"])["http"], own);
    let effective =
        &parse(&changed["EffectiveDeliveryPolicy"])["http"]["defaultHealthyRetryPolicy"];
    assert_eq!((&effective["numRetries"], &effective["minDelayTarget"]), (&json!(9), &json!(20)));
    set("DeliveryPolicy", "").await.unwrap();

    let put = rig.sns.put_data_protection_policy().resource_arn(&topic);
    put.data_protection_policy(r#"{"Name": "p"}"#).send().await.unwrap();
    let read = rig.sns.get_data_protection_policy().resource_arn(&topic).send().await.unwrap();
    assert_eq!(read.data_protection_policy(), Some(r#"{"Name": "p"}"#));
    assert_eq!(attributes(&rig, &topic).await, defaults);
}

#[tokio::test]
async fn listings_have_pages_of_a_hundred_in_order_of_creation() {
    let rig = Rig::new();
    let broker = rig.sqs.broker();
    let first = broker.topic("first").build().unwrap();
    for number in (0..100).rev() {
        broker.topic(format!("t{number}")).build().unwrap();
        first.subscribe(broker.queue(format!("q{number}")).build().unwrap()).unwrap();
    }
    let page = rig.sns.list_topics().send().await.unwrap();
    assert_eq!(page.topics().len(), 100);
    broker.delete_topic("t50").unwrap();
    let last = rig.sns.list_topics().set_next_token(page.next_token).send().await.unwrap();
    assert_eq!(
        (last.topics()[0].topic_arn(), last.next_token()),
        (Some(&*format!("{ARN}:t0")), None)
    );
    assert_eq!(error(rig.sns.list_topics().next_token("x").send().await), invalid("NextToken"));

    let by_topic = || rig.sns.list_subscriptions_by_topic().topic_arn(format!("{ARN}:first"));
    assert_eq!(by_topic().send().await.unwrap().next_token, None);
    rig.subscribe(&format!("{ARN}:first"), "last", &[]).await;
    let token = by_topic().send().await.unwrap().next_token;
    let last = by_topic().set_next_token(token).send().await.unwrap();
    assert_eq!(last.subscriptions()[0].endpoint(), Some(&*rig.sqs.queue_arn("last")));

    let page = rig.sns.list_subscriptions().send().await.unwrap();
    assert_eq!(page.subscriptions().len(), 100);
    let last = rig.sns.list_subscriptions().set_next_token(page.next_token).send().await.unwrap();
    assert_eq!((last.subscriptions().len(), last.next_token()), (1, None));
}

#[tokio::test]
async fn a_new_topic_has_the_default_policies_of_sns() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let reply = rig.sns.get_topic_attributes().topic_arn(&topic).send().await.unwrap();
    let attributes = reply.attributes.unwrap();

    let actions = [
        "GetTopicAttributes",
        "SetTopicAttributes",
        "AddPermission",
        "RemovePermission",
        "DeleteTopic",
        "Subscribe",
        "ListSubscriptionsByTopic",
        "Publish",
    ];
    let statement = json!({
        "Sid": "__default_statement_ID",
        "Effect": "Allow",
        "Principal": {"AWS": "*"},
        "Action": actions.map(|action| format!("SNS:{action}")),
        "Resource": topic,
        "Condition": {"StringEquals": {"AWS:SourceOwner": "123456789012"}},
    });
    let policy =
        json!({"Version": "2008-10-17", "Id": "__default_policy_ID", "Statement": [statement]});
    assert_eq!(parse(&attributes["Policy"]), policy);

    let http = json!({
        "defaultHealthyRetryPolicy": {
            "minDelayTarget": 20,
            "maxDelayTarget": 20,
            "numRetries": 3,
            "numMaxDelayRetries": 0,
            "numNoDelayRetries": 0,
            "numMinDelayRetries": 0,
            "backoffFunction": "linear",
        },
        "disableSubscriptionOverrides": false,
        "defaultRequestPolicy": {"headerContentType": "text/plain; charset=UTF-8"},
    });
    assert_eq!(parse(&attributes["EffectiveDeliveryPolicy"]), json!({"http": http}));
}

#[tokio::test]
async fn tags_merge_by_key_up_to_fifty() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let add = |tags| rig.sns.tag_resource().resource_arn(&topic).set_tags(Some(tags)).send();
    add(vec![tag("a", "1"), tag("b", "2")]).await.unwrap();
    add(vec![tag("a", "")]).await.unwrap();
    rig.sns.untag_resource().resource_arn(&topic).tag_keys("b").send().await.unwrap();

    assert_eq!(
        error(add(vec![tag("c", "1"); 2]).await),
        invalid("Duplicated keys are not allowed.")
    );
    assert!(error(add(vec![tag("aws:c", "1")]).await).contains("system tags"));
    let fifty = (0..50).map(|number| tag(&number.to_string(), "")).collect();
    assert!(error(add(fifty).await).starts_with("TagLimitExceeded"));
    let list = |arn: &str| rig.sns.list_tags_for_resource().resource_arn(arn).send();
    assert_eq!(list(&topic).await.unwrap().tags(), [tag("a", "")]);
    assert_eq!(error(list(&format!("{ARN}:u")).await), "ResourceNotFound: Resource does not exist");
}

#[tokio::test]
async fn a_permission_is_a_statement_of_the_policy() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let before = attributes(&rig, &topic).await;
    let add = |label: &str, account: &str, action: &str| {
        rig.sns
            .add_permission()
            .topic_arn(&topic)
            .label(label)
            .aws_account_id(account)
            .action_name(action)
            .send()
    };
    add("l", "111122223333", "Publish").await.unwrap();
    let expected = json!({
        "Sid": "l", "Effect": "Allow", "Principal": {"AWS": "arn:aws:iam::111122223333:root"},
        "Action": "SNS:Publish", "Resource": topic,
    });
    assert_eq!(parse(&attributes(&rig, &topic).await["Policy"])["Statement"][1], expected);
    assert_eq!(
        error(add("l", "111122223333", "Publish").await),
        invalid("Statement already exists")
    );
    assert_eq!(
        error(add("m", "1", "Publish").await),
        invalid("A provided account ID is not valid")
    );
    assert!(error(add("m", "111122223333", "Fly").await).contains("out of service scope"));
    for _ in 0..2 {
        rig.sns.remove_permission().topic_arn(&topic).label("l").send().await.unwrap();
    }
    assert_eq!(attributes(&rig, &topic).await, before);
}
