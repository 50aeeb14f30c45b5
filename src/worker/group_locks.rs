//! Keeps two of a worker's jobs from running in one FIFO group at once.
//!
//! The queue sees to that while a job holds its message. This is for the job that has lost its
//! message and is still running when the group is delivered again.

use crate::util::notify::Notify;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::hash::{BuildHasher, RandomState};

const STRIPES: usize = 64;

pub(super) struct GroupLocks {
    hasher: RandomState,
    /// The groups that are running. They are spread out, so that seats seldom share a lock.
    stripes: Box<[CachePadded<Stripe>]>,
    pub(super) unlocked: Notify,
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
pub(super) struct HeldGroups {
    /// Sorted, and taken in that order, so that two batches cannot wait for each other.
    hashes: Vec<u64>,
    locked: usize,
}

impl GroupLocks {
    pub(super) fn new() -> Self {
        let stripes = (0..STRIPES).map(|_| CachePadded::default()).collect();
        Self { hasher: RandomState::new(), stripes, unlocked: Notify::default() }
    }

    pub(super) fn request<'n>(
        &self,
        held_groups: &mut HeldGroups,
        names: impl Iterator<Item = Option<&'n str>>,
    ) {
        held_groups.hashes.extend(names.map(|name| self.hasher.hash_one(name.unwrap_or_default())));
        held_groups.hashes.sort_unstable();
        held_groups.hashes.dedup();
    }

    /// Takes what it can, and returns whether it has them all. If not, `unlocked` will ring.
    pub(super) fn try_lock(&self, held_groups: &mut HeldGroups) -> bool {
        while let Some(&hash) = held_groups.hashes.get(held_groups.locked) {
            let mut stripe = self.stripe(hash).lock();
            if let Some(other) = stripe.iter_mut().find(|running| running.hash == hash) {
                other.awaited = true;
                return false;
            }
            stripe.push(Running { hash, awaited: false });
            held_groups.locked += 1;
        }
        true
    }

    pub(super) fn unlock(&self, held_groups: &mut HeldGroups) {
        let mut awaited = false;
        for &hash in &held_groups.hashes[..held_groups.locked] {
            let mut stripe = self.stripe(hash).lock();
            let position = stripe.iter().position(|running| running.hash == hash);
            awaited |= position.is_some_and(|position| stripe.swap_remove(position).awaited);
        }
        held_groups.hashes.clear();
        held_groups.locked = 0;
        if awaited {
            self.unlocked.notify_all();
        }
    }

    fn stripe(&self, hash: u64) -> &Stripe {
        &self.stripes[hash as usize % STRIPES]
    }
}
