//! Queues by name.

use crate::support::*;

#[test]
fn a_broker_finds_and_lists_its_queues() {
    let broker = Broker::new();
    let queues = ["jobs-b", "Jobs", "jobs", "mail"].map(|name| broker.queue(name).build().unwrap());
    broker.fifo_queue("jobs.fifo").build().unwrap();
    assert_eq!(broker.list("jobs"), ["jobs", "jobs-b", "jobs.fifo"]);
    assert_eq!([broker.list("").len(), broker.list("x").len()], [5, 0]);
    assert_eq!(broker.clone().get("Jobs").as_ref(), Some(&*queues[1]));
    assert_eq!((broker.get("JOBS"), Broker::new().get("jobs")), (None, None));
}

#[test]
fn declaring_again_gives_the_same_queue_if_every_named_setting_agrees() {
    let broker = Broker::new();
    let first = broker.queue("jobs").delay(secs(5)).capacity(9).build().unwrap();
    assert_eq!(broker.queue("jobs").build().unwrap(), first);
    assert_eq!(
        broker.queue("jobs").delay(secs(5)).visibility_timeout(TIMEOUT).build().unwrap(),
        first
    );
    first.configure(|c| c.delay = secs(7)).unwrap();
    refused!(
        broker.queue("jobs").delay(secs(5)).build(),
        Error::QueueExists { .. },
        "delay",
        "5s",
        "7s"
    );
}

#[test]
fn declaring_again_with_any_other_setting_is_refused() {
    let broker = Broker::new();
    let [failed, other] =
        ["failed.fifo", "other.fifo"].map(|name| broker.fifo_queue(name).build().unwrap());
    let jobs = || broker.fifo_queue("jobs.fifo");
    let first = jobs().dead_letter_queue(&failed, 3).build().unwrap();
    let config = first.config();
    for builder in [
        jobs().visibility_timeout(HOUR),
        jobs().delay(secs(1)),
        jobs().retention(HOUR),
        jobs().default_wait(LONG),
        jobs().max_message_size(1024),
        jobs().capacity(1),
        jobs().limits(Limits::Relaxed),
        jobs().shards(2),
        jobs().dedup(Dedup::Off),
        jobs().dedup_scope(DedupScope::Group),
        jobs().dedup_window(HOUR),
        jobs().dead_letter_queue(&failed, 4),
        jobs().dead_letter_queue(&other, 3),
    ] {
        refused!(builder.build(), Error::QueueExists { .. }, "jobs.fifo");
    }
    assert_eq!(jobs().dead_letter_queue(&failed, 3).build().unwrap().config(), config);
}

#[test]
fn a_brokers_queues_use_its_clock_and_no_other() {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(&clock).build();
    let q = broker.queue("jobs").build().unwrap();
    clock.advance(DAY);
    q.send("a").unwrap();
    assert_eq!(q.peek(1)[0].sent_at(), clock.now());
    refused!(
        broker.queue("other").clock(ManualClock::new()).build(),
        Error::InvalidConfig { .. },
        "clock"
    );
}

#[test]
fn a_poll_on_a_deleted_queue_fails_and_takes_nothing_from_its_successor() {
    each_on_broker(|q| {
        let poll = q.poll();
        q.broker.delete_queue(q.name()).unwrap();
        let successor = q.sibling("jobs");
        successor.put("a");
        refused!(poll.finish(), Error::QueueDeleted { .. }, q.name());
        assert_eq!(successor.words(), "a");
    });
}

#[test]
fn every_call_on_a_deleted_queue_fails() {
    each_on_broker(|q| {
        let job = q.hold("a");
        q.broker.delete_queue(q.name()).unwrap();
        let calls = [
            q.send("x").map(drop),
            q.receive().map(drop),
            q.iter().next().unwrap().map(drop),
            q.delete(&job),
            q.delete_batch([&job]),
            q.purge(),
            q.redrive().map(drop),
            q.configure(|_| {}),
        ];
        for outcome in calls.into_iter().chain(ADJUSTMENTS.map(|adjust| adjust(&q, &job))) {
            refused!(outcome, Error::QueueDeleted { .. });
        }
        assert_eq!((q.counts(), q.broker.get(q.name())), ([0, 0, 0], None));
        refused!(q.broker.delete_queue(q.name()), Error::QueueNotFound { .. }, q.name());
    });
}

#[test]
fn closing_a_broker_ends_its_queues_and_its_declarations() {
    each_on_broker(|q| {
        let poll = q.poll();
        q.broker.close().unwrap();
        refused!(poll.finish(), Error::Closed { .. });
        refused!(q.send("a"), Error::Closed { .. });
        refused!(q.broker.queue("new").build(), Error::Closed { .. });
    });
}

#[test]
fn a_brokers_limits_are_the_default_of_its_queues() {
    let broker = Broker::builder().limits(Limits::Relaxed).build();
    let relaxed = broker.queue("relaxed").delay(HOUR).build().unwrap();
    let strict = broker.queue("strict").limits(Limits::Sqs).build().unwrap();
    assert_eq!([relaxed.config().limits, strict.config().limits], [Limits::Relaxed, Limits::Sqs]);
    #[cfg(feature = "sqs")]
    {
        let created = inqueue::sqs::Sqs::with_broker(broker).create_queue("created", []).unwrap();
        assert_eq!(created.config().limits, Limits::Sqs);
    }
}
