//! What a vault holds of one queue.

use super::encode;
use super::format::{Record, Setting};
use crate::clock::Time;
use crate::engine::Shard;
use crate::message::QueueKey;
use crate::shard::ShardState;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// It shares the queue's shards, so that they can be restated after its last handle has gone.
pub(crate) struct StoredQueue {
    pub(super) key: QueueKey,
    pub(super) name: Arc<str>,
    pub(super) shards: Arc<[Shard]>,
    /// Changed under the first store's lock, and then [defined](Self::define).
    pub(crate) properties: Mutex<QueueProperties>,
    /// The length of the latest definition.
    pub(super) live_bytes: AtomicU64,
    /// Shuts the queue down, if it still has handles.
    pub(super) halt: Box<dyn Fn() + Send + Sync>,
}

/// What defines a queue besides its name and its `Config`.
#[derive(Clone, Default)]
pub(crate) struct QueueProperties {
    /// By the wall clock.
    pub(crate) created_at: Time,
    pub(crate) dead_letter_queue: Option<Arc<str>>,
    /// By the name of the floor that each belongs to, whether or not this build has it.
    pub(crate) attachments: BTreeMap<Box<str>, Box<[u8]>>,
}

impl StoredQueue {
    pub(crate) fn new(
        key: QueueKey,
        name: Arc<str>,
        shards: Arc<[Shard]>,
        properties: QueueProperties,
        halt: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (properties, live_bytes) = (Mutex::new(properties), AtomicU64::new(0));
        Self { key, name, shards, properties, live_bytes, halt: Box::new(halt) }
    }

    /// Records the queue's definition among the changes of its `first` store.
    pub(crate) fn define(&self, first: &mut ShardState) {
        let properties = self.properties.lock();
        let QueueProperties { created_at, dead_letter_queue, attachments } = &*properties;
        let mut settings: Vec<Setting<'_>> = encode::settings(first.config());
        settings.push(Setting::CreatedAt(created_at.0));
        settings.extend(dead_letter_queue.as_deref().map(Setting::DeadLetterQueue));
        settings.extend(attachments.iter().map(|(owner, bytes)| Setting::Attachment(owner, bytes)));
        if let Some(buffer) = first.recorded() {
            let before = buffer.len();
            Record::Defined { name: &self.name, settings }.add_to(buffer);
            self.live_bytes.store((buffer.len() - before) as u64, Relaxed);
        }
    }
}
