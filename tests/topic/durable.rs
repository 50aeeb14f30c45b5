//! Topics on a durable broker.

use crate::*;
use std::fs;

fn open(dir: &tempfile::TempDir, clock: &ManualClock) -> Broker {
    Broker::builder().clock(clock.clone()).open(dir).unwrap()
}

fn names(topic: &Topic) -> Vec<String> {
    topic.subscribers().iter().map(|queue| queue.name().into()).collect()
}

#[test]
fn subscriptions_come_back_with_their_filters_unless_they_cannot_be_stored_whole() {
    let dir = tempfile::tempdir().unwrap();
    {
        let broker = Broker::open(&dir).unwrap();
        let to = |name| Subscription::new(broker.queue(name).build().unwrap());
        let topic = broker.topic("t").build().unwrap();
        for subscription in [
            to("policy").body_filter_policy(r#"{"n": [1]}"#).unwrap().envelope(),
            to("attribute").attribute("k", [7]),
            to("closure"),
            to("closure").filter(|_| false),
            Subscription::new(Queue::new("in-memory").unwrap()),
            to("unsubscribed"),
            to("recreated"),
        ] {
            topic.subscribe(subscription).unwrap();
        }
        assert!(topic.unsubscribe(&broker.get("unsubscribed").unwrap()));
        broker.delete_queue("recreated").unwrap();
        broker.queue("recreated").build().unwrap();
        broker.topic("deleted").build().unwrap().subscribe(to("policy")).unwrap();
        broker.delete_topic("deleted").unwrap();
    }
    let broker = Broker::open(&dir).unwrap();
    assert_eq!(broker.list_topics(""), ["t"]);
    assert!(broker.topic("deleted").build().unwrap().subscribers().is_empty());
    let topic = broker.get_topic("t").unwrap();
    assert_eq!(names(&topic), ["policy", "attribute"]);

    topic.publish(r#"{"n": 1}"#).unwrap();
    topic.publish(Message::new("b").attribute("k", 7.0)).unwrap();
    let enveloped = held(&broker.get("policy").unwrap());
    assert!(enveloped.len() == 1 && enveloped[0].contains("Notification"));
    assert_eq!(held(&broker.get("attribute").unwrap()), ["b"]);
}

#[test]
fn a_deduplication_id_outlasts_a_restart_for_five_minutes() {
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let publish = || {
        let broker = open(&dir, &clock);
        let topic = broker.topic("t.fifo").build().unwrap();
        let queue = broker.queue("q").build().unwrap();
        topic.subscribe(Subscription::new(&queue).envelope()).unwrap();
        (topic.publish(Message::new("a").group("g").dedup_id("1")).unwrap(), held(&queue))
    };
    let (first, _) = publish();
    clock.advance(Duration::from_secs(299));
    let (second, _) = publish();
    assert_eq!((second.id(), second.delivered(), second.duplicates()), (first.id(), 0, 1));

    clock.advance(Duration::from_secs(1));
    let (third, envelopes) = publish();
    assert_eq!(third.delivered(), 1);
    assert_ne!(third.id(), first.id());
    let sequence = |envelope: &str| -> u128 {
        let envelope: serde_json::Value = serde_json::from_str(envelope).unwrap();
        envelope["SequenceNumber"].as_str().unwrap().parse().unwrap()
    };
    assert!(sequence(&envelopes[0]) < sequence(&envelopes[1]));
}

#[test]
fn a_full_queue_is_a_miss_and_the_others_keep_the_message() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Broker::open(&dir).unwrap();
    let small = broker.queue("small").capacity(1).build().unwrap();
    let large = broker.queue("large").build().unwrap();
    let topic = topic_of("t", [&small, &large]);
    topic.publish("a").unwrap();

    let missed = undelivered(topic.publish("b"));
    assert!(matches!(missed.misses(), [Miss { error: Error::Full { .. }, .. }]));
    small.delete(small.receive().unwrap().unwrap()).unwrap();
    topic.retry(missed).unwrap();
    assert_eq!((held(&small), held(&large)), (vec!["b".into()], vec!["a".into(), "b".into()]));
}

#[test]
fn a_torn_publish_is_in_every_queue_with_its_id_or_in_none() {
    let dir = tempfile::tempdir().unwrap();
    let files = || -> Vec<_> {
        let paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|it| (it.file_name().unwrap().to_owned(), fs::read(it).unwrap())).collect()
    };
    let message = || Message::new("a").group("g").dedup_id("1");
    let broker = Broker::builder().segment_size(64 << 10).open(&dir).unwrap();
    let topic = broker.topic("t.fifo").build().unwrap();
    for name in ["a", "b", "c"] {
        topic.subscribe(broker.queue(name).build().unwrap()).unwrap();
    }
    topic.publish(Message::new("first").group("g").dedup_id("0")).unwrap();
    let before = files();
    topic.publish(message()).unwrap();
    let after = files();

    let mut counts = Vec::new();
    for eighths in 0..=8 {
        let copy = tempfile::tempdir().unwrap();
        for (name, old) in &before {
            let new = &after.iter().find(|(other, _)| other == name).unwrap().1;
            let changed: Vec<_> =
                (0..new.len()).filter(|&at| old.get(at) != Some(&new[at])).collect();
            let cut = changed.get(changed.len() * eighths / 8).map_or(new.len(), |&at| at);
            let torn = [&new[..cut], old.get(cut..).unwrap_or_default()].concat();
            fs::write(copy.path().join(name), torn).unwrap();
        }
        let broker = Broker::open(&copy).unwrap();
        let lengths = || ["a", "b", "c"].map(|name| held(&broker.get(name).unwrap()).len());
        assert!(matches!(lengths(), [1, 1, 1] | [2, 2, 2]), "{:?}", lengths());
        counts.push(lengths()[0]);
        broker.get_topic("t.fifo").unwrap().publish(message()).unwrap();
        assert_eq!(lengths(), [2, 2, 2]);
    }
    assert_eq!((counts[0], counts[8]), (1, 2));
}

#[test]
fn a_program_that_declares_and_publishes_again_after_a_restart_doubles_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let orders = [(r#"{"total": 5}"#, "parcel"), (r#"{"total": 500}"#, "download")];
    for count in [1, 2, 2] {
        let broker = Broker::open(&dir).unwrap();
        let topic = broker.topic("orders.fifo").dedup(Dedup::ByContent).build().unwrap();
        let to = |name| Subscription::new(broker.queue(name).build().unwrap());
        let large = r#"{"total": [{"numeric": [">", 100]}]}"#;
        topic.subscribe(to("billing")).unwrap();
        topic.subscribe(to("review").body_filter_policy(large).unwrap().envelope()).unwrap();
        topic.subscribe(to("shipping").filter_policy(r#"{"kind": ["parcel"]}"#).unwrap()).unwrap();
        for &(order, kind) in &orders[..count] {
            topic.publish(Message::new(order).group("g").attribute("kind", kind)).unwrap();
        }
        let lengths = Vec::from_iter(topic.subscribers().iter().map(|queue| held(queue).len()));
        assert_eq!(lengths, [count, count - 1, 1]);
    }
}
