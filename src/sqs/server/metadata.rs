//! Per-queue and per-broker state that only the SQS protocol uses.
//!
//! The state is attached to the engine's queue or broker. It is dropped with its owner, and shared
//! by every [`Sqs`](crate::sqs::Sqs) on the same broker.

use crate::broker::Broker;
use crate::config::DedupScope;
use crate::queue::AnyQueue;
use crate::sqs::iam::queue_policy::Policy;
use crate::sqs::protocol::error::{INTERNAL, Result};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The SQS-only state of one queue. Its lock is held briefly, and is acquired before any of the
/// queue's own locks.
///
/// A durable queue stores this as JSON, which every later release must be able to read. The
/// serialized names in this file must never change, and a new field needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QueueMetadata {
    /// Modified only while holding `AccountState::lock_admin`.
    pub(crate) attributes: Attributes,
    pub(crate) modified_at: Option<SystemTime>,
    pub(crate) purged_at: Option<SystemTime>,
    pub(crate) tags: BTreeMap<String, String>,
    /// The most recent move tasks with this queue as their source, newest first. Modified only
    /// while holding `AccountState::move_sources`.
    pub(crate) move_tasks: VecDeque<MoveTask>,
    /// The parse error, if the stored JSON was unreadable. All calls then fail, so that a stored
    /// policy is never ignored or overwritten.
    #[serde(skip)]
    unreadable: Option<String>,
}

impl QueueMetadata {
    pub(crate) fn of(queue: &AnyQueue) -> MetadataGuard<'_> {
        let stored = || queue.stored_attachment().map(|json| Self::from_json(&json));
        let metadata = queue.extension::<OnceLock<Mutex<QueueMetadata>>>();
        let metadata = metadata.get_or_init(|| Mutex::new(stored().unwrap_or_default())).lock();
        MetadataGuard { queue, metadata, is_dirty: false }
    }

    /// Returns the move task that is running or being cancelled, if any.
    pub(crate) fn active_task(&self) -> Option<&MoveTask> {
        self.move_tasks.front().filter(|task| task.status.is_active())
    }

    fn from_json(json: &[u8]) -> Self {
        serde_json::from_slice(json)
            .unwrap_or_else(|cause| Self { unreadable: Some(cause.to_string()), ..Self::default() })
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("metadata has only string keys and no time before 1970")
    }
}

/// A lock on a queue's metadata. Dropping it persists the metadata if it was mutably borrowed.
pub(crate) struct MetadataGuard<'q> {
    queue: &'q AnyQueue,
    metadata: MutexGuard<'q, QueueMetadata>,
    is_dirty: bool,
}

impl MetadataGuard<'_> {
    pub(crate) fn require_readable(&self) -> Result<()> {
        let Some(cause) = &self.unreadable else { return Ok(()) };
        Err(INTERNAL.with(format!(
            "The stored tags and policies of queue {} cannot be read: {cause}. Open the store with \
             the release that wrote them, or empty and delete the queue through the native API.",
            self.queue.name()
        )))
    }

    /// Releases the lock, and stages the metadata to be persisted together with the configuration
    /// change in progress.
    pub(crate) fn stage(mut self) {
        self.queue.stage_attachment(|| self.metadata.to_json());
        self.is_dirty = false;
    }
}

impl Deref for MetadataGuard<'_> {
    type Target = QueueMetadata;

    fn deref(&self) -> &QueueMetadata {
        &self.metadata
    }
}

impl DerefMut for MetadataGuard<'_> {
    fn deref_mut(&mut self) -> &mut QueueMetadata {
        self.is_dirty = true;
        &mut self.metadata
    }
}

impl Drop for MetadataGuard<'_> {
    fn drop(&mut self) {
        if self.is_dirty {
            self.queue.store_attachment(|| self.metadata.to_json());
        }
    }
}

/// The queue attributes that have no equivalent in the engine's `Config`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attributes {
    pub(crate) policy: Option<Policy>,
    pub(crate) redrive_allow_policy: Option<RedriveAllowPolicy>,
    pub(crate) managed_sse: bool,
    pub(crate) kms_key: Option<String>,
    pub(crate) kms_reuse_seconds: u32,
    pub(crate) throughput_per_group: bool,
    /// A new deduplication scope, and the time it takes effect. `GetQueueAttributes` reports it
    /// immediately.
    #[serde(rename = "coming_scope")]
    pub(crate) pending_scope: Option<(DedupScope, SystemTime)>,
}

impl Default for Attributes {
    fn default() -> Self {
        Self {
            policy: None,
            redrive_allow_policy: None,
            managed_sse: true,
            kms_key: None,
            kms_reuse_seconds: 300,
            throughput_per_group: false,
            pending_scope: None,
        }
    }
}

/// Which queues may name this one as their dead-letter queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct RedriveAllowPolicy {
    pub(crate) redrive_permission: RedrivePermission,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) source_queue_arns: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RedrivePermission {
    AllowAll,
    DenyAll,
    ByQueue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MoveTask {
    pub(crate) id: String,
    pub(crate) status: MoveStatus,
    /// The destination queue's name. If `None`, each message returns to its original queue.
    pub(crate) destination: Option<String>,
    /// The rate limit, in messages per second.
    pub(crate) rate: Option<u32>,
    pub(crate) started_at: SystemTime,
    /// The time up to which the rate limit's budget has been spent.
    pub(crate) paced_until: SystemTime,
    pub(crate) moved: usize,
    /// The number of visible messages when the task started.
    pub(crate) to_move: usize,
    /// The number of messages in any state when the task started. Stopping at this count ensures
    /// that the task ends even if moved messages are dead-lettered again.
    #[serde(rename = "most")]
    pub(crate) max_moves: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum MoveStatus {
    Running,
    Cancelling { since: SystemTime },
    Cancelled,
    Completed,
    Failed { reason: String },
}

impl MoveStatus {
    pub(crate) fn is_active(&self) -> bool {
        matches!(self, Self::Running | Self::Cancelling { .. })
    }
}

/// How long SQS takes to complete a purge, a queue deletion or a change of deduplication scope.
pub(crate) const COOLDOWN: Duration = Duration::from_secs(60);

pub(crate) fn in_cooldown(since: SystemTime, now: SystemTime) -> bool {
    elapsed(since, now) < COOLDOWN
}

pub(crate) fn elapsed(since: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(since).unwrap_or_default()
}

pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    elapsed(UNIX_EPOCH, time)
}

#[derive(Default)]
pub(crate) struct AccountState {
    deletions: Mutex<Deletions>,
    /// The source queues of the active move tasks.
    pub(crate) move_sources: Mutex<Vec<AnyQueue>>,
}

impl AccountState {
    pub(crate) fn of(broker: &Broker) -> &AccountState {
        broker.registry().extensions.get()
    }

    /// Acquires the lock that serializes creating, deleting and reconfiguring queues.
    pub(crate) fn lock_admin(&self) -> MutexGuard<'_, Deletions> {
        self.deletions.lock()
    }
}

/// The time of the latest deletion of each queue name.
#[derive(Default)]
pub(crate) struct Deletions(HashMap<String, SystemTime>);

impl Deletions {
    pub(crate) fn insert(&mut self, queue: &str, now: SystemTime) {
        // Removing expired entries only when the table is full keeps the amortized cost constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, at| in_cooldown(*at, now));
            self.0.reserve(self.0.len());
        }
        self.0.insert(queue.into(), now);
    }

    pub(crate) fn is_recent(&self, queue: &str, now: SystemTime) -> bool {
        self.0.get(queue).is_some_and(|&at| in_cooldown(at, now))
    }
}
