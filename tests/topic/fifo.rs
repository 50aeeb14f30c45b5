use crate::*;
use serde_json::Value;
use std::thread;

fn ordered(text: &str, id: &str) -> Message {
    Message::new(text).group("g").dedup_id(id)
}

fn fifo(name: &str) -> FifoQueue {
    FifoQueue::new(name).unwrap()
}

#[test]
fn a_message_needs_a_group_and_an_id_and_both_reach_the_queue() {
    let queue = fifo("q.fifo");
    let topic = topic_of("t.fifo", [&queue]);
    refused!(topic.publish(Message::new("m").dedup_id("d")), Error::MissingGroup);
    refused!(topic.publish(Message::new("m").group("g")), Error::MissingDedupId);
    topic.publish(ordered("m", "d")).unwrap();
    let got = queue.receive().unwrap().unwrap();
    assert_eq!((got.group(), got.dedup_id()), (Some("g"), Some("d")));
}

#[test]
fn no_kind_of_subscriber_gets_an_id_twice_within_five_minutes() {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(&clock).build();
    let all: [AnyQueue; 3] = [
        broker.fifo_queue("by-id.fifo").build().unwrap().into(),
        broker.fifo_queue("off.fifo").dedup(Dedup::Off).build().unwrap().into(),
        broker.queue("standard").build().unwrap().into(),
    ];
    let topic = topic_of("t.fifo", &all);
    topic.publish(ordered("first", "d")).unwrap();
    topic.subscribe(&all[2]).unwrap();
    clock.advance(secs(300) - TICK);
    let again = topic.publish(ordered("again", "d")).unwrap();
    assert_eq!((again.delivered(), again.duplicates()), (0, 3));
    clock.advance(TICK);
    topic.publish(ordered("later", "d")).unwrap();
    all.iter().for_each(|queue| assert_eq!(held(queue), ["first", "later"]));
}

#[test]
fn publishing_again_reaches_only_those_that_missed_it() {
    let (well, full) = (fifo("well.fifo"), Queue::builder("full").capacity(1).build().unwrap());
    let topic = topic_of("t.fifo", [Subscription::new(&well), Subscription::new(&full)]);
    full.send("filler").unwrap();
    undelivered(topic.publish(ordered("m", "d")));
    full.purge().unwrap();
    topic.publish(ordered("m", "d")).unwrap();
    assert_eq!([held(&well), held(&full)], [["m"], ["m"]]);
}

#[test]
fn deduplication_by_content_reads_the_body_and_not_its_envelope() {
    let queue = fifo("q.fifo");
    let topic = Topic::builder("t.fifo").dedup(Dedup::ByContent).build().unwrap();
    topic.subscribe(Subscription::new(&queue).envelope()).unwrap();
    for text in ["one", "one", "two"] {
        topic.publish(Message::new(text).group("g")).unwrap();
    }
    let envelopes: Vec<Value> = queue.peek(9).iter().map(|got| got.json().unwrap()).collect();
    let [one, two] = &envelopes[..] else { panic!("{envelopes:?}") };
    assert_eq!([&one["Message"], &two["Message"]], ["one", "two"]);
    let sequence = |of: &Value| of["SequenceNumber"].as_str().unwrap().parse::<u128>().unwrap();
    assert!(sequence(one) < sequence(two));
    assert!(one.get("Signature").is_none() && one.get("SigningCertURL").is_none());
}

#[test]
fn racing_publishers_leave_every_queue_in_one_order() {
    let all = ["a.fifo", "b.fifo", "c.fifo"].map(fifo);
    let topic = &topic_of("t.fifo", &all);
    thread::scope(|scope| {
        for publisher in 0..4 {
            scope.spawn(move || {
                for text in (0..500).map(|n| format!("{publisher}-{n}")) {
                    topic.publish(ordered(&text, &text)).unwrap();
                }
            });
        }
    });
    let order = held(&all[0]);
    assert_eq!(order.len(), 2000);
    assert!(all.iter().all(|queue| held(queue) == order));
}

#[test]
fn turning_a_subscribers_deduplication_off_or_on_lets_no_duplicate_through() {
    let changes: [&[Dedup]; 3] = [
        &[Dedup::ById, Dedup::Off],
        &[Dedup::Off, Dedup::ById],
        &[Dedup::ById, Dedup::Off, Dedup::ById],
    ];
    for settings in changes {
        let queue = FifoQueue::builder("q.fifo").dedup(settings[0]).build().unwrap();
        let topic = topic_of("t.fifo", [&queue]);
        let ids = &["a", "b", "c"][..settings.len()];
        for (step, &dedup) in settings.iter().enumerate() {
            queue.configure(|config| config.dedup = dedup).unwrap();
            for id in ids[..=step].repeat(2) {
                topic.publish(ordered(id, id)).unwrap();
            }
        }
        assert_eq!(held(&queue), ids);
    }
}

#[test]
fn a_subscriber_that_deduplicates_keeps_its_own_window() {
    let clock = ManualClock::new();
    let queue = FifoQueue::builder("q.fifo").clock(&clock).dedup_window(secs(10)).build().unwrap();
    let topic = topic_of("t.fifo", [&queue]);
    topic.publish(ordered("first", "d")).unwrap();
    clock.advance(secs(10));
    topic.publish(ordered("later", "d")).unwrap();
    assert_eq!(held(&queue), ["first", "later"]);
}
