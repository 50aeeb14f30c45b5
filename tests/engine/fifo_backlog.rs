//! FIFO queues whose groups are long, so that most messages wait behind others.

use inqueue::{Dedup, FifoQueue, ManualClock, Message, MessageId, Peeked, Scan};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

const GROUPS: usize = 12;

/// A queue, and the messages that it should hold. Bodies are serial numbers.
struct Backlog {
    queue: FifoQueue,
    ids: BTreeMap<usize, MessageId>,
    groups: [VecDeque<usize>; GROUPS],
    sent: usize,
}

impl Backlog {
    fn new(clock: &ManualClock) -> Self {
        let queue = FifoQueue::builder("jobs.fifo").dedup(Dedup::Off).clock(clock).build().unwrap();
        Self { queue, ids: BTreeMap::new(), groups: Default::default(), sent: 0 }
    }

    /// Every third message has an attribute, which must not appear on its neighbours.
    fn send(&mut self, group: usize) {
        let mut message = Message::new(self.sent.to_string());
        if self.sent.is_multiple_of(3) {
            message = message.attribute("serial", self.sent);
        }
        self.ids.insert(self.sent, self.queue.send(group.to_string(), message).unwrap().id());
        self.groups[group].push_back(self.sent);
        self.sent += 1;
    }

    /// Receives and deletes a batch, checking each message. Returns how many there were.
    fn consume(&mut self, max: usize) -> usize {
        let batch = self.queue.receive_batch(max).unwrap();
        for delivery in &batch {
            let group: usize = delivery.group().unwrap().parse().unwrap();
            let serial = self.groups[group].pop_front().unwrap();
            assert_eq!(delivery.text().unwrap(), serial.to_string());
            assert_eq!(Some(delivery.id()), self.ids.remove(&serial));
            assert_eq!(delivery.attributes().len(), usize::from(serial.is_multiple_of(3)));
        }
        self.queue.delete_batch(&batch).unwrap();
        batch.len()
    }

    fn remove(&mut self, group: usize, index: usize) {
        let Some(serial) = self.groups[group].remove(index) else { return };
        let id = self.ids.remove(&serial).unwrap();
        assert_eq!(self.queue.find(id).unwrap().map(|it| serial_of(&it)), Some(serial));
        assert!(self.queue.remove(id).unwrap());
        assert!(self.queue.find(id).unwrap().is_none() && !self.queue.remove(id).unwrap());
    }
}

fn serial_of(peeked: &Peeked) -> usize {
    peeked.text().unwrap().parse().unwrap()
}

#[test]
fn order_lookups_and_scans_hold_while_one_group_stays_locked_and_the_others_move() {
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut backlog = Backlog::new(&ManualClock::new());
        (0..400).for_each(|_| backlog.send(0));
        let lock = backlog.queue.receive().unwrap().unwrap();
        (0..800).for_each(|_| backlog.send(rng.usize(..GROUPS)));

        let queue = backlog.queue.clone();
        let mut scan: Option<(Scan<'_>, usize, BTreeSet<usize>)> = None;
        for _ in 0..12_000 {
            match rng.u8(..20) {
                0..12 => backlog.send(rng.usize(1..GROUPS)),
                12..17 => _ = backlog.consume(rng.usize(1..4)),
                17 => {
                    let group = rng.usize(..GROUPS);
                    let first = usize::from(group == 0);
                    backlog.remove(group, rng.usize(first..=backlog.groups[group].len()));
                }
                _ => {
                    let (rest, end, seen) =
                        scan.get_or_insert_with(|| (queue.scan(), backlog.sent, BTreeSet::new()));
                    let before = seen.len();
                    for serial in rest.take(20).map(|peeked| serial_of(&peeked.unwrap())) {
                        assert!(serial < *end && seen.last() < Some(&serial), "seed {seed}");
                        seen.insert(serial);
                    }
                    if seen.len() == before {
                        let mut stayed = backlog.ids.range(..*end);
                        assert!(stayed.all(|(serial, _)| seen.contains(serial)), "seed {seed}");
                        scan = None;
                    }
                }
            }
            assert_eq!(queue.stats().visible + 1, backlog.ids.len(), "seed {seed}");
        }

        let peeked = queue.peek(usize::MAX);
        assert!(peeked.iter().map(serial_of).eq(backlog.ids.keys().copied()), "seed {seed}");
        queue.release(&lock).unwrap();
        while backlog.consume(10) > 0 {}
        assert!(backlog.ids.is_empty() && queue.wait_drained(Duration::ZERO), "seed {seed}");
    }
}

#[test]
fn messages_deep_in_a_group_expire_at_their_own_time() {
    let (clock, minute) = (ManualClock::new(), Duration::from_secs(60));
    let mut backlog = Backlog::new(&clock);
    backlog.queue.configure(|config| config.retention = 10 * minute).unwrap();
    for _ in 0..5 {
        (0..100).for_each(|serial| backlog.send(serial % 2));
        clock.advance(minute);
    }
    clock.advance(4 * minute);
    for left in (1..=5).rev() {
        let stats = backlog.queue.stats();
        assert_eq!((stats.visible, stats.oldest_age), (left * 100, Some(9 * minute)));
        clock.advance(minute);
    }
    assert_eq!(backlog.queue.stats().expired, 500);
}

#[test]
fn removing_by_a_predicate_reaches_every_message_of_a_long_group() {
    let mut backlog = Backlog::new(&ManualClock::new());
    (0..3_000).for_each(|serial| backlog.send(serial % 2));
    assert_eq!(backlog.queue.remove_where(|it| !serial_of(it).is_multiple_of(5)).unwrap(), 2_400);
    backlog.ids.retain(|serial, _| serial % 5 == 0);
    backlog.groups.iter_mut().for_each(|group| group.retain(|serial| serial % 5 == 0));
    while backlog.consume(10) > 0 {}
    assert!(backlog.ids.is_empty() && backlog.queue.wait_drained(Duration::ZERO));
}

/// This would take minutes if each lookup passed over the places of the other deleted messages.
#[test]
fn deleted_messages_behind_a_locked_group_are_quickly_found_to_be_gone() {
    const DELETED: usize = 100_000;
    let mut backlog = Backlog::new(&ManualClock::new());
    (0..20).for_each(|_| backlog.send(0));
    let _lock = backlog.queue.receive().unwrap().unwrap();
    let send = |_| backlog.queue.send("1", "job").unwrap().id();
    let ids: Vec<_> = (0..2 * DELETED).map(send).collect();
    for _ in 0..DELETED / 10 {
        backlog.queue.delete_batch(backlog.queue.receive_batch(10).unwrap()).unwrap();
    }
    for (index, &id) in ids.iter().enumerate() {
        assert_eq!(backlog.queue.find(id).unwrap().is_some(), index >= DELETED);
    }
}

/// Messages in the given groups. Bodies are serial numbers.
fn queue_of(groups: impl Iterator<Item = usize>) -> FifoQueue {
    let queue = Backlog::new(&ManualClock::new()).queue;
    for (serial, group) in groups.enumerate() {
        queue.send(group.to_string(), serial.to_string()).unwrap();
    }
    queue
}

/// More groups than a scan lists at once.
const MANY: usize = 20_000;

/// Queues of `2 * MANY` messages: two in each group, and a long group before and after short ones.
fn queues_with_many_groups() -> [FifoQueue; 3] {
    let long = || (0..MANY).map(|_| MANY);
    [
        queue_of((0..MANY).chain(0..MANY)),
        queue_of(long().chain(0..MANY)),
        queue_of((0..MANY).chain(long())),
    ]
}

#[test]
fn removing_by_a_predicate_sees_each_message_once_among_many_groups() {
    for queue in queues_with_many_groups() {
        let mut seen = Vec::new();
        let remove = |peeked: &Peeked| {
            seen.push(serial_of(peeked));
            true
        };
        assert_eq!(queue.remove_where(remove).unwrap(), 2 * MANY);
        assert!(seen.into_iter().eq(0..2 * MANY) && queue.wait_drained(Duration::ZERO));
    }
}

#[test]
fn a_scan_of_many_groups_misses_nothing_while_a_consumer_follows_it() {
    for queue in queues_with_many_groups() {
        let (mut unseen, mut last) = (BTreeSet::from_iter(0..2 * MANY), None);
        for serial in queue.scan().map(|peeked| serial_of(&peeked.unwrap())) {
            assert!(last.replace(serial) < Some(serial));
            unseen.remove(&serial);
            if serial.is_multiple_of(2) {
                let delivery = queue.receive().unwrap().unwrap();
                unseen.remove(&delivery.text().unwrap().parse().unwrap());
                queue.delete(&delivery).unwrap();
            }
        }
        assert_eq!(unseen.first(), None);
    }
}

#[test]
fn a_scan_lists_what_is_left_after_a_large_group_is_removed() {
    let group = |number, count| std::iter::repeat_n(MANY + number, count);
    let ahead = group(0, 20).chain(0..MANY).chain(group(0, 1));
    let queue = queue_of(ahead.chain(group(1, MANY)).chain(group(2, MANY)));
    let removed = MANY + 21..2 * MANY + 21;
    assert_eq!(queue.remove_where(|peeked| removed.contains(&serial_of(peeked))).unwrap(), MANY);
    let left = (0..3 * MANY + 21).filter(|serial| !removed.contains(serial));
    assert!(queue.scan().map(|peeked| serial_of(&peeked.unwrap())).eq(left));
}
