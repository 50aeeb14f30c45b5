//! Keeps two of a worker's jobs from running in one FIFO group at once.
//!
//! The queue sees to that while a job holds its message. This is for the job that has lost its
//! message and is still running when the group is delivered again.

use crate::util::notify::Bell;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::hash::{BuildHasher, RandomState};

const STRIPES: usize = 64;

pub(super) struct Groups {
    hasher: RandomState,
    /// The groups that are running. They are spread out, so that seats seldom share a lock.
    stripes: Box<[CachePadded<Stripe>]>,
    pub(super) freed: Bell,
}

/// The usual few lie beside their lock, so that a seat takes only one cache line from another.
type Stripe = Mutex<SmallVec<[Running; 2]>>;

struct Running {
    /// Two groups that share one merely take turns.
    hash: u64,
    awaited: bool,
}

/// One seat's claim to the groups of its jobs.
#[derive(Default)]
pub(super) struct Turn {
    /// Sorted, and taken in that order, so that two batches cannot wait for each other.
    hashes: Vec<u64>,
    taken: usize,
}

impl Groups {
    pub(super) fn new() -> Self {
        let stripes = (0..STRIPES).map(|_| CachePadded::default()).collect();
        Self { hasher: RandomState::new(), stripes, freed: Bell::default() }
    }

    pub(super) fn ask<'n>(&self, turn: &mut Turn, names: impl Iterator<Item = Option<&'n str>>) {
        turn.hashes.extend(names.map(|name| self.hasher.hash_one(name.unwrap_or_default())));
        turn.hashes.sort_unstable();
        turn.hashes.dedup();
    }

    /// Takes what it can, and returns whether it has them all. If not, `freed` will ring.
    pub(super) fn take(&self, turn: &mut Turn) -> bool {
        while let Some(&hash) = turn.hashes.get(turn.taken) {
            let mut stripe = self.stripe(hash).lock();
            if let Some(other) = stripe.iter_mut().find(|running| running.hash == hash) {
                other.awaited = true;
                return false;
            }
            stripe.push(Running { hash, awaited: false });
            turn.taken += 1;
        }
        true
    }

    pub(super) fn give_back(&self, turn: &mut Turn) {
        let mut awaited = false;
        for &hash in &turn.hashes[..turn.taken] {
            let mut stripe = self.stripe(hash).lock();
            let place = stripe.iter().position(|running| running.hash == hash);
            awaited |= place.is_some_and(|place| stripe.swap_remove(place).awaited);
        }
        turn.hashes.clear();
        turn.taken = 0;
        if awaited {
            self.freed.ring();
        }
    }

    fn stripe(&self, hash: u64) -> &Stripe {
        &self.stripes[hash as usize % STRIPES]
    }
}
