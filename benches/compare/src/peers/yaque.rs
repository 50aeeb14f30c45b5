//! yaque: a queue in files, which never syncs.

use std::hint::black_box;
use std::iter::repeat_with;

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

fn open() -> (yaque::Sender, yaque::Receiver, tempfile::TempDir) {
    let dir = temp_dir();
    let (sender, receiver) = yaque::channel(dir.path()).unwrap();
    (sender, receiver, dir)
}
