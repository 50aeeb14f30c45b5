//! rustack-sqs-core, called directly: an SQS emulator's engine, without its HTTP layer.

use std::hint::black_box;

use inqueue::Dedup;
use rustack_sqs_core::config::SqsConfig;
use rustack_sqs_core::provider::RustackSqs;
use rustack_sqs_model::input::{
    CreateQueueInput, DeleteMessageBatchInput, DeleteMessageInput, ReceiveMessageInput,
    SendMessageBatchInput, SendMessageInput,
};
use rustack_sqs_model::types::{
    DeleteMessageBatchRequestEntry, Message, SendMessageBatchRequestEntry,
};

use super::{repeating_async, runtime};
use crate::workloads::fifo::Traffic;
use crate::workloads::{BATCH, BODY_LEN, Workload};

pub const NAME: &str = "rustack-sqs-core";

/// The cycle on a standard queue.
pub fn cycle() -> Workload {
    let runtime = runtime();
    let queue = runtime.block_on(Queue::create("bench", &[]));
    repeating_async(runtime, 1, async move || {
        queue.send(None, None).await;
        queue.consume().await;
    })
}

/// The cycle on a standard queue, in batches of ten.
pub fn batches() -> Workload {
    let runtime = runtime();
    let queue = runtime.block_on(Queue::create("bench", &[]));
    repeating_async(runtime, BATCH, async move || {
        queue.send_batch().await;
        queue.consume_batch().await;
    })
}

/// The cycle on a FIFO queue, with the groups and deduplication ids that inqueue gets.
pub fn fifo_cycle() -> Workload {
    let runtime = runtime();
    let queue = runtime.block_on(Queue::create("bench.fifo", &[("FifoQueue", "true")]));
    let mut traffic = Traffic::new(Dedup::ById);
    repeating_async(runtime, 1, async move || {
        let (group, serial) = traffic.next_group_and_id();
        queue.send(Some(group.into()), Some(serial.to_string())).await;
        queue.consume().await;
    })
}

struct Queue {
    sqs: RustackSqs,
    url: String,
}

impl Queue {
    async fn create(name: &str, attributes: &[(&str, &str)]) -> Self {
        let sqs = RustackSqs::new(SqsConfig::default());
        let input = CreateQueueInput {
            queue_name: name.into(),
            attributes: attributes.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Default::default()
        };
        let url = sqs.create_queue(input).await.unwrap().queue_url.unwrap();
        Self { sqs, url }
    }

    async fn send(&self, group: Option<String>, dedup_id: Option<String>) {
        let input = SendMessageInput {
            queue_url: self.url.clone(),
            message_body: fresh_text(),
            message_group_id: group,
            message_deduplication_id: dedup_id,
            ..Default::default()
        };
        black_box(self.sqs.send_message(input).await.unwrap());
    }

    async fn send_batch(&self) {
        let entries = (0..BATCH).map(|index| SendMessageBatchRequestEntry {
            id: index.to_string(),
            message_body: fresh_text(),
            ..Default::default()
        });
        let input =
            SendMessageBatchInput { queue_url: self.url.clone(), entries: entries.collect() };
        black_box(self.sqs.send_message_batch(input).await.unwrap());
    }

    async fn receive(&self, count: usize) -> Vec<Message> {
        let input = ReceiveMessageInput {
            queue_url: self.url.clone(),
            max_number_of_messages: Some(count as i32),
            ..Default::default()
        };
        let messages = self.sqs.receive_message(input).await.unwrap().messages;
        assert_eq!(messages.len(), count);
        black_box(messages)
    }

    async fn consume(&self) {
        let receipt_handle = self.receive(1).await.remove(0).receipt_handle.unwrap();
        let input = DeleteMessageInput { queue_url: self.url.clone(), receipt_handle };
        self.sqs.delete_message(input).await.unwrap();
    }

    async fn consume_batch(&self) {
        let messages = self.receive(BATCH).await.into_iter().enumerate();
        let entries = messages.map(|(index, message)| DeleteMessageBatchRequestEntry {
            id: index.to_string(),
            receipt_handle: message.receipt_handle.unwrap(),
        });
        let input =
            DeleteMessageBatchInput { queue_url: self.url.clone(), entries: entries.collect() };
        assert_eq!(self.sqs.delete_message_batch(input).await.unwrap().successful.len(), BATCH);
    }
}

fn fresh_text() -> String {
    black_box("x".repeat(BODY_LEN))
}
