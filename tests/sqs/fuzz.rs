//! Seeded mutation of valid requests. Every response must be well formed, every error must be the
//! sender's fault, and whatever was stored must be readable.

use crate::support::*;
use fastrand::Rng;
use inqueue::sqs::Action;

const FRAGMENTS: &[&str] = &[
    "",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ":",
    ",",
    " ",
    "/",
    ".",
    "*",
    "=",
    "-",
    "0",
    "1e999",
    "null",
    "é",
    "\u{10ffff}",
    "\0",
    "\\ud800",
    "arn:",
    ".fifo",
    "99999999999999999999",
];

fn mutate_text(rng: &mut Rng, text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=characters.len());
        let end = characters.len().min(start + rng.usize(..4));
        characters.splice(start..end, rng.choice(FRAGMENTS).unwrap().chars());
    }
    characters.into_iter().collect()
}

/// Changes one value somewhere inside, so that the request is still JSON.
fn mutate_value(rng: &mut Rng, value: &mut Value) {
    match value {
        Value::Object(members) if !members.is_empty() && rng.u8(..10) > 0 => {
            let member = rng.choice(members.values_mut()).unwrap();
            mutate_value(rng, member);
        }
        Value::Array(items) if !items.is_empty() && rng.u8(..10) > 0 => {
            let item = rng.choice(items.iter_mut()).unwrap();
            mutate_value(rng, item);
        }
        Value::String(text) if rng.u8(..10) > 1 => *text = mutate_text(rng, text),
        _ => {
            let others = json!([null, true, -1, 0, 11, 1.5, i32::MAX, i32::MIN, "", [], {}, [[]]]);
            *value = rng.choice(others.as_array().unwrap()).unwrap().clone();
        }
    }
}

/// Builds one request that is valid for every action, since each ignores the others' parameters.
async fn valid_request(jobs: &Queue, failed: &Queue) -> Value {
    jobs.send(&["a", "b"]).await;
    failed.send(&["a", "b"]).await;
    let receipt = jobs.take().await.receipt_handle;
    let start = json!({"SourceArn": failed.arn, "MaxNumberOfMessagesPerSecond": 1});
    let task = raw(&jobs.sqs, "StartMessageMoveTask", start).await.1["TaskHandle"].take();
    let token = raw(&jobs.sqs, "ListQueues", json!({"MaxResults": 1})).await.1["NextToken"].take();
    let policy = json!({"Statement": {"Sid": "a \\ \"b\"", "Effect": "Allow", "Action": "*", "Principal": {"AWS": ["arn:aws:iam::111122223333:root"]}}});
    let allow = json!({"redrivePermission": "byQueue", "sourceQueueArns": [jobs.arn]});
    let entry = json!({
        "Id": "a", "ReceiptHandle": receipt, "VisibilityTimeout": 5, "MessageBody": "m",
        "MessageGroupId": "g", "DelaySeconds": 0,
        "MessageAttributes": {
            "n": {"DataType": "Number.x", "StringValue": "1.5e3"},
            "b": {"DataType": "Binary", "BinaryValue": "MTIz"},
        },
        "MessageSystemAttributes": {"AWSTraceHeader": {"DataType": "String", "StringValue": TRACE}},
    });
    let mut request = json!({
        "QueueUrl": jobs.url, "QueueName": "new", "Entries": [entry], "NextToken": token,
        "MaxResults": 1, "SourceArn": failed.arn, "DestinationArn": jobs.arn, "TaskHandle": task,
        "Label": "label", "AWSAccountIds": ["111122223333"], "Actions": ["*"], "Tags": {"k": "v"},
        "TagKeys": ["k"], "AttributeNames": ["All"], "MessageAttributeNames": ["n.*"],
        "Attributes": {
            "Policy": format!("{policy:#}"), "RedrivePolicy": redrive_policy(failed, 3),
            "RedriveAllowPolicy": allow.to_string(), "DelaySeconds": "0",
        },
    });
    request.as_object_mut().unwrap().extend(entry.as_object().unwrap().clone());
    request
}

#[tokio::test(start_paused = true)]
async fn mutated_requests_get_well_formed_responses() {
    let mut accepted = std::collections::BTreeSet::new();
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (jobs, failed) = with_dead_letters(if rng.bool() { ".fifo" } else { "" }, 3).await;
        let sound = valid_request(&jobs, &failed).await;
        for step in 0..200 {
            let action = *rng.choice(Action::ALL).unwrap();
            if action == Action::DeleteQueue && step < 150 {
                continue;
            }
            let mut request = sound.clone();
            (0..rng.u8(1..8)).for_each(|_| mutate_value(&mut rng, &mut request));
            let mut body = request.to_string();
            if rng.u8(..5) == 0 {
                body = mutate_text(&mut rng, &body);
            }
            let (status, answer) = raw(&jobs.sqs, action.name(), &body).await;
            let is_refusal = (400..500).contains(&status) && answer["__type"].is_string();
            assert!(status == 200 || is_refusal, "seed {seed}: {action} {body} gave {answer}");
            accepted.extend((status == 200).then_some(action));
        }
    }
    assert_eq!(Vec::from_iter(accepted), Action::ALL, "the damage hid some actions");
}

#[tokio::test]
async fn a_mutated_policy_is_rejected_or_stored_with_the_same_meaning() {
    let jobs = standard().await;
    let mut policy: Value = serde_json::from_str(include_str!("policies/arrays.json")).unwrap();
    policy["Id"] = json!("a \\\" b\\");
    policy["Statement"][2]["Action"] = json!("sqs:Send*");
    let (mut rng, mut stored) = (Rng::with_seed(1), 0);
    for _ in 0..3000 {
        let text = mutate_text(&mut rng, &format!("{policy:#}"));
        let set = json!({"QueueUrl": "jobs", "Attributes": {"Policy": text}});
        if raw(&jobs.sqs, "SetQueueAttributes", set).await.0 == 200 {
            let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
            assert_eq!(parse(&jobs.get("Policy").await.unwrap()), parse(&text));
            stored += 1;
        }
    }
    assert!(stored > 100);
}
