//! The cycle through the AWS SDK, and the cost of starting a test.

use std::time::Duration;

use aws_sdk_sqs::types::MessageAttributeValue;
use aws_sdk_sqs::{Client, Config};
use inqueue::sqs::Sqs;

use super::Section;
use crate::message_kind::{ATTRIBUTE_NAMES, ATTRIBUTE_VALUE, MIB, MessageKind};
use crate::peers::sdk::{
    canned_config, canned_start_up, over_canned_replies, over_inqueue, over_rustack, publish,
    recording_service, start_up,
};
use crate::peers::{repeating_async, runtime};
use crate::row::Row;
use crate::target::{Scale, Target};
use crate::workloads::{BATCH, BODY_LEN, Workload, fresh_body};

const CANNED: &str = "canned replies";
const RUSTACK: &str = "rustack";

/// The nanoseconds that a 1 MiB body's cycle took when its targets were set.
const LARGE_BODY_BASELINE: f64 = 4.3e6;

pub fn section() -> Section {
    let near = Target { scale: Scale::Multiple, must: 1.15, aim: None };
    let single = || over_inqueue(1, 0);
    let batches = || over_inqueue(BATCH, 0);
    Section {
        title: "Through the SDK",
        note: "Time for a message's send + receive + delete through aws-sdk-sqs, with no socket \
               and the history on. Canned replies measure the SDK alone, with inqueue's client \
               configuration; rustack uses the SDK's default configuration. Tests run in debug \
               builds, so these rows are also worth running without `--release`.",
        rows: vec![
            Row::compare("Single messages", single, CANNED, || over_canned_replies(1)).target(near),
            Row::compare(
                "100,000 queued",
                || over_inqueue(1, 100_000),
                CANNED,
                || over_canned_replies(1),
            )
            .target(near),
            Row::compare("Batches of 10", batches, CANNED, || over_canned_replies(BATCH))
                .target(Target::within(1.3, 1.15)),
            Row::compare(
                "A 1 MiB body",
                || cycle_with(MessageKind::Large, Sqs::config),
                CANNED,
                || cycle_with(MessageKind::Large, canned_config),
            )
            .target(Target::at_most(
                LARGE_BODY_BASELINE * 2.0 / 3.0,
                Some(LARGE_BODY_BASELINE / 2.0),
            )),
            Row::compare("An SNS publish to 3 queues", || publish(false), CANNED, || publish(true))
                .target(Target { must: 1.25, ..near }),
            Row::compare("Single messages", single, RUSTACK, || over_rustack(1))
                .target(Target::faster(1.5, 2.0)),
            Row::compare("Batches of 10", batches, RUSTACK, || over_rustack(BATCH)),
            Row::compare("A new Sqs, client and queue", start_up, CANNED, canned_start_up)
                .target(Target::at_most(1e6, None)),
        ],
    }
}

pub fn other_workloads() -> Section {
    let (plain, cycle) = ("the plain SDK cycle", || over_inqueue(1, 0));
    let row =
        |(case, kind)| Row::compare(case, move || cycle_with(kind, Sqs::config), plain, cycle);
    let mut rows = Vec::from(MessageKind::OTHERS.map(row));
    rows.extend([
        Row::compare("`ChangeMessageVisibility`", || extension(1), plain, cycle),
        Row::compare("The same, 100,000 in flight", || extension(100_000), "one", || extension(1)),
        Row::compare("1,000 polls waiting", || polls(1_000), "one", || polls(1)),
    ]);
    Section {
        title: "Through the SDK, other workloads",
        note: "Time for a message's send + receive + delete, or for a call. The waiting polls' \
               messages are sent natively.",
        rows,
    }
}

fn cycle_with(kind: MessageKind, config: fn(&Sqs) -> Config) -> Workload {
    let sqs = recording_service();
    let client = Client::from_conf(config(&sqs));
    let url = sqs.queue_url(kind.queue(sqs.broker()).name());
    let value = MessageAttributeValue::builder().data_type("String").string_value(ATTRIBUTE_VALUE);
    let (value, mut serials) = (value.build().unwrap(), 0u64..);
    repeating_async(runtime(), 1, async move || {
        let body = "x".repeat(if kind == MessageKind::Large { MIB } else { BODY_LEN });
        let send = client.send_message().queue_url(&url).message_body(body);
        let send = match kind {
            MessageKind::Fifo => send.message_group_id(serials.next().unwrap().to_string()),
            MessageKind::Attributes => ATTRIBUTE_NAMES
                .iter()
                .fold(send, |send, &name| send.message_attributes(name, value.clone())),
            MessageKind::Plain | MessageKind::Large => send,
        };
        send.send().await.unwrap();
        consume(&client, &url).await;
    })
}

/// Waits for a message, and deletes it.
async fn consume(client: &Client, url: &str) {
    let receive = client.receive_message().queue_url(url).message_attribute_names("All");
    for message in receive.wait_time_seconds(20).send().await.unwrap().messages.unwrap_or_default()
    {
        let delete = client.delete_message().queue_url(url);
        delete.set_receipt_handle(message.receipt_handle).send().await.unwrap();
    }
}

fn extension(in_flight: usize) -> Workload {
    let sqs = Sqs::new();
    let queue = MessageKind::Plain.backlog(sqs.broker(), in_flight);
    let receipt = |_| queue.receive().unwrap().unwrap().receipt_handle().to_string();
    let mut receipts = (0..in_flight).map(receipt).collect::<Vec<_>>().into_iter().cycle();
    let (client, url) = (sqs.client(), sqs.queue_url(queue.name()));
    repeating_async(runtime(), 1, async move || {
        let change = client.change_message_visibility().queue_url(&url).visibility_timeout(600);
        change.set_receipt_handle(receipts.next()).send().await.unwrap();
    })
}

fn polls(count: usize) -> Workload {
    let (runtime, sqs) = (runtime(), Sqs::new());
    let queue = MessageKind::Plain.queue(sqs.broker());
    for (client, url) in vec![(sqs.client(), sqs.queue_url(queue.name())); count] {
        runtime.spawn(async move {
            loop {
                consume(&client, &url).await;
            }
        });
    }
    repeating_async(runtime, 1, async move || {
        queue.send_message(fresh_body().into()).unwrap();
        assert!(queue.wait_drained_async(Duration::from_secs(20)).await);
    })
}
