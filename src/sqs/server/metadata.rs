//! What the protocol remembers of a queue that the engine has no use for.
//!
//! It is attached to the engine's queue, so it ends when that does, and every
//! [`Sqs`](crate::sqs::Sqs) on one broker sees the same.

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
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Everything kept about one queue. Its lock is held briefly, and before any of the queue's own.
///
/// A durable queue stores it as JSON. So that every release reads that, the names in this file
/// never change, and a new field needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct QueueMetadata {
    /// Written under `AccountState::lock_admin`.
    pub(crate) attributes: Attributes,
    pub(crate) modified_at: Option<SystemTime>,
    pub(crate) purged_at: Option<SystemTime>,
    pub(crate) tags: BTreeMap<String, String>,
    /// The latest of those that this queue is the source of, newest first. Written under
    /// `AccountState::move_sources`.
    pub(crate) move_tasks: VecDeque<MoveTask>,
    /// Why what was stored could not be read. Calls are then refused, so that none overlooks a
    /// policy or overwrites it.
    #[serde(skip)]
    unreadable: Option<String>,
}

impl QueueMetadata {
    pub(crate) fn of(queue: &AnyQueue) -> MetadataGuard<'_> {
        let stored = || queue.stored_attachment().map(|json| Self::from_json(&json));
        let metadata = queue.attachment::<OnceLock<Mutex<QueueMetadata>>>();
        let metadata = metadata.get_or_init(|| Mutex::new(stored().unwrap_or_default())).lock();
        MetadataGuard { queue, metadata, is_dirty: false }
    }

    /// The move task that has not ended, if there is one.
    pub(crate) fn active_task(&self) -> Option<&MoveTask> {
        self.move_tasks.front().filter(|task| task.status.is_active())
    }

    fn from_json(json: &[u8]) -> Self {
        serde_json::from_slice(json)
            .unwrap_or_else(|cause| Self { unreadable: Some(cause.to_string()), ..Self::default() })
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only string keys, and no time before 1970")
    }
}

/// A locked record. If it is edited, it is stored as it is unlocked.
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
             the release that wrote them, or empty and delete the queue natively.",
            self.queue.name()
        )))
    }

    /// Unlocks it, and has it stored with the change of settings that is under way.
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

/// The queue attributes that are not settings of the engine's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attributes {
    pub(crate) policy: Option<Policy>,
    pub(crate) redrive_allow_policy: Option<RedriveAllowPolicy>,
    pub(crate) managed_sse: bool,
    pub(crate) kms_key: Option<String>,
    pub(crate) kms_reuse_seconds: u32,
    pub(crate) throughput_per_group: bool,
    /// A deduplication scope that already reads back, and when sends start to follow it.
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
    /// A queue's name. Without one, each message returns to where it came from.
    pub(crate) destination: Option<String>,
    /// Messages a second.
    pub(crate) rate: Option<u32>,
    pub(crate) started_at: SystemTime,
    /// The time up to which the rate's allowance has been used.
    pub(crate) paced_until: SystemTime,
    pub(crate) moved: usize,
    /// The messages that were visible at the start.
    pub(crate) to_move: usize,
    /// The messages of any state at the start. Moving no more than these ends the task, even
    /// if they keep coming back.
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

/// How long SQS takes over a purge, a deletion or a change of deduplication scope.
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
    /// The queues that have an active move task.
    pub(crate) move_sources: Mutex<Vec<AnyQueue>>,
    /// Whether `moving` has any. Written under its lock.
    pub(crate) has_move_tasks: AtomicBool,
}

impl AccountState {
    pub(crate) fn of(broker: &Broker) -> &AccountState {
        broker.attachment()
    }

    /// Lets one call at a time create, delete or change a queue.
    pub(crate) fn lock_admin(&self) -> MutexGuard<'_, Deletions> {
        self.deletions.lock()
    }
}

/// When queues were last deleted, by name.
#[derive(Default)]
pub(crate) struct Deletions(HashMap<String, SystemTime>);

impl Deletions {
    pub(crate) fn insert(&mut self, queue: &str, now: SystemTime) {
        // Sweeping only before the table would grow keeps the cost of a deletion constant.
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
