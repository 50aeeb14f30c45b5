//! Each configuration has a retry budget of its own.

use crate::support::*;
use aws_sdk_sqs::config::retry::RetryPartition;
use inqueue::sqs::{Action, Refusal};

/// Makes calls that fail until the SDK has used up its budget.
async fn use_up_budget(sqs: &Sqs, client: &Client) {
    sqs.fault(Action::ListQueues).times(usize::MAX).refuse(Refusal::Internal);
    for _ in 0..110 {
        client.list_queues().send().await.unwrap_err();
    }
}

async fn is_retried(sqs: &Sqs, client: &Client) -> bool {
    // The SDK refunds a call's last retry, so even a used budget has one left.
    sqs.reset();
    sqs.fault(Action::ListQueues).times(2).refuse(Refusal::Internal);
    client.list_queues().send().await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn an_outage_uses_up_the_budget_of_one_configuration_only() {
    let sqs = Sqs::new();
    let (config, other) = (sqs.config(), sqs.client());
    use_up_budget(&sqs, &Client::from_conf(config.clone())).await;
    assert!(!is_retried(&sqs, &Client::from_conf(config)).await);
    assert!(is_retried(&sqs, &other).await);
    assert!(is_retried(&sqs, &sqs.client()).await);
}

#[tokio::test(start_paused = true)]
async fn configurations_that_name_one_partition_share_its_budget() {
    let sqs = Sqs::new();
    let client = || {
        let partition = RetryPartition::new("shared by two clients");
        Client::from_conf(sqs.config().to_builder().retry_partition(partition).build())
    };
    use_up_budget(&sqs, &client()).await;
    assert!(!is_retried(&sqs, &client()).await);
}
