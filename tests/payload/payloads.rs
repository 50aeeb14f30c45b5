use crate::*;

#[test]
fn only_a_message_over_the_threshold_goes_to_the_store() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::new("q").unwrap());
    for (length, stored) in [(1, 0), (THRESHOLD - 1, 0), (THRESHOLD, 0), (THRESHOLD + 1, 1)] {
        jobs.send(body(length)).unwrap();
        assert_eq!(store.keys().len(), stored, "{length}");
        let got = jobs.receive().unwrap().unwrap();
        assert!(got.body() == &body(length) && got.attributes().len() == 0);
        jobs.delete(&got).unwrap();
        assert!(store.keys().is_empty());
    }
}

#[test]
fn attributes_count_towards_the_threshold_and_stay_with_the_message() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::new("q").unwrap());
    let sent = jobs.send(Message::new(body(THRESHOLD)).attribute("k", "v").group("t")).unwrap();
    assert_eq!(store.keys().len(), 1);
    let got = jobs.receive().unwrap().unwrap();
    assert_eq!(Vec::from_iter(got.attributes()), [("k", &"v".into())]);
    assert_eq!((got.id(), got.group()), (sent.id(), Some("t")));
}

#[test]
fn a_queues_lower_size_limit_lowers_the_threshold() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::builder("q").max_message_size(1024).build().unwrap());
    jobs.send_batch([body(1024), body(1025)]).unwrap();
    assert_eq!(store.keys().len(), 1);
}

#[test]
fn a_threshold_of_zero_stores_every_body_but_an_empty_one() {
    let (store, payloads) = in_memory();
    let jobs = payloads.threshold(0).attach(Queue::new("q").unwrap());
    refused!(jobs.send(Message::new("").attribute("k", "v")), Error::EmptyBody);
    jobs.send("x").unwrap();
    assert_eq!(store.keys().len(), 1);
    assert_eq!(jobs.receive().unwrap().unwrap().text().unwrap(), "x");
}

#[test]
fn the_marker_takes_the_tenth_attribute() {
    let jobs = in_memory().1.attach(Queue::new("q").unwrap());
    let with =
        |count| (0..count).fold(Message::new(large()), |m, n| m.attribute(format!("a{n}"), n));
    jobs.send(with(9)).unwrap();
    assert!(matches!(fault(jobs.send(with(10))), PayloadFault::TooManyAttributes));
}

#[test]
fn deduplication_by_content_reads_the_body_and_not_its_pointer() {
    let (store, payloads) = in_memory();
    let jobs =
        payloads.attach(FifoQueue::builder("q.fifo").dedup(Dedup::ByContent).build().unwrap());
    let send = |length| jobs.send(Message::new(body(length)).group("g")).unwrap().is_duplicate();
    assert_eq!([THRESHOLD + 1, THRESHOLD + 1, THRESHOLD + 2].map(send), [false, true, false]);
    assert_eq!(store.keys().len(), 2);
}

#[test]
fn a_refused_send_leaves_nothing_in_the_store_and_a_full_queue_hands_back_the_whole() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::builder("q").capacity(1).build().unwrap());
    jobs.send("filler").unwrap();
    let refusals = [
        jobs.send(large()).unwrap_err(),
        jobs.send_wait(large(), millis(1)).unwrap_err(),
        jobs.send_batch([large()]).unwrap_err(),
    ];
    for refusal in &refusals {
        assert!(matches!(refusal, Error::Full { messages, .. } if messages[0].body() == &large()));
    }
    refused!(jobs.send_batch([large(), Bytes::new()]), Error::EmptyBody);
    refused!(jobs.send_batch(std::iter::repeat(large())), Error::OutOfRange { .. });
    assert!(store.keys().is_empty());
}

#[test]
fn a_missing_payload_fails_its_own_message_alone() {
    let (store, payloads) = in_memory();
    let failed = Queue::new("failed").unwrap();
    let jobs = payloads.attach(Queue::builder("q").dead_letter_queue(&failed, 9).build().unwrap());
    jobs.send(large()).unwrap();
    let key = store.keys().remove(0);
    store.delete(&key).unwrap();
    jobs.send_batch([large(), body(1)]).unwrap();

    let batch = jobs.receive_batch(10).unwrap();
    let [Err(error @ Error::Payload { fault, receipt, .. }), Ok(second), Ok(_)] = &batch[..] else {
        panic!("{batch:?}")
    };
    assert!(matches!(**fault, PayloadFault::Missing { .. }) && second.body() == &large());
    assert!(error.to_string().contains(key.as_str()));
    let receipt: ReceiptHandle = receipt.as_ref().unwrap().parse().unwrap();
    jobs.queue().dead_letter(receipt, error).unwrap();
    failed.purge().unwrap();
    assert_eq!(payloads.unfreed(), 0);
}

#[test]
fn iterating_goes_on_past_a_truncated_payload() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::new("q").unwrap());
    jobs.send(large()).unwrap();
    store.put(&store.keys()[0], body(5)).unwrap();
    jobs.send(large()).unwrap();
    let mut deliveries = jobs.iter();
    assert!(matches!(fault(deliveries.next().unwrap()), PayloadFault::WrongSize { found: 5, .. }));
    assert!(deliveries.next().unwrap().unwrap().body() == &large());
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn each_call_has_an_async_twin() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::builder("q").capacity(3).build().unwrap());
    jobs.send_async(large()).await.unwrap();
    jobs.send_batch_async([large()]).await.unwrap();
    jobs.send_wait_async(large(), ZERO).await.unwrap();
    let refusal = jobs.send_wait_async(large(), millis(1)).await.unwrap_err();
    assert!(matches!(refusal, Error::Full { messages, .. } if messages[0].body() == &large()));

    let mut all = jobs.receive_batch_async(2).await.unwrap();
    all.extend(jobs.receive_wait_async(LONG).await.transpose());
    assert_eq!((all.len(), store.keys().len()), (3, 3));
    for got in all.into_iter().map(Result::unwrap) {
        assert!(got.body() == &large());
        jobs.delete_async(&got).await.unwrap();
    }
    assert!(store.keys().is_empty());
}
