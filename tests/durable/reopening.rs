//! Reopening a store restores its state.

use crate::support::*;
use inqueue::{Attribute, Faults};
use std::time::SystemTime;

const DAY: Duration = Duration::from_secs(86_400);

/// A store that can be killed and opened again, on a clock that moves by hand.
struct Store {
    clock: ManualClock,
    disk: FakeDisk,
    broker: Broker,
}

impl Store {
    fn new() -> Self {
        Self::on(FakeDisk::default(), ManualClock::new())
    }

    fn on(disk: FakeDisk, clock: ManualClock) -> Self {
        Self { broker: open(&Broker::builder().clock(&clock), &disk), clock, disk }
    }

    /// A store just opened, whose queue `jobs` has two messages a day older than its retention.
    fn overdue() -> Self {
        let mut store = Self::new();
        let queue = store.broker.queue("jobs").shards(2).retention(4 * DAY).build().unwrap();
        queue.send_batch(["in flight", "visible"]).unwrap();
        queue.receive().unwrap();
        store.restart_at(store.clock.now() + 5 * DAY);
        store
    }

    /// Declares `jobs` with a retention of 100 seconds, which resumes its expiry.
    fn declare(&self) -> Queue {
        self.broker.queue("jobs").retention(seconds(100)).build().unwrap()
    }

    fn restart_at(&mut self, time: SystemTime) {
        *self = Self::on(self.disk.image().after_kill(), ManualClock::starting_at(time));
    }

    fn restart(&mut self) {
        self.restart_at(self.clock.now());
    }

    fn get(&self, name: &str) -> AnyQueue {
        self.broker.get(name).unwrap()
    }

    fn states(&self) -> Vec<MessageState> {
        self.get("jobs").peek(usize::MAX).iter().map(|message| message.state()).collect()
    }
}

#[test]
fn a_message_keeps_its_id_timestamps_and_attributes_on_the_system_clock() {
    let dir = tempdir().unwrap();
    let message = Message::new(vec![0, 255, 7])
        .group("tenant")
        .trace_header("Root=1-5759e988-bd862e3fe1be46a994272793")
        .attribute("text", Attribute::string("é").label("a.b"))
        .attribute("price", Attribute::number("1.50"))
        .attribute("raw", Attribute::binary(vec![255]).label("a.b"));
    let queue = jobs(&Broker::open(&dir).unwrap());
    queue.send(message.clone()).unwrap();
    let before = queue.receive().unwrap().unwrap();
    queue.change_visibility(&before, Duration::ZERO).unwrap();
    drop(queue);

    let after = jobs(&Broker::open(&dir).unwrap()).receive().unwrap().unwrap();
    assert_eq!((after.id(), after.body(), after.receive_count()), (before.id(), before.body(), 2));
    assert_eq!(after.sent_at(), before.sent_at());
    assert_eq!(after.first_received_at(), before.first_received_at());
    assert_eq!((after.group(), after.trace_header()), (before.group(), before.trace_header()));
    assert!(after.attributes().eq(message.attributes()));
}

#[test]
fn an_id_does_not_depend_on_the_kind_of_clock() {
    let disk = FakeDisk::default();
    let id = jobs(&open(&Broker::builder(), &disk)).send("a").unwrap().id();
    assert_eq!(Store::on(disk, ManualClock::new()).get("jobs").peek(1)[0].id(), id);
}

#[test]
fn queues_keep_every_setting() {
    let mut store = Store::new();
    let failed = store.broker.fifo_queue("failed.fifo").dedup(Dedup::Off).build().unwrap();
    let orders = (store.broker.fifo_queue("orders.fifo").limits(Limits::Relaxed))
        .visibility_timeout(Duration::MAX)
        .delay(Duration::from_nanos(7))
        .retention(seconds(99))
        .default_wait(seconds(3))
        .max_message_size(usize::MAX)
        .capacity(5)
        .shards(256)
        .dedup(Dedup::ByContent)
        .dedup_scope(DedupScope::Group)
        .dedup_window(seconds(8))
        .dead_letter_queue(&failed, 4)
        .build()
        .unwrap();
    store.restart();
    assert_eq!(store.broker.list(""), ["failed.fifo", "orders.fifo"]);
    assert_eq!(store.get("orders.fifo").config(), orders.config());
    assert_eq!(store.get("failed.fifo").config(), failed.config());
    assert_eq!(store.get("orders.fifo").dead_letter_queue(), Some(store.get("failed.fifo")));
}

#[test]
fn the_first_declaration_replaces_the_settings_and_later_ones_must_agree() {
    let mut store = Store::new();
    let failed = store.broker.queue("failed").build().unwrap();
    let builder = store.broker.queue("jobs").capacity(1).shards(2).dead_letter_queue(&failed, 1);
    builder.build().unwrap().send("a").unwrap();
    store.restart();

    let declare = || store.broker.queue("jobs");
    assert!(matches!(declare().shards(3).build(), Err(Error::InvalidConfig { .. })));
    assert!(matches!(declare().delay(seconds(901)).build(), Err(Error::OutOfRange { .. })));
    let config = declare().delay(seconds(5)).build().unwrap().config();
    assert_eq!((config.delay, config.capacity, config.shards), (seconds(5), None, 2));
    assert!(matches!(declare().delay(seconds(6)).build(), Err(Error::QueueExists { .. })));

    store.restart();
    assert_eq!((store.get("jobs").config(), store.get("jobs").dead_letter_queue()), (config, None));
    assert_eq!(stored(&store.broker), ["a"]);
}

#[test]
fn a_builder_that_names_no_setting_changes_nothing_and_is_not_the_first_declaration() {
    let mut store = Store::new();
    let failed = store.broker.fifo_queue("failed.fifo").build().unwrap();
    let builder = store.broker.fifo_queue("jobs.fifo").capacity(5).retention(14 * DAY);
    let builder = builder.dedup_window(7 * DAY).dead_letter_queue(&failed, 3);
    let config = builder.build().unwrap().config();
    for _ in 0..2 {
        store.restart();
        let queue = store.broker.fifo_queue("jobs.fifo").build().unwrap();
        assert_eq!(queue.config(), config);
        assert_eq!(store.get("jobs.fifo").dead_letter_queue(), Some(store.get("failed.fifo")));
    }
    let queue = store.broker.fifo_queue("jobs.fifo").capacity(6).build().unwrap();
    assert_eq!((queue.config().capacity, queue.config().retention), (Some(6), Duration::MAX));
}

#[test]
fn a_declaration_whose_retention_would_end_before_a_messages_delay_is_refused() {
    let mut store = Store::new();
    jobs(&store.broker).send(Message::new("late").delay(7 * DAY)).unwrap();
    store.restart();
    let refusal = store.broker.queue("jobs").retention(2 * DAY).build().unwrap_err();
    assert!(refusal.to_string().contains("delay of 604800s"), "{refusal}");
    let queue = store.broker.queue("jobs").retention(8 * DAY).build().unwrap();
    store.clock.advance(7 * DAY);
    assert_eq!(queue.receive().unwrap().unwrap().text().unwrap(), "late");
}

#[test]
fn a_default_queue_keeps_its_messages_however_long_it_is_closed() {
    let mut store = Store::new();
    let start = store.clock.now();
    store.broker.queue("jobs").build().unwrap().send("a").unwrap();
    for after in [7 * DAY, 365 * DAY, 8 * DAY] {
        store.restart_at(start + after);
        let queue = store.broker.queue("jobs").build().unwrap();
        queue.release(queue.receive().unwrap().unwrap()).unwrap();
    }
}

#[test]
fn looking_at_a_stored_queue_expires_nothing() {
    let mut store = Store::overdue();
    for _ in 0..2 {
        #[cfg(feature = "sqs")]
        let _sqs = inqueue::sqs::Sqs::with_broker(store.broker.clone());
        let queue = store.broker.queue("jobs").build().unwrap();
        assert!(queue.send(vec![0; 1 << 20]).is_err());
        assert!(store.broker.queue("jobs").shards(3).build().is_err());
        simulation::maintain(&store.broker).unwrap();
        assert_eq!((queue.stats().expired, stored(&store.broker).len()), (0, 2));
        store.broker.close().unwrap();
        let builder = Broker::builder().clock(&store.clock);
        assert_eq!(simulation::salvage(builder, store.disk.handle()).unwrap().messages, 2);
        store.restart();
    }
}

#[test]
fn expiry_resumes_at_the_first_send_receive_or_declaration_that_names_a_setting() {
    let first_uses: [fn(&Store); 4] = [
        |store| _ = store.get("jobs").send_message("new".into()).unwrap(),
        |store| assert!(store.get("jobs").receive().unwrap().is_none()),
        |store| assert!(store.get("jobs").receive_batch(10).unwrap().is_empty()),
        |store| _ = store.broker.queue("jobs").retention(4 * DAY).build().unwrap(),
    ];
    for first_use in first_uses {
        let mut store = Store::overdue();
        first_use(&store);
        assert_eq!(store.get("jobs").stats().expired, 2);
        store.restart();
        assert!(stored(&store.broker).iter().all(|body| body == "new"));
    }
}

#[test]
fn a_longer_retention_saves_what_outlasted_the_old_one_while_the_store_was_closed() {
    let changes: [fn(&Store); 2] = [
        |store| _ = store.broker.queue("jobs").retention(14 * DAY).build().unwrap(),
        |store| store.get("jobs").configure(|config| config.retention = 14 * DAY).unwrap(),
    ];
    for change in changes {
        let store = Store::overdue();
        change(&store);
        assert_eq!(store.get("jobs").receive_batch(10).unwrap().len(), 2);
        store.clock.advance(9 * DAY);
        assert_eq!(store.get("jobs").stats().expired, 2);
    }
}

#[test]
fn a_clock_that_was_wrong_and_is_then_right_expires_nothing() {
    let right = ManualClock::new().now();
    let (unset, year) = (SystemTime::UNIX_EPOCH + seconds(20), 365 * DAY);
    for readings in [
        &[right + seconds(120), right - 50 * year][..],
        &[right + seconds(120), right - year],
        &[right + year, right - DAY],
        &[right - 10 * DAY, unset],
        &[right - 10 * DAY, right - year, right - 20 * DAY],
        &[unset],
    ] {
        let mut store = Store::on(FakeDisk::default(), ManualClock::starting_at(readings[0]));
        let send = |store: &Store| {
            store.declare().send("a").unwrap();
        };
        send(&store);
        for &reading in readings[1..].iter().chain([&right]) {
            store.restart_at(reading);
            send(&store);
        }
        store.clock.advance(seconds(99));
        assert_eq!(stored(&store.broker).len(), readings.len() + 1, "{readings:?}");
        store.clock.advance(seconds(1));
        assert!(stored(&store.broker).is_empty());
    }
}

#[test]
fn delays_still_end_after_the_clock_was_once_ahead() {
    let mut store = Store::new();
    let start = store.clock.now();
    store.restart_at(start + 365 * DAY);
    store.restart_at(start);
    jobs(&store.broker).send(Message::new("a").delay(DAY)).unwrap();
    store.restart_at(start + DAY);
    assert_eq!(store.states(), [MessageState::Visible]);
}

#[test]
fn time_passes_while_the_store_is_closed() {
    use MessageState::*;
    let mut store = Store::new();
    let queue = store.declare();
    queue.send("in flight").unwrap();
    queue.receive().unwrap();
    queue.send(Message::new("delayed").delay(seconds(60))).unwrap();
    let start = store.clock.now();
    for (after, states) in [
        (29, &[InFlight, Delayed][..]),
        (30, &[Visible, Delayed]),
        (60, &[Visible, Visible]),
        (100, &[]),
    ] {
        store.restart_at(start + seconds(after));
        store.declare();
        assert_eq!(store.states(), states, "after {after} seconds");
    }
}

#[test]
fn a_delete_of_a_message_that_expired_before_opening_succeeds_whenever_that_was_noticed() {
    for is_noticed in [true, false] {
        let mut store = Store::new();
        let builder = store.broker.fifo_queue("orders.fifo").dedup(Dedup::Off);
        let orders = builder.retention(seconds(100)).build().unwrap();
        orders.send("g", "a").unwrap();
        let job = orders.receive().unwrap().unwrap();
        store.clock.advance(seconds(100));
        if is_noticed {
            assert!(orders.receive().unwrap().is_none());
        }
        store.restart();
        assert!(store.get("orders.fifo").receive().unwrap().is_none());
        store.get("orders.fifo").delete(&job).unwrap();
    }
}

#[test]
fn a_clock_that_has_stepped_back_counts_as_no_time_passing() {
    use MessageState::*;
    let mut store = Store::new();
    let queue = store.declare();
    let start = store.clock.now();
    queue.send_batch(["in flight", "visible"]).unwrap();
    queue.receive().unwrap();
    queue.send(Message::new("delayed").delay(seconds(60))).unwrap();
    store.clock.advance(seconds(10));
    store.broker.close().unwrap();

    store.restart_at(start - seconds(86_400));
    store.get("jobs").send_message("later".into()).unwrap();
    assert_eq!(stored(&store.broker), ["in flight", "visible", "delayed", "later"]);
    assert_eq!(store.get("jobs").peek(1)[0].sent_at(), start);
    for (step, states) in [
        (19, &[InFlight, Visible, Delayed, Visible][..]),
        (1, &[Visible, Visible, Delayed, Visible]),
        (30, &[Visible; 4]),
        (40, &[Visible]),
    ] {
        store.clock.advance(seconds(step));
        assert_eq!(store.states(), states);
        store.restart();
        store.declare();
        assert_eq!(store.states(), states);
    }
}

#[test]
fn a_clock_that_is_put_right_after_stepping_back_expires_nothing_early() {
    let mut store = Store::new();
    let start = store.clock.now();
    store.declare().send("a").unwrap();
    store.restart_at(SystemTime::UNIX_EPOCH);
    store.broker.close().unwrap();
    // A salvage writes a checkpoint, which must include the record of the true time.
    simulation::salvage(Broker::builder().clock(&store.clock), store.disk.handle()).unwrap();
    // Time counts again from the first opening with the clock right.
    for (after, left) in [(500, 1), (599, 1), (600, 0)] {
        store.restart_at(start + seconds(after));
        store.declare();
        assert_eq!(stored(&store.broker).len(), left);
    }
}

#[test]
fn a_message_sent_while_the_clock_was_behind_keeps_its_retention_as_a_dead_letter() {
    let mut store = Store::new();
    let start = store.clock.now();
    let failed = store.broker.queue("failed").retention(seconds(100)).build().unwrap();
    store.broker.queue("jobs").retention(DAY).dead_letter_queue(&failed, 1).build().unwrap();
    store.restart_at(start - seconds(86_400));
    store.get("jobs").send_message("a".into()).unwrap();

    store.restart_at(start + seconds(10));
    store.broker.queue("failed").retention(seconds(100)).build().unwrap();
    store.clock.advance(seconds(10));
    let queue = store.get("jobs");
    queue.dead_letter(queue.receive().unwrap().unwrap(), "bad").unwrap();
    for (step, left) in [(89, 1), (1, 0)] {
        store.clock.advance(seconds(step));
        assert_eq!(bodies(&store.get("failed")).len(), left);
    }
}

#[test]
fn fifo_groups_keep_their_shard_order_sequence_and_window_when_the_clock_steps_back() {
    let mut store = Store::new();
    let declare = |store: &Store| {
        let builder = store.broker.fifo_queue("orders.fifo").dedup_scope(DedupScope::Group);
        builder.shards(8).build().unwrap()
    };
    let message = |id: &str| Message::new(id).dedup_id(id);
    let first = declare(&store).send("g", message("a")).unwrap();

    store.restart_at(store.clock.now() - seconds(3600));
    let orders = declare(&store);
    let again = orders.send("g", message("a")).unwrap();
    assert!(again.is_duplicate());
    assert_eq!((again.id(), again.sequence()), (first.id(), first.sequence()));
    assert!(orders.send("g", message("b")).unwrap().sequence() > first.sequence());
    assert_eq!(orders.receive().unwrap().unwrap().text().unwrap(), "a");
    assert!(orders.receive().unwrap().is_none());
    store.clock.advance(seconds(300));
    assert!(!orders.send("g", message("a")).unwrap().is_duplicate());
}

#[test]
fn a_receipt_outlives_restarts() {
    let mut store = Store::new();
    let queue = jobs(&store.broker);
    queue.send_batch(["a", "b", "c"]).unwrap();
    let batch = queue.receive_batch(3).unwrap();
    queue.delete(&batch[0]).unwrap();
    store.restart();
    store.get("jobs").delete(&batch[0]).unwrap();
    store.get("jobs").change_visibility(&batch[1], seconds(500)).unwrap();
    store.restart();
    store.get("jobs").delete(&batch[2]).unwrap();
    store.clock.advance(seconds(499));
    assert_eq!(stored(&store.broker), ["b"]);
    assert_eq!(store.states(), [MessageState::InFlight]);
}

#[test]
fn a_message_lost_in_a_power_cut_passes_its_id_and_receipt_to_no_other() {
    let (builder, mut disk) = (Broker::builder().sync_sends(false), FakeDisk::default());
    jobs(&open(&builder, &disk));
    let mut lost = Vec::new();
    for _ in 0..3 {
        let queue = jobs(&open(&builder, &disk));
        queue.send("a").unwrap();
        let job = queue.receive().unwrap().unwrap();
        for earlier in &lost {
            assert_ne!(job.id(), inqueue::Delivery::id(earlier));
            queue.delete(earlier).unwrap();
        }
        assert_eq!(bodies(&queue), ["a"]);
        lost.push(job);
        disk = disk.image().after_total_loss();
    }
}

#[test]
fn a_dead_letter_that_was_deleted_is_in_neither_queue() {
    let mut store = Store::new();
    let failed = store.broker.queue("failed").build().unwrap();
    let queue = store.broker.queue("jobs").dead_letter_queue(&failed, 1).build().unwrap();
    queue.send("a").unwrap();
    queue.dead_letter(queue.receive().unwrap().unwrap(), "bad").unwrap();
    failed.delete(failed.receive().unwrap().unwrap()).unwrap();
    store.restart();
    assert_eq!((bodies(&store.get("jobs")), bodies(&store.get("failed"))), (vec![], vec![]));
}

#[test]
fn dead_letters_find_sources_that_are_declared_again_after_a_restart() {
    let mut store = Store::new();
    let failed = store.broker.queue("failed").build().unwrap();
    for name in ["one", "two"] {
        let source = store.broker.queue(name).dead_letter_queue(&failed, 1).build().unwrap();
        source.send(name).unwrap();
        source.dead_letter(source.receive().unwrap().unwrap(), "bad").unwrap();
        store.broker.delete_queue(name).unwrap();
    }
    store.restart();
    assert_eq!(store.broker.list(""), ["failed"]);
    let sources = ["one", "two"].map(|name| store.broker.queue(name).build().unwrap());
    assert_eq!(store.get("failed").redrive().unwrap(), 2);
    assert_eq!(sources.map(|source| bodies(&source)), [["one"], ["two"]]);
}

#[test]
fn a_new_queue_of_an_old_name_has_none_of_its_messages() {
    let mut store = Store::new();
    jobs(&store.broker).send("old").unwrap();
    store.broker.delete_queue("jobs").unwrap();
    jobs(&store.broker).send("new").unwrap();
    store.restart();
    assert_eq!(store.broker.list(""), ["jobs"]);
    assert_eq!(stored(&store.broker), ["new"]);
}

#[test]
fn a_redrive_to_or_from_another_store_is_refused() {
    let (here, there) = (jobs(&Store::new().broker), jobs(&Store::new().broker));
    let in_memory = Queue::new("jobs").unwrap();
    for (source, destination) in [(&here, &there), (&here, &in_memory), (&in_memory, &here)] {
        assert!(matches!(source.redrive_to(destination), Err(Error::InvalidConfig { .. })));
    }
}

#[test]
fn a_closed_queue_is_open_again_and_faults_are_forgotten_but_not_their_copies() {
    let mut store = Store::new();
    let queue =
        store.broker.queue("jobs").faults(Faults::seeded(1).duplicates(1.0)).build().unwrap();
    let id = queue.send("a").unwrap().id();
    queue.delete(queue.receive().unwrap().unwrap()).unwrap();
    queue.close();
    store.restart();
    assert_eq!(store.get("jobs").faults(), Faults::default());
    assert_eq!(store.get("jobs").receive().unwrap().unwrap().id(), id);
    store.get("jobs").send_message("b".into()).unwrap();
}
