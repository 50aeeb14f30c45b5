//! Opening a store: from a journal to a broker's queues.

use super::handle::Tether;
use super::journal::{Folder, Loss, Mode, Provider, Recovery};
use super::replay::{QueueImage, Replay};
use super::storage::Vault;
use super::timebase::Timebase;
use crate::clock::Clock;
use crate::engine::{Engine, Link, Registry};
use crate::error::Result;
use crate::faults::Faults;
use crate::message::{Entry, Home, Number};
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
    pub(crate) registry: Arc<Registry<Engine>>,
    pub(crate) vault: Arc<Vault>,
    pub(crate) losses: Vec<Loss>,
    /// The made-up names of queues whose definitions were lost.
    pub(crate) foundlings: Vec<String>,
}

type Queues = BTreeMap<CompactString, Arc<Engine>>;

/// `revive` sees each message before its queue does.
pub(crate) fn restore(
    folder: Folder,
    mode: Mode,
    options: &StoreOptions,
    clock: Clock,
    faults: Faults,
    mut revive: impl FnMut(&mut Entry, &Tether),
) -> Result<Restored> {
    faults.check()?;
    let mut replay = Replay::default();
    let recovery = Recovery::read(folder, options.provider.as_ref(), mode, |it| replay.apply(it))?;
    let losses = recovery.losses().to_vec();
    let journal = recovery.resume(options.segment_size)?;
    let (images, timebase, anchors) = replay.finish(&clock);
    let vault =
        Arc::new(Vault::new(journal, clock.clone(), timebase, anchors, options.syncs_sends));
    let mut registry = Registry::new(clock, faults.clone());
    registry.vault = Some(vault.clone());
    let registry = Arc::new(registry);

    let create = |image: &QueueImage| {
        let (clock, registry) = (registry.clock.clone(), Some(Arc::downgrade(&registry)));
        let home = Home::of(image.key, clock.timeline());
        Engine::new(&image.name, home, &image.config, clock, registry, None)
    };
    let engines: Vec<_> = images.iter().map(create).collect();
    let queues: Queues = engines.iter().map(|it| ((*it.name).into(), it.clone())).collect();
    let foundlings = images.iter().filter(|it| it.is_foundling).map(|it| it.name.clone()).collect();
    let skipped = if mode == Mode::Salvage { NUMBERS_SKIPPED_BY_SALVAGE } else { NUMBERS_SKIPPED };
    for (engine, image) in engines.iter().zip(images) {
        engine.restore(image, &queues, &vault, timebase, skipped, &mut revive);
        engine.set_faults(faults.clone())?;
    }
    registry.names.lock().queues = queues;
    vault.journal().sync()?;
    Ok(Restored { registry, vault, losses, foundlings })
}

impl Engine {
    fn restore(
        &self,
        image: QueueImage,
        queues: &Queues,
        vault: &Arc<Vault>,
        timebase: Timebase,
        skipped: u64,
        mut revive: impl FnMut(&mut Entry, &Tether),
    ) {
        let tether = Tether::to(vault);
        let link = image.particulars.dead_letter_queue.clone().map(|name| {
            let link = queues.get(&*name).and_then(|target| self.link_to(target).ok());
            link.unwrap_or_else(|| Link::new(self, &self.name, name, None))
        });
        *self.dead_letter.lock() = link;
        for (index, (shard, image)) in self.shards.iter().zip(image.shards).enumerate() {
            let last = image.last.max(Number::start(index)).0 + skipped * Number::SHARDS as u64;
            let (messages, notes) = image.contents(timebase);
            let messages = messages.map(|(mut entry, progress)| {
                revive(&mut entry, &tether);
                (with_origin(entry, queues), progress)
            });
            let mut store = shard.store.lock();
            store.pause_expiry();
            self.catch_up(&mut store);
            store.restore(&mut shard.inbox.lock(), messages, notes, Number(last));
            self.counters.held.add(store.config(), store.len());
        }
        self.enrol(vault, image.particulars, false);
    }
}

/// Points a dead letter at the queue that has its source's name.
fn with_origin(mut entry: Entry, queues: &Queues) -> Entry {
    if let Some(source) = entry.extras.origin().and_then(|origin| queues.get(&*origin.name))
        && let Some(origin) = &mut entry.extras.edit_history().origin
    {
        (origin.name, origin.queue) = (source.name.clone(), source.myself.clone());
    }
    entry
}
