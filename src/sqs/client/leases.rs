//! The messages that one worker holds on a remote queue, and the queue attributes that govern them.

use super::connection::{Connection, RemoteAttributes};
use super::convert::{self, whole_seconds};
use crate::clock::{Clock, Time, Timeline};
use crate::error::Result;
use crate::message::{Delivery, MessageView, QueueId, ReceiptHandle, SeqNo};
use crate::worker::{BackendSetup, Backoff, Reporter};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use uuid::Uuid;

const RETRIES: Backoff = Backoff::exponential(Duration::from_millis(100), Duration::from_secs(20));

/// How often the redrive policy is read again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// How long to wait after this many consecutive failures.
pub(super) fn retry_delay(failures: u32) -> Duration {
    RETRIES.delay(failures, Uuid::new_v4().as_u64_pair().1)
}

/// A server's receipt handles do not fit in a [`ReceiptHandle`], so each delivery gets a local
/// handle, which is the key to its [`Lease`].
pub(super) struct Leases {
    pub(super) connection: Connection,
    /// Where the worker's calls run.
    pub(super) runtime: Handle,
    pub(super) clock: Clock,
    pub(super) setup: BackendSetup,
    queue_id: QueueId,
    /// Read before the first receive.
    attributes: OnceCell<Mutex<CachedAttributes>>,
    pub(super) held: Mutex<HashMap<ReceiptHandle, Lease>>,
    last_number: Mutex<SeqNo>,
}

struct CachedAttributes {
    value: RemoteAttributes,
    refresh_at: Time,
}

/// A received message that has not been settled.
#[derive(Clone)]
pub(super) struct Lease {
    /// The server's receipt handle.
    pub(super) handle: String,
    pub(super) view: MessageView,
    pub(super) received_at: Time,
    /// When a slot took the message.
    pub(super) started_at: Time,
    /// The end of the last visibility timeout that the server confirmed.
    pub(super) hidden_until: Time,
}

impl Leases {
    pub(super) fn new(
        connection: Connection,
        runtime: Handle,
        clock: Clock,
        setup: BackendSetup,
    ) -> Self {
        Self {
            // On this timeline, the server's timestamps are reported unchanged.
            queue_id: QueueId::new(connection.kind(), Timeline::Simulated),
            connection,
            runtime,
            clock,
            setup,
            attributes: OnceCell::new(),
            held: Mutex::default(),
            last_number: Mutex::default(),
        }
    }

    pub(super) fn reporter(&self) -> &Reporter {
        &self.setup.reporter
    }

    pub(super) fn visibility_timeout(&self) -> Duration {
        let of_queue = self.attributes.get().map(|cached| cached.lock().value.visibility_timeout);
        let timeout = self.setup.visibility(of_queue.unwrap_or_default());
        Duration::from_secs(whole_seconds(timeout) as u64)
    }

    pub(super) fn dead_letter_queue(&self) -> Option<Arc<Connection>> {
        Some(self.attributes.get()?.lock().value.redrive.as_ref()?.target.clone())
    }

    pub(super) fn max_receives(&self) -> Option<u32> {
        Some(self.attributes.get()?.lock().value.redrive.as_ref()?.max_receives)
    }

    /// Whether the server will dead-letter this message instead of delivering it again. The count
    /// of a message that is already a dead letter includes other queues' receives, so it cannot tell.
    pub(super) fn is_last_receive(&self, message: &MessageView) -> bool {
        message.stored.metadata.dlq_source().is_none()
            && self.max_receives() == Some(message.receive_count)
    }

    /// How much longer the message is known to be hidden.
    pub(super) fn time_left(&self, receipt: ReceiptHandle) -> Duration {
        let hidden_until = self.held.lock().get(&receipt).map(|lease| lease.hidden_until);
        hidden_until.map_or(Duration::ZERO, |end| end.since(self.clock.time()))
    }

    pub(super) fn is_in_flight(&self, receipt: ReceiptHandle) -> bool {
        !self.time_left(receipt).is_zero()
    }

    /// Records that the message's job starts now. Returns whether the worker still holds it.
    pub(super) fn start(&self, receipt: ReceiptHandle) -> bool {
        let now = self.clock.time();
        self.held.lock().get_mut(&receipt).is_some_and(|lease| {
            lease.started_at = now;
            now < lease.hidden_until
        })
    }

    /// Makes one receive call, and takes a lease on each message that it returns.
    pub(super) async fn receive(
        &self,
        max: usize,
        wait: Duration,
        attempt_id: Option<String>,
    ) -> Result<Vec<Delivery>> {
        self.read_attributes().await?;
        let timeout = self.visibility_timeout();
        let messages = self.connection.receive(max, wait, timeout, attempt_id).await?;

        let now = self.clock.time();
        let lease = |mut message: aws_sdk_sqs::types::Message| {
            let handle = message.receipt_handle.take().unwrap_or_default();
            let delivery =
                convert::delivery(message, self.queue_id, self.last_number.lock().advance(0));
            let lease = Lease {
                handle,
                view: delivery.view.clone(),
                received_at: now,
                started_at: now,
                hidden_until: now.plus(timeout),
            };
            self.held.lock().insert(delivery.receipt_handle(), lease);
            delivery
        };
        Ok(messages.into_iter().map(lease).collect())
    }

    /// Reads the attributes the first time, and later refreshes the redrive policy when that is
    /// due. The visibility timeout is not refreshed, since the heartbeat interval depends on it.
    async fn read_attributes(&self) -> Result<()> {
        let now = self.clock.time();
        let refresh_at = now.plus(REFRESH_INTERVAL);
        let read = || async {
            let value = self.connection.attributes().await?;
            Result::<_>::Ok(Mutex::new(CachedAttributes { value, refresh_at }))
        };
        let cached = self.attributes.get_or_try_init(read).await?;
        {
            let mut cached = cached.lock();
            if now < cached.refresh_at {
                return Ok(());
            }
            cached.refresh_at = refresh_at;
        }
        match self.connection.attributes().await {
            Ok(fresh) => cached.lock().value.redrive = fresh.redrive,
            Err(error) => self.reporter().record_error(&error),
        }
        Ok(())
    }
}
