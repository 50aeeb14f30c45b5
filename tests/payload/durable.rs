use crate::*;
use tempfile::TempDir;

/// A broker's directory, and a payload store that outlives each opening.
struct Site {
    dir: TempDir,
    clock: ManualClock,
    store: MemoryStore,
}

impl Site {
    fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), clock: ManualClock::new(), store: MemoryStore::new() }
    }

    fn broker(&self) -> Broker {
        Broker::builder().clock(&self.clock).open(&self.dir).unwrap()
    }

    /// Opens the broker, and attaches the store as a new process would.
    fn open<const N: usize>(&self, names: [&str; N]) -> (Broker, [PayloadQueue; N]) {
        let (broker, payloads) = (self.broker(), Payloads::new(self.store.clone()));
        let queues = names.map(|name| payloads.attach(broker.queue(name).build().unwrap()));
        (broker, queues)
    }

    fn stored(&self) -> usize {
        self.store.keys().len()
    }
}

#[test]
fn closing_or_dropping_keeps_a_payload_and_a_later_delete_frees_it() {
    for closes in [true, false] {
        let site = Site::new();
        site.open(["jobs"]).1[0].send(large()).unwrap();
        for _ in 0..2 {
            let (broker, [jobs]) = site.open(["jobs"]);
            jobs.queue().release(whole(&jobs)).unwrap();
            if closes {
                broker.close().unwrap();
            }
        }
        let (_broker, [jobs]) = site.open(["jobs"]);
        jobs.delete(whole(&jobs)).unwrap();
        assert_eq!(site.stored(), 0);
    }
}

#[test]
fn a_delete_or_purge_that_came_too_late_for_the_disk_frees_nothing() {
    let site = Site::new();
    let (broker, [jobs]) = site.open(["jobs"]);
    jobs.send_batch([large(), large()]).unwrap();
    let got = whole(&jobs);
    broker.close().unwrap();
    assert!(jobs.delete(&got).is_err() && jobs.queue().purge().is_err());

    site.clock.advance(TIMEOUT);
    let (_broker, [jobs]) = site.open(["jobs"]);
    (0..2).for_each(|_| jobs.delete(whole(&jobs)).unwrap());
    assert_eq!(site.stored(), 0);
}

#[test]
fn a_send_that_a_closed_broker_refused_leaves_nothing() {
    let site = Site::new();
    let (broker, [jobs]) = site.open(["jobs"]);
    broker.close().unwrap();
    refused!(jobs.send(large()), Error::Closed { .. });
    assert_eq!(site.stored(), 0);
}

#[test]
fn a_fanned_out_payload_is_still_shared_after_reopening_even_with_queues_not_attached() {
    let site = Site::new();
    {
        let (_broker, [a, b, failed]) = site.open(["a", "b", "failed"]);
        b.queue().set_dead_letter_queue(failed.queue(), 1).unwrap();
        topic_of("t", [&a, &b]).publish(large()).unwrap();
        b.queue().dead_letter(whole(&b), "bad").unwrap();
    }
    let (broker, [a]) = site.open(["a"]);
    a.delete(whole(&a)).unwrap();
    assert_eq!(site.stored(), 1);
    broker.delete_queue("failed").unwrap();
    assert_eq!(site.stored(), 0);
}

#[test]
fn queues_of_different_stores_share_no_payload() {
    let site = Site::new();
    let other = Site { store: site.store.clone(), ..Site::new() };
    let payloads = Payloads::new(site.store.clone());
    let in_memory = payloads.attach(Queue::new("jobs").unwrap());
    let on_disk =
        [&site, &other].map(|it| payloads.attach(it.broker().queue("jobs").build().unwrap()));
    topic_of("t", on_disk.into_iter().chain([in_memory.clone()])).publish(large()).unwrap();

    for site in [&site, &other] {
        let (_broker, [jobs]) = site.open(["jobs"]);
        jobs.delete(whole(&jobs)).unwrap();
    }
    in_memory.delete(whole(&in_memory)).unwrap();
    assert_eq!(site.stored(), 0);
}

#[test]
fn a_message_that_expired_while_closed_frees_its_payload_once_the_store_is_attached() {
    let site = Site::new();
    let declare = || site.broker().queue("jobs").retention(4 * DAY).build().unwrap();
    Payloads::new(site.store.clone()).attach(declare()).send(large()).unwrap();
    site.clock.advance(5 * DAY);
    let jobs = declare();
    assert_eq!((jobs.stats().visible, site.stored()), (0, 1));
    Payloads::new(site.store.clone()).attach(jobs);
    assert_eq!(site.stored(), 0);
}

#[test]
fn a_store_frees_its_payloads_though_another_with_its_bucket_name_was_attached_first() {
    let site = Site::new();
    site.open(["jobs"]).1[0].send_batch([large(), large()]).unwrap();
    let jobs = site.broker().get("jobs").unwrap();
    jobs.delete(jobs.receive().unwrap().unwrap()).unwrap();
    in_memory().1.attach(&jobs);
    jobs.purge().unwrap();
    Payloads::new(site.store.clone()).attach(&jobs);
    assert_eq!(site.stored(), 0);
}

#[test]
fn an_exported_payload_is_still_left_alone_after_reopening() {
    let site = Site::new();
    let pointer = Payloads::new(site.store.clone()).export(large().into()).unwrap();
    site.open(["jobs"]).1[0].send(pointer).unwrap();
    let (_broker, [jobs]) = site.open(["jobs"]);
    jobs.delete(whole(&jobs)).unwrap();
    assert_eq!(site.stored(), 1);
}

#[test]
fn a_reopened_copy_of_a_pointer_cannot_free_the_payload_of_a_queue_in_memory() {
    let site = Site::new();
    let original = Payloads::new(site.store.clone()).attach(Queue::new("original").unwrap());
    original.send(large()).unwrap();
    let text = Message::new(original.queue().peek(1)[0].body());
    site.open(["jobs"]).1[0].send(text.attribute("ExtendedPayloadSize", large().len())).unwrap();
    let (_broker, [jobs]) = site.open(["jobs"]);
    jobs.delete(whole(&jobs)).unwrap();
    whole(&original);
}

#[test]
fn a_plain_worker_fails_a_stored_pointer_until_the_store_is_attached() {
    let site = Site::new();
    site.open(["jobs"]).1[0].send(large()).unwrap();
    let jobs = site.broker().get("jobs").unwrap();
    let run = || {
        let is_whole =
            |job: &Job| if job.body() == &large() { Ok(()) } else { Err("a pointer".into()) };
        Worker::builder(&jobs).backoff(secs(1)).run_until_idle(is_whole).unwrap()
    };
    assert!(run().last_failure.unwrap().contains("no store has been attached"));
    Payloads::new(site.store.clone()).attach(&jobs);
    assert_eq!((run().succeeded, site.stored()), (1, 0));
}

#[test]
fn a_copy_of_a_pointer_in_another_store_cannot_free_the_payload() {
    let site = Site::new();
    let other = Site { store: site.store.clone(), ..Site::new() };
    let (_broker, [original]) = site.open(["jobs"]);
    original.send(large()).unwrap();
    let text = Message::new(original.queue().peek(1)[0].body());
    other.open(["jobs"]).1[0].send(text.attribute("ExtendedPayloadSize", large().len())).unwrap();
    let (_other, [copy]) = other.open(["jobs"]);
    copy.delete(whole(&copy)).unwrap();
    whole(&original);
}

#[test]
fn a_durable_queue_refuses_a_relayed_pointer_that_is_freed_elsewhere() {
    let site = Site::new();
    let other = Site { store: site.store.clone(), ..Site::new() };
    let in_memory = Payloads::new(site.store.clone()).attach(Queue::new("jobs").unwrap());
    let (_broker, [destination]) = site.open(["jobs"]);
    for source in [&in_memory, &other.open(["jobs"]).1[0]] {
        source.send(large()).unwrap();
        refused!(
            destination.queue().send_message(relayed(source)),
            Error::InvalidAttribute { fault: AttributeFault::ForeignPayload, .. }
        );
    }
    assert_eq!(destination.queue().stats().sent, 0);
}

#[test]
fn a_pointer_relayed_within_a_store_keeps_its_payload_to_the_end() {
    let site = Site::new();
    {
        let (_broker, [source, destination]) = site.open(["a", "b"]);
        source.send(large()).unwrap();
        destination.queue().send_message(relayed(&source)).unwrap();
        source.delete(whole(&source)).unwrap();
    }
    let (_broker, [destination]) = site.open(["b"]);
    destination.delete(whole(&destination)).unwrap();
    assert_eq!(site.stored(), 0);
}

#[test]
fn a_marker_that_is_cloned_out_of_place_holds_no_payload() {
    let site = Site::new();
    let exported = Payloads::new(site.store.clone()).export(large().into()).unwrap();
    let exported_keys = site.store.keys();
    {
        let (_broker, [source, destination]) = site.open(["a", "b"]);
        source.send(large()).unwrap();
        let marker = source.queue().peek(1)[0].attribute("ExtendedPayloadSize").unwrap().clone();
        destination.send(Message::new("a note").attribute("size", &marker)).unwrap();
        destination.send(exported.attribute("ExtendedPayloadSize", marker)).unwrap();
        source.queue().purge().unwrap();
        assert_eq!(site.store.keys(), exported_keys);
    }
    site.open(["b"]).1[0].queue().purge().unwrap();
    assert_eq!(site.store.keys(), exported_keys);
}
