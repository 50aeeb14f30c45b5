//! Tracks one queue's messages, independently of the queue.

use std::collections::{BTreeSet, HashMap};
use std::ops::AddAssign;

#[derive(Default)]
pub struct Tracker {
    /// Messages are numbered from 0, in the order that they are sent.
    issued: u64,
    /// Sent, and neither done nor purged.
    owed: BTreeSet<u64>,
    /// Every message before this one has been purged.
    purged_before: u64,
    /// The same, as of when no consumer was left that could still hold one.
    gone_before: u64,
    /// The latest message that each FIFO group has delivered.
    latest: HashMap<String, u64>,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sent: u64,
    pub done: u64,
    pub purged: u64,
    /// Done more than once, which at-least-once delivery allows.
    pub repeated: u64,
    pub lost: u64,
    /// Never sent, back from a purge, or passed on twice by a pipeline.
    pub unexpected: u64,
    pub out_of_order: u64,
    /// Sent in backlogs that a durable broker's cache cannot hold.
    pub backlogged: u64,
    pub published: u64,
    /// Moved from one queue to another by a transaction.
    pub forwarded: u64,
    pub kills: u64,
    pub full_disks: u64,
}

impl Tracker {
    pub fn issue(&mut self) -> u64 {
        self.owed.insert(self.issued);
        self.issued += 1;
        self.tally.sent += 1;
        self.issued - 1
    }

    /// Notes a delivery, with its group if its order is promised.
    pub fn delivered(&mut self, number: u64, ordered_in: Option<&str>) {
        self.tally.unexpected += u64::from(!(self.gone_before..self.issued).contains(&number));
        if let Some(group) = ordered_in.filter(|_| number >= self.purged_before) {
            let latest = self.latest.entry(group.into()).or_default();
            self.tally.out_of_order += u64::from(number < *latest);
            *latest = number;
        }
    }

    pub fn done(&mut self, number: u64) {
        if self.owed.remove(&number) {
            self.tally.done += 1;
        } else {
            self.tally.repeated += 1;
        }
    }

    pub fn purge(&mut self) {
        self.tally.purged += std::mem::take(&mut self.owed).len() as u64;
        self.purged_before = self.issued;
    }

    pub fn consumers_stopped(&mut self) {
        self.gone_before = self.purged_before;
    }

    /// The queue and its dead-letter queue are empty, so any message that is still owed is lost.
    pub fn drained(&mut self) {
        self.tally.lost += std::mem::take(&mut self.owed).len() as u64;
    }
}

impl Tally {
    pub fn is_clean(&self) -> bool {
        self.lost + self.unexpected + self.out_of_order == 0
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.done += other.done;
        self.purged += other.purged;
        self.repeated += other.repeated;
        self.lost += other.lost;
        self.unexpected += other.unexpected;
        self.out_of_order += other.out_of_order;
        self.backlogged += other.backlogged;
        self.published += other.published;
        self.forwarded += other.forwarded;
        self.kills += other.kills;
        self.full_disks += other.full_disks;
    }
}
