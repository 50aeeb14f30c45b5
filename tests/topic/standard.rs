use crate::*;
use serde_json::{Value, json};

#[test]
fn every_subscriber_gets_the_very_same_body() {
    let all = queues(["a", "b", "c"]);
    let sent = body(10_000);
    let message = Message::new(sent.clone()).attribute("kind", "video").group("tenant");
    assert_eq!(topic_of("t", &all).publish(message).unwrap().delivered(), 3);
    for queue in &all {
        let got = queue.receive().unwrap().unwrap();
        assert_eq!(got.body().as_ptr(), sent.as_ptr());
        assert_eq!(got.attribute("kind").unwrap().as_str(), Some("video"));
        assert_eq!(got.group(), Some("tenant"));
    }
}

#[test]
fn a_queue_gets_what_is_published_while_it_is_subscribed_and_gets_it_once() {
    let ([queue], topic) = (queues(["q"]), Topic::new("t").unwrap());
    assert_eq!(topic.publish("before").unwrap().delivered(), 0);
    topic.subscribe(Subscription::new(&queue).filter(|_| false)).unwrap();
    topic.subscribe(&queue).unwrap();
    topic.publish("during").unwrap();
    assert_eq!(topic.subscribers(), [queue.clone().into()]);
    assert!(topic.unsubscribe(&queue));
    assert!(!topic.unsubscribe(&queue));
    topic.publish("after").unwrap();
    assert_eq!(held(&queue), ["during"]);
}

#[test]
fn names_and_messages_are_checked_before_anything_is_sent() {
    for name in ["", ".fifo", "a b", "a.b", &"t".repeat(257)] {
        refused!(Topic::new(name), Error::InvalidName { kind: NameKind::Topic, .. });
    }
    Topic::new("t".repeat(256)).unwrap();
    refused!(Topic::builder("t").dedup(Dedup::ById).build(), Error::InvalidConfig { .. }, ".fifo");

    let topic = topic_of("t", queues(["q"]));
    refused!(topic.publish(""), Error::EmptyBody);
    refused!(topic.publish(Message::new("m").dedup_id("d")), Error::DedupIdOnStandard { .. });
    refused!(topic.subscribe(FifoQueue::new("q.fifo").unwrap()), Error::WrongKind { .. });
}

#[test]
fn an_attribute_filter_compares_types_strictly_and_numbers_by_value() {
    let passes = |wanted: Attribute, found: Attribute| {
        let [queue] = queues(["q"]);
        let topic =
            topic_of("t", [Subscription::new(queue).attribute("k", ["other".into(), wanted])]);
        assert_eq!(topic.publish("without").unwrap().delivered(), 0);
        topic.publish(Message::new("m").attribute("k", found)).unwrap().delivered() == 1
    };
    let array = || Attribute::string(r#"["red", 7]"#).label("Array");
    assert!(passes("red".into(), "red".into()));
    assert!(!passes("red".into(), "Red".into()));
    assert!(passes(100.into(), Attribute::number("100.0")));
    assert!(passes(100.into(), Attribute::number("1e2").label("eur")));
    assert!(!passes(100.into(), "100".into()));
    assert!(!passes(9_007_199_254_740_993_u64.into(), 9_007_199_254_740_992_u64.into()));
    assert!(passes("red".into(), array()) && passes(7.into(), array()));
    assert!(!passes("7".into(), array()));
}

#[test]
fn a_message_must_pass_every_filter() {
    let [picky, easy] = queues(["picky", "easy"]);
    let terms = Subscription::new(&picky).attribute("k", [1]).filter(|m| m.body().len() > 3);
    let topic = topic_of("t", [terms, Subscription::new(&easy)]);
    for (text, k) in [("both", 1), ("k", 1), ("length", 2)] {
        topic.publish(Message::new(text).attribute("k", k)).unwrap();
    }
    assert_eq!(held(&picky), ["both"]);
    assert_eq!(held(&easy).len(), 3);
}

#[test]
fn full_closed_and_deleted_subscribers_are_named_and_stop_nobody() {
    let broker = Broker::new();
    let all = ["full", "closed", "well", "deleted"].map(|name| broker.queue(name).capacity(1));
    let all = all.map(|builder| builder.build().unwrap());
    let topic = topic_of("t", &all);
    let [full, closed, well, deleted] = &all;
    full.send("filler").unwrap();
    closed.close();
    broker.delete_queue("deleted").unwrap();

    let missed = undelivered(topic.publish("m"));
    assert_eq!(held(well), ["m"]);
    let causes: Vec<_> = missed.misses().iter().map(|miss| (&*miss.queue, &miss.error)).collect();
    assert!(matches!(
        causes[..],
        [
            ("full", Error::Full { .. }),
            ("closed", Error::Closed { .. }),
            ("deleted", Error::QueueDeleted { .. })
        ]
    ));
    let text = missed.to_string();
    assert!(text.contains("\"full\"") && text.contains("\"deleted\"") && !text.contains("well"));

    full.purge().unwrap();
    topic.unsubscribe(deleted);
    let missed = undelivered(topic.retry(missed));
    assert_eq!(missed.misses().len(), 1);
    topic.unsubscribe(closed);
    assert_eq!(topic.retry(missed).unwrap().delivered(), 0);
    assert_eq!([held(full), held(well)], [["m"], ["m"]]);
}

#[test]
fn a_message_that_only_the_last_subscriber_missed_is_kept_for_the_retry() {
    let [first, last] = queues(["first", "last"]);
    last.configure(|c| c.max_message_size = 1024).unwrap();
    let topic = topic_of("t", [&first, &last]);
    let missed = undelivered(topic.publish(body(2000)));
    assert_eq!(missed.message().body(), &body(2000));

    let missed = undelivered(topic_of("t", [&first]).retry(missed));
    last.configure(|c| c.max_message_size = 2000).unwrap();
    topic.subscribe(&last).unwrap();
    topic.retry(missed).unwrap();
    assert_eq!((first.stats().sent, last.stats().sent), (1, 1));
}

#[test]
fn a_subscriber_whose_reply_was_lost_can_be_retried() {
    let [queue] = queues(["q"]);
    let topic = topic_of("t", [&queue]);
    queue.lose_next_reply(QueueCall::Send);
    topic.retry(undelivered(topic.publish("m"))).unwrap();
    assert_eq!(held(&queue), ["m", "m"]);
}

#[test]
fn an_envelope_has_the_members_of_sns_in_their_order() {
    let clock = ManualClock::new();
    let queue = Queue::builder("q").clock(&clock).build().unwrap();
    let topic = topic_of("uploads", [Subscription::new(&queue).envelope()]);
    let text = "say \"hi\"\n\u{e9}";
    let message = Message::new(text).attribute("price", 99.12).attribute("raw", &[1u8, 2, 3]);
    topic.publish_with_subject("Greeting", message).unwrap();

    let got = queue.receive().unwrap().unwrap();
    assert_eq!(got.attributes().len(), 0);
    let members = "Type MessageId TopicArn Subject Message Timestamp SignatureVersion Signature \
                   SigningCertURL UnsubscribeURL MessageAttributes";
    let place = |name| got.text().unwrap().find(&format!("\"{name}\" : ")).expect(name);
    assert!(members.split(' ').map(place).is_sorted());

    let envelope: Value = got.json().unwrap();
    assert_eq!(envelope["Type"], "Notification");
    assert_eq!(envelope["TopicArn"], "arn:aws:sns:us-east-1:123456789012:uploads");
    assert_eq!((&envelope["Subject"], &envelope["Message"]), (&json!("Greeting"), &json!(text)));
    assert_ne!(envelope["MessageId"].as_str().unwrap().parse::<MessageId>().unwrap(), got.id());
    let timestamp = envelope["Timestamp"].as_str().unwrap();
    let lag = clock.now().duration_since(humantime::parse_rfc3339(timestamp).unwrap()).unwrap();
    assert!(lag < millis(1) && timestamp.len() == "2027-01-02T03:04:05.678Z".len());
    assert_eq!(
        envelope["MessageAttributes"],
        json!({
            "price": {"Type": "Number", "Value": "99.12"},
            "raw": {"Type": "Binary", "Value": "AQID"},
        })
    );
}

#[test]
fn an_envelopes_id_is_the_same_for_every_subscriber_and_on_a_retry() {
    let [a, b] = queues(["a", "b"]);
    b.configure(|c| c.capacity = Some(1)).unwrap();
    let topic = topic_of("t", [&a, &b].map(|queue| Subscription::new(queue).envelope()));
    let next_id = |queue: &Queue| {
        let got = queue.receive().unwrap().unwrap();
        queue.delete(&got).unwrap();
        let envelope: Value = got.json().unwrap();
        assert!(envelope.get("Subject").is_none() && envelope.get("MessageAttributes").is_none());
        envelope["MessageId"].clone()
    };
    topic.publish("one").unwrap();
    let missed = undelivered(topic.publish("two"));
    let first = next_id(&b);
    topic.retry(missed).unwrap();
    let second = next_id(&b);
    assert_ne!(first, second);
    assert_eq!([next_id(&a), next_id(&a)], [first, second]);
}

#[test]
fn a_binary_body_misses_only_the_subscribers_that_take_envelopes() {
    let [wrapped, raw] = queues(["wrapped", "raw"]);
    let topic = topic_of("t", [Subscription::new(&wrapped).envelope(), Subscription::new(&raw)]);
    let missed = undelivered(topic.publish(vec![0xff]));
    assert!(matches!(missed.misses(), [Miss { error: Error::NotText(_), .. }]));
    assert_eq!((wrapped.stats().visible, raw.stats().visible), (0, 1));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn publishing_has_an_async_twin() {
    let all = queues(["a", "b"]);
    assert_eq!(topic_of("t", &all).publish_async("m").await.unwrap().delivered(), 2);
    assert_eq!(held(&all[1]), ["m"]);
}

#[test]
fn a_filter_compares_numbers_exactly_however_they_are_written() {
    let [queue] = queues(["q"]);
    for (wanted, sent, expected) in [
        ("9007199254740993", "9007199254740992.0", 0),
        ("9007199254740993", "9.007199254740993e15", 1),
        ("0.1", "0.10000000000000000001", 0),
        ("100", "+0100.00", 1),
        ("100", "10", 0),
        ("10.5", "1050E-2", 1),
        ("-1", "1", 0),
        ("0", "-0.0e5", 1),
    ] {
        let terms = Subscription::new(&queue).attribute("id", [Attribute::number(wanted)]);
        let message = Message::new("m").attribute("id", Attribute::number(sent));
        let published = topic_of("t", [terms]).publish(message).unwrap();
        assert_eq!(published.delivered(), expected, "{wanted} {sent}");
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_retry_keeps_the_subject_of_an_async_publish() {
    let slow = Queue::builder("slow").capacity(1).build().unwrap();
    let topic = topic_of("t", [Subscription::new(&slow).envelope()]);
    slow.send("in the way").unwrap();
    let missed = undelivered(topic.publish_with_subject_async("news", "a").await);
    slow.purge().unwrap();
    assert_eq!(topic.retry_async(missed).await.unwrap().delivered(), 1);
    assert!(held(&slow)[0].contains(r#""Subject" : "news""#));
}
