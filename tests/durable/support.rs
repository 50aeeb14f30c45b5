//! What the tests share.

pub use crate::disk::{FakeDisk, Io};
pub use inqueue::{
    AnyQueue, Broker, BrokerBuilder, Dedup, DedupScope, Error, Limits, ManualClock, Message,
    MessageState, Queue, ReceiveOptions, StoreError, simulation,
};
pub use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::ops::Range;
use std::path::Path;
pub use std::time::Duration;
use std::time::Instant;
pub use tempfile::tempdir;

pub type Files = BTreeMap<String, Vec<u8>>;

pub const MANIFEST: &str = "inqueue.manifest";
pub const PREAMBLE: usize = 28;
pub const HEADER: usize = 28;

/// Far longer than anything that a test waits for should take.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[cfg(feature = "encryption")]
pub fn with_key(byte: u8) -> BrokerBuilder {
    Broker::builder().encryption(inqueue::EncryptionKey::new([byte; 32]))
}

/// A builder for each way that this build can keep a store.
pub fn builders() -> Vec<BrokerBuilder> {
    vec![
        Broker::builder(),
        #[cfg(feature = "encryption")]
        with_key(1),
    ]
}

/// Opens a store that has no threads.
pub fn try_open(builder: &BrokerBuilder, disk: &FakeDisk) -> inqueue::Result<Broker> {
    simulation::open_by_hand(builder.clone(), disk.handle())
}

pub fn open(builder: &BrokerBuilder, disk: &FakeDisk) -> Broker {
    try_open(builder, disk).unwrap()
}

pub fn jobs(broker: &Broker) -> Queue {
    broker.queue("jobs").limits(Limits::Relaxed).build().unwrap()
}

pub fn bodies(queue: &AnyQueue) -> Vec<String> {
    queue.peek(usize::MAX).iter().map(|message| message.text().unwrap().into()).collect()
}

/// What the queue `jobs` holds, if it exists.
pub fn stored(broker: &Broker) -> Vec<String> {
    broker.get("jobs").map(|queue| bodies(&queue)).unwrap_or_default()
}

pub fn numbered(range: Range<usize>) -> Vec<String> {
    range.map(|number| format!("message {number}")).collect()
}

/// A store whose queue `jobs` was sent `count` numbered messages, before and after it was closed.
pub fn filled(builder: &BrokerBuilder, count: usize) -> (Files, Files) {
    let disk = FakeDisk::default();
    let broker = open(builder, &disk);
    let queue = jobs(&broker);
    for body in numbered(0..count) {
        queue.send(body).unwrap();
        simulation::tend(&broker).unwrap();
    }
    let before = disk.files();
    broker.close().unwrap();
    (before, disk.files())
}

pub fn segments(files: &Files) -> Vec<String> {
    files.keys().filter(|name| name.ends_with(".log")).cloned().collect()
}

/// A disk that holds `files`, one of them edited.
pub fn edited(files: &Files, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> FakeDisk {
    let mut files = files.clone();
    edit(files.get_mut(name).unwrap());
    FakeDisk::holding(files)
}

pub fn refusal<T: Debug>(outcome: inqueue::Result<T>) -> StoreError {
    match outcome {
        Err(Error::Store(error)) => error,
        other => panic!("expected an error of the store, not {other:?}"),
    }
}

pub fn files_in(dir: impl AsRef<Path>) -> Files {
    let file = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    fs::read_dir(dir).unwrap().map(file).collect()
}

/// Waits for something that another thread brings about.
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Where a segment's frames lie, read as `docs/store-format.md` says.
pub fn frames(segment: &[u8]) -> Vec<Range<usize>> {
    let frame_at = |start: usize| {
        let header = segment.get(start..start + HEADER).filter(|header| *header != [0; HEADER])?;
        Some(start..start + HEADER + u64::from_le_bytes(*header.first_chunk()?) as usize)
    };
    std::iter::successors(frame_at(PREAMBLE), |frame| frame_at(frame.end)).collect()
}

/// Gives an edited frame the length and the checksums that its new bytes call for.
pub fn reseal(segment: &mut [u8], frame: Range<usize>) {
    let salt = segment[12..PREAMBLE].to_vec();
    let check = |bytes: &[&[u8]]| crc32fast::hash(&[&salt[..], &bytes.concat()].concat());
    let offset = (frame.start as u64).to_le_bytes();
    let (header, payload) = segment[frame].split_at_mut(HEADER);
    header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    header[20..24].copy_from_slice(&check(&[payload]).to_le_bytes());
    let header_check = check(&[&header[..24], &offset]);
    header[24..].copy_from_slice(&header_check.to_le_bytes());
}

/// Edits both copies in a manifest, and corrects their checksums.
pub fn forge_manifest(file: &mut Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) {
    file.truncate(file.len() / 2 - 4);
    edit(file);
    file.extend(crc32fast::hash(file).to_le_bytes());
    *file = file.repeat(2);
}
