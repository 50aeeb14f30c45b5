//! A remote queue as a worker's feed.

use super::connection::Connection;
use super::leases::Leases;
use super::line::{Line, Receiver};
use super::outbox::Outbox;
use super::queue::RemoteQueue;
use crate::clock::{Clock, Time};
use crate::delivery::Delivery;
use crate::drive::Driver;
use crate::error::Result;
use crate::limits::{Limits, VISIBILITY_TIMEOUT, WAIT};
use crate::queue::{AnyQueue, GiveUp};
use crate::receipt::ReceiptHandle;
use crate::worker::{Fate, Feed, Open, Order, Polling, Setup, Source};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// How often a busy, autoscaling worker asks for the backlog.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);

struct Remote {
    receiver: Arc<Receiver>,
    /// For the seats that take one job at a time.
    line: Arc<Line>,
    backlog: Arc<AtomicUsize>,
    backlog_due: Mutex<Time>,
}

impl Open for RemoteQueue {
    fn name(&self) -> &str {
        self.name()
    }

    fn open(&self, setup: Setup) -> Result<Arc<dyn Feed>> {
        VISIBILITY_TIMEOUT.check(Limits::Sqs, setup.visibility_timeout.unwrap_or_default())?;
        WAIT.check(Limits::Sqs, self.poll_wait)?;
        let (runtime, clock) = match &setup.driver {
            Driver::Threads => (self.connection.own_runtime()?, Clock::system()),
            Driver::Tokio(runtime) => (runtime.clone(), Clock::tokio()),
        };
        let leases = Leases::new(self.connection.clone(), runtime, clock, setup);
        let receiver = Receiver::new(Outbox::new(leases), self.poll_wait);
        let (backlog, backlog_due) = Default::default();
        Ok(Arc::new(Remote { line: Line::new(&receiver), receiver, backlog, backlog_due }))
    }
}

impl Remote {
    fn leases(&self) -> &Leases {
        &self.receiver.outbox.leases
    }

    fn connection(&self) -> &Connection {
        &self.leases().connection
    }
}

impl Feed for Remote {
    fn clock(&self) -> &Clock {
        &self.leases().clock
    }

    fn is_fifo(&self) -> bool {
        self.connection().is_fifo()
    }

    fn visibility_timeout(&self) -> Duration {
        self.leases().visibility_timeout()
    }

    fn longest_hold(&self) -> Duration {
        VISIBILITY_TIMEOUT.max(Limits::Sqs)
    }

    fn max_receives(&self) -> Option<u32> {
        self.leases().max_receives()
    }

    fn take(&self, _max: usize, _taken: &mut Vec<Delivery>) -> Result<()> {
        Ok(())
    }

    fn poll<'a>(&'a self, max: usize, wait: Duration, give_up: GiveUp<'a>) -> Polling<'a> {
        let end = self.clock().time().plus(wait);
        let shares = max == 1 && end == Time::NEVER;
        let line = if shares { self.line.clone() } else { Line::new(&self.receiver) };
        Box::pin(line.wait(max, end, give_up))
    }

    fn interrupt(&self) {
        self.receiver.bell.ring();
    }

    fn holds(&self, receipt: ReceiptHandle) -> bool {
        self.leases().holds(receipt)
    }

    fn extend(&self, receipt: ReceiptHandle, timeout: Duration) {
        self.receiver.outbox.extend(receipt, timeout);
    }

    fn settle(&self, receipt: ReceiptHandle, order: &Order) -> Result<Option<Fate>> {
        Ok(self.receiver.outbox.settle(receipt, order))
    }

    fn is_settled(&self) -> bool {
        self.receiver.outbox.is_empty()
    }

    /// The last answer, while a new one is fetched.
    fn backlog(&self) -> usize {
        let (now, mut due) = (self.clock().time(), self.backlog_due.lock());
        if *due <= now {
            *due = now.plus(BACKLOG_INTERVAL);
            let (outbox, backlog) = (self.receiver.outbox.clone(), self.backlog.clone());
            self.leases().runtime.spawn(async move {
                match outbox.leases.connection.backlog().await {
                    Ok(count) => backlog.store(count, Relaxed),
                    Err(error) => outbox.leases.ledger().record_error(&error),
                }
            });
        }
        self.backlog.load(Relaxed)
    }

    fn local(&self) -> Option<&AnyQueue> {
        None
    }
}

impl From<RemoteQueue> for Source {
    fn from(queue: RemoteQueue) -> Self {
        Self(Arc::new(queue))
    }
}

impl From<&RemoteQueue> for Source {
    fn from(queue: &RemoteQueue) -> Self {
        queue.clone().into()
    }
}
