//! Tracks what a pipeline has acknowledged, and compares that with what its queues hold.

use crate::tracker::Tally;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::mem;

/// The result of a call on a pipeline, with the number of the message.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Event {
    Published(u64),
    /// The disk had no space for one or both of a publish's copies.
    DiskFull {
        number: u64,
        in_orders: bool,
        in_audit: bool,
    },
    /// A transaction moved it to `receipts`.
    Forwarded(u64),
}

/// The numbers in each of a pipeline's queues.
pub struct Contents {
    pub orders: Vec<u64>,
    pub receipts: Vec<u64>,
    pub audit: Vec<u64>,
}

#[derive(Default)]
pub struct Ledger {
    /// The number of the next message to publish.
    pub next: u64,
    /// The messages that each subscriber has accepted.
    orders: BTreeSet<u64>,
    audit: BTreeSet<u64>,
    forwarded: BTreeSet<u64>,
    /// The messages that a process may have been publishing when it was killed.
    in_doubt: BTreeSet<u64>,
    pub tally: Tally,
}

impl Ledger {
    pub fn record(&mut self, event: Event) {
        match event {
            Event::Published(number) => {
                self.orders.insert(number);
                self.audit.insert(number);
                self.next = number + 1;
                self.tally.published += 1;
            }
            Event::DiskFull { number, in_orders, in_audit } => {
                self.orders.extend(in_orders.then_some(number));
                self.audit.extend(in_audit.then_some(number));
                self.next = number + 1;
                self.tally.full_disks += 1;
            }
            Event::Forwarded(number) => {
                self.tally.unexpected += u64::from(!self.forwarded.insert(number));
                self.tally.forwarded += 1;
            }
        }
    }

    pub fn record_kill(&mut self) {
        self.in_doubt.insert(self.next);
        self.next += 1;
        self.tally.kills += 1;
    }

    /// Accounts for every message since the last call, given all that the queues held.
    pub fn settle(&mut self, Contents { orders, receipts, audit }: Contents) {
        // An interrupted publish must have reached both subscribers or neither.
        for number in mem::take(&mut self.in_doubt).into_iter().filter(|it| audit.contains(it)) {
            self.orders.insert(number);
            self.audit.insert(number);
        }

        let forwarded = mem::take(&mut self.forwarded);
        let undone = orders.iter().filter(|number| forwarded.contains(number));
        self.tally.unexpected += undone.count() as u64;

        let from_orders = [orders, receipts].concat();
        for (accepted, found) in [(&mut self.orders, from_orders), (&mut self.audit, audit)] {
            self.tally.sent += accepted.len() as u64;
            let done = found.iter().filter(|number| accepted.remove(number)).count();
            self.tally.done += done as u64;
            self.tally.unexpected += (found.len() - done) as u64;
            self.tally.lost += mem::take(accepted).len() as u64;
        }
    }
}
