//! Tests a separate program that finds the server through its environment.

use inqueue::sqs::{Action, Refusal, Sqs};
use std::process::Command;

#[tokio::test]
async fn a_spawned_binary_reaches_the_server_through_load_from_env() {
    let sqs = Sqs::new();
    let orders = sqs.create_queue("orders", [("VisibilityTimeout", "60")]).unwrap();
    sqs.create_queue("receipts", [("VisibilityTimeout", "60")]).unwrap();
    orders.send_message("order 7".into()).unwrap();
    sqs.fault(Action::SendMessage).queue("receipts").refuse(Refusal::Throttled);

    let server = sqs.serve(0).await.unwrap();
    let mut service = Command::new(env!("CARGO_BIN_EXE_service"));
    service.env_clear().envs(server.env());
    let status = tokio::task::spawn_blocking(move || service.status()).await.unwrap().unwrap();

    assert!(status.success(), "{}", sqs.report());
    assert_eq!(sqs.sent("receipts")[0].text().unwrap(), "paid order 7");
    assert_eq!((sqs.deleted("orders").len(), sqs.pending_faults()), (1, 0));
}
