//! Publishing, and what queues get.

use crate::support::*;
use aws_sdk_sns::types::PublishBatchRequestEntry;
use std::time::Duration;

fn entry(id: &str, message: &str) -> PublishBatchRequestEntry {
    PublishBatchRequestEntry::builder().id(id).message(message).build().unwrap()
}

#[tokio::test]
async fn a_queue_gets_the_envelope_or_the_raw_message() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    let subscription = rig.subscribe(&topic, "wrapped", &[]).await;
    rig.subscribe(&topic, "raw", &[RAW]).await;
    let trace = "Root=1-5759e988-bd862e3fe1be46a994272793";
    let publish = rig.publish(&topic, "<a> & \"b\"\r").subject("S").message_group_id("tenant");
    let publish = publish.message_attributes("grams", attribute("Number", "750")).customize();
    let traced =
        publish.mutate_request(move |it| _ = it.headers_mut().insert("x-amzn-trace-id", trace));
    let published = traced.send().await.unwrap();
    assert_eq!(published.sequence_number, None);

    let (raw, wrapped) = (&rig.sqs.sent("raw")[0], &rig.sqs.sent("wrapped")[0]);
    assert_eq!((raw.text().unwrap(), raw.attributes().len()), ("<a> & \"b\"\r", 1));
    assert_eq!((wrapped.group(), wrapped.trace_header()), (Some("tenant"), Some(trace)));
    assert_eq!(wrapped.attributes().len(), 0);
    let envelope = parse(wrapped.text().unwrap());
    let [time, signature, certificate] =
        ["Timestamp", "Signature", "SigningCertURL"].map(|it| &envelope[it]);
    let id = published.message_id.unwrap();
    let expected = format!(
        r#"{{
  "Type" : "Notification",
  "MessageId" : "{id}",
  "TopicArn" : "{topic}",
  "Subject" : "S",
  "Message" : "<a> & \"b\"\r",
  "Timestamp" : {time},
  "SignatureVersion" : "1",
  "Signature" : {signature},
  "SigningCertURL" : {certificate},
  "UnsubscribeURL" : "https://sns.inqueue.invalid/?Action=Unsubscribe&SubscriptionArn={subscription}",
  "MessageAttributes" : {{
    "grams" : {{"Type":"Number","Value":"750"}}
  }}
}}"#
    );
    assert_eq!(wrapped.text().unwrap(), expected);
}

#[tokio::test]
async fn a_bad_message_is_refused_in_the_words_of_sns() {
    let rig = Rig::new();
    let (topic, fifo) = (rig.topic("t", &[]).await, rig.topic("t.fifo", &[FIFO]).await);
    let (plain, largest) = (|| rig.publish(&topic, "m"), "x".repeat(262_144));
    let structured = |json| rig.publish(&topic, json).message_structure("json");
    rig.publish(&topic, &largest).subject("x".repeat(100)).send().await.unwrap();
    rig.sns.publish().target_arn(&topic).message("m").send().await.unwrap();
    for (request, problem) in [
        (rig.sns.publish().message("m"), "TopicArn or TargetArn Reason: no value"),
        (plain().target_arn(&topic), "TopicArn Reason: Both TopicArn and TargetArn specified."),
        (
            rig.sns.publish().target_arn(format!("{ARN}:endpoint/a/b/c")),
            "TargetArn Reason: No endpoint found",
        ),
        (rig.publish(&topic, ""), "Empty message"),
        (
            rig.publish(&topic, &largest).message_attributes("a", attribute("String", "b")),
            "Message too long",
        ),
        (plain().subject(""), "Subject"),
        (plain().subject("a\nb"), "Subject"),
        (structured("m"), "Message Structure - JSON message body failed to parse"),
        (structured(r#"{"sqs": "m"}"#), "Message Structure - No default entry"),
        (rig.publish(&fifo, "m"), "The MessageGroupId parameter is required for FIFO topics"),
        (rig.publish(&fifo, "m").message_group_id("g"), "The topic should either have"),
        (
            plain().message_deduplication_id("1"),
            "MessageDeduplicationId Reason: The request includes",
        ),
        (plain().message_group_id("a b"), "The MessageGroupId parameter can only include"),
        (plain().message_attributes("a", attribute("String", "\u{1f600}")), "MessageAttributes"),
    ] {
        let error = error(request.send().await);
        assert!(error.starts_with(&invalid(problem)), "{error}");
    }
    for (name, data_type, value, problem) in [
        ("a", "String", "", "must contain non-empty message attribute value"),
        ("a", "Binary", "v", "with type 'Binary' must use field 'Binary'."),
        ("a", "Text", "v", "has an invalid message attribute type"),
        ("a", "String.", "v", "has an invalid message attribute type"),
        (&"a".repeat(257), "String", "v", "must be less than 256 bytes."),
        ("a^", "String", "v", "character '#x5E' was found"),
        (".a", "String", "v", "name starting with character '.'"),
        ("a.", "String", "v", "name ending with character '.'"),
        ("a..b", "String", "v", "successive '.' character."),
        ("AWS.a", "String", "v", "reserved for use by Amazon."),
        ("a", "Number", "NaN", "Could not cast message attribute 'a' value to number."),
        ("a", "Number", "1e127", "number value [1e127] scale must be"),
    ] {
        let error =
            error(plain().message_attributes(name, attribute(data_type, value)).send().await);
        assert!(error.starts_with("ParameterValueInvalid") && error.contains(problem), "{error}");
    }
    let untyped = format!(
        "Action=Publish&Version=2010-03-31&TopicArn={topic}&Message=m&\
         MessageAttributes.entry.1.Name=a&MessageAttributes.entry.1.Value.StringValue=v"
    );
    let reply = rig.sqs.handle(http::Request::get(format!("/?{untyped}")).body("").unwrap()).await;
    assert!(str::from_utf8(reply.body()).unwrap().contains("messageAttributes.a.member.dataType"));
}

#[tokio::test]
async fn a_structured_message_is_filtered_by_its_text_for_queues() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    rig.subscribe(&topic, "all", &[RAW]).await;
    let filter = [RAW, ("FilterPolicyScope", "MessageBody"), ("FilterPolicy", r#"{"n": [1]}"#)];
    rig.subscribe(&topic, "some", &filter).await;
    for json in [
        r#"{"default": "d", "sqs": "{\"n\":1}"}"#,
        r#"{"default": "d", "sqs": 1, "n": 1}"#,
        r#"{"default": "d", "default": 7}"#,
    ] {
        rig.publish(&topic, json).message_structure("json").send().await.unwrap();
    }
    assert_eq!(rig.bodies("all"), [r#"{"n":1}"#, "d", "7"]);
    assert_eq!(rig.bodies("some"), [r#"{"n":1}"#]);
    assert!(
        rig.sqs.report().contains(r#"by the policy {"n":[1]} on MessageBody: the body is not"#)
    );
}

#[tokio::test]
async fn a_bad_entry_fails_alone_unless_the_topic_is_fifo() {
    let rig = Rig::new();
    let by_content = [FIFO, ("ContentBasedDeduplication", "true")];
    let (topic, fifo) = (rig.topic("t", &[]).await, rig.topic("t.fifo", &by_content).await);
    rig.subscribe(&topic, "q", &[RAW]).await;
    rig.subscribe(&fifo, "q", &[RAW]).await;
    let batch = |topic: &str, entries| {
        rig.sns
            .publish_batch()
            .topic_arn(topic)
            .set_publish_batch_request_entries(Some(entries))
            .send()
    };
    let output =
        batch(&topic, vec![entry("1", "a"), entry("2", ""), entry("3", "c")]).await.unwrap();
    assert_eq!(Vec::from_iter(output.successful().iter().map(|it| it.id().unwrap())), ["1", "3"]);
    let failed = &output.failed()[0];
    assert_eq!(
        (failed.id(), failed.code(), failed.sender_fault()),
        ("2", "InvalidParameter", true)
    );

    let (mut grouped, half) = (entry("1", "m"), "x".repeat(131_073));
    grouped.message_group_id = Some("g".into());
    for (topic, entries, code) in [
        (&topic, vec![], "EmptyBatchRequest"),
        (&topic, vec![entry("1", "m"); 11], "TooManyEntriesInBatchRequest"),
        (&topic, vec![entry("1", "m"); 2], "BatchEntryIdsNotDistinct"),
        (&topic, vec![entry("a.b", "m")], "InvalidBatchEntryId"),
        (&topic, vec![entry(&"a".repeat(81), "m")], "InvalidBatchEntryId"),
        (&topic, vec![entry("1", &half), entry("2", &half)], "BatchRequestTooLong"),
        (&fifo, vec![grouped, entry("2", "m")], "InvalidParameter"),
    ] {
        assert!(error(batch(topic, entries).await).starts_with(code), "{code}");
    }
    assert_eq!(rig.bodies("q"), ["a", "c"]);
}

#[tokio::test]
async fn a_fifo_topic_deduplicates_for_five_minutes_before_it_filters() {
    let rig = Rig::new();
    let topic = rig.topic("t.fifo", &[FIFO]).await;
    let publish = |text, group: &str| {
        rig.publish(&topic, text).message_group_id(group).message_deduplication_id("1").send()
    };
    rig.subscribe(&topic, "q.fifo", &[]).await;
    let first = publish("a", "g").await.unwrap();
    rig.subscribe(&topic, "late", &[RAW]).await;
    rig.sqs.advance(Duration::from_secs(200)).unwrap();
    let repeat = publish("b", "h").await.unwrap();
    assert_eq!(
        (&repeat.message_id, &repeat.sequence_number),
        (&first.message_id, &first.sequence_number)
    );
    rig.sqs.advance(Duration::from_secs(100)).unwrap();
    assert!(publish("c", "g").await.unwrap().sequence_number > first.sequence_number);

    let (standard, fifo) = (rig.sqs.sent("late"), rig.sqs.sent("q.fifo"));
    assert_eq!((rig.bodies("late"), standard[0].group()), (vec!["c".into()], None));
    assert_eq!((fifo.len(), fifo[0].group(), fifo[0].dedup_id()), (2, Some("g"), Some("1")));
    let envelope = parse(fifo[0].text().unwrap());
    assert_eq!(envelope["SequenceNumber"], first.sequence_number.unwrap());
    assert_eq!(envelope.get("Signature"), None);

    let by_group = rig.topic("g.fifo", &[FIFO, ("FifoThroughputScope", "MessageGroup")]).await;
    rig.subscribe(&by_group, "groups", &[RAW]).await;
    for group in ["g", "h", "g"] {
        let publish = rig.publish(&by_group, group).message_group_id(group);
        publish.message_deduplication_id("1").send().await.unwrap();
    }
    assert_eq!(rig.bodies("groups"), ["g", "h"]);
}

#[tokio::test]
async fn what_a_queue_refuses_goes_to_the_subscriptions_dead_letter_queue() {
    let rig = Rig::new();
    let topic = rig.topic("t", &[]).await;
    rig.sqs.create_queue("dead", []).unwrap();
    let redrive = json!({"deadLetterTargetArn": rig.sqs.queue_arn("dead")}).to_string();
    rig.subscribe(&topic, "gone", &[RAW, ("RedrivePolicy", &redrive)]).await;
    rig.subscribe(&topic, "wrapped", &[]).await;
    rig.sqs.broker().delete_queue("gone").unwrap();

    rig.publish(&topic, "a").send().await.unwrap();
    rig.publish(&topic, "\0").send().await.unwrap();
    let eleven = (0..11).fold(rig.publish(&topic, "b"), |publish, number| {
        publish.message_attributes(format!("a{number}"), attribute("String", "v"))
    });
    eleven.send().await.unwrap();
    rig.sqs.broker().queue("gone").build().unwrap();
    rig.publish(&topic, "c").send().await.unwrap();
    assert_eq!((rig.bodies("dead"), rig.bodies("gone")), (vec!["a".into()], vec!["c".into()]));
    assert_eq!(rig.bodies("wrapped").len(), 4);
}

#[tokio::test]
async fn delivery_needs_the_queues_policy_and_the_report_says_so() {
    let rig = Rig::of(Sqs::new());
    let topic = rig.topic("t", &[]).await;
    let policy = json!({"Statement": {
        "Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage", "Resource": "*",
        "Condition": {"ArnEquals": {"aws:SourceArn": topic}},
    }});
    rig.sqs.create_queue("open", [("Policy", &*policy.to_string())]).unwrap();
    for queue in ["closed", "open"] {
        rig.subscribe(&topic, queue, &[]).await;
    }
    rig.publish(&topic, "m").send().await.unwrap();
    assert_eq!((rig.bodies("closed").len(), rig.bodies("open").len()), (0, 1));
    assert!(rig.sqs.report().contains("A message on t was denied by closed"));
}
