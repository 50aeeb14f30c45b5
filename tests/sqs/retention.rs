//! Which queues have SQS's default retention, and how a queue with none reads.

use crate::support::*;

const FOUR_DAYS: Duration = Duration::from_secs(4 * 86_400);

#[tokio::test]
async fn a_queue_made_by_the_protocol_or_on_the_services_own_broker_keeps_messages_for_4_days() {
    let created = Queue::new(&Sqs::with_broker(inqueue::Broker::new()), "jobs", &[]).await;
    assert_eq!(created.native().config().retention, FOUR_DAYS);
    assert_eq!(Sqs::new().broker().queue("jobs").build().unwrap().config().retention, FOUR_DAYS);
}

#[tokio::test]
async fn a_queue_with_no_retention_reads_as_14_days_and_other_changes_give_it_none() {
    let broker = inqueue::Broker::new();
    let sqs = Sqs::with_broker(broker.clone());
    let native = broker.queue("jobs").build().unwrap();
    let jobs = Queue::new(&sqs, "jobs", &[("MessageRetentionPeriod", "1209600")]).await;
    jobs.set(&[("VisibilityTimeout", "5")]).await.unwrap();
    assert_eq!(jobs.get("MessageRetentionPeriod").await.unwrap(), "1209600");
    assert_eq!(native.config().retention, Duration::MAX);
}
