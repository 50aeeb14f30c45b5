//! A thread that sends an async worker's heartbeats while its runtime is too busy to.
//!
//! The keeper stays a task, since only a task keeps up with tokio's paused time.

use super::pool::{Crew, Stage};
use super::supervisor::tend;
use crate::clock::{Clock, Span, Time};
use crate::error::Result;
use crate::util::runtime::Driver;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Starts the thread. It sleeps while the worker is idle, and ends when the worker has finished.
pub(super) fn spawn(crew: &Arc<Crew>) -> Result<()> {
    // Weak, so that the thread does not keep a finished worker's queue open.
    let (ledger, crew) = (crew.context.ledger.clone(), Arc::downgrade(crew));
    Driver::Threads.spawn("inqueue-watchdog", async move {
        let live = || crew.upgrade().filter(|crew| !crew.context.has_reached(Stage::Finished));
        let next_pause = || live().map_or(Some(None), |crew| pause(&crew).map(Some));
        let clock = Clock::system();
        while let Some(pause) = ledger.bell.until_some(next_pause).await {
            let finished = ledger.bell.until(|| live().is_none());
            Driver::Threads.before(&clock, clock.time().plus(pause), finished).await;
            live().into_iter().for_each(|crew| stand_in(&crew));
        }
    })
}

/// How long to wait before checking on the keeper, if it has anything to do.
fn pause(crew: &Crew) -> Option<Span> {
    let interval = crew.context.beat_interval.get()?;
    (crew.context.next_look.load(Relaxed) != Time::NEVER.0).then_some(Span(interval.0 / 2))
}

/// Tends the seats if the keeper is late.
fn stand_in(crew: &Crew) {
    let now = crew.context.clock.time();
    if crew.context.next_look.load(Relaxed) <= now.0 {
        crew.seats().iter().for_each(|seat| _ = tend(seat, now));
    }
}
