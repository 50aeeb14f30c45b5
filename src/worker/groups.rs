//! Keeps two of a worker's jobs from running in one FIFO group at once.
//!
//! The queue sees to that while a job holds its message. This is for the job that has lost its
//! message and is still running when the group is delivered again.

use crate::drive::Bell;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

#[derive(Default)]
pub(super) struct Groups {
    hasher: RandomState,
    /// Hashes. Two groups that share one merely take turns.
    running: Mutex<HashSet<u64>>,
    pub(super) freed: Bell,
}

/// The right to run jobs of some groups, until it is dropped.
pub(super) struct Turn<'g> {
    groups: &'g Groups,
    hashes: Vec<u64>,
}

impl Groups {
    /// Takes all of the groups or none, so that two batches cannot wait for each other.
    pub(super) fn try_turn<'n>(
        &self,
        names: impl Iterator<Item = Option<&'n str>>,
    ) -> Option<Turn<'_>> {
        let hashes: Vec<_> = names.map(|name| self.hasher.hash_one(name)).collect();
        let mut running = self.running.lock();
        if hashes.iter().any(|hash| running.contains(hash)) {
            return None;
        }
        running.extend(&hashes);
        Some(Turn { groups: self, hashes })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut running = self.groups.running.lock();
        self.hashes.iter().for_each(|hash| _ = running.remove(hash));
        drop(running);
        self.groups.freed.ring();
    }
}
