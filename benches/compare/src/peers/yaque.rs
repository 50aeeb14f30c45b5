//! yaque: a queue in files, which never syncs.

use std::hint::black_box;
use std::iter::repeat_with;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{repeating_async, runtime, temp_dir};
use crate::workloads::{BATCH, Workload, fresh_body};

pub const NAME: &str = "yaque";

/// Send, receive, commit.
pub fn cycle() -> Workload {
    let mut queue = open();
    repeating_async(runtime(), 1, async move || {
        let (sender, receiver, _) = &mut queue;
        sender.send(fresh_body()).await.unwrap();
        black_box(receiver.recv().await.unwrap()).commit().unwrap();
    })
}

/// The same through its batch calls.
pub fn batches() -> Workload {
    let mut queue = open();
    repeating_async(runtime(), BATCH, async move || {
        let (sender, receiver, _) = &mut queue;
        sender.send_batch(repeat_with(fresh_body).take(BATCH)).await.unwrap();
        black_box(receiver.recv_batch(BATCH).await.unwrap()).commit().unwrap();
    })
}

/// Sends `count` bodies of `size` bytes, `batch` at a time, and returns how long that took.
pub fn fill(dir: &Path, count: usize, size: usize, batch: usize) -> Duration {
    let (mut sender, body) = (yaque::Sender::open(dir).unwrap(), || vec![b'x'; size]);
    runtime().block_on(async {
        let start = Instant::now();
        for _ in 0..count / batch {
            match batch {
                1 => sender.send(body()).await.unwrap(),
                _ => sender.send_batch(repeat_with(body).take(batch)).await.unwrap(),
            }
        }
        start.elapsed()
    })
}

/// Receives and commits `count` messages, `batch` at a time, and returns how long that took.
pub fn drain(dir: &Path, count: usize, batch: usize) -> Duration {
    let mut receiver = yaque::Receiver::open(dir).unwrap();
    runtime().block_on(async {
        let start = Instant::now();
        for _ in 0..count / batch {
            match batch {
                1 => black_box(receiver.recv().await.unwrap()).commit().unwrap(),
                _ => black_box(receiver.recv_batch(batch).await.unwrap()).commit().unwrap(),
            }
        }
        start.elapsed()
    })
}

fn open() -> (yaque::Sender, yaque::Receiver, tempfile::TempDir) {
    let dir = temp_dir();
    let (sender, receiver) = yaque::channel(dir.path()).unwrap();
    (sender, receiver, dir)
}
