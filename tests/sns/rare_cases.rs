//! Quotas, errors and forms of delivery that few programs meet.

use crate::support::*;
use aws_sdk_sns::primitives::Blob;
use aws_sdk_sns::types::{MessageAttributeValue, PublishBatchRequestEntry, Tag};
use inqueue::sqs::{Refusal, SnsAction};

const BY_CONTENT: (&str, &str) = ("ContentBasedDeduplication", "true");

/// Makes a call with no SDK, and returns its status and XML.
async fn call(rig: &Rig, form: &str) -> (u16, String) {
    let request = http::Request::get(format!("/?Version=2010-03-31&Action={form}"));
    let reply = rig.sqs.handle(request.body("").unwrap()).await;
    (reply.status().as_u16(), str::from_utf8(reply.body()).unwrap().into())
}

#[tokio::test]
async fn a_topic_has_at_most_two_hundred_filter_policies() {
    let rig = Rig::new();
    let (topic, policy) = (rig.sqs.topic("t").build().unwrap(), r#"{"a": [1]}"#);
    for number in 0..199 {
        let queue = rig.sqs.create_queue(format!("q{number}"), []).unwrap();
        topic.subscribe(inqueue::Subscription::new(queue).filter_policy(policy).unwrap()).unwrap();
    }
    let last = rig.subscribe(topic.arn(), "last", &[("FilterPolicy", policy)]).await;
    let plain = rig.subscribe(topic.arn(), "plain", &[]).await;
    let set = |arn: &str, policy| {
        let set = rig.sns.set_subscription_attributes().subscription_arn(arn);
        set.attribute_name("FilterPolicy").attribute_value(policy).send()
    };
    let subscribe = rig.sns.subscribe().topic_arn(topic.arn()).protocol("sqs");
    let subscribe = subscribe.endpoint(rig.sqs.queue_arn("x")).attributes("FilterPolicy", policy);
    for refusal in [error(subscribe.send().await), error(set(&plain, policy).await)] {
        assert!(refusal.starts_with("FilterPolicyLimitExceeded"), "{refusal}");
    }
    set(&last, r#"{"a": [2]}"#).await.unwrap();
    set(&last, "").await.unwrap();
    set(&plain, policy).await.unwrap();
}

#[tokio::test]
async fn each_error_has_its_status_and_no_detail() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let (entry, elsewhere) = ("PublishBatchRequestEntries.member.1", topic.replace("east", "west"));
    let untyped = format!(
        "PublishBatch&TopicArn={topic}&{entry}.Id=a&{entry}.Message=m&\
         {entry}.MessageAttributes.entry.1.Name=n&{entry}.MessageAttributes.entry.1.Value.StringValue=v"
    );
    let publish = format!("Publish&TopicArn={topic}&Message=m");
    rig.sqs.fault(SnsAction::Publish).refuse(Refusal::Throttled);
    rig.sqs.fault(SnsAction::Publish).refuse(Refusal::AccessDenied);
    for (form, status, text) in [
        (publish.clone(), 429, "<Code>Throttled<"),
        (publish, 403, "<Code>AuthorizationError<"),
        (format!("Publish&TopicArn={ARN}:u&Message=m"), 404, "Topic does not exist"),
        (format!("GetSubscriptionAttributes&SubscriptionArn={ARN}:u:1"), 404, "Subscription does"),
        (format!("SetSubscriptionAttributes&SubscriptionArn={topic}:1"), 404, "Subscription does"),
        (format!("UntagResource&ResourceArn={ARN}:u"), 404, "<Code>ResourceNotFound<"),
        (
            "Unsubscribe&SubscriptionArn=a:b".into(),
            400,
            "SubscriptionArn Reason: An ARN must have at least 6 elements, not 2",
        ),
        ("ConfirmSubscription&TopicArn=t&Token=ab".into(), 400, "Invalid parameter: Topic<"),
        (format!("ConfirmSubscription&TopicArn={elsewhere}&Token=ab"), 400, "parameter: Topic<"),
        (format!("ConfirmSubscription&TopicArn={ARN}:u&Token=ab"), 400, "parameter: Token<"),
        (format!("CreateTopic&Name={}", "a".repeat(257)), 400, "Topic Name"),
        (untyped, 400, "publishBatchRequestEntries.1.member.messageAttributes.n.member.dataType"),
    ] {
        let (found, xml) = call(&rig, &form).await;
        assert!(found == status && xml.contains(text) && !xml.contains("Detail"), "{form}: {xml}");
    }
    let batch = format!("PublishBatch&TopicArn={topic}&{entry}.Id=a&{entry}.Message=m");
    assert!(call(&rig, &batch).await.1.contains("<Failed/>"));
}

#[tokio::test]
async fn a_topic_created_again_has_no_old_tags_and_a_permission_lists_its_actions() {
    let rig = Rig::new();
    let tag = Tag::builder().key("k").value("v").build().unwrap();
    let old = rig.sns.create_topic().name("t").tags(tag).send().await.unwrap().topic_arn;
    rig.sns.delete_topic().set_topic_arn(old).send().await.unwrap();
    let topic = rig.topic("t", &[]).await;
    let tags = rig.sns.list_tags_for_resource().resource_arn(&topic).send().await.unwrap();
    assert_eq!(tags.tags(), []);

    let add = rig.sns.add_permission().topic_arn(&topic).label("l").aws_account_id("111122223333");
    add.action_name("Publish").action_name("Subscribe").send().await.unwrap();
    let read = rig.sns.get_topic_attributes().topic_arn(&topic).send().await.unwrap();
    let policy = parse(&read.attributes.unwrap()["Policy"]);
    assert_eq!(policy["Statement"][1]["Action"], json!(["SNS:Publish", "SNS:Subscribe"]));
}

#[tokio::test]
async fn a_subscription_starts_confirmed_unless_another_party_must_agree() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    for (protocol, endpoint, is_pending) in [
        ("sqs", "arn:aws:sqs:us-east-1:123456789012:missing", false),
        ("sqs", "arn:aws:sqs:eu-west-1:123456789012:q", false),
        ("sqs", "arn:aws:sqs:us-east-1:111122223333:q", true),
        ("sms", "+1-555.01/00", false),
        ("email", "a@site.test", true),
    ] {
        let subscribe = rig.sns.subscribe().topic_arn(&topic).protocol(protocol).endpoint(endpoint);
        let arn = subscribe.return_subscription_arn(true).send().await.unwrap().subscription_arn;
        let get = rig.sns.get_subscription_attributes().set_subscription_arn(arn);
        let attributes = get.send().await.unwrap().attributes.unwrap();
        assert_eq!(attributes["PendingConfirmation"], is_pending.to_string(), "{endpoint}");
        assert_eq!(attributes["ConfirmationWasAuthenticated"], (!is_pending).to_string());
    }
    rig.sqs.create_queue("q", []).unwrap();
    rig.publish(&topic, "m").send().await.unwrap();
    assert!(rig.bodies("q").is_empty());
}

#[tokio::test]
async fn an_envelope_has_binary_in_base64_and_numbers_as_spelt() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[("SignatureVersion", "2")]).await;
    rig.subscribe(&topic, "q", &[]).await;
    let binary =
        MessageAttributeValue::builder().data_type("Binary").binary_value(Blob::new([255]));
    let publish = rig.publish(&topic, r#"{"default": "d"}"#).message_structure("json");
    let publish = publish.message_attributes("b", binary.build().unwrap());
    publish.message_attributes("n", attribute("Number", "1.50")).send().await.unwrap();

    let envelope = parse(&rig.bodies("q").concat());
    let attributes =
        json!({"b": {"Type": "Binary", "Value": "/w=="}, "n": {"Type": "Number", "Value": "1.50"}});
    assert_eq!(envelope["MessageAttributes"], attributes);
    assert_eq!((&envelope["SignatureVersion"], envelope.get("Subject")), (&json!("2"), None));
}

#[tokio::test]
async fn a_structured_message_is_hashed_whole_and_its_envelope_has_no_sequence_number() {
    let rig = Rig::new();
    let topic = rig.topic("t.fifo", &[FIFO, BY_CONTENT]).await;
    rig.subscribe(&topic, "q.fifo", &[]).await;
    for email in ["a", "b", "a"] {
        let publish = rig.publish(&topic, &json!({"default": "d", "email": email}).to_string());
        publish.message_structure("json").message_group_id("g").send().await.unwrap();
    }
    let envelopes = rig.bodies("q.fifo");
    assert_eq!((envelopes.len(), parse(&envelopes[0]).get("SequenceNumber")), (2, None));
}

#[tokio::test]
async fn a_fifo_dead_letter_keeps_its_ids_and_a_queue_still_deduplicates() {
    let rig = Rig::new();
    let (topic, other) = (rig.topic("t.fifo", &[FIFO]).await, rig.topic("u.fifo", &[FIFO]).await);
    rig.subscribe(&other, "dead.fifo", &[RAW]).await;
    let redrive = json!({"deadLetterTargetArn": rig.sqs.queue_arn("dead.fifo")}).to_string();
    rig.subscribe(&topic, "gone.fifo", &[RAW, ("RedrivePolicy", &redrive)]).await;
    rig.sqs.broker().delete_queue("gone.fifo").unwrap();
    for topic in [&topic, &other] {
        let publish = rig.publish(topic, "m").message_attributes("a", attribute("String", "v"));
        publish.message_group_id("g").message_deduplication_id("1").send().await.unwrap();
    }
    let [dead] = &rig.sqs.sent("dead.fifo")[..] else { panic!() };
    assert_eq!((dead.group(), dead.dedup_id(), dead.attributes().len()), (Some("g"), Some("1"), 1));
}

#[tokio::test]
async fn a_bad_subject_structure_or_group_fails_its_entry_and_a_bad_attribute_the_batch() {
    let rig = Rig::new();
    let (topic, fifo) = (rig.topic("t", &[]).await, rig.topic("t.fifo", &[FIFO]).await);
    let entry = || PublishBatchRequestEntry::builder().id("1").message("m");
    let batch = |topic: &str, entry| {
        rig.sns.publish_batch().topic_arn(topic).publish_batch_request_entries(entry).send()
    };
    for (entry, problem) in [
        (entry().subject("\u{1f600}".repeat(51)), "Subject"),
        (entry().message_structure("json"), "Message Structure - JSON"),
        (entry().message_group_id("a b"), "The MessageGroupId parameter can only"),
    ] {
        let entry = entry.build().unwrap();
        let output = batch(&topic, entry.clone()).await.unwrap();
        assert!(output.failed()[0].message().unwrap().contains(problem), "{output:?}");
        assert!(error(batch(&fifo, entry).await).starts_with(&invalid(problem)));
    }
    let bad = entry().message_attributes("a", attribute("Number", "x")).build().unwrap();
    assert!(error(batch(&topic, bad).await).starts_with("ParameterValueInvalid"));
}
