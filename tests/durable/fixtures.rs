//! Stores that were written in each version of the format, which every later release must open.
//!
//! The directories under `fixtures` are never edited. For a new version, add its own.

use crate::support::*;
use inqueue::Subscription;
use inqueue::{Attribute, MemoryStore, PayloadKey, PayloadStore, Payloads, Peeked, ReceiptHandle};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{env, fs};
use tempfile::TempDir;

pub fn clock() -> ManualClock {
    ManualClock::starting_at(UNIX_EPOCH + seconds(1_800_000_000))
}

/// Has the broker write every kind of record, setting and field. Returns receipts in force.
pub fn fill(broker: &Broker, clock: &ManualClock) -> Vec<ReceiptHandle> {
    let failed = broker.queue("failed").limits(Limits::Relaxed).build().unwrap();
    let builder = broker.queue("jobs").capacity(50).default_wait(seconds(1));
    let jobs = builder.dead_letter_queue(&failed, 3).build().unwrap();
    jobs.send("purged").unwrap();
    jobs.purge().unwrap();
    jobs.send_batch(["deleted", "dead", "in flight", "released"]).unwrap();
    clock.advance(seconds(1));
    let batch = jobs.receive_batch(4).unwrap();
    jobs.delete(&batch[0]).unwrap();
    jobs.dead_letter(&batch[1], "a reason").unwrap();
    jobs.change_visibility(&batch[2], seconds(100)).unwrap();
    jobs.release(&batch[3]).unwrap();
    jobs.send(Message::new("delayed").delay(seconds(200))).unwrap();
    let rich = Message::new(vec![0, 255])
        .group("tenant")
        .trace_header("Root=1-5759e988-bd862e3fe1be46a994272793")
        .attribute("text", "é")
        .attribute("price", Attribute::number("1.50").label("eur"))
        .attribute("raw", &[255]);
    jobs.send(rich).unwrap();

    let builder = broker.fifo_queue("orders.fifo").dedup_scope(DedupScope::Group);
    let orders = builder.dedup(Dedup::ByContent).shards(4).build().unwrap();
    orders.send_batch(GROUPS.into_iter().flat_map(|group| [(group, "1"), (group, "2")])).unwrap();
    let order = orders.receive().unwrap().unwrap();
    let by_id = broker.fifo_queue("by-id.fifo").delay(seconds(3)).build().unwrap();
    by_id.send("g", Message::new("first").dedup_id("a")).unwrap();
    broker.queue("gone").build().unwrap().send("gone").unwrap();
    broker.delete_queue("gone").unwrap();
    vec![batch[2].receipt_handle(), order.receipt_handle()]
}

const GROUPS: [&str; 4] = ["g", "customer-7", "a-group-with-a-long-name", "12345678"];

/// What a program sees of a store that was [filled](fill), as time passes.
fn describe(broker: &Broker, clock: &ManualClock) -> String {
    let mut text = String::new();
    let mut line = |line: String| writeln!(text, "{line}").unwrap();
    let since = |time: std::time::SystemTime| time.duration_since(UNIX_EPOCH).unwrap();
    let queues: Vec<_> = broker.list("").iter().map(|name| broker.get(name).unwrap()).collect();
    for queue in &queues {
        let (c, target) =
            (queue.config(), queue.dead_letter_queue().map(|it| it.name().to_owned()));
        let times = [c.visibility_timeout, c.delay, c.retention, c.default_wait, c.dedup_window];
        let others = (c.max_message_size, c.max_receives, c.capacity, c.limits, c.shards);
        line(format!(
            "{} {target:?} {times:?} {others:?} {:?}",
            queue.name(),
            (c.dedup, c.dedup_scope)
        ));
        for m in queue.peek(usize::MAX) {
            let times = (since(m.sent_at()), m.first_received_at().map(since));
            let fifo = (m.group(), m.dedup_id(), m.sequence());
            let history = (m.receive_count(), m.dead_letter_source(), m.dead_letter_reason());
            let attributes = m.attributes().map(|(name, it)| (name, it.data_type(), it.as_bytes()));
            let extras = (m.trace_header(), Vec::from_iter(attributes));
            let body = m.body().escape_ascii();
            line(format!(
                "  {} {body} {:?} {times:?} {fifo:?} {history:?} {extras:?}",
                m.id(),
                m.state()
            ));
        }
    }
    // A duplicate is recognised only in the shard that its group has always had.
    for group in GROUPS {
        let sent = broker.get("orders.fifo").unwrap().send_message(Message::new("1").group(group));
        let sent = sent.unwrap();
        assert!(sent.is_duplicate());
        line(format!("duplicate of {}", sent.id()));
    }
    for step in [2, 1, 26, 1, 69, 1, 99, 1] {
        clock.advance(seconds(step));
        let counts =
            queues.iter().map(|it| it.stats()).map(|s| (s.visible, s.in_flight, s.delayed));
        line(format!("{step} s later {:?}", Vec::from_iter(counts)));
    }
    text
}

fn home() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/fixtures")
}

pub fn files_of(name: &str) -> Files {
    files_in(home().join(name))
}

/// Copies a fixture, since opening a store writes to it.
pub fn copy_of(name: &str) -> TempDir {
    directory_of(&files_of(name))
}

/// Adds what only version 2 can hold: a run on disk, schedules, keys, a size limit and topics.
fn fill_version_2(broker: &Broker, clock: &ManualClock) {
    let long =
        broker.queue("long").capacity_bytes(1 << 20).limits(Limits::Relaxed).build().unwrap();
    let sent = Vec::from_iter((0..1100).map(|number| long.send(number.to_string()).unwrap()));
    assert!(long.remove(sent[700].id()).unwrap());
    let report = Message::new("report").deliver_at(clock.now() + seconds(50)).unique_key("weekly");
    broker.queue("scheduled").build().unwrap().send(report).unwrap();

    let news = broker.fifo_queue("news.fifo").build().unwrap();
    let topic = broker.topic("events.fifo").build().unwrap();
    topic.subscribe(Subscription::new(&news).filter_policy(r#"{"kind":["a"]}"#).unwrap()).unwrap();
    topic.publish(event("a", "1")).unwrap();
}

fn event(kind: &str, id: &str) -> Message {
    Message::new(id).attribute("kind", kind).group("g").dedup_id(id)
}

/// What a program sees of the things that [`fill_version_2`] added. It removes the long queue.
fn describe_version_2(broker: &Broker) -> String {
    let long = broker.get("long").unwrap();
    assert!(bodies(&long).into_iter().eq((0..1100).filter(|&n| n != 700).map(|n| n.to_string())));
    assert_eq!(long.config().capacity_bytes, Some(1 << 20));
    let id = long.peek(800)[799].id();
    broker.delete_queue("long").unwrap();

    let scheduled = broker.get("scheduled").unwrap();
    let again = scheduled.send_message(Message::new("again").unique_key("weekly")).unwrap();
    assert!(again.is_duplicate());
    let due = scheduled.peek(1)[0].visible_at().unwrap().duration_since(UNIX_EPOCH).unwrap();

    let (topic, news) =
        (broker.get_topic("events.fifo").unwrap(), broker.get("news.fifo").unwrap());
    for (kind, id) in [("a", "1"), ("b", "2"), ("a", "3")] {
        topic.publish(event(kind, id)).unwrap();
    }
    assert_eq!(bodies(&news), ["1", "3"]);
    news.purge().unwrap();
    format!("{id} {} {due:?}\n", again.id())
}

/// Opens a copy of a fixture, and returns it with the description that it should match.
fn open_fixture(name: &str, builder: BrokerBuilder) -> (Broker, ManualClock, String, TempDir) {
    let (dir, clock) = (copy_of(name), clock());
    clock.advance(seconds(1));
    builder.clone().verify(&dir).unwrap();
    let broker = builder.clock(&clock).open(&dir).unwrap();
    (broker, clock, fs::read_to_string(home().join(name).with_extension("txt")).unwrap(), dir)
}

fn check(name: &str, builder: BrokerBuilder) {
    let (broker, clock, expected, _dir) = open_fixture(name, builder);
    // Version 1 stored its default retention of 4 days, which migrates as no retention.
    let expected = expected.replace("345600s", &format!("{:?}", Duration::MAX));
    assert_eq!(describe(&broker, &clock), expected);
}

/// Writes a fixture that has a checkpoint, and records after it, and was never closed.
fn write_fixture(name: &str, builder: BrokerBuilder) {
    let (disk, clock) = (FakeDisk::default(), clock());
    let broker = open(&builder.segment_size(32 << 10).clock(&clock), &disk);
    fill_version_2(&broker, &clock);
    simulation::maintain(&broker).unwrap();
    fill(&broker, &clock);
    fs::create_dir_all(home().join(name)).unwrap();
    for (file, bytes) in disk.files().iter().filter(|(file, _)| !file.ends_with(".spare")) {
        fs::write(home().join(name).join(file), bytes).unwrap();
    }
    // What is expected comes from the broker that wrote the store, not from reading it.
    let expected = describe_version_2(&broker) + &describe(&broker, &clock);
    fs::write(home().join(name).with_extension("txt"), expected).unwrap();
}

fn check_version_2(name: &str, builder: BrokerBuilder) {
    if env::var_os("INQUEUE_NEW_FIXTURES").is_some() && !home().join(name).exists() {
        write_fixture(name, builder.clone());
    }
    let (broker, clock, expected, _dir) = open_fixture(name, builder);
    assert_eq!(describe_version_2(&broker) + &describe(&broker, &clock), expected);
}

#[test]
fn a_plain_store_of_version_2_opens() {
    check_version_2("v2-plain", Broker::builder());
}

#[cfg(feature = "encryption")]
#[test]
fn an_encrypted_store_of_version_2_opens() {
    check_version_2("v2-encrypted", with_key(1));
}

#[test]
fn a_plain_store_of_version_1_opens() {
    check("v1-plain", Broker::builder());
}

#[cfg(feature = "encryption")]
#[test]
fn an_encrypted_store_of_version_1_opens() {
    check("v1-encrypted", with_key(1));
}

/// It was sent one large message, and then the pointer to an exported one.
#[test]
fn a_store_of_version_1_frees_only_the_payloads_that_it_owned() {
    let (dir, store) = (copy_of("v1-payloads"), MemoryStore::new());
    let queue = Broker::builder().clock(clock()).open(&dir).unwrap().get("jobs").unwrap();
    let key = |pointer: &Peeked| -> PayloadKey {
        let pointer: serde_json::Value = pointer.json().unwrap();
        pointer[1]["s3Key"].as_str().unwrap().parse().unwrap()
    };
    let keys: Vec<_> = queue.peek(2).iter().map(key).collect();
    keys.iter().for_each(|key| store.put(key, "a payload".into()).unwrap());
    Payloads::new(store.clone()).attach(&queue);
    queue.purge().unwrap();
    assert_eq!(store.keys(), keys[1..]);
}

#[test]
fn an_encrypted_store_asks_for_its_key_in_any_build() {
    assert!(matches!(
        refusal(Broker::open(copy_of("v1-encrypted"))),
        StoreError::KeyMissing { .. }
    ));
}

#[test]
fn what_the_sqs_protocol_stored_is_kept_by_a_program_that_does_not_use_it() {
    let disk = FakeDisk::holding(files_of("v1-sqs"));
    let before = Vec::from_iter(disk.files().into_keys().filter(|name| name != MANIFEST));
    let broker = open(&Broker::builder().segment_size(1024), &disk);
    let queue = broker.queue("jobs").build().unwrap();
    queue.send(vec![0; 10_000]).unwrap();
    queue.purge().unwrap();
    simulation::maintain(&broker).unwrap();
    let after = disk.files();
    assert!(before.iter().all(|name| !after.contains_key(name)));
    let tag = br#""team":"billing""#;
    assert!(after.values().any(|file| file.windows(tag.len()).any(|bytes| bytes == tag)));
}
