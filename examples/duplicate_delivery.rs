//! Catches a consumer that is not idempotent, by having the queue deliver some messages twice.
//!
//! ```sh
//! cargo run --features aws-sdk --example duplicate_delivery
//! ```

use aws_sdk_sqs::{Client, Error};
use inqueue::Faults;
use inqueue::sqs::Sqs;
use std::collections::HashSet;

const ORDERS: usize = 20;

/// Production code: it knows only the SDK.
async fn consume(client: &Client, url: &str, mut handle: impl FnMut(&str)) -> Result<(), Error> {
    loop {
        let poll = client.receive_message().queue_url(url).max_number_of_messages(10);
        let Some(messages) = poll.wait_time_seconds(20).send().await?.messages else {
            return Ok(());
        };
        for message in messages {
            handle(message.body().unwrap_or_default());
            let delete = client.delete_message().queue_url(url);
            delete.set_receipt_handle(message.receipt_handle).send().await?;
        }
    }
}

/// Places the orders, and counts the charges of a handler that charges when `should_charge`.
async fn charges(faults: Faults, mut should_charge: impl FnMut(&str) -> bool) -> usize {
    let sqs = Sqs::builder().faults(faults).build().unwrap();
    let orders = sqs.broker().queue("orders").build().unwrap();
    for number in 0..ORDERS {
        orders.send(format!("order-{number}")).unwrap();
    }
    let mut charges = 0;
    let handle = |order: &str| charges += usize::from(should_charge(order));
    consume(&sqs.client(), &sqs.queue_url("orders"), handle).await.unwrap();
    charges
}

// With time paused, each consumer's last 20-second poll takes no time.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let duplicates = Faults::seeded(7).duplicates(0.25);

    let perfect = charges(Faults::none(), |_| true).await;
    println!("naive handler, perfect queue:        {perfect} charges for {ORDERS} orders");
    assert_eq!(perfect, ORDERS);

    let caught = charges(duplicates.clone(), |_| true).await;
    println!("naive handler, with duplicates:      {caught} charges for {ORDERS} orders");
    assert!(caught > ORDERS);

    let mut charged = HashSet::new();
    let fixed = charges(duplicates, |order| charged.insert(order.to_owned())).await;
    println!("idempotent handler, with duplicates: {fixed} charges for {ORDERS} orders");
    assert_eq!(fixed, ORDERS);
}
