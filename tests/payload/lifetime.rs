use crate::*;

/// A queue of each kind with one large message, which dead-letters after two receives.
fn each_kind(test: impl Fn(&MemoryStore, &ManualClock, &Broker, PayloadQueue, PayloadQueue)) {
    for fifo in [false, true] {
        let (clock, (store, payloads)) = (ManualClock::new(), in_memory());
        let broker = Broker::builder().clock(&clock).build();
        let [jobs, failed] = ["jobs", "failed"].map(|name| match fifo {
            false => payloads.attach(broker.queue(name).build().unwrap()),
            true => payloads.attach(broker.fifo_queue(format!("{name}.fifo")).build().unwrap()),
        });
        jobs.queue().set_dead_letter_queue(failed.queue(), 2).unwrap();
        let message = Message::new(large());
        jobs.send(if fifo { message.group("g").dedup_id("d") } else { message }).unwrap();
        test(&store, &clock, &broker, jobs, failed);
    }
}

#[test]
fn a_payload_outlives_retries_dead_lettering_and_redrive() {
    each_kind(|store, clock, _, jobs, failed| {
        jobs.queue().release(whole(&jobs)).unwrap();
        for _ in 0..2 {
            whole(&jobs);
            clock.advance(TIMEOUT);
        }
        assert!(jobs.receive().unwrap().is_none());
        failed.queue().release(whole(&failed)).unwrap();
        assert_eq!(failed.queue().redrive().unwrap(), 1);

        let got = whole(&jobs);
        assert_eq!(store.keys().len(), 1);
        jobs.queue().delete_batch([&got]).unwrap();
        assert!(store.keys().is_empty());
    });
}

#[test]
fn expiry_frees_it() {
    each_kind(|store, clock, _, jobs, _| {
        jobs.queue().configure(|config| config.retention = 4 * DAY).unwrap();
        clock.advance(4 * DAY - TICK);
        assert_eq!((jobs.queue().stats().expired, store.keys().len()), (0, 1));
        clock.advance(TICK);
        assert_eq!(jobs.queue().stats().expired, 1);
        wait_for_count(store, 0);
    });
}

#[test]
fn purging_the_queue_that_it_has_moved_to_frees_it() {
    each_kind(|store, _, _, jobs, failed| {
        jobs.queue().dead_letter(whole(&jobs), "bad").unwrap();
        jobs.queue().purge().unwrap();
        assert_eq!(store.keys().len(), 1);
        failed.queue().purge().unwrap();
        assert!(store.keys().is_empty());
    });
}

#[test]
fn closing_keeps_it_and_deleting_the_queue_frees_it() {
    each_kind(|store, _, broker, jobs, _| {
        jobs.queue().shutdown();
        assert_eq!(store.keys().len(), 1);
        broker.delete_queue(jobs.queue().name()).unwrap();
        assert!(store.keys().is_empty());
    });
}

#[test]
fn dropping_a_queue_in_memory_frees_it() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::new("q").unwrap());
    jobs.send(large()).unwrap();
    drop((payloads, jobs));
    assert!(store.keys().is_empty());
}

#[test]
fn a_pointer_that_was_received_can_be_loaded_until_it_is_dropped() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::new("q").unwrap());
    jobs.send(large()).unwrap();
    let pointer = jobs.queue().receive().unwrap().unwrap();
    jobs.delete(&pointer).unwrap();
    assert!(payloads.load(pointer).unwrap().body() == &large());
    assert!(store.keys().is_empty());
}

#[test]
fn an_injected_duplicate_keeps_it() {
    let (store, payloads) = in_memory();
    let faults = Faults::default().duplicates(1.0);
    let jobs = payloads.attach(Queue::builder("q").faults(faults).build().unwrap());
    jobs.send(large()).unwrap();
    for left in [1, 0] {
        jobs.delete(whole(&jobs)).unwrap();
        assert_eq!(store.keys().len(), left);
    }
}

#[test]
fn a_fanned_out_payload_is_written_once_and_freed_by_the_last_delete() {
    let (store, payloads) = in_memory();
    let all = queues(["a", "b", "c"]).map(|queue| payloads.attach(queue));
    topic_of("t", &all).publish(large()).unwrap();
    for queue in &all {
        assert_eq!(store.keys().len(), 1);
        queue.delete(whole(queue)).unwrap();
    }
    assert!(store.keys().is_empty());
}

#[test]
fn each_store_and_each_form_gets_a_payload_of_its_own() {
    let ((store, payloads), (other_store, other)) = (in_memory(), in_memory());
    let [raw, wrapped, elsewhere, bare] = queues(["raw", "wrapped", "elsewhere", "bare"]);
    let (raw, wrapped) = (payloads.attach(raw), payloads.attach(wrapped));
    let enveloped = Subscription::new(&wrapped).envelope();
    let topic = topic_of("t", [raw.into(), enveloped, other.attach(elsewhere).into(), bare.into()]);
    let text = "x".repeat(THRESHOLD + 1);

    let missed = undelivered(topic.publish(&text));
    assert!(matches!(missed.misses(), [Miss { error: Error::MessageTooLarge { .. }, .. }]));
    assert_eq!((store.keys().len(), other_store.keys().len()), (2, 1));
    let envelope: serde_json::Value = wrapped.receive().unwrap().unwrap().json().unwrap();
    assert!(envelope["Message"] == text);
}

#[test]
fn a_subscriber_that_missed_it_holds_nothing_and_gets_it_whole_on_the_retry() {
    let (store, payloads) = in_memory();
    let [well, full] = queues(["well", "full"]).map(|queue| payloads.attach(queue));
    full.queue().configure(|c| c.capacity = Some(1)).unwrap();
    full.send("filler").unwrap();
    let topic = topic_of("t", [&well, &full]);
    let missed = undelivered(topic.publish(large()));
    well.delete(whole(&well)).unwrap();
    assert!(store.keys().is_empty());

    full.queue().purge().unwrap();
    topic.retry(missed).unwrap();
    whole(&full);
}
