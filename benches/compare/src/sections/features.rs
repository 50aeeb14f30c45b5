//! Topics, large payloads and access policies, each against the same work without the feature.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use bytes::Bytes;
use inqueue::{AnyQueue, DirectoryStore, FifoQueue, Message, Payloads, Queue, Topic};

use super::Section;
#[cfg(feature = "sdk")]
use crate::peers::sdk::{Caller, over_inqueue, under_policy};
use crate::row::Row;
use crate::target::{Scale, Target};
use crate::workloads::{BODY_LEN, Workload, standard};

/// How many messages a queue is sent between purges.
const PURGE_INTERVAL: usize = 1000;

pub fn section() -> Section {
    Section {
        title: "Topics, payloads and policies",
        note: "A publish is timed against sending clones of its message to each queue. A large \
               body's send + receive + delete is timed against creating, writing, syncing, reading \
               and removing its file. A policy of three statements with conditions is timed on a \
               message's cycle through the SDK.",
        rows: vec![
            fan_out(1, false).target(within(1.2)),
            fan_out(3, false).target(within(1.2)),
            fan_out(10, false).target(within(1.2)),
            fan_out(3, true).target(within(1.2)),
            offload("Offloading 257 KiB", 257 << 10),
            offload("Offloading 16 MiB", 16 << 20),
            #[cfg(feature = "sdk")]
            policy("A policy, as the administrator", Caller::Administrator),
            #[cfg(feature = "sdk")]
            policy("A policy, as another account's role", Caller::Partner),
        ],
    }
}

fn within(must: f64) -> Target {
    Target { scale: Scale::Multiple, must, aim: None }
}

fn fan_out(count: usize, fifo: bool) -> Row {
    let queue = move |_| match fifo {
        true => AnyQueue::from(FifoQueue::new("bench.fifo").unwrap()),
        false => standard::queue().into(),
    };
    let published = move || {
        let queues: Vec<_> = (0..count).map(queue).collect();
        let topic = Topic::new(if fifo { "bench.fifo" } else { "bench" }).unwrap();
        queues.iter().for_each(|queue| topic.subscribe(queue).unwrap());
        sending(queues, move |_, message| _ = black_box(topic.publish(message).unwrap()))
    };
    let sent = move || {
        sending((0..count).map(queue).collect(), |queues, message| {
            let (last, others) = queues.split_last().unwrap();
            for queue in others {
                black_box(queue.send_message(message.clone()).unwrap());
            }
            black_box(last.send_message(message).unwrap());
        })
    };
    let kind = if fifo { "FIFO queue" } else { "queue" };
    let case = format!("Publishing to {count} {kind}{}", if count == 1 { "" } else { "s" });
    Row::compare(&case, published, "plain sends", sent)
}

/// Times making a message and getting it to all of `queues`. Emptying them is not timed.
fn sending(queues: Vec<AnyQueue>, send: impl Fn(&[AnyQueue], Message) + 'static) -> Workload {
    let body = Bytes::from(vec![b'x'; BODY_LEN]);
    let ids: Vec<_> = (0..PURGE_INTERVAL).map(|id| id.to_string()).collect();
    let fifo = queues[0].is_fifo();
    Workload::new(PURGE_INTERVAL, move |steps| {
        let step = |_| {
            let start = Instant::now();
            for id in &ids {
                let message = Message::new(body.clone());
                send(&queues, if fifo { message.group("g").dedup_id(id) } else { message });
            }
            let elapsed = start.elapsed();
            for queue in &queues {
                assert_eq!(queue.stats().visible, PURGE_INTERVAL);
                queue.purge().unwrap();
            }
            elapsed
        };
        (0..steps).map(step).sum()
    })
}

fn offload(case: &str, len: usize) -> Row {
    let set_up = move || (tempfile::tempdir().unwrap(), Bytes::from(vec![b'x'; len]));
    let offloaded = move || {
        let (dir, body) = set_up();
        let payloads = Payloads::new(DirectoryStore::open(&dir).unwrap());
        let queue = payloads.attach(Queue::new("bench").unwrap());
        Workload::repeating(1, move || {
            let _kept = &dir;
            queue.send(body.clone()).unwrap();
            let delivery = queue.receive().unwrap().unwrap();
            assert_eq!(delivery.body().len(), len);
            queue.delete(&delivery).unwrap();
        })
    };
    let plain_file = move || {
        let ((dir, body), mut count) = (set_up(), 0);
        Workload::repeating(1, move || {
            count += 1;
            let path = dir.path().join(count.to_string());
            let mut file = File::create_new(&path).unwrap();
            file.write_all(&body).unwrap();
            file.sync_all().unwrap();
            drop(file);
            File::open(&dir).unwrap().sync_all().unwrap();
            let read = fs::read(&path).unwrap();
            assert_eq!(read.len(), len);
            fs::remove_file(&path).unwrap();
        })
    };
    Row::compare(case, offloaded, "the file alone", plain_file).target(within(1.1))
}

#[cfg(feature = "sdk")]
fn policy(case: &str, caller: Caller) -> Row {
    Row::compare(case, move || under_policy(caller), "no policy", || over_inqueue(1, 0))
        .target(within(1.05))
}
