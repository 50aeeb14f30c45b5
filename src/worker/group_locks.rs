//! Per-group locks that stop a worker from running two jobs of one FIFO group at once.
//!
//! The queue guarantees this while a job's message is in flight. These locks cover a job whose
//! visibility timeout has expired, and which is still running when its group is delivered again.

use crate::util::notify::Notify;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::hash::{BuildHasher, RandomState};

const STRIPES: usize = 64;

pub(super) struct GroupLocks {
    hasher: RandomState,
    /// The groups that have a running job, striped so that slots seldom contend for a lock.
    stripes: Box<[CachePadded<Stripe>]>,
    pub(super) unlocked: Notify,
}

/// The first few entries are stored inline with the lock, so that locking a group moves only one
/// cache line between cores.
type Stripe = Mutex<SmallVec<[Running; 2]>>;

struct Running {
    /// The hash of the group's name. A collision only makes two groups run one after the other.
    hash: u64,
    awaited: bool,
}

/// The group locks that one slot holds or is waiting for.
#[derive(Default)]
pub(super) struct HeldGroups {
    /// Sorted, and locked in that order, so that two batches cannot deadlock.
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

    /// Locks as many of the groups as possible, and returns whether all are now locked. If not,
    /// `unlocked` is notified when it is worth trying again.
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
