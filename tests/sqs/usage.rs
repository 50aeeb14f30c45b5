use crate::support::*;
use inqueue::sqs::Action;

#[tokio::test(start_paused = true)]
async fn calls_are_counted_by_action() {
    let jobs = standard().await;
    assert_eq!(jobs.sqs.take_usage().calls(Action::CreateQueue), 1);
    jobs.batch([entry("a", "m"), entry("b", "m")]).send().await.unwrap();
    refused(jobs.message("").send().await);
    jobs.receive(10).await;
    jobs.receive(10).await;
    messages(jobs.poll().wait_time_seconds(20)).await;
    jobs.native().receive().unwrap();

    let usage = jobs.sqs.usage();
    let actions = [Action::SendMessageBatch, Action::SendMessage, Action::ReceiveMessage];
    assert_eq!(actions.map(|action| usage.calls(action)), [1, 1, 3]);
    assert_eq!((usage.empty_receives(), usage.short_polls()), (2, 2));
    assert_eq!((usage.total_calls(), usage.billable_requests()), (5, 5));
}

#[tokio::test]
async fn each_started_64_kib_is_billed() {
    let jobs = standard().await;
    jobs.sqs.take_usage();
    for (size, billed) in [(65_536, 1), (65_537, 2), (MIB, 16)] {
        jobs.send(&[&"x".repeat(size)]).await;
        assert_eq!(jobs.sqs.take_usage().billable_requests(), billed);
        jobs.take().await;
        assert_eq!(jobs.sqs.take_usage().billable_requests(), billed);
    }
}
