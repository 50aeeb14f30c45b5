//! Helpers that the payload tests use too.

use crate::support::*;

/// A body in which a misplaced byte would show.
pub fn body(length: usize) -> Bytes {
    let period: Vec<u8> = (0..251).collect();
    Bytes::from(period.repeat(length / period.len() + 1)).slice(..length)
}

/// The bodies that a queue holds, in order.
pub fn held(queue: &AnyQueue) -> Vec<String> {
    queue.peek(usize::MAX).iter().map(|message| message.text().unwrap().to_owned()).collect()
}

pub fn undelivered(outcome: Result<Published>) -> Box<Undelivered> {
    match outcome {
        Err(Error::Undelivered(undelivered)) => undelivered,
        other => panic!("expected a miss, not {other:?}"),
    }
}

pub fn topic_of(name: &str, subscriptions: impl IntoIterator<Item: Into<Subscription>>) -> Topic {
    let topic = Topic::new(name).unwrap();
    subscriptions.into_iter().for_each(|terms| topic.subscribe(terms).unwrap());
    topic
}

pub fn queues<const N: usize>(names: [&str; N]) -> [Queue; N] {
    names.map(|name| Queue::new(name).unwrap())
}
