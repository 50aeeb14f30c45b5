//! A service that knows nothing of inqueue. It answers one order with a receipt.

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Without this variable the SDK would call AWS.
    std::env::var("AWS_ENDPOINT_URL").map_err(|_| "set AWS_ENDPOINT_URL to a test server")?;
    let client = aws_sdk_sqs::Client::new(&aws_config::load_from_env().await);
    let url =
        async |name| client.get_queue_url().queue_name(name).send().await.map(|it| it.queue_url);
    let (orders, receipts) = (url("orders").await?, url("receipts").await?);

    let received = client.receive_message().set_queue_url(orders.clone()).send().await?;
    for order in received.messages.unwrap_or_default() {
        let receipt = format!("paid {}", order.body().unwrap_or_default());
        client.send_message().set_queue_url(receipts.clone()).message_body(receipt).send().await?;
        let delete = client.delete_message().set_queue_url(orders.clone());
        delete.set_receipt_handle(order.receipt_handle).send().await?;
    }
    Ok(())
}
