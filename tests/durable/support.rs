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
pub const SEGMENT_HEADER: usize = 112;
pub const FRAME_HEADER: usize = 20;
/// The size of each of the manifest's two copies.
pub const MANIFEST_SLOT: usize = 4096;

/// Far longer than anything that a test waits for should take.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[cfg(feature = "encryption")]
pub fn with_key(byte: u8) -> BrokerBuilder {
    Broker::builder().encryption(inqueue::EncryptionKey::new([byte; 32]))
}

/// A builder whose files are small, and so quick to copy.
pub fn small() -> BrokerBuilder {
    Broker::builder().segment_size(1 << 14)
}

/// A builder for each way that this build can keep a store.
pub fn builders() -> Vec<BrokerBuilder> {
    vec![
        Broker::builder(),
        #[cfg(feature = "encryption")]
        with_key(1),
    ]
}

/// [`builders`] with files of the size that [`small`] has.
pub fn small_builders() -> impl Iterator<Item = BrokerBuilder> + Clone {
    builders().into_iter().map(|builder| builder.segment_size(1 << 14))
}

/// Opens a store that has no threads.
pub fn try_open(builder: &BrokerBuilder, disk: &FakeDisk) -> inqueue::Result<Broker> {
    simulation::open_without_threads(builder.clone(), disk.handle())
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

/// Everything that can be seen of the messages of every queue.
pub fn contents(broker: &Broker) -> Vec<String> {
    let messages = broker.list("").into_iter().flat_map(|name| {
        let messages = broker.get(&name).unwrap().peek(usize::MAX);
        messages.into_iter().map(move |it| format!("{name} {it:?} {}", it.body().escape_ascii()))
    });
    messages.collect()
}

pub fn numbered(range: Range<usize>) -> Vec<String> {
    range.map(|number| format!("message {number}")).collect()
}

/// Sends numbered messages, in batches of 100.
pub fn send_all(queue: &Queue, numbers: Range<usize>) {
    numbered(numbers).chunks(100).for_each(|batch| _ = queue.send_batch(batch).unwrap());
}

/// Receives and deletes up to `count` messages, `batch` at a time, and returns their bodies.
pub fn take(queue: &AnyQueue, count: usize, batch: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    while bodies.len() < count
        && let jobs = queue.receive_batch(batch.min(count - bodies.len())).unwrap()
        && !jobs.is_empty()
    {
        bodies.extend(jobs.iter().map(|job| job.text().unwrap().to_owned()));
        queue.delete_batch(&jobs).unwrap();
    }
    bodies
}

/// A store whose queue `jobs` was sent `count` numbered messages, before and after it was closed.
pub fn filled(builder: &BrokerBuilder, count: usize) -> (Files, Files) {
    let disk = FakeDisk::default();
    let broker = open(builder, &disk);
    let queue = jobs(&broker);
    for body in numbered(0..count) {
        queue.send(body).unwrap();
        simulation::maintain(&broker).unwrap();
    }
    let before = without_spares(disk.files());
    broker.close().unwrap();
    (before, without_spares(disk.files()))
}

/// Spare files hold no data, and a store is quicker to copy without them.
pub fn without_spares(mut files: Files) -> Files {
    files.retain(|name, _| !name.ends_with(".spare"));
    files
}

/// Where `text` first occurs in `file`.
pub fn find(file: &[u8], text: impl AsRef<[u8]>) -> Option<usize> {
    file.windows(text.as_ref().len()).position(|bytes| bytes == text.as_ref())
}

pub fn verify(builder: &BrokerBuilder, disk: &FakeDisk) -> inqueue::Result<()> {
    simulation::verify(builder.clone(), disk.handle())
}

pub fn salvage(builder: &BrokerBuilder, disk: &FakeDisk) -> inqueue::Salvage {
    simulation::salvage(builder.clone(), disk.handle()).unwrap()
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

pub fn directory_of(files: &Files) -> tempfile::TempDir {
    let dir = tempdir().unwrap();
    files.iter().for_each(|(name, file)| fs::write(dir.path().join(name), file).unwrap());
    dir
}

/// Waits for something that another thread brings about.
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The 32-bit field with this index in the header of the frame at `start`.
fn field(segment: &[u8], start: usize, index: usize) -> usize {
    u32::from_le_bytes(*segment[start + 4 * index..].first_chunk().unwrap()) as usize
}

/// Where a segment's frames lie, read as `docs/store-format.md` says.
pub fn frames(segment: &[u8]) -> Vec<Range<usize>> {
    let frame_at = |start: usize| {
        segment.get(start..start + FRAME_HEADER).filter(|header| *header != [0; FRAME_HEADER])?;
        Some(start..start + FRAME_HEADER + field(segment, start, 0) + field(segment, start, 1))
    };
    std::iter::successors(frame_at(SEGMENT_HEADER), |frame| frame_at(frame.end)).collect()
}

/// Where the records of a frame lie. Its blobs come before them.
pub fn records(segment: &[u8], frame: &Range<usize>) -> Range<usize> {
    frame.start + FRAME_HEADER + field(segment, frame.start, 0)..frame.end
}

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The value that the checks of whatever is stored at `offset` start from.
fn seed(segment: &[u8], offset: usize) -> u64 {
    let word = |at: usize| u64::from_le_bytes(*segment[at..].first_chunk().unwrap());
    mix(mix(mix(word(20)) ^ word(28)) ^ (word(12) + offset as u64))
}

/// The checksum of `bytes`, for a blob or a frame that starts at `offset`.
pub fn checksum(segment: &[u8], offset: usize, bytes: Range<usize>) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed(segment, offset) as u32);
    hasher.update(&segment[bytes]);
    hasher.finalize().to_le_bytes()
}

/// Gives an edited frame the checksums that its new bytes call for.
pub fn reseal(segment: &mut [u8], frame: Range<usize>) {
    let start = frame.start;
    let payload = checksum(segment, start, start + FRAME_HEADER..frame.end);
    segment[start + 12..][..4].copy_from_slice(&payload);
    let word = |at: usize| u64::from_le_bytes(*segment[start + at..].first_chunk().unwrap());
    let header = (mix(mix(seed(segment, start) ^ word(0)) ^ word(8)) as u32).max(1);
    segment[start + 16..][..4].copy_from_slice(&header.to_le_bytes());
}

/// Edits both copies in a manifest, and corrects their checksums.
pub fn forge_manifest(file: &mut Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) {
    let is_end = |&end: &usize| file[end..][..4] == crc32fast::hash(&file[..end]).to_le_bytes();
    file.truncate((1..MANIFEST_SLOT).find(is_end).unwrap());
    edit(file);
    file.extend(crc32fast::hash(file).to_le_bytes());
    file.resize(MANIFEST_SLOT, 0);
    *file = file.repeat(2);
}
