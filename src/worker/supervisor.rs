//! The part of a worker that watches the clock: heartbeats, time limits and autoscaling.
//!
//! It sleeps with no deadline while the worker is idle.

use super::pool::{Crew, Member, Seat, Stage};
use crate::clock::{Span, Time};
use crate::error::Result;
use crate::util::runtime::Driver;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Starts the consumer of a new seat.
pub(super) type Starter = Box<dyn Fn(Member) -> Result<()> + Send + Sync>;

pub(super) struct Keeper {
    /// Holds the handler, so it is dropped before `finish`.
    start: Starter,
    scaler: Scaler,
    size: usize,
    crew: Arc<Crew>,
    _finish: Finish,
}

/// Marks the worker finished, even if a runtime drops the keeper's task.
struct Finish(Arc<Crew>);

impl Drop for Finish {
    fn drop(&mut self) {
        self.0.reach(Stage::Finished);
    }
}

impl Keeper {
    /// Starts the fewest seats that the worker may have.
    pub(super) fn new(crew: Arc<Crew>, scaler: Scaler, start: Starter) -> Result<Self> {
        let size = scaler.least;
        let keeper = Self { start, scaler, size, _finish: Finish(crew.clone()), crew };
        keeper.staff()?;
        Ok(keeper)
    }

    pub(super) async fn run(mut self) {
        let (crew, context) = (self.crew.clone(), self.crew.context.clone());
        let is_over = || crew.is_empty() && context.feed.is_settled();
        while !is_over() {
            let now = context.clock.time();
            if context.next_look.load(Relaxed) <= now.0 {
                // A job that starts from here on is either seen below, or makes an appointment.
                context.next_look.store(Time::NEVER.0, Relaxed);
                context.next_look.fetch_min(self.look(now).0, Relaxed);
                // The watchdog may have seen no appointment, and gone to sleep.
                context.ledger.bell.ring();
            }
            let next = context.next_look.load(Relaxed);
            let news =
                context.ledger.bell.until(|| context.next_look.load(Relaxed) < next || is_over());
            context.driver.before(&context.clock, Time(next), news).await;
        }
    }

    /// Does what is due, and says when to look again.
    fn look(&mut self, now: Time) -> Time {
        let due: Vec<_> = self.crew.seats().iter().filter_map(|seat| tend(seat, now)).collect();
        let context = &self.crew.context;
        if context.policy.time_limit.is_some() && !context.has_reached(Stage::Stopping) {
            self.crew.count_replaced();
            self.staff().unwrap_or_else(|error| context.ledger.record_error(&error));
        }
        let sample = self.scale(now, due.len());
        due.into_iter().fold(sample, Time::min)
    }

    fn scale(&mut self, now: Time, busy: usize) -> Time {
        let context = &self.crew.context;
        if context.has_reached(Stage::Stopping) {
            context.next_sample.store(Time::NEVER.0, Relaxed);
        } else if context.next_sample.load(Relaxed) <= now.0 {
            context.next_sample.store(now.plus(SAMPLE_INTERVAL).0, Relaxed);
            self.size = self.scaler.resize(now, self.size, context.feed.backlog(), busy);
            // The seats that it has go on, and the next sample tries again.
            self.staff().unwrap_or_else(|error| context.ledger.record_error(&error));
        }
        let is_resting = busy == 0 && self.size == self.scaler.least;
        if is_resting { Time::NEVER } else { Time(context.next_sample.load(Relaxed)) }
    }

    fn staff(&self) -> Result<()> {
        self.crew.resize(self.size).into_iter().try_for_each(&self.start)
    }
}

/// Sees to a seat's heartbeat and time limit, and says when it next needs that if it is busy.
pub(super) fn tend(seat: &Seat, now: Time) -> Option<Time> {
    let context = &seat.context;
    let mut desk = seat.desk.lock();
    if desk.receipts.is_empty() {
        return None;
    }
    let interval = context.beat_interval();
    let late = desk.deadline.is_some_and(|deadline| deadline <= now);
    if late {
        seat.count_timeout(&mut desk);
        desk.replaced = matches!(context.driver, Driver::Threads);
    }
    let is_overdue = context.has_reached(Stage::Overdue);
    // A thread that may never return must not keep the broker's other jobs waiting.
    let is_stuck = (late || is_overdue) && matches!(context.driver, Driver::Threads);
    let _permit = desk.permit.take_if(|_| is_stuck);
    // Those that are nearly due go now too, so that heartbeats fall into batches.
    let beat = desk.tended.plus(Span(interval.0 / 2)) <= now;
    if beat {
        desk.tended = now;
        // A thread cannot be stopped. Its message may go to someone else, but not its group.
        // Nor does a batch, whose healthy messages would use up their tries with the bad one.
        let abandoned =
            (is_overdue || (late && desk.receipts.len() == 1)) && !context.feed.is_fifo();
        // Messages that wait for their handler would otherwise use up their tries untried.
        let wanted = context.policy.heartbeat || !seat.in_handler.load(Relaxed);
        let timeout = context.feed.visibility_timeout();
        let hidden = timeout.saturating_sub(now.since(desk.hidden));
        if let Some(extension) = seat.hold(&desk, now).extension(timeout, hidden)
            && wanted
            && !abandoned
        {
            desk.receipts.iter().for_each(|&receipt| context.feed.extend(receipt, extension));
            desk.hidden = now;
        }
    }
    let deadline = desk.deadline.filter(|_| !late).unwrap_or(Time::NEVER);
    let next = desk.tended.plus(interval).min(deadline);
    drop(desk);
    if beat || late {
        seat.bell.ring();
    }
    Some(next)
}

/// How often a busy worker looks at the backlog.
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// Grows at once. Shrinks only after a whole `cooldown` of wanting less, and then only to the
/// most that it wanted in that time, so a load that comes and goes does not make it flap.
#[derive(Clone, Debug)]
pub(super) struct Scaler {
    pub(super) least: usize,
    pub(super) most: usize,
    pub(super) backlog_per_seat: usize,
    pub(super) cooldown: Duration,
    lull: Option<Lull>,
}

#[derive(Clone, Copy, Debug)]
struct Lull {
    since: Time,
    peak: usize,
}

impl Default for Scaler {
    fn default() -> Self {
        let cooldown = Duration::from_secs(30);
        Self { least: 1, most: 1, backlog_per_seat: 1, cooldown, lull: None }
    }
}

impl Scaler {
    pub(super) fn is_fixed(&self) -> bool {
        self.least == self.most
    }

    /// The size that should follow `size`, with `backlog` messages waiting and `busy` seats.
    pub(super) fn resize(&mut self, now: Time, size: usize, backlog: usize, busy: usize) -> usize {
        let wanted = backlog.saturating_add(busy).div_ceil(self.backlog_per_seat);
        // Running jobs are no reason to grow, but are one not to shrink.
        let wanted = wanted.max(busy.min(size)).clamp(self.least, self.most);
        if wanted >= size {
            self.lull = None;
            return wanted;
        }
        let lull = self.lull.get_or_insert(Lull { since: now, peak: wanted });
        lull.peak = lull.peak.max(wanted);
        self.lull.take_if(|lull| now.since(lull.since) >= self.cooldown).map_or(size, |l| l.peak)
    }
}
