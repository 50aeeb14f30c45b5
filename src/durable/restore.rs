//! Building a broker's queues from the image of a store.

use super::decode;
use super::handle::StorageHandle;
use super::open::Opened;
use super::replay::{QueueImage, ShardImage, SlotImage};
use super::store::{Replayed, Store, StoreOptions};
use super::timebase::Timebase;
use crate::clock::{Clock, Time};
use crate::engine::{DeadLetterLink, Engine, Persistence, Registry};
use crate::error::Result;
use crate::faults::Faults;
use crate::message::{MessageState, Metadata, QueueId, SeqNo, StoredMessage};
use crate::payload;
use crate::shard::{Backlog, Block, DedupRecord, DeliveryState, Location, RUN_LENGTH};
use compact_str::CompactString;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// How many sequence numbers each opening skips. A power cut can lose messages that were received
/// before they were synced, and a new message must never take the id or the receipts of one.
pub(super) const NUMBERS_SKIPPED: u64 = 1 << 28;

/// A salvage may have lost the records of many openings.
pub(super) const NUMBERS_SKIPPED_BY_SALVAGE: u64 = NUMBERS_SKIPPED << 12;

type Queues = BTreeMap<CompactString, Arc<Engine>>;

/// What restoring a queue needs to know of the rest of the store.
struct Context<'c> {
    store: &'c Arc<Store>,
    queues: &'c Queues,
    skipped: u64,
}

pub(super) fn restore(
    Opened { log, image, was_closed }: Opened,
    options: &StoreOptions,
    mut registry: Registry,
    skipped: u64,
) -> Result<(Arc<Registry>, Arc<Store>)> {
    let clock: Clock = registry.clock.clone();
    let faults: Faults = registry.names.lock().faults.clone();
    let can_expire =
        |queue: &QueueImage| queue.definition.config.has_retention() && queue.len() > 0;
    let (timebase, clock_readings) =
        Timebase::resume(&clock, image.clock, image.queues.iter().any(can_expire));
    let replayed = Replayed { timebase, clock_readings, tables: image.tables, was_closed };
    let store = Arc::new(Store::new(log, options, clock.clone(), replayed));
    registry.store = Some(store.clone());
    let registry = Arc::new(registry);

    let create = |QueueImage { key, definition, .. }: &QueueImage| {
        let (queue_id, registry) = (QueueId::of(*key, clock.timeline()), Arc::downgrade(&registry));
        let config = &definition.config;
        Engine::new(&definition.name, queue_id, config, clock.clone(), Some(registry), None)
    };
    let engines: Vec<_> = image.queues.iter().map(create).collect();
    let queues: Queues = engines.iter().map(|it| ((*it.name).into(), it.clone())).collect();
    let context = Context { store: &store, queues: &queues, skipped };
    for (engine, image) in engines.iter().zip(image.queues) {
        context.restore_queue(engine, image);
    }
    // Only now may this fail: closing the store writes a checkpoint of the queues that it has.
    engines.iter().try_for_each(|engine| engine.set_faults(faults.clone()))?;
    registry.names.lock().queues = queues;
    Ok((registry, store))
}

impl Context<'_> {
    fn restore_queue(&self, engine: &Engine, image: QueueImage) {
        let properties = image.definition.properties;
        let link = properties.dead_letter_queue.clone().map(|name| {
            let link = self.queues.get(&*name).and_then(|target| engine.link_to(target).ok());
            link.unwrap_or_else(|| DeadLetterLink::new(engine, &engine.name, name, None))
        });
        *engine.dead_letter.lock() = link;
        engine.link_to_store(self.store.clone(), properties);
        engine.restore_fairness();
        if self.store.check_writable().is_err() {
            // A declaration cannot change the settings of a read-only queue, so it must match them.
            engine.mark_declared();
        }
        let timebase = self.store.shared.timebase;
        for (index, image) in image.shards.into_iter().enumerate() {
            let ShardImage { last, queued, runs, slots, dedup } = image;
            let last = SeqNo(last.max(SeqNo::start(index)).0 + self.skipped * SeqNo::SHARDS as u64);
            let backlog = backlog(queued, runs, timebase);
            let slots = slots.into_values().map(|slot| self.slot(slot, timebase));
            let dedup = dedup.into_values().map(|accepted| DedupRecord {
                seq_no: SeqNo(accepted.seq_no),
                at: timebase.of_store_time(Time(accepted.at)),
                id: accepted.id,
                group: accepted.group,
                dead_letter: accepted.dead_letter,
            });
            engine.with_shard(index, |state| {
                let mut inbox = engine.shards[index].inbox.lock();
                state.pause_expiry();
                state.restore(&mut inbox, backlog, slots, dedup, last);
                state.record_seq_nos(&inbox);
                engine.counters.capacity.add(state.config(), state.usage(&inbox));
            });
        }
    }

    fn slot(
        &self,
        slot: SlotImage,
        timebase: Timebase,
    ) -> (StoredMessage, Location, DeliveryState) {
        let entry = decode::entry(slot.message, timebase);
        let mut metadata = slot.metadata;
        self.find_source(&mut metadata);
        if let Some((bucket, key)) = slot.payload.as_deref()
            && let Some(handle) = StorageHandle::of(&**self.store)
        {
            metadata.set_payload(payload::recovery::restore(bucket, key, &handle));
        }
        let delivery_state = match slot.delivery_state {
            Some(stored) => decode::delivery_state(&stored, entry.retention_start, timebase),
            None => DeliveryState::fresh(entry.retention_start),
        };
        if delivery_state.state == MessageState::InFlight {
            self.store.isolation.get_or_init(Arc::default);
        }
        (StoredMessage { metadata, ..entry.message() }, entry.location, delivery_state)
    }

    /// Points a dead letter at the queue that has its source's name.
    fn find_source(&self, metadata: &mut Metadata) {
        if let Some(queue) =
            metadata.dlq_source().and_then(|source| self.queues.get(&*source.queue.name))
            && let Some(source) = &mut metadata.rare_mut().dlq_source
        {
            source.queue = queue.as_source();
        }
    }
}

/// Merges the runs and the single messages of a backlog, in order.
fn backlog(
    queued: BTreeMap<SeqNo, super::format::Message>,
    runs: BTreeMap<SeqNo, crate::shard::Run>,
    timebase: Timebase,
) -> Backlog {
    let mut entries = queued.into_values().map(|it| decode::entry(it, timebase)).peekable();
    let mut blocks = Vec::new();
    for run in runs.into_values().map(Some).chain([None]) {
        let end = run.as_ref().map_or(SeqNo(u64::MAX), |run| run.first);
        while entries.peek().is_some_and(|entry| entry.seq_no < end) {
            let before = std::iter::from_fn(|| entries.next_if(|entry| entry.seq_no < end));
            blocks.push(Block::Loaded(VecDeque::from_iter(before.take(RUN_LENGTH))));
        }
        blocks.extend(run.map(|run| Block::Stored(decode::run(run, timebase))));
    }
    blocks.into_iter().collect()
}
