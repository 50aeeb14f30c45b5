//! Publishing through the protocol on a durable broker.

use crate::support::*;
use inqueue::Broker;
use std::fs;
use std::path::Path;

fn open(dir: &Path) -> Rig {
    let broker = Broker::builder().segment_size(4 << 20).open(dir).unwrap();
    Rig::of(Sqs::builder().broker(broker).check_topic_policies(false).build().unwrap())
}

#[tokio::test]
async fn a_publish_repeated_after_a_crash_still_reaches_the_dead_letter_queue() {
    let dir = tempfile::tempdir().unwrap();
    let rig = open(dir.path());
    let topic = rig.topic("t.fifo", &[FIFO, ("ContentBasedDeduplication", "true")]).await;
    rig.sqs.create_queue("dead", []).unwrap();
    let redrive = json!({"deadLetterTargetArn": rig.sqs.queue_arn("dead")}).to_string();
    for name in ["small", "tiny"] {
        rig.sqs.create_queue(name, [("MaximumMessageSize", "1024")]).unwrap();
        rig.subscribe(&topic, name, &[RAW, ("RedrivePolicy", &redrive)]).await;
    }
    rig.subscribe(&topic, "large", &[RAW]).await;
    let publish = |rig: &Rig, text: &str| rig.publish(&topic, text).message_group_id("g").send();
    publish(&rig, "first").await.unwrap();

    let paths = Vec::from_iter(fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()));
    let before = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
    // This fills the log's buffer, so the dead letters are in a later frame than the first sends.
    let long = "x".repeat(256 << 10);
    publish(&rig, &long).await.unwrap();
    for lost in [0, 1000, usize::MAX] {
        let copy = tempfile::tempdir().unwrap();
        for (path, old) in paths.iter().zip(&before) {
            let mut torn = fs::read(path).unwrap();
            let changed = Vec::from_iter((0..torn.len()).filter(|&at| old.get(at) != torn.get(at)));
            for &at in &changed[changed.len().saturating_sub(lost)..] {
                torn[at] = old.get(at).copied().unwrap_or(0);
            }
            fs::write(copy.path().join(path.file_name().unwrap()), torn).unwrap();
        }
        let rig = open(copy.path());
        publish(&rig, &long).await.unwrap();
        let count = |name| rig.sqs.broker().get(name).unwrap().stats().visible;
        assert_eq!((count("large"), count("dead")), (2, 2), "with {lost} bytes lost");
    }
}
