//! Building queues, and the types that stand for them.

use crate::support::*;
use std::fmt::{Debug, Display};
use std::hash::Hash;

const _: () = {
    const fn handle<T: Clone + Send + Sync + Debug>() {}
    const fn value<T: Copy + Eq + Hash + Display + std::str::FromStr>() {}
    const fn error<T: std::error::Error + Send + Sync + 'static>() {}
    handle::<(Queue, FifoQueue, AnyQueue, Broker, ManualClock, Delivery, Message)>();
    value::<MessageId>();
    value::<ReceiptHandle>();
    error::<Error>();
};

#[test]
fn a_queue_converts_to_any_queue_and_back_to_its_own_kind_only() {
    let (standard, fifo) = (Queue::new("jobs").unwrap(), FifoQueue::new("jobs.fifo").unwrap());
    assert_eq!((standard.name(), standard.is_fifo(), fifo.is_fifo()), ("jobs", false, true));
    assert_eq!(Queue::try_from(AnyQueue::from(&standard)).unwrap(), standard);
    assert_ne!(Queue::new("jobs").unwrap(), standard);
    refused!(
        FifoQueue::try_from(AnyQueue::from(standard)),
        Error::WrongKind { .. },
        "jobs",
        "FIFO"
    );
    refused!(Queue::try_from(AnyQueue::from(fifo)), Error::WrongKind { .. }, "standard");
}

#[test]
fn the_defaults_are_those_of_sqs_except_for_retention_and_size() {
    let fifo = FifoQueue::new("jobs.fifo").unwrap().config();
    assert_eq!(
        (fifo.dedup, fifo.dedup_scope, fifo.dedup_window),
        (Dedup::ById, DedupScope::Queue, secs(300))
    );
    for c in [Queue::new("jobs").unwrap().config(), fifo] {
        assert_eq!(
            [c.visibility_timeout, c.delay, c.retention, c.default_wait],
            [secs(30), ZERO, Duration::MAX, ZERO]
        );
        assert_eq!((c.max_message_size, c.shards, c.limits), (256 * 1024, 1, Limits::Sqs));
        assert_eq!((c.capacity, c.max_receives), (None, None));
    }
}

#[test]
fn a_builder_sets_what_it_names() {
    let failed = FifoQueue::new("failed.fifo").unwrap();
    let c = FifoQueue::builder("jobs.fifo")
        .visibility_timeout(secs(1))
        .delay(secs(2))
        .retention(secs(3))
        .default_wait(secs(4))
        .dedup_window(secs(5))
        .max_message_size(6)
        .capacity(7)
        .shards(8)
        .dead_letter_queue(&failed, 9)
        .limits(Limits::Relaxed)
        .dedup(Dedup::ByContent)
        .dedup_scope(DedupScope::Group)
        .build()
        .unwrap()
        .config();
    assert_eq!(
        [c.visibility_timeout, c.delay, c.retention, c.default_wait, c.dedup_window],
        [1, 2, 3, 4, 5].map(secs)
    );
    assert_eq!(
        (c.max_message_size, c.capacity, c.shards, c.max_receives),
        (6, Some(7), 8, Some(9))
    );
    assert_eq!(
        (c.limits, c.dedup, c.dedup_scope),
        (Limits::Relaxed, Dedup::ByContent, DedupScope::Group)
    );
}

#[test]
fn a_change_of_settings_is_all_or_nothing() {
    each_queue(|q| {
        let configure = |edit: fn(&mut Config)| q.unchanged(|| q.configure(edit));
        refused!(
            configure(|c| (c.delay, c.retention) = (secs(1), secs(2))),
            Error::OutOfRange { .. }
        );
        refused!(
            configure(|c| (c.delay, c.shards) = (secs(1), 2)),
            Error::InvalidConfig { .. },
            "shard"
        );
        refused!(configure(|c| c.max_receives = Some(3)), Error::InvalidConfig { .. }, "dead");
    });
}

#[test]
fn a_standard_queue_cannot_be_made_to_deduplicate() {
    each_standard(|q| {
        refused!(
            q.unchanged(|| q.configure(|c| c.dedup = Dedup::ById)),
            Error::InvalidConfig { .. },
            "FIFO"
        );
    });
}
