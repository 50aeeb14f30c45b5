//! Opening a store: from a journal to a broker's queues.

use super::handle::StorageHandle;
use super::journal::{Folder, Loss, Mode, Provider, Recovery};
use super::replay::{QueueImage, Replay};
use super::storage::Storage;
use super::timebase::Timebase;
use crate::clock::Clock;
use crate::engine::{DeadLetterLink, Engine, Registry};
use crate::error::Result;
use crate::faults::Faults;
use crate::message::{QueueId, SeqNo, StoredMessage};
use compact_str::CompactString;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How many numbers each opening skips. A power cut can lose messages that were received before
/// they were synced, and a new message must never take the id or the receipts of one.
const NUMBERS_SKIPPED: u64 = 1 << 28;

/// A salvage may have lost the records of many openings.
const NUMBERS_SKIPPED_BY_SALVAGE: u64 = NUMBERS_SKIPPED << 12;

/// How a store is kept.
#[derive(Clone, Debug)]
pub(crate) struct StoreOptions {
    pub(crate) syncs_sends: bool,
    pub(crate) segment_size: u64,
    pub(crate) provider: Option<Provider>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { syncs_sends: true, segment_size: 16 << 20, provider: None }
    }
}

pub(crate) struct Restored {
    pub(crate) registry: Arc<Registry>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) losses: Vec<Loss>,
    /// The made-up names of queues whose definitions were lost.
    pub(crate) orphans: Vec<String>,
}

type Queues = BTreeMap<CompactString, Arc<Engine>>;

/// `revive` sees each message before its queue does.
pub(crate) fn restore(
    folder: Folder,
    mode: Mode,
    options: &StoreOptions,
    clock: Clock,
    faults: Faults,
    mut revive: impl FnMut(&mut StoredMessage, &StorageHandle),
) -> Result<Restored> {
    faults.check()?;
    let mut replay = Replay::default();
    let recovery = Recovery::read(folder, options.provider.as_ref(), mode, |it| replay.apply(it))?;
    let losses = recovery.losses().to_vec();
    let journal = recovery.resume(options.segment_size)?;
    let (images, timebase, anchors) = replay.finish(&clock);
    let storage =
        Arc::new(Storage::new(journal, clock.clone(), timebase, anchors, options.syncs_sends));
    let mut registry = Registry::new(clock, faults.clone());
    registry.storage = Some(storage.clone());
    let registry = Arc::new(registry);

    let create = |image: &QueueImage| {
        let (clock, registry) = (registry.clock.clone(), Some(Arc::downgrade(&registry)));
        let queue_id = QueueId::of(image.key, clock.timeline());
        Engine::new(&image.name, queue_id, &image.config, clock, registry, None)
    };
    let engines: Vec<_> = images.iter().map(create).collect();
    let queues: Queues = engines.iter().map(|it| ((*it.name).into(), it.clone())).collect();
    let orphans = images.iter().filter(|it| it.is_orphan).map(|it| it.name.clone()).collect();
    let skipped = if mode == Mode::Salvage { NUMBERS_SKIPPED_BY_SALVAGE } else { NUMBERS_SKIPPED };
    for (engine, image) in engines.iter().zip(images) {
        engine.restore(image, &queues, &storage, timebase, skipped, &mut revive);
        engine.set_faults(faults.clone())?;
    }
    registry.names.lock().queues = queues;
    storage.journal().sync()?;
    Ok(Restored { registry, storage, losses, orphans })
}

impl Engine {
    fn restore(
        &self,
        image: QueueImage,
        queues: &Queues,
        storage: &Arc<Storage>,
        timebase: Timebase,
        skipped: u64,
        mut revive: impl FnMut(&mut StoredMessage, &StorageHandle),
    ) {
        let storage_handle = StorageHandle::to(storage);
        let link = image.properties.dead_letter_queue.clone().map(|name| {
            let link = queues.get(&*name).and_then(|target| self.link_to(target).ok());
            link.unwrap_or_else(|| DeadLetterLink::new(self, &self.name, name, None))
        });
        *self.dead_letter.lock() = link;
        for (index, (shard, image)) in self.shards.iter().zip(image.shards).enumerate() {
            let last = image.last.max(SeqNo::start(index)).0 + skipped * SeqNo::SHARDS as u64;
            let (messages, dedup_records) = image.contents(timebase);
            let messages = messages.map(|(mut stored, delivery_state)| {
                revive(&mut stored, &storage_handle);
                (with_dlq_source(stored, queues), delivery_state)
            });
            let mut state = shard.state.lock();
            state.pause_expiry();
            self.advance_shard(&mut state);
            state.restore(&mut shard.inbox.lock(), messages, dedup_records, SeqNo(last));
            self.counters.capacity.add(state.config(), state.len());
        }
        self.register(storage, image.properties, false);
    }
}

/// Points a dead letter at the queue that has its source's name.
fn with_dlq_source(mut stored: StoredMessage, queues: &Queues) -> StoredMessage {
    if let Some(source) =
        stored.metadata.dlq_source().and_then(|dlq_source| queues.get(&*dlq_source.name))
        && let Some(dlq_source) = &mut stored.metadata.rare_mut().dlq_source
    {
        (dlq_source.name, dlq_source.queue) = (source.name.clone(), source.weak_self.clone());
    }
    stored
}
