//! Topics that belong to a broker.

use crate::*;

#[test]
fn a_name_gives_the_same_topic_until_it_is_deleted() {
    let broker = Broker::new();
    let queue = broker.queue("q").build().unwrap();
    let topic = broker.topic("t").build().unwrap();
    topic.subscribe(&queue).unwrap();
    assert_eq!(broker.topic("t").build().unwrap().publish("a").unwrap().delivered(), 1);
    assert_eq!(broker.get_topic("t").unwrap().publish("b").unwrap().delivered(), 1);
    assert_eq!(broker.list_topics(""), ["t"]);

    broker.delete_topic("t").unwrap();
    assert!(broker.get_topic("t").is_none());
    refused!(topic.publish("c"), Error::TopicNotFound { .. });
    refused!(topic.subscribe(&queue), Error::TopicNotFound { .. });
    refused!(broker.delete_topic("t"), Error::TopicNotFound { .. });
    assert!(broker.topic("t").build().unwrap().subscribers().is_empty());
    assert_eq!(held(&queue), ["a", "b"]);
}

#[test]
fn a_declaration_cannot_contradict_an_earlier_one() {
    let broker = Broker::new();
    broker.topic("t.fifo").dedup(Dedup::ByContent).build().unwrap();
    broker.topic("t.fifo").build().unwrap();
    refused!(broker.topic("t.fifo").dedup(Dedup::Off).build(), Error::InvalidConfig { .. });
}

#[test]
fn the_published_id_is_the_envelopes_and_a_duplicate_has_the_originals() {
    let broker = Broker::new();
    let queue = broker.queue("q").build().unwrap();
    let topic = broker.topic("t.fifo").dedup(Dedup::ByContent).build().unwrap();
    topic.subscribe(Subscription::new(&queue).envelope()).unwrap();
    let publish = |body| topic.publish(Message::new(body).group("g")).unwrap().id();

    let id = publish("a");
    assert_eq!(publish("a"), id);
    assert_ne!(publish("b"), id);
    let envelope: serde_json::Value = serde_json::from_str(&held(&queue)[0]).unwrap();
    assert_eq!(envelope["MessageId"], id.to_string());
}
