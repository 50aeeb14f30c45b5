//! The SDK's calls on whole queues, in a large account and a small one.

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName::{All, VisibilityTimeout};
use inqueue::sqs::Sqs;

use super::{Section, scale};
use crate::peers::{repeating_async, runtime};
use crate::row::Row;
use crate::workloads::Workload;

pub fn section() -> Section {
    Section {
        title: "Managing 100,000 queues through the SDK",
        note: "Time for the calls named.",
        rows: vec![
            row("`GetQueueUrl`", async |client, _| {
                client.get_queue_url().queue_name("bench").send().await.unwrap();
            }),
            row("`SetQueueAttributes` and `GetQueueAttributes`", async |client, url| {
                let set = client.set_queue_attributes().queue_url(url);
                set.attributes(VisibilityTimeout, "60").send().await.unwrap();
                client
                    .get_queue_attributes()
                    .queue_url(url)
                    .attribute_names(All)
                    .send()
                    .await
                    .unwrap();
            }),
            row("`TagQueue`, `ListQueueTags` and `UntagQueue`", async |client, url| {
                client.tag_queue().queue_url(url).tags("team", "media").send().await.unwrap();
                client.list_queue_tags().queue_url(url).send().await.unwrap();
                client.untag_queue().queue_url(url).tag_keys("team").send().await.unwrap();
            }),
            row("`ListQueues`, a page of 10", async |client, _| {
                let page = client.list_queues().max_results(10).send().await.unwrap();
                assert_eq!(page.queue_urls().len(), 10);
            }),
            row("`ListDeadLetterSourceQueues`", async |client, url| {
                let page = client.list_dead_letter_source_queues().queue_url(url).send().await;
                assert_eq!(page.unwrap().queue_urls.len(), 1);
            }),
            row("`CreateQueue` and `DeleteQueue`", async |client, _| {
                let created = client.create_queue().queue_name("new").send().await.unwrap();
                client.delete_queue().set_queue_url(created.queue_url).send().await.unwrap();
            }),
        ],
    }
}

/// `calls` gets the URL of a dead-letter queue that has one source.
fn row(case: &str, calls: impl AsyncFn(&Client, &str) + Copy + 'static) -> Row {
    let among = move |count| -> Workload {
        // Without quotas, a deleted queue's name is free at once.
        let sqs = Sqs::builder().quotas(false).build().unwrap();
        scale::declare(sqs.broker(), count);
        let dead = sqs.broker().queue("bench-failed").build().unwrap();
        sqs.broker().queue("bench").dead_letter_queue(&dead, 1).build().unwrap();
        let (client, url) = (sqs.client(), sqs.queue_url(dead.name()));
        repeating_async(runtime(), 1, async move || calls(&client, &url).await)
    };
    Row::compare(case, move || among(100_000), "10 queues", move || among(10))
}
