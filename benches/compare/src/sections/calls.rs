//! The rest of the blocking interface, each call in the shortest loop that uses it.

use std::hint::black_box;
use std::time::Duration;

use inqueue::{
    AnyQueue, Dedup, Delivery, Faults, ManualClock, Message, Queue, ReceiptHandle, ReceiveOptions,
};

use super::Section;
use crate::message_kind::MessageKind;
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{BATCH, Workload, consume, fifo, fresh_body, standard};

const MINUTE: Duration = Duration::from_secs(60);

pub fn section() -> Section {
    let row = |case, workload: fn() -> Workload| {
        Row::compare(case, workload, "the plain cycle", standard::cycle)
    };
    Section {
        title: "Every call",
        note: "Time for a message's send + receive + delete or, where the case names a call, for \
               that call alone.",
        rows: vec![
            row("With a capacity, by `send_wait`", bounded),
            row("With 16 shards", || standard::cycle_on(built(|b| b.shards(16)))),
            row("With a delay, on a manual clock", delayed),
            row("With ten attributes", attributes).target(Target::within(3.0, 2.0)),
            row("With ten attributes, which the receiver reads", read_attributes),
            row("With ten attributes, of 36-byte names and values", long_attributes),
            row("With a JSON body", json),
            row("With the id and the receipt as text", as_text),
            row("With the usual faults", faulty),
            row("FIFO, with a capacity", fifo_bounded),
            row("FIFO, with an attempt id", fifo_attempts),
            row("`receive` from an empty queue", empty),
            row("`change_visibility`", extension),
            row("`change_visibility_batch`, an entry", extensions),
            row("`release` and `receive`", release),
            row("`delete`, FIFO, of a deleted message", fifo_repeated_delete),
            row("`configure`", configure),
        ],
    }
}

fn built(set: impl FnOnce(inqueue::QueueBuilder) -> inqueue::QueueBuilder) -> Queue {
    set(Queue::builder("bench")).build().unwrap()
}

fn receive(queue: &AnyQueue) -> Delivery {
    queue.receive().unwrap().expect("a message is visible")
}

fn bounded() -> Workload {
    let queue = built(|builder| builder.capacity(100));
    Workload::repeating(1, move || {
        black_box(queue.send_wait(fresh_body(), MINUTE).unwrap());
        consume(&queue);
    })
}

fn delayed() -> Workload {
    let clock = ManualClock::new();
    let queue = built(|builder| builder.clock(&clock).delay(Duration::from_millis(1)));
    Workload::repeating(1, move || {
        black_box(queue.send(fresh_body()).unwrap());
        clock.advance(Duration::from_millis(1));
        consume(&queue);
    })
}

fn attributes() -> Workload {
    let queue = standard::queue();
    Workload::repeating(1, move || {
        black_box(queue.send(MessageKind::Attributes.message(0)).unwrap());
        consume(&queue);
    })
}

fn read_attributes() -> Workload {
    let queue = standard::queue();
    Workload::repeating(1, move || {
        black_box(queue.send(MessageKind::Attributes.message(0)).unwrap());
        let delivery = receive(&queue);
        delivery.attributes().for_each(|(name, value)| _ = black_box((name, value.as_str())));
        queue.delete(&delivery).unwrap();
    })
}

fn long_attributes() -> Workload {
    let queue = standard::queue();
    let texts: Vec<_> = (0..10).map(|n| format!("{:036}", n * 7 % 10)).collect();
    Workload::repeating(1, move || {
        let add = |message: Message, text| message.attribute(text, text);
        black_box(queue.send(texts.iter().fold(Message::new(fresh_body()), add)).unwrap());
        consume(&queue);
    })
}

fn json() -> Workload {
    let queue = standard::queue();
    Workload::repeating(1, move || {
        queue.send(Message::json(black_box(&("cat.png", 640, 480))).unwrap()).unwrap();
        let delivery = receive(&queue);
        assert_eq!(delivery.json::<(&str, u32, u32)>().unwrap().1, 640);
        queue.delete(&delivery).unwrap();
    })
}

fn as_text() -> Workload {
    let queue = standard::queue();
    Workload::repeating(1, move || {
        black_box(queue.send(fresh_body()).unwrap().id().to_string());
        let receipt = black_box(receive(&queue).receipt_handle().to_string());
        queue.delete(receipt.parse::<ReceiptHandle>().unwrap()).unwrap();
    })
}

fn faulty() -> Workload {
    let queue = built(|builder| builder.faults(Faults::usual(1)));
    Workload::repeating(1, move || {
        black_box(queue.send(fresh_body()).unwrap());
        while let Some(delivery) = queue.receive().unwrap() {
            queue.delete(&delivery).unwrap();
        }
    })
}

fn fifo_bounded() -> Workload {
    let (queue, mut traffic) = (fifo::queue(Dedup::ById), fifo::Traffic::new(Dedup::ById));
    queue.configure(|config| config.capacity = Some(100)).unwrap();
    Workload::repeating(1, move || {
        traffic.send(&queue, 1);
        consume(&queue);
    })
}

fn fifo_attempts() -> Workload {
    let (queue, mut traffic) = (fifo::queue(Dedup::Off), fifo::Traffic::new(Dedup::Off));
    Workload::repeating(1, move || {
        traffic.send(&queue, 1);
        let options = ReceiveOptions::max(1).attempt_id(traffic.next_group_and_id().1.to_string());
        queue.delete(&queue.receive_batch(options).unwrap()[0]).unwrap();
    })
}

fn empty() -> Workload {
    let queue = standard::queue();
    Workload::repeating(1, move || assert!(queue.receive().unwrap().is_none()))
}

fn holding(count: usize) -> (Queue, Vec<Delivery>) {
    let queue = standard::queue();
    queue.send_batch((0..count).map(|_| fresh_body())).unwrap();
    let batch = queue.receive_batch(count).unwrap();
    (queue, batch)
}

fn extension() -> Workload {
    let (queue, held) = holding(1);
    Workload::repeating(1, move || queue.change_visibility(&held[0], MINUTE).unwrap())
}

fn extensions() -> Workload {
    let (queue, held) = holding(BATCH);
    Workload::repeating(BATCH, move || {
        queue.change_visibility_batch(held.iter().map(|delivery| (delivery, MINUTE))).unwrap();
    })
}

fn release() -> Workload {
    let (queue, mut held) = holding(1);
    Workload::repeating(1, move || {
        queue.release(&held[0]).unwrap();
        held[0] = receive(&queue);
    })
}

/// After enough purged messages to fill the list of tombstones, which this delete searches.
fn fifo_repeated_delete() -> Workload {
    let (queue, mut traffic) = (fifo::queue(Dedup::Off), fifo::Traffic::new(Dedup::Off));
    for _ in 0..2_000 {
        traffic.send(&queue, 1);
        receive(&queue);
        queue.purge().unwrap();
    }
    traffic.send(&queue, 1);
    let delivery = receive(&queue);
    Workload::repeating(1, move || queue.delete(&delivery).unwrap())
}

fn configure() -> Workload {
    let queue = standard::queue();
    Workload::repeating(1, move || queue.configure(|config| config.retention = MINUTE).unwrap())
}
