//! qoxide: a queue in SQLite, which syncs at each call.

use std::hint::black_box;

use qoxide::QoxideQueue;
use tempfile::TempDir;

use super::temp_dir;
use crate::workloads::{BATCH, Workload, fresh_body};

pub const NAME: &str = "qoxide";

pub struct Database {
    queue: QoxideQueue,
    _dir: TempDir,
}

impl Database {
    pub fn new() -> Self {
        let dir = temp_dir();
        let path = dir.path().join("queue.db");
        Self {
            queue: QoxideQueue::builder().path(path.to_str().unwrap()).build().unwrap(),
            _dir: dir,
        }
    }

    pub fn put(&mut self) {
        self.queue.add(fresh_body()).unwrap();
    }

    pub fn consume(&mut self) {
        let (id, _) = black_box(self.queue.reserve().unwrap());
        self.queue.complete(id).unwrap();
    }
}

/// Add, reserve, complete.
pub fn cycle() -> Workload {
    bursts(1)
}

/// Ten of each: it has no batch calls.
pub fn batches() -> Workload {
    bursts(BATCH)
}

fn bursts(len: usize) -> Workload {
    let mut database = Database::new();
    Workload::repeating(len, move || {
        (0..len).for_each(|_| database.put());
        (0..len).for_each(|_| database.consume());
    })
}
