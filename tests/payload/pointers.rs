use crate::*;
use serde_json::json;
use std::fs;

const CLASS: &str = "software.amazon.payloadoffloading.PayloadS3Pointer";

fn pointer(bucket: &str, key: &str) -> Message {
    let body = json!([CLASS, {"s3BucketName": bucket, "s3Key": key}]);
    Message::json(&body).unwrap().attribute("ExtendedPayloadSize", 5)
}

/// A message as a consumer that knows nothing of payloads receives it.
fn delivered(message: Message) -> Delivery {
    let queue = Queue::new("q").unwrap();
    queue.send(message).unwrap();
    queue.receive().unwrap().unwrap()
}

#[test]
fn the_queue_carries_the_extended_clients_pointer_and_marker() {
    let store = MemoryStore::new().in_bucket("videos");
    let jobs = Payloads::new(store.clone()).attach(Queue::new("q").unwrap());
    jobs.send(large()).unwrap();

    let (carried, key) = (jobs.queue().peek(1).remove(0), store.keys().remove(0));
    let expected = format!(r#"["{CLASS}",{{"s3BucketName":"videos","s3Key":"{key}"}}]"#);
    assert_eq!(carried.text().unwrap(), expected);
    assert_eq!(Vec::from_iter(carried.attributes()), [("ExtendedPayloadSize", &262_145.into())]);
    uuid::Uuid::try_parse(key.as_str()).unwrap();
}

#[test]
fn other_clients_pointers_are_read_and_their_payloads_left() {
    let (store, payloads) = in_memory();
    store.put(&"2027/01/a b:c".parse().unwrap(), "hello".into()).unwrap();
    let jobs = payloads.threshold(0).attach(Queue::new("q").unwrap());
    for class in [CLASS, "com.amazon.sqs.javamessaging.MessageS3Pointer"] {
        for marker in ["ExtendedPayloadSize", "SQSLargePayloadSize"] {
            let body = format!(
                r#"[ "{class}", {{"s3Key": "2027/01/a b:c", "s3BucketName": "inqueue"}} ]"#
            );
            jobs.send(Message::new(body).attribute(marker, 5)).unwrap();
            let got = jobs.receive().unwrap().unwrap();
            assert_eq!((got.text().unwrap(), got.attributes().len()), ("hello", 0));
            jobs.delete(&got).unwrap();
        }
    }
    assert_eq!(store.keys().len(), 1);
}

#[test]
fn a_copy_of_a_pointer_cannot_free_the_originals_payload() {
    let (store, payloads) = in_memory();
    let [jobs, other] =
        queues(["jobs", "other"]).map(|queue| payloads.clone().threshold(0).attach(queue));
    jobs.send("hello").unwrap();
    other.send(pointer("inqueue", store.keys()[0].as_str())).unwrap();
    other.delete(other.receive().unwrap().unwrap()).unwrap();
    assert_eq!(jobs.receive().unwrap().unwrap().text().unwrap(), "hello");
}

#[test]
fn an_exported_payload_stays_until_it_is_freed() {
    let (store, payloads) = in_memory();
    assert_eq!(payloads.export("small".into()).unwrap().body(), "small");
    let got = delivered(payloads.export(large().into()).unwrap());
    assert!(payloads.load(got.clone()).unwrap().body() == &large());
    for _ in 0..2 {
        payloads.free(&got).unwrap();
        assert!(store.keys().is_empty());
    }
}

#[test]
fn only_the_marker_makes_a_body_a_pointer() {
    let text = pointer("inqueue", "key").body().clone();
    let payloads = in_memory().1;
    assert_eq!(payloads.load(delivered(text.clone().into())).unwrap().body(), &text);

    let marked = |body: &str| Message::new(body).attribute("SQSLargePayloadSize", 5);
    let malformed = [
        marked("plain text"),
        marked(&"[".repeat(100_000)),
        marked(r#"["java.lang.Runtime",{"s3BucketName":"inqueue","s3Key":"key"}]"#),
        marked(&format!(r#"["{CLASS}",{{"s3Key":"key"}}]"#)),
        pointer("inqueue", "key").attribute("ExtendedPayloadSize", -1),
    ];
    for message in malformed {
        assert!(matches!(
            fault(payloads.load(delivered(message))),
            PayloadFault::NotAPointer { .. }
        ));
    }
}

#[test]
fn a_marked_message_that_no_consumer_could_read_is_refused_when_it_is_sent() {
    let payloads = in_memory().1;
    let jobs = payloads.attach(Queue::new("q").unwrap());
    for body in [body(1), large()] {
        let marked = Message::new(body).attribute("SQSLargePayloadSize", 5);
        assert!(matches!(fault(jobs.send(&marked)), PayloadFault::NotAPointer { .. }));
        assert!(matches!(fault(payloads.export(marked)), PayloadFault::NotAPointer { .. }));
    }
    assert!(matches!(fault(jobs.send(pointer("inqueue", ".."))), PayloadFault::InvalidKey { .. }));
    assert_eq!(jobs.queue().stats().sent, 0);
}

#[test]
fn a_pointer_reads_and_deletes_nothing_outside_the_store() {
    let dir = tempfile::tempdir().unwrap();
    let (outside, root) = (dir.path().join("outside"), dir.path().join("store"));
    let payloads = Payloads::new(DirectoryStore::open(&root).unwrap());
    fs::write(&outside, "hello").unwrap();
    fs::create_dir(root.join("nested")).unwrap();
    fs::write(root.join("nested/inside"), "hello").unwrap();
    let refusal = |bucket: &str, key: &str| {
        let got = delivered(pointer(bucket, key));
        let _refused_or_absent = payloads.free(&got);
        fault(payloads.load(got))
    };

    let (absolute, long) = (outside.to_str().unwrap(), "k".repeat(1025));
    for key in
        ["../outside", "nested/../../outside", "..\\outside", absolute, "", ".", "a\0", &long]
    {
        assert!(matches!(refusal("inqueue", key), PayloadFault::InvalidKey { .. }), "{key:?}");
    }
    assert!(matches!(refusal("other", "nested/inside"), PayloadFault::OtherBucket { .. }));
    assert!(matches!(refusal("inqueue", "nested"), PayloadFault::Missing { .. }));
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, root.join("link")).unwrap();
        std::os::unix::fs::symlink(dir.path(), root.join("up")).unwrap();
        for key in ["link", "up/outside"] {
            assert!(matches!(refusal("inqueue", key), PayloadFault::Missing { .. }), "{key:?}");
        }
    }
    assert!(outside.exists());
    assert_eq!(
        payloads.load(delivered(pointer("inqueue", "nested/inside"))).unwrap().body(),
        "hello"
    );
}

#[test]
fn only_text_is_exported() {
    let (store, payloads) = in_memory();
    let refused = fault(payloads.export(body(THRESHOLD + 1).into()));
    assert!(matches!(refused, PayloadFault::NotText { valid_up_to: 128, .. }));
    assert!(store.keys().is_empty());

    let text = "ü".repeat(THRESHOLD);
    let got = delivered(payloads.export(Message::new(&text)).unwrap());
    assert!(payloads.load(got).unwrap().text().unwrap() == text);
}
