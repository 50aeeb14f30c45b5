//! Tests a long-running service that builds its own client, as the testing guide describes.

use aws_config::SdkConfig;
use aws_sdk_sqs::config::{Credentials, Region};
use aws_sdk_sqs::{Client, Config};
use inqueue::sqs::{Action, Refusal, Sqs};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Answers each order with a receipt. An order is deleted only if its receipt was sent.
async fn billing(client: Client, orders: String, receipts: String) {
    loop {
        let poll = client.receive_message().queue_url(&orders).wait_time_seconds(20);
        let Ok(received) = poll.send().await else {
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        for order in received.messages.unwrap_or_default() {
            let send = client.send_message().queue_url(&receipts).set_message_body(order.body);
            if send.send().await.is_ok() {
                let delete = client.delete_message().queue_url(&orders);
                _ = delete.set_receipt_handle(order.receipt_handle).send().await;
            }
        }
    }
}

fn start_with_config(config: &SdkConfig, orders: String, receipts: String) {
    tokio::spawn(billing(Client::new(config), orders, receipts));
}

fn start_with_endpoint(endpoint: &str, orders: String, receipts: String) {
    let config = Config::builder()
        .endpoint_url(endpoint)
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "test"))
        .behavior_version_latest();
    tokio::spawn(billing(Client::from_conf(config.build()), orders, receipts));
}

fn seed(sqs: &Sqs, order: &'static str) {
    sqs.create_queue("receipts", []).unwrap();
    let orders = sqs.create_queue("orders", [("VisibilityTimeout", "3600")]).unwrap();
    orders.send_message(order.into()).unwrap();
}

async fn wait_for_one_delete(sqs: &Sqs) {
    sqs.wait_until(TIMEOUT, |sqs| sqs.deleted("orders").len() == 1).await.unwrap();
}

async fn wait_for_a_refusal(sqs: &Sqs) {
    let refused = |sqs: &Sqs| sqs.calls().iter().any(|call| call.error().is_some());
    sqs.wait_until(TIMEOUT, refused).await.unwrap();
}

#[tokio::test]
async fn a_service_with_an_endpoint_outlives_a_fault_a_reset_and_an_outage() {
    let sqs = Sqs::new();
    let server = sqs.serve(0).await.unwrap();
    seed(&sqs, "first");
    sqs.fault(Action::SendMessage).queue("receipts").refuse(Refusal::AccessDenied);
    start_with_endpoint(server.url(), server.queue_url("orders"), server.queue_url("receipts"));
    wait_for_a_refusal(&sqs).await;
    assert!(sqs.sent("receipts").is_empty());
    sqs.advance(Duration::from_secs(3600)).unwrap();
    wait_for_one_delete(&sqs).await;
    assert_eq!(sqs.deleted("orders")[0].receive_count(), 2);

    sqs.reset();
    seed(&sqs, "second");
    wait_for_one_delete(&sqs).await;
    assert_eq!(sqs.sent("receipts")[0].text().unwrap(), "second");

    let port = server.local_addr().port();
    server.stop().await;
    sqs.reset();
    seed(&sqs, "third");
    let _server = sqs.serve(port).await.unwrap();
    wait_for_one_delete(&sqs).await;
    assert_eq!(sqs.sent("receipts")[0].text().unwrap(), "third");
}

#[tokio::test]
async fn a_mistyped_output_queue_is_explained_when_the_wait_fails() {
    let sqs = Sqs::new();
    seed(&sqs, "first");
    start_with_config(&sqs.sdk_config(), sqs.queue_url("orders"), sqs.queue_url("reciepts"));
    wait_for_a_refusal(&sqs).await;

    let waited = sqs.wait_until(Duration::ZERO, |sqs| sqs.sent("receipts").len() == 1).await;
    let failure = format!("{:?}", waited.unwrap_err());
    println!("{failure}");
    assert!(failure.contains("SendMessage on reciepts"));
    assert!(failure.contains("The nearest existing name is receipts."));
}
