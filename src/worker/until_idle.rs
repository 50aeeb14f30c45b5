//! `run_until_idle`: running jobs on the caller's thread, and advancing a manual clock between
//! them.

use super::consumer::Consumer;
use super::handler::{Batching, Handler};
use super::pool::Pool;
use super::report::Report;
use crate::clock::Time;
use crate::config::invalid_config;
use crate::error::{Error, Result};
use crate::message::{MessageId, MessageState, Peeked};
use crate::queue::AnyQueue;
use std::collections::HashSet;
use std::sync::Arc;

pub(super) async fn run(
    pool: Arc<Pool>,
    name: &str,
    batching: Batching,
    mut handler: impl Handler,
) -> Result<Report> {
    let context = &pool.context;
    let (Some(queue), Some(clock)) = (context.backend.local(), context.clock.manual()) else {
        let problem = "running until idle needs a local queue on a `ManualClock`; build it with \
                       one, or spawn the worker and use `wait_drained`";
        return Err(invalid_config(name, problem));
    };
    for member in pool.resize(1) {
        let mut consumer = Consumer::new(member, batching);
        loop {
            let kept = match consumer.run_available(&mut handler).await {
                Err(Error::Closed { .. }) => break,
                kept => kept?,
            };
            let next = queue.next_deadline();
            if next == Time::NEVER || only_these_wait(queue, kept) {
                break;
            }
            clock.advance(next.since(context.clock.time()));
        }
    }
    Ok(pool.report())
}

/// Returns whether the only messages left to become visible are those in `kept`, which the worker
/// has given up on.
fn only_these_wait(queue: &AnyQueue, kept: &HashSet<MessageId>) -> bool {
    let stats = queue.stats();
    let is_hidden = |message: &Peeked| message.state() == MessageState::InFlight;
    stats.delayed == 0
        && stats.in_flight <= kept.len()
        && queue.peek(usize::MAX).iter().all(|m| !is_hidden(m) || kept.contains(&m.id()))
}
