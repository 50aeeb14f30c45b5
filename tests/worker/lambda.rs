//! Lambda handlers.

use crate::support::*;
use aws_lambda_events::sqs::SqsEvent;
use serde_json::{Value, json};
use std::future::ready;

type Reply<T = Value> = std::result::Result<T, String>;

async fn events(builder: sqs::LambdaWorkerBuilder) -> Vec<SqsEvent> {
    let mut events = Vec::new();
    let note = |event| {
        events.push(event);
        ready(Reply::Ok(()))
    };
    builder.run_until_idle_async(note).await.unwrap();
    events
}

/// Which of `a` and `b` are kept after a reply, which is made from their ids.
async fn kept(reads_reply: bool, reply: impl Fn(&str) -> Reply) -> String {
    let jobs = standard(ManualClock::new());
    let failed = with_dead_letters(&jobs, 1);
    let b = jobs.send_batch(["a", "b"]).unwrap()[1].id().to_string();
    let worker = Worker::builder(&jobs).lambda().report_batch_item_failures(reads_reply);
    worker.run_until_idle_async(|_| ready(reply(&b))).await.unwrap();
    bodies(&failed).concat()
}

fn listing(id: impl Into<Value>) -> Reply {
    Ok(json!({"batchItemFailures": [{"itemIdentifier": id.into()}]}))
}

#[tokio::test]
async fn an_event_has_the_members_that_lambda_sends() {
    let jobs = standard(ManualClock::starting_at(std::time::UNIX_EPOCH + secs(5)));
    let id = jobs.send(Message::new("message").attribute("k", "x")).unwrap().id();
    jobs.send(Message::new("binary").attribute("k", b"123")).unwrap();
    let arn = "arn:aws:sqs:eu-west-1:111122223333:jobs";
    let event = json!(events(Worker::builder(&jobs).lambda().source_arn(arn)).await[0]);

    let record = &event["Records"][0];
    assert_eq!((&record["messageId"], &record["body"]), (&json!(id), &json!("message")));
    assert!(record["receiptHandle"].as_str().unwrap().parse::<ReceiptHandle>().is_ok());
    assert_eq!(record["md5OfBody"], "78e731027d8fd50ed642340b7c9a63b3");
    assert_eq!(record["md5OfMessageAttributes"], "a45daa70926828a2f0a1db3418e6feb4");
    assert_eq!(record["attributes"]["SentTimestamp"], "5000");
    assert_eq!(record["attributes"]["ApproximateReceiveCount"], "1");
    assert_eq!(record["messageAttributes"]["k"]["stringValue"], "x");
    assert_eq!(
        (&record["eventSource"], &record["eventSourceARN"]),
        (&json!("aws:sqs"), &json!(arn))
    );
    assert_eq!(record["awsRegion"], "eu-west-1");
    assert_eq!(event["Records"][1]["messageAttributes"]["k"]["binaryValue"], "MTIz");
}

#[tokio::test]
async fn a_partial_response_keeps_what_it_lists_unless_the_mapping_ignores_it() {
    assert_eq!(kept(true, |b| listing(b)).await, "b");
    assert_eq!(kept(false, |b| listing(b)).await, "");
}

#[tokio::test]
async fn these_replies_delete_the_whole_batch() {
    let misspelt = json!({"batchItemFailure": [{"itemIdentifier": "x"}]});
    let lists = [json!({"batchItemFailures": null}), json!({"batchItemFailures": []})];
    for reply in [json!(null), json!({}), misspelt].into_iter().chain(lists) {
        assert_eq!(kept(true, |_| Ok(reply.clone())).await, "", "{reply}");
    }
}

#[tokio::test]
async fn these_replies_fail_the_whole_batch() {
    let misspelt = |b: &str| Ok(json!({"batchItemFailures": [{"itemId": b}]}));
    assert_eq!(kept(true, misspelt).await, "ab");
    assert_eq!(kept(true, |_| panic!()).await, "ab");
    let ids = [listing("unknown"), listing(""), listing(Value::Null)];
    for reply in [Err("error".into()), Ok(json!("text")), Ok(json!([]))].into_iter().chain(ids) {
        assert_eq!(kept(true, |_| reply.clone()).await, "ab", "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_waits_out_its_visibility_timeout() {
    let jobs = standard(Clock::tokio());
    jobs.send("job").unwrap();
    jobs.close();
    let start = tokio::time::Instant::now();
    let worker = Worker::builder(&jobs).lambda().spawn_async(|event: SqsEvent| async move {
        if event.records[0].attributes["ApproximateReceiveCount"] == "3" {
            Ok(())
        } else {
            Err("no")
        }
    });
    assert_eq!(worker.unwrap().join_async().await.unwrap().retried, 2);
    assert_eq!(start.elapsed(), secs(60));
}

#[tokio::test]
async fn a_fifo_handler_that_goes_on_past_a_failure_breaks_the_order_as_in_lambda() {
    let jobs = fifo(ManualClock::new());
    let first = jobs.send_batch([("g", "a"), ("g", "b")]).unwrap()[0].id().to_string();
    let failed = with_dead_letters(&jobs, 1);
    let worker = Worker::builder(&jobs).lambda();
    let report = worker.run_until_idle_async(|_| ready(listing(&*first))).await.unwrap();
    assert_eq!((report.succeeded, report.released, bodies(&failed)), (1, 0, vec!["a".into()]));
}

#[tokio::test]
async fn an_event_is_held_to_six_mebibytes() {
    let jobs = Queue::builder("jobs").clock(ManualClock::new()).max_message_size(1 << 20);
    let jobs = jobs.build().unwrap();
    (0..7).for_each(|_| _ = jobs.send("x".repeat(1 << 20)).unwrap());
    let events = events(Worker::builder(&jobs).lambda()).await;
    assert!(events.iter().map(|event| event.records.len()).eq([5, 2]));
}

#[tokio::test]
async fn a_binary_body_fails_alone_and_holds_back_its_group() {
    let jobs = fifo(ManualClock::new());
    let failed = with_dead_letters(&jobs, 2);
    jobs.send_batch([("g", &b"a"[..]), ("g", b"\xff"), ("g", b"c")]).unwrap();
    let events = events(Worker::builder(&jobs).lambda()).await;
    let records = events.iter().flat_map(|event| &event.records);
    assert!(records.map(|record| record.body.as_deref().unwrap()).eq(["a", "c"]));
    assert_eq!(failed.peek(10).len(), 1);
}

#[tokio::test]
async fn mappings_that_lambda_refuses_are_refused() {
    let on = |queue: &AnyQueue| Worker::builder(queue).lambda();
    let (jobs, ordered) = (standard(ManualClock::new()), fifo(ManualClock::new()));
    for (mapping, named) in [
        (on(&jobs).batch_size(11), "without a window"),
        (on(&jobs).batch_size(10_001).window(secs(1)), "10000"),
        (on(&jobs).window(secs(301)), "300s"),
        (on(&ordered).window(secs(1)), "FIFO"),
        (on(&jobs).source_arn("jobs"), "arn:aws:sqs:"),
    ] {
        let error = mapping.spawn_async(|_| ready(Reply::Ok(()))).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}
