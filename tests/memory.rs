//! Memory returns once a queue has no more use for it.

use inqueue::{AnyQueue, Broker, Dedup, FifoQueue, ManualClock, Message, Queue, ReceiveOptions};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

const KIB: isize = 1024;
const MIB: isize = 1024 * KIB;
const MINUTE: Duration = Duration::from_secs(60);

thread_local! {
    /// Bytes allocated and not freed. Each test has one thread, so none disturbs another.
    static LIVE: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: both methods pass their arguments on to `System`, and the counter never allocates.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.set(LIVE.get() + layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get() - layout.size() as isize);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
fn assert_keeps_at_most(limit: isize, steps: impl FnOnce()) {
    let before = LIVE.get();
    steps();
    let kept = LIVE.get() - before;
    println!("{kept} bytes kept");
    assert!(kept <= limit, "{kept} bytes were kept, over the limit of {limit}");
}

fn standard(clock: &ManualClock) -> Queue {
    Queue::builder("jobs").clock(clock).build().unwrap()
}

/// Sends messages whose bodies take no memory of their own.
fn fill(q: &Queue, count: usize) {
    for _ in 0..count / 10 {
        q.send_batch([const { inqueue::Bytes::from_static(b"a") }; 10]).unwrap();
    }
}

fn drain(q: &AnyQueue) {
    while let batch @ [_, ..] = &q.receive_batch(10).unwrap()[..] {
        q.delete_batch(batch).unwrap();
    }
    assert!(q.wait_drained(Duration::ZERO));
}

#[test]
fn a_million_messages_take_96_bytes_each_and_leave_1_mib() {
    let q = standard(&ManualClock::new());
    assert_keeps_at_most(MIB, || {
        assert_keeps_at_most(96 * 1_000_000, || fill(&q, 1_000_000));
        drain(&q);
    });
}

#[test]
fn messages_that_were_all_in_flight_at_once_leave_little() {
    let clock = ManualClock::new();
    let q = standard(&clock);
    assert_keeps_at_most(MIB, || {
        fill(&q, 200_000);
        while !q.receive_batch(10).unwrap().is_empty() {}
        clock.advance(MINUTE);
        drain(&q);
    });
}

#[test]
fn delayed_messages_leave_little_whether_drained_purged_or_expired() {
    let clock = ManualClock::new();
    let endings: [&dyn Fn(&Queue); 3] =
        [&|q| drain(q), &|q| q.purge().unwrap(), &|_| clock.advance(4 * 24 * 60 * MINUTE)];
    for end in endings {
        let builder = Queue::builder("jobs").clock(&clock).delay(MINUTE);
        let q = builder.retention(4 * 24 * 60 * MINUTE).build().unwrap();
        assert_keeps_at_most(MIB, || {
            fill(&q, 100_000);
            clock.advance(MINUTE);
            end(&q);
            assert!(q.wait_drained(Duration::ZERO));
        });
    }
}

#[test]
fn deletes_leave_nothing_behind_while_an_older_message_is_in_flight() {
    let q = standard(&ManualClock::new());
    q.send("held").unwrap();
    q.receive().unwrap().unwrap();
    assert_keeps_at_most(64 * KIB, || {
        for _ in 0..10_000 {
            fill(&q, 10);
            q.delete_batch(q.receive_batch(10).unwrap()).unwrap();
        }
    });
}

#[test]
fn groups_deduplication_ids_and_attempt_ids_are_forgotten_after_5_minutes() {
    let clock = ManualClock::new();
    let q = FifoQueue::builder("jobs.fifo").clock(&clock).build().unwrap();
    assert_keeps_at_most(64 * KIB, || {
        for id in (0..50_000).map(|n| n.to_string()) {
            q.send(&id, Message::new("a").dedup_id(&id)).unwrap();
            let batch = q.receive_batch(ReceiveOptions::max(1).attempt_id(&id)).unwrap();
            q.delete(&batch[0]).unwrap();
        }
        clock.advance(5 * MINUTE);
        assert!(q.receive().unwrap().is_none());
    });
}

#[test]
fn many_groups_at_once_leave_little() {
    let q = FifoQueue::builder("jobs.fifo").dedup(Dedup::Off).build().unwrap();
    assert_keeps_at_most(MIB, || {
        for group in 0..100_000 {
            q.send(group.to_string(), "a").unwrap();
        }
        drain(&q);
    });
}

fn fifo_without_deduplication() -> FifoQueue {
    FifoQueue::builder("jobs.fifo").dedup(Dedup::Off).clock(ManualClock::new()).build().unwrap()
}

fn fill_groups(q: &FifoQueue, groups: &[&str], count: usize) {
    for group in groups.iter().cycle().take(count) {
        q.send(group, inqueue::Bytes::from_static(b"a")).unwrap();
    }
}

#[test]
fn messages_of_long_fifo_groups_take_100_bytes_each_and_leave_little() {
    let q = fifo_without_deduplication();
    assert_keeps_at_most(256 * KIB, || {
        assert_keeps_at_most(100 * 100_000, || fill_groups(&q, &["a", "b", "c"], 100_000));
        drain(&q);
    });
}

#[test]
fn a_locked_group_does_not_keep_the_memory_of_messages_that_pass_it() {
    let q = fifo_without_deduplication();
    fill_groups(&q, &["locked"], 100);
    let _lock = q.receive().unwrap().unwrap();
    assert_keeps_at_most(256 * KIB, || {
        fill_groups(&q, &["a", "b"], 100);
        for _ in 0..10_000 {
            fill_groups(&q, &["a", "b"], 10);
            q.delete_batch(q.receive_batch(10).unwrap()).unwrap();
        }
    });
    assert_eq!(q.stats().visible, 199);
}

#[test]
fn polls_that_give_up_leave_nothing_behind() {
    for q in [standard(&ManualClock::new()), Queue::new("jobs").unwrap()] {
        let poll = || assert!(q.receive_wait(Duration::from_micros(50)).unwrap().is_none());
        poll();
        assert_keeps_at_most(4 * KIB, || (0..1000).for_each(|_| poll()));
    }
}

#[test]
fn dropped_subscriptions_are_freed_at_once() {
    let q = standard(&ManualClock::new());
    assert_keeps_at_most(4 * KIB, || drop(Vec::from_iter((0..10_000).map(|_| q.events(10)))));
}

#[test]
fn a_dropped_broker_frees_queues_that_are_linked_in_a_cycle() {
    let clock = ManualClock::new();
    assert_keeps_at_most(4 * KIB, || {
        let broker = Broker::builder().clock(&clock).build();
        let failed = broker.queue("failed").build().unwrap();
        let q = broker.queue("jobs").dead_letter_queue(&failed, 1).build().unwrap();
        failed.set_dead_letter_queue(&q, 1).unwrap();
        q.send(vec![1; 100_000]).unwrap();
        q.dead_letter(q.receive().unwrap().unwrap(), "bad").unwrap();
    });
}

#[test]
fn spare_capacity_in_bodies_and_attribute_values_is_not_kept() {
    fn roomy() -> String {
        String::with_capacity(64 * 1024) + &"a".repeat(100)
    }
    let messages: [fn() -> Message; 7] = [
        || roomy().into(),
        || roomy().into_bytes().into(),
        || std::borrow::Cow::from(roomy()).into(),
        || Message::new("a").attribute("value", roomy()),
        || Message::new("a").attribute("value", inqueue::Attribute::string(roomy())),
        || Message::new("a").attribute("value", roomy().into_bytes()),
        || Message::new("a").attribute("value", inqueue::Attribute::binary(roomy())),
    ];
    for message in messages {
        let q = standard(&ManualClock::new());
        assert_keeps_at_most(MIB, || (0..1000).for_each(|_| _ = q.send(message()).unwrap()));
        let got = q.receive().unwrap().unwrap();
        let value = got.attribute("value").map_or(&got.body()[..], |value| value.as_bytes());
        assert_eq!(value, roomy().as_bytes());
    }
}

#[cfg(feature = "aws-sdk")]
#[tokio::test]
async fn sdk_clients_leave_nothing_behind() {
    let sqs = inqueue::sqs::Sqs::builder().history_limit(0).build().unwrap();
    let use_clients = async |count| {
        for _ in 0..count {
            sqs.client().list_queues().send().await.unwrap();
        }
        LIVE.get()
    };
    let before = use_clients(50).await;
    let kept = use_clients(500).await - before;
    assert!(kept <= 8 * KIB, "{kept} bytes were kept");
}

#[test]
fn scanning_and_finding_plain_messages_take_little_and_leave_nothing() {
    let q = standard(&ManualClock::new());
    (0..100_000).for_each(|_| _ = q.send(vec![1; 64]).unwrap());
    let before = LIVE.get();
    assert_keeps_at_most(KIB, || {
        for message in q.scan() {
            assert!(q.find(message.unwrap().id()).unwrap().is_some());
            assert!(LIVE.get() - before < 256 * KIB);
        }
    });
}
