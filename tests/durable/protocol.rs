//! The SQS protocol on a durable broker.

use crate::fixtures;
use crate::support::*;
use inqueue::sqs::Sqs;
use serde_json::{Value, json};
use std::sync::{Arc, RwLock};
use std::task::{Context, Waker};

const FAILED: &str = "arn:aws:sqs:us-east-1:123456789012:failed";

async fn try_call(sqs: &Sqs, action: &str, input: Value) -> (u16, Value) {
    let request = http::Request::post("/")
        .header("Content-Type", "application/x-amz-json-1.0")
        .header("X-Amz-Target", format!("AmazonSQS.{action}"));
    let response = sqs.handle(request.body(input.to_string()).unwrap()).await;
    (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap_or_default())
}

async fn call(sqs: &Sqs, action: &str, input: Value) -> Value {
    let (status, output) = try_call(sqs, action, input).await;
    assert_eq!(status, 200, "{output}");
    output
}

fn serve(disk: &FakeDisk, clock: &ManualClock) -> Sqs {
    Sqs::with_broker(simulation::open(Broker::builder().clock(clock), disk.handle()).unwrap())
}

/// Leaves tags, policies and a move task that has moved 2 of its 5 messages.
async fn fill(sqs: &Sqs, clock: &ManualClock) {
    let allow = json!({"redrivePermission": "allowAll"}).to_string();
    let attributes = json!({"RedriveAllowPolicy": allow, "KmsMasterKeyId": "alias/key"});
    call(sqs, "CreateQueue", json!({"QueueName": "failed", "Attributes": attributes})).await;
    let redrive = json!({"deadLetterTargetArn": FAILED, "maxReceiveCount": 1}).to_string();
    let (attributes, tags) = (json!({"RedrivePolicy": redrive}), json!({"team": "billing"}));
    call(sqs, "CreateQueue", json!({"QueueName": "jobs", "Attributes": attributes, "tags": tags}))
        .await;
    clock.advance(seconds(10));
    let permission = json!({
        "QueueUrl": "jobs", "Label": "partner", "AWSAccountIds": ["111122223333"], "Actions": ["SendMessage"],
    });
    call(sqs, "AddPermission", permission).await;
    let queue = sqs.broker().get("jobs").unwrap();
    for body in numbered(0..5) {
        call(sqs, "SendMessage", json!({"QueueUrl": "jobs", "MessageBody": body})).await;
        queue.dead_letter(queue.receive().unwrap().unwrap(), "bad").unwrap();
    }
    call(
        sqs,
        "StartMessageMoveTask",
        json!({"SourceArn": FAILED, "MaxNumberOfMessagesPerSecond": 1}),
    )
    .await;
    clock.advance(seconds(2));
    call(sqs, "TagQueue", json!({"QueueUrl": "jobs", "Tags": {"stage": "test"}})).await;
}

async fn check(sqs: &Sqs, clock: &ManualClock) {
    let tags = call(sqs, "ListQueueTags", json!({"QueueUrl": "jobs"})).await;
    assert_eq!(tags["Tags"], json!({"team": "billing", "stage": "test"}));
    let attribute = async |queue: &str, name: &str| {
        let input = json!({"QueueUrl": queue, "AttributeNames": [name]});
        call(sqs, "GetQueueAttributes", input).await["Attributes"][name]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(attribute("jobs", "CreatedTimestamp").await, "1800000000");
    assert!(attribute("jobs", "Policy").await.contains("111122223333"));
    assert!(attribute("jobs", "RedrivePolicy").await.contains(FAILED));
    assert!(attribute("failed", "RedriveAllowPolicy").await.contains("allowAll"));
    assert_eq!(attribute("failed", "KmsMasterKeyId").await, "alias/key");

    for (step, moved, status) in [(0, 2, "RUNNING"), (3, 5, "COMPLETED")] {
        clock.advance(seconds(step));
        let task =
            &call(sqs, "ListMessageMoveTasks", json!({"SourceArn": FAILED})).await["Results"][0];
        assert_eq!(
            (&task["ApproximateNumberOfMessagesMoved"], &task["Status"]),
            (&json!(moved), &json!(status))
        );
        assert_eq!(stored(sqs.broker()), numbered(0..moved));
    }
}

#[tokio::test]
async fn tags_policies_and_move_tasks_survive_a_kill() {
    let (disk, clock) = (FakeDisk::default(), fixtures::clock());
    let sqs = serve(&disk, &clock);
    fill(&sqs, &clock).await;
    let disk = disk.image().after_kill();
    clock.advance(seconds(600));
    check(&serve(&disk, &clock), &clock).await;
}

#[tokio::test]
async fn what_version_1_stored_is_read() {
    let (dir, clock) = (fixtures::copy_of("v1-sqs"), fixtures::clock());
    clock.advance(seconds(600));
    check(&Sqs::with_broker(Broker::builder().clock(&clock).open(&dir).unwrap()), &clock).await;
}

#[tokio::test]
async fn sends_wait_for_the_disk_and_no_action_blocks_on_it() {
    let (disk, gate) = (FakeDisk::default(), Arc::new(RwLock::new(())));
    let sqs = serve(&disk, &ManualClock::new());
    let shared = gate.clone();
    disk.on_call(move |call, _| {
        drop((call == Io::Sync).then(|| shared.read()));
        Ok(())
    });
    let entries = json!([{"Id": "b", "MessageBody": "b"}]);
    let mut calls = [
        ("CreateQueue", json!({"QueueName": "jobs"})),
        ("TagQueue", json!({"QueueUrl": "jobs", "Tags": {"a": "b"}})),
        ("PurgeQueue", json!({"QueueUrl": "jobs"})),
        ("SendMessage", json!({"QueueUrl": "jobs", "MessageBody": "a"})),
        ("SendMessageBatch", json!({"QueueUrl": "jobs", "Entries": entries})),
        ("ReceiveMessage", json!({"QueueUrl": "jobs"})),
    ]
    .map(|(action, input)| Box::pin(call(&sqs, action, input)));
    let ready = {
        let (_shut, context) = (gate.write(), &mut Context::from_waker(Waker::noop()));
        calls.each_mut().map(|call| call.as_mut().poll(context).is_ready())
    };
    assert_eq!(ready, [true, true, true, false, false, true]);
    for call in &mut calls[3..5] {
        call.await;
    }
    assert_eq!(stored(&open(&Broker::builder(), &disk.image().after_total_loss())), ["a", "b"]);
}

#[tokio::test]
async fn a_failed_disk_is_an_internal_error() {
    let disk = FakeDisk::default();
    let sqs = serve(&disk, &ManualClock::new());
    call(&sqs, "CreateQueue", json!({"QueueName": "jobs"})).await;
    disk.on_call(|_, _| Err(std::io::ErrorKind::StorageFull.into()));
    let (status, _) =
        try_call(&sqs, "TagQueue", json!({"QueueUrl": "jobs", "Tags": {"a": "b"}})).await;
    assert_eq!(status, 500);
}

#[tokio::test]
async fn a_crash_keeps_all_of_a_change_of_attributes_or_none() {
    let (disk, clock) = (FakeDisk::default(), ManualClock::new());
    let sqs_on = |disk| Sqs::with_broker(open(&Broker::builder().clock(&clock), &disk));
    let sqs = sqs_on(disk.clone());
    call(&sqs, "CreateQueue", json!({"QueueName": "jobs"})).await;
    let images = disk.images();
    let attributes = json!({"DelaySeconds": "7", "KmsMasterKeyId": "alias/key"});
    call(&sqs, "SetQueueAttributes", json!({"QueueUrl": "jobs", "Attributes": attributes})).await;
    disk.clear_hook();

    let mut outcomes = Vec::new();
    for image in images.try_iter().chain([disk.image()]) {
        let input =
            json!({"QueueUrl": "jobs", "AttributeNames": ["DelaySeconds", "KmsMasterKeyId"]});
        let found = call(&sqs_on(image.after_kill()), "GetQueueAttributes", input).await;
        outcomes.push(found["Attributes"].clone());
    }
    outcomes.dedup();
    assert_eq!(outcomes, [json!({"DelaySeconds": "0"}), attributes]);
}

#[tokio::test]
async fn tags_and_policies_that_cannot_be_read_are_neither_ignored_nor_overwritten() {
    let (disk, clock) = (FakeDisk::default(), ManualClock::new());
    let sqs = serve(&disk, &clock);
    call(&sqs, "CreateQueue", json!({"QueueName": "jobs", "tags": {"team": "billing"}})).await;
    sqs.broker().close().unwrap();
    let (sound, broken) = (br#""billing""#, b"123456789");
    let disk = edited(&disk.files(), &segments(&disk.files())[0], |file| {
        let at = find(file, sound).unwrap();
        file[at..at + broken.len()].copy_from_slice(broken);
        frames(file).into_iter().for_each(|frame| reseal(file, frame));
    });

    let sqs = serve(&disk, &clock);
    let tag = json!({"QueueUrl": "jobs", "Tags": {"stage": "test"}});
    let (status, refusal) = try_call(&sqs, "TagQueue", tag).await;
    assert_eq!(status, 500);
    assert!(refusal["message"].as_str().unwrap().contains("of queue jobs cannot be read"));
    assert!(disk.files().values().all(|file| find(file, b"stage").is_none()));
    let redrive = json!({"deadLetterTargetArn": sqs.queue_arn("jobs"), "maxReceiveCount": 1});
    let source = json!({"QueueName": "new", "Attributes": {"RedrivePolicy": redrive.to_string()}});
    assert_eq!(try_call(&sqs, "CreateQueue", source).await.0, 500);
    assert_eq!(try_call(&sqs, "DeleteQueue", json!({"QueueUrl": "jobs"})).await.0, 500);
}

#[tokio::test]
async fn a_read_only_store_answers_questions_and_refuses_every_change() {
    let (dir, clock) = (fixtures::copy_of("v1-sqs"), fixtures::clock());
    clock.advance(seconds(600));
    for _format in [1, 2] {
        let before = files_in(&dir);
        let sqs = Sqs::with_broker(Broker::builder().clock(&clock).open_read_only(&dir).unwrap());
        let look = async || {
            let all = json!({"QueueUrl": "jobs", "AttributeNames": ["All"]});
            [
                call(&sqs, "ListQueues", json!({})).await,
                call(&sqs, "ListQueueTags", json!({"QueueUrl": "jobs"})).await,
                call(&sqs, "GetQueueAttributes", all).await,
                call(&sqs, "ListMessageMoveTasks", json!({"SourceArn": FAILED})).await,
            ]
        };
        let seen = look().await;
        assert_eq!(seen[1]["Tags"]["team"], "billing");
        let task = &seen[3]["Results"][0]["TaskHandle"];
        for (action, mut input) in [
            ("CreateQueue", json!({"QueueName": "new"})),
            ("SendMessage", json!({"MessageBody": "a"})),
            ("ReceiveMessage", json!({})),
            ("TagQueue", json!({"Tags": {"a": "b"}})),
            ("UntagQueue", json!({"TagKeys": ["team"]})),
            ("SetQueueAttributes", json!({"Attributes": {"DelaySeconds": "7"}})),
            ("SetQueueAttributes", json!({"Attributes": {"KmsMasterKeyId": "alias/other"}})),
            (
                "AddPermission",
                json!({"Label": "new", "AWSAccountIds": ["111122223333"], "Actions": ["*"]}),
            ),
            ("RemovePermission", json!({"Label": "partner"})),
            ("CancelMessageMoveTask", json!({"TaskHandle": task})),
            ("PurgeQueue", json!({})),
            ("DeleteQueue", json!({})),
        ] {
            input["QueueUrl"] = "jobs".into();
            let (status, output) = try_call(&sqs, action, input).await;
            assert!(status == 500 && output.to_string().contains("read"), "{action}: {output}");
            assert_eq!(look().await, seen, "{action}");
        }
        clock.advance(seconds(10));
        assert_eq!(look().await[3], seen[3]);
        sqs.broker().close().unwrap();
        assert!(files_in(&dir) == before);
        drop(Broker::builder().clock(&clock).open(&dir).unwrap());
    }
}

#[tokio::test]
async fn a_move_task_waits_for_a_full_disk_to_have_room() {
    let (disk, clock) = (FakeDisk::default(), fixtures::clock());
    let sqs = Sqs::with_broker(open(&small().sync_sends(false).clock(&clock), &disk));
    fill(&sqs, &clock).await;
    disk.keep_full();
    let filler = sqs.broker().queue("filler").build().unwrap();
    while filler.send("x").is_ok() {}
    for (moved, status) in [(2, "RUNNING"), (5, "COMPLETED")] {
        clock.advance(seconds(5));
        let tasks = call(&sqs, "ListMessageMoveTasks", json!({"SourceArn": FAILED})).await;
        assert_eq!(tasks["Results"][0]["Status"], status);
        assert_eq!(stored(sqs.broker()), numbered(0..moved));
        disk.set_free_space(None);
    }
}
