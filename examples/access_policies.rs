//! Access policies in a test: a bucket's notifications, and a consumer in another account.
//!
//! `cargo run --features aws-sdk --example access_policies`

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName;
use inqueue::sqs::{Action, Principal, Sqs};
use std::error::Error;

const QUEUE_POLICY: &str = r#"{
  "Version": "2012-10-17",
  "Statement": [
    {
      "Sid": "OurBucket",
      "Effect": "Allow",
      "Principal": {"Service": "s3.amazonaws.com"},
      "Action": "sqs:SendMessage",
      "Resource": "arn:aws:sqs:us-east-1:123456789012:uploads",
      "Condition": {
        "ArnLike": {"aws:SourceArn": "arn:aws:s3:::our-uploads"},
        "StringEquals": {"aws:SourceAccount": "123456789012"}
      }
    },
    {
      "Sid": "Partner",
      "Effect": "Allow",
      "Principal": {"AWS": "arn:aws:iam::111122223333:role/indexer"},
      "Action": ["sqs:ReceiveMessage", "sqs:DeleteMessage"],
      "Resource": "arn:aws:sqs:us-east-1:123456789012:uploads"
    }
  ]
}"#;

/// Production code, which knows nothing of inqueue.
async fn consume(client: &Client, url: &str) -> Result<(), aws_sdk_sqs::Error> {
    let receive = client.receive_message().queue_url(url).visibility_timeout(0);
    for message in receive.send().await?.messages.unwrap_or_default() {
        let delete = client.delete_message().queue_url(url);
        delete.set_receipt_handle(message.receipt_handle).send().await?;
    }
    Ok(())
}

fn allowing(action: &str) -> String {
    format!(r#"{{"Statement": {{"Effect": "Allow", "Action": "{action}", "Resource": "*"}}}}"#)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let sqs = Sqs::new();
    let create = sqs.client().create_queue().queue_name("uploads");
    create.attributes(QueueAttributeName::Policy, QUEUE_POLICY).send().await?;
    let url = sqs.queue_url("uploads");
    let denial = || sqs.last_denial().ok_or("no call was denied");

    for (bucket, is_ours) in [("our-uploads", true), ("somebody-elses", false)] {
        let s3 = Principal::service("s3.amazonaws.com")?
            .source_arn(format!("arn:aws:s3:::{bucket}"))?
            .source_account("123456789012")?;
        let notify = sqs.client_as(&s3).send_message().queue_url(&url).message_body("cat.png");
        assert_eq!(notify.send().await.is_ok(), is_ours);
        let decision = sqs.explain(&s3, Action::SendMessage, "uploads");
        match decision.sid() {
            Some(sid) => println!("bucket {bucket}: allowed by {sid}"),
            None => println!("bucket {bucket}: {decision}"),
        }
    }

    // Another account needs both policies, and this role's own forgets the delete.
    let indexer = Principal::role("111122223333", "indexer")?;
    let indexer = indexer.policy(allowing("sqs:ReceiveMessage"))?;
    assert!(consume(&sqs.client_as(&indexer), &url).await.is_err());
    println!("consumer: {}", denial()?);

    let indexer = indexer.policy(allowing("sqs:DeleteMessage"))?;
    consume(&sqs.client_as(&indexer), &url).await?;
    let deleted = sqs.broker().get("uploads").map(|queue| queue.stats().deleted);
    assert_eq!(deleted, Some(1));
    println!("consumer, with sqs:DeleteMessage: done");
    Ok(())
}
