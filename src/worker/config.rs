//! Checking a worker's settings, and putting its parts together.

use super::backend::{Setup, Source};
use super::consumer::Consumer;
use super::group_locks::Groups;
use super::handler::{Batching, Handler};
use super::policy::Policy;
use super::pool::{Context, Crew, Stage};
use super::report::{Ledger, Report};
use super::supervisor::{Keeper, Scaler};
use super::until_idle;
use crate::clock::Time;
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};
use crate::payload::Payloads;
use crate::queue::AnyQueue;
use crate::util::runtime::Driver;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The most seats in a worker, and the most messages in a batch.
const MOST: usize = 10_000;

/// How many tries beyond the queue's own limit a run until idle gives a message.
const PATIENCE: u32 = 100;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) source: Source,
    pub(crate) policy: Policy,
    pub(crate) batching: Batching,
    pub(super) scaler: Scaler,
    pub(super) payloads: Option<Payloads>,
    pub(super) visibility_timeout: Option<Duration>,
}

impl Plan {
    pub(super) fn new(source: Source) -> Self {
        let (policy, batching, scaler) = Default::default();
        let payloads = source.0.payloads().cloned();
        Self { source, policy, batching, scaler, payloads, visibility_timeout: None }
    }

    /// Starts the seats and the keeper. Each seat gets a clone of `handler`.
    pub(super) fn launch<H>(self, driver: Driver, handler: H) -> Result<Arc<Crew>>
    where
        H: Handler<Call: Send> + Clone + Send + Sync + 'static,
    {
        let crew = self.assemble(driver.clone())?;
        let (batching, seat_driver) = (self.batching, driver.clone());
        let start = move |member| {
            let consumer = Consumer::new(member, batching);
            seat_driver.spawn("inqueue-worker", consumer.run(handler.clone()))
        };
        let keeper = Keeper::new(crew.clone(), self.scaler, Box::new(start))?;
        #[cfg(feature = "tokio")]
        if matches!(driver, Driver::Tokio(_)) {
            super::watchdog::spawn(&crew)?;
        }
        driver.spawn("inqueue-keeper", keeper.run())?;
        Ok(crew)
    }

    pub(crate) async fn run_until_idle(mut self, handler: impl Handler) -> Result<Report> {
        self.policy.patience = Some(PATIENCE);
        self.batching.window = Duration::ZERO;
        until_idle::run(
            self.assemble(Driver::Threads)?,
            self.source.0.name(),
            self.batching,
            handler,
        )
        .await
    }

    fn assemble(&self, driver: Driver) -> Result<Arc<Crew>> {
        self.check()?;
        let ledger = Arc::new(Ledger::new(self.source.0.name()));
        let visibility_timeout = self.visibility_timeout;
        let setup = Setup { driver: driver.clone(), visibility_timeout, ledger: ledger.clone() };
        let feed = self.source.0.open(setup)?;
        let next_sample = if self.scaler.is_fixed() { Time::NEVER } else { Time::ZERO };
        let can_overlap = self.scaler.most > 1 || self.policy.time_limit.is_some();
        Ok(Crew::new(Context {
            clock: feed.clock().clone(),
            groups: (feed.is_fifo() && can_overlap).then(Groups::new),
            isolation: feed.local().and_then(AnyQueue::isolation),
            is_remote: feed.local().is_none(),
            feed,
            driver,
            policy: self.policy.clone(),
            payloads: self.payloads.clone(),
            ledger,
            beat_interval: OnceLock::new(),
            stage: (Stage::Working as u8).into(),
            next_look: Time::NEVER.0.into(),
            next_sample: next_sample.0.into(),
        }))
    }

    fn check(&self) -> Result<()> {
        let within = |quantity, value: usize, least: usize| match (least..=MOST).contains(&value) {
            true => Ok(()),
            false => Err(out_of_range(quantity, value, format_args!("from {least} to {MOST}"))),
        };
        let positive = |quantity, span: Option<Duration>| match span {
            Some(span @ Duration::ZERO) => Err(out_of_range(quantity, span, "more than zero")),
            _ => Ok(()),
        };
        within(Quantity::Concurrency, self.scaler.least, 1)?;
        within(Quantity::Concurrency, self.scaler.most, self.scaler.least)?;
        within(Quantity::BatchLength, self.batching.size, 1)?;
        if self.scaler.backlog_per_seat == 0 {
            return Err(out_of_range(Quantity::BacklogPerWorker, 0, "at least 1"));
        }
        positive(Quantity::TimeLimit, self.policy.time_limit)?;
        positive(Quantity::VisibilityTimeout, self.visibility_timeout)
    }
}
