//! A library that builds its own SDK client, given nothing but `Sqs::config`.

use inqueue::Queue;
use inqueue::sqs::{Action, Sqs};
use omniqueue::QueueProducer;
use omniqueue::backends::{SqsBackend, SqsConsumer, SqsProducer};
use std::time::Duration;

const POLL: Duration = Duration::from_secs(20);

async fn connect(sqs: &Sqs) -> (Queue, SqsProducer, SqsConsumer) {
    let queue = sqs.broker().queue("jobs").build().unwrap();
    let backend = SqsBackend::builder(sqs.queue_url("jobs")).sqs_config(sqs.config());
    let (producer, consumer) = backend.build_pair().await.unwrap();
    (queue, producer, consumer)
}

#[tokio::test(start_paused = true)]
async fn a_message_returns_until_it_is_acknowledged() {
    let (queue, producer, consumer) = connect(&Sqs::new()).await;
    producer.send_serde_json(&[640, 480]).await.unwrap();
    consumer.receive().await.unwrap().nack().await.map_err(|(error, _)| error).unwrap();

    tokio::time::sleep(Duration::from_secs(30)).await;
    let delivery = consumer.receive().await.unwrap();
    assert_eq!(delivery.payload_serde_json().unwrap(), Some([640, 480]));
    delivery.ack().await.map_err(|(error, _)| error).unwrap();
    assert_eq!((queue.stats().received, queue.peek(1).len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn batches_are_sent_and_received() {
    let sqs = Sqs::new();
    let (_, producer, consumer) = connect(&sqs).await;
    producer.send_serde_json_batch(0..25).await.unwrap();
    assert_eq!(sqs.usage().calls(Action::SendMessageBatch), 3);

    let mut numbers = Vec::new();
    for _ in 0..3 {
        for delivery in consumer.receive_all(10, POLL).await.unwrap() {
            numbers.extend(delivery.payload_serde_json::<u32>().unwrap());
        }
    }
    assert_eq!(numbers, Vec::from_iter(0..25));
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_message_arrives_after_its_delay() {
    let (_, producer, consumer) = connect(&Sqs::new()).await;
    producer.send_raw_scheduled("later", Duration::from_secs(30)).await.unwrap();
    assert!(consumer.receive_all(1, POLL).await.unwrap().is_empty());
    let deliveries = consumer.receive_all(1, POLL).await.unwrap();
    assert_eq!(deliveries[0].borrow_payload(), Some(&b"later"[..]));
}
