//! `run_until_idle` and `run_for`: running jobs on the caller's thread, and advancing a manual
//! clock between them.

use super::backend::{Backend, Settlement};
use super::consumer::Consumer;
use super::handler::{Batching, Handler};
use super::policy::KEPT_FOR;
use super::pool::Pool;
use super::report::{Disposition, Report};
use crate::clock::Time;
use crate::config::invalid_config;
use crate::error::{Error, Result};
use crate::message::{MessageId, MessageState, Peeked};
use crate::queue::AnyQueue;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

/// How often a message can be postponed before the run stops waiting for it.
const MAX_POSTPONEMENTS: u32 = 10_000;

/// Runs jobs until none is left that could succeed or, with a `span`, until that has passed.
pub(super) async fn run(
    pool: Arc<Pool>,
    name: &str,
    batching: Batching,
    span: Option<Duration>,
    mut handler: impl Handler,
) -> Result<Report> {
    let context = &pool.context;
    let Some(clock) = context.clock.manual().filter(|_| !context.is_remote) else {
        let problem = "`run_until_idle` and `run_for` need a local queue on a `ManualClock`; build \
                       it with one, or spawn the worker and use `wait_drained`";
        return Err(invalid_config(name, problem));
    };
    let queues = || context.backends().filter_map(Backend::local);
    let end = span.map_or(Time::NEVER, |span| context.clock.time().plus(span));
    for member in pool.resize(1) {
        let mut consumer = Consumer::new(member, batching);
        if span.is_some() {
            // A handler may advance the clock past the end.
            consumer.run_one_at_a_time();
        }
        while context.clock.time() <= end {
            match consumer.run_available(&mut handler).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(Error::Closed { .. }) => break,
                Err(error) => return Err(error),
            }
            let next = queues().map(AnyQueue::next_deadline).fold(Time::NEVER, Time::min);
            let given_up = consumer.given_up();
            if next == Time::NEVER || next > end || queues().all(|it| given_up.covers(it)) {
                break;
            }
            clock.advance(next.since(context.clock.time()));
        }
    }
    if end < Time::NEVER {
        clock.advance(end.since(context.clock.time()));
    }
    Ok(pool.report())
}

/// The messages that a run no longer waits for.
#[derive(Default)]
pub(super) struct GivenUp {
    ids: HashSet<MessageId>,
    postponements: HashMap<MessageId, u32>,
}

impl GivenUp {
    pub(super) fn insert(&mut self, id: MessageId) {
        self.ids.insert(id);
    }

    /// Gives up on a message that is always postponed, since it would otherwise never end the run.
    pub(super) fn limit_postponing(&mut self, id: MessageId, settlement: Settlement) -> Settlement {
        let Settlement::Hide(delay, Disposition::Postponed) = settlement else { return settlement };
        let count = self.postponements.entry(id).or_default();
        *count = count.saturating_add(1);
        if *count < MAX_POSTPONEMENTS {
            return settlement;
        }
        self.insert(id);
        Settlement::Hide(delay.max(KEPT_FOR), Disposition::Postponed)
    }

    /// Returns whether the run has given up on every message of `queue` that is yet to become
    /// visible.
    fn covers(&self, queue: &AnyQueue) -> bool {
        let stats = queue.stats();
        let is_hidden = |message: &Peeked| message.state() == MessageState::InFlight;
        stats.delayed == 0
            && stats.in_flight <= self.ids.len()
            && queue.peek(usize::MAX).iter().all(|m| !is_hidden(m) || self.ids.contains(&m.id()))
    }
}
