//! Connects a worker to a remote queue.

use super::connection::{Connection, RUNTIME};
use super::leases::Leases;
use super::outbox::Outbox;
use super::queue::RemoteQueue;
use super::receiver::Receiver;
use crate::clock::{Clock, Time};
use crate::config::limits::{Limits, VISIBILITY_TIMEOUT, WAIT};
use crate::error::{Error, Result};
use crate::message::{Delivery, ReceiptHandle};
use crate::payload::Payloads;
use crate::queue::{AnyQueue, CancelCheck};
use crate::util::runtime::Executor;
use crate::worker::{
    Backend, BackendSetup, Disposition, OpenBackend, PollFuture, Settlement, Source,
};
use aws_sdk_sqs::Client;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

/// How often a busy autoscaling worker asks for the backlog.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);

struct Remote {
    receiver: Arc<Receiver>,
    /// The last backlog that the server reported.
    backlog: Arc<AtomicUsize>,
    backlog_due: Mutex<Time>,
}

impl OpenBackend for RemoteQueue {
    fn name(&self) -> &str {
        self.name()
    }

    fn payloads(&self) -> Option<&Payloads> {
        self.payloads_to_free.as_ref()
    }

    fn open(&self, setup: BackendSetup) -> Result<Arc<dyn Backend>> {
        VISIBILITY_TIMEOUT.check(Limits::Sqs, setup.visibility_timeout.unwrap_or_default())?;
        WAIT.check(Limits::Sqs, self.poll_wait)?;
        // Calls run in the background, so that handlers which block cannot delay a heartbeat. But
        // a paused runtime would skip ahead while it waited for another thread.
        let (runtime, clock) = match &setup.executor {
            Executor::Tokio(runtime) if is_paused(runtime) => (runtime.clone(), Clock::tokio()),
            _ => (RUNTIME.handle().map_err(Error::Spawn)?, Clock::system()),
        };
        // Unless the configuration names an HTTP client, a new SDK client has its own connection
        // pool. The original's connections may be tasks of the handlers' runtime.
        let client = Client::from_conf(self.connection.client.config().clone());
        let leases = Leases::new(Connection::new(client, self.url()), runtime, clock, setup);
        let outbox = Outbox::new(leases, self.payloads_to_free.clone());
        Ok(Arc::new(Remote {
            receiver: Receiver::new(outbox, self.poll_wait),
            backlog: Arc::default(),
            backlog_due: Mutex::default(),
        }))
    }
}

/// Whether the runtime's clock is paused. Tokio has no call for this, so it checks whether that
/// clock stands still for one tick of the system's.
fn is_paused(runtime: &Handle) -> bool {
    let _entered = runtime.enter();
    let before = tokio::time::Instant::now();
    let start = Instant::now();
    while start.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    before.elapsed().is_zero()
}

impl Remote {
    fn leases(&self) -> &Leases {
        self.receiver.leases()
    }
}

impl Backend for Remote {
    fn clock(&self) -> &Clock {
        &self.leases().clock
    }

    fn is_fifo(&self) -> bool {
        self.leases().connection.is_fifo()
    }

    fn visibility_timeout(&self) -> Duration {
        self.leases().visibility_timeout()
    }

    fn max_hold_time(&self) -> Duration {
        VISIBILITY_TIMEOUT.max(Limits::Sqs)
    }

    fn max_receives(&self) -> Option<u32> {
        self.leases().max_receives()
    }

    fn receive(&self, max: usize, taken: &mut Vec<Delivery>) -> Result<()> {
        taken.extend(self.receiver.take(max));
        Ok(())
    }

    fn poll<'a>(
        &'a self,
        max: usize,
        wait: Duration,
        is_cancelled: CancelCheck<'a>,
    ) -> PollFuture<'a> {
        let Leases { clock, setup, .. } = self.leases();
        let end = clock.time().plus(wait);
        Box::pin(async move {
            let messages = self.receiver.wait(max, end, is_cancelled);
            setup.executor.timeout_at(clock, end, messages).await.unwrap_or(Ok(Vec::new()))
        })
    }

    fn interrupt(&self) {
        self.receiver.changed.notify_all();
    }

    fn stop_receiving(&self) {
        self.receiver.stop();
    }

    fn is_in_flight(&self, receipt: ReceiptHandle) -> bool {
        self.leases().is_in_flight(receipt)
    }

    fn extend(&self, receipt: ReceiptHandle, timeout: Duration) {
        self.receiver.outbox.extend(receipt, timeout);
    }

    fn settle(
        &self,
        receipt: ReceiptHandle,
        settlement: &Settlement,
    ) -> Result<Option<Disposition>> {
        Ok(self.receiver.settle(receipt, settlement))
    }

    fn is_settled(&self) -> bool {
        self.receiver.is_empty() && self.receiver.outbox.is_empty()
    }

    /// Uses the last known backlog, and refreshes it in the background when that is due.
    fn backlog(&self) -> usize {
        let (now, mut due) = (self.clock().time(), self.backlog_due.lock());
        if *due <= now {
            *due = now.plus(BACKLOG_INTERVAL);
            let (outbox, backlog) = (self.receiver.outbox.clone(), self.backlog.clone());
            self.leases().runtime.spawn(async move {
                match outbox.leases.connection.backlog().await {
                    Ok(count) => backlog.store(count, Relaxed),
                    Err(error) => outbox.leases.reporter().record_error(&error),
                }
            });
        }
        self.backlog.load(Relaxed).saturating_add(self.receiver.ready())
    }

    fn local(&self) -> Option<&AnyQueue> {
        None
    }
}

impl From<RemoteQueue> for Source {
    fn from(queue: RemoteQueue) -> Self {
        Self::new(queue)
    }
}

impl From<&RemoteQueue> for Source {
    fn from(queue: &RemoteQueue) -> Self {
        queue.clone().into()
    }
}
