//! Sending on a pointer that was received or exported.

use crate::*;

#[test]
fn the_text_of_an_owned_pointer_is_refused() {
    let source = in_memory().1.attach(Queue::new("source").unwrap());
    let destination = in_memory().1.attach(Queue::new("destination").unwrap());
    source.send(large()).unwrap();
    let pointer = source.queue().receive().unwrap().unwrap();
    for text in [pointer.text().unwrap().to_owned(), format!(" {}\n", pointer.text().unwrap())] {
        assert!(matches!(fault(destination.send(text)), PayloadFault::BarePointer { .. }));
    }
    assert_eq!(destination.queue().stats().sent, 0);
}

#[test]
fn a_rebuilt_pointer_keeps_its_payload_after_the_original_is_deleted() {
    let (store, payloads) = in_memory();
    let source = payloads.attach(Queue::new("source").unwrap());
    let destination = in_memory().1.attach(Queue::new("destination").unwrap());
    source.send(large()).unwrap();
    destination.send(relayed(&source)).unwrap();
    source.queue().purge().unwrap();
    destination.delete(whole(&destination)).unwrap();
    assert!(store.keys().is_empty());
}

#[cfg(feature = "durable")]
#[test]
fn a_pointer_sent_to_another_broker_takes_a_copy_of_its_payload() {
    let ((store, payloads), (other_store, other)) = (in_memory(), in_memory());
    let [here, there] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let open = |dir| Broker::open(dir).unwrap().queue("q").build().unwrap();
    let source = payloads.attach(open(&here));
    source.send(large()).unwrap();
    other.attach(open(&there)).send(relayed(&source)).unwrap();
    source.queue().purge().unwrap();
    assert_eq!((store.keys().len(), other_store.keys().len()), (0, 1));

    let destination = other.attach(open(&there));
    destination.delete(whole(&destination)).unwrap();
    assert!(other_store.keys().is_empty());
}

#[test]
fn an_exported_message_is_deduplicated_by_content_only_where_the_queue_asks_for_that() {
    let payloads = in_memory().1;
    let export = |body: Bytes| payloads.export(body.into()).unwrap();
    let fifo = |dedup| FifoQueue::builder("q.fifo").dedup(dedup).build().unwrap();

    let queue = fifo(Dedup::ByContent);
    let is_duplicate = |message| queue.send("g", message).unwrap().is_duplicate();
    assert!(!is_duplicate(export(large())));
    assert!(is_duplicate(export(large())));
    assert!(!is_duplicate(export(large()).dedup_id("mine")));
    assert!(!is_duplicate(export("x".repeat(THRESHOLD + 1).into())));

    refused!(fifo(Dedup::ById).send("g", export(large())), Error::MissingDedupId);
    let standard = Queue::new("q").unwrap();
    standard.send(export(large())).unwrap();
    assert_eq!(standard.receive().unwrap().unwrap().dedup_id(), None);
}

#[cfg(feature = "aws-sdk")]
#[tokio::test]
async fn a_remote_queue_deduplicates_an_exported_message_only_if_it_does_so_by_content() {
    let (sqs, payloads) = (sqs::Sqs::new(), in_memory().1);
    let export = || payloads.export(large().into()).unwrap().group("g");
    let open = |name, dedup| {
        let native = sqs.broker().fifo_queue(name).dedup(dedup).build().unwrap();
        (native, sqs::RemoteQueue::new(sqs.client(), sqs.queue_url(name)))
    };
    let (native, remote) = open("content.fifo", Dedup::ByContent);
    remote.send_async(export()).await.unwrap();
    remote.send_batch_async([export(), export().dedup_id("mine")]).await.unwrap();
    let whole = Message::new(large()).group("g");
    assert!(payloads.attach(&native).send(whole).unwrap().is_duplicate());
    assert_eq!(native.stats().visible, 2);

    let (_native, remote) = open("ids.fifo", Dedup::ById);
    refused!(remote.send_async(export()).await, Error::Remote { .. });
}
