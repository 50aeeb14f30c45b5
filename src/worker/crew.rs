//! A worker's seats: who is there, and who must go.

use super::job::Job;
use super::report::Report;
use super::seat::{Context, Seat, Stage};
use crate::error::Error;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most threads that a worker adds in place of those that have passed the time limit.
const MOST_REPLACEMENTS: usize = 256;

/// The order of locks is: the roll; a desk; the ledger's report, or whatever the feed locks.
pub(super) struct Crew {
    pub(super) context: Arc<Context>,
    roll: Mutex<Roll>,
    /// Whether there are more seats than are wanted. Written under `roll`.
    too_many: AtomicBool,
    /// The error that ended the worker.
    pub(super) fatal: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Roll {
    /// By their members' numbers.
    seats: BTreeMap<u64, Arc<Seat>>,
    hired: u64,
    wanted: usize,
    /// How many of the seats have passed the time limit, and are still in that job.
    replaced: usize,
    /// How many of the seats have agreed to go.
    leaving: usize,
}

/// A seat's membership of the crew, which ends when this is dropped.
pub(super) struct Member {
    pub(super) crew: Arc<Crew>,
    pub(super) seat: Arc<Seat>,
    number: u64,
    leaving: bool,
}

impl Crew {
    pub(super) fn new(context: Context) -> Arc<Self> {
        let (roll, too_many, fatal) = Default::default();
        Arc::new(Self { context: Arc::new(context), roll, too_many, fatal })
    }

    pub(super) fn seats(&self) -> Vec<Arc<Seat>> {
        self.roll.lock().seats.values().cloned().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roll.lock().seats.is_empty()
    }

    /// Asks for `size` seats, and returns the new members that this takes.
    pub(super) fn resize(self: &Arc<Self>, size: usize) -> Vec<Member> {
        let mut roll = self.roll.lock();
        roll.wanted = size;
        let hire = |(_, number)| Member {
            crew: self.clone(),
            seat: Seat::new(self.context.clone()),
            number,
            leaving: false,
        };
        // Those who are leaving run no more jobs, so they do not count.
        let hired: Vec<_> = (roll.staying()..roll.allowed()).zip(roll.hired..).map(hire).collect();
        roll.hired += hired.len() as u64;
        roll.seats.extend(hired.iter().map(|member| (member.number, member.seat.clone())));
        let too_many = self.recount(&roll);
        drop(roll);
        self.context.ledger.telemetry.seats_changed(hired.len() as f64);
        if too_many {
            self.context.feed.interrupt();
        }
        hired
    }

    /// Brings the number of seats that are allowed into line with how many have been replaced.
    #[cold]
    pub(super) fn count_replaced(&self) {
        let mut roll = self.roll.lock();
        roll.replaced = roll.seats.values().filter(|seat| seat.desk.lock().replaced).count();
        let too_many = self.recount(&roll);
        drop(roll);
        if too_many {
            self.context.feed.interrupt();
        }
    }

    /// The positions of those `jobs` whose messages a handler is still running on.
    #[cold]
    pub(super) fn still_running(&self, jobs: &[Job]) -> Vec<usize> {
        let repeats = || jobs.iter().zip(0..).filter(|(job, _)| job.receive_count() > 1);
        let by_id: HashMap<_, _> = repeats().map(|(job, at)| (job.id(), at)).collect();
        let by_number: BTreeMap<_, _> =
            repeats().map(|(job, at)| (job.receipt.number, at)).collect();
        let mut found = Vec::new();
        for seat in self.roll.lock().seats.values().filter(|seat| seat.in_handler.load(Relaxed)) {
            let desk = seat.desk.lock();
            if self.context.is_remote {
                found.extend(desk.ids.iter().filter_map(|id| by_id.get(id)));
            } else {
                found.extend(desk.receipts.iter().filter_map(|it| by_number.get(&it.number)));
            }
        }
        found
    }

    fn recount(&self, roll: &Roll) -> bool {
        let too_many = roll.staying() > roll.allowed();
        self.too_many.store(too_many, Relaxed);
        too_many
    }

    /// Whether a seat that waits for messages should stop, and see if it [stays](Member::stays).
    #[inline]
    pub(super) fn needs_attention(&self) -> bool {
        self.context.has_reached(Stage::Stopping) || self.too_many.load(Relaxed)
    }

    /// Moves the worker on to `stage`, and tells everyone who waits.
    pub(super) fn reach(&self, stage: Stage) {
        let context = &self.context;
        if context.stage.fetch_max(stage as u8, Relaxed) < stage as u8 {
            context.feed.stop_receiving();
            context.feed.interrupt();
            self.seats().iter().for_each(|seat| seat.bell.ring());
            context.groups.iter().for_each(|groups| groups.freed.ring());
            context.isolation.iter().for_each(|isolation| isolation.changed.ring());
            context.ledger.bell.ring();
        }
    }

    /// Stops the worker, because the queue has no more to give.
    #[cold]
    pub(super) fn end(&self, error: Error) {
        if !matches!(error, Error::Closed { .. }) {
            self.fatal.lock().get_or_insert_with(|| {
                self.context.ledger.record_error(&error);
                error
            });
        }
        self.reach(Stage::Stopping);
    }

    pub(super) fn report(&self) -> Report {
        let roll = self.roll.lock();
        let (mut succeeded, mut running) = (0, 0);
        for seat in roll.seats.values() {
            let desk = seat.desk.lock();
            succeeded += desk.succeeded;
            running += desk.receipts.len();
        }
        let report = self.context.ledger.report.lock().clone();
        let succeeded = succeeded + report.succeeded;
        let concurrency = roll.staying().saturating_sub(roll.replaced);
        Report { succeeded, running, concurrency, ..report }
    }
}

impl Roll {
    fn allowed(&self) -> usize {
        self.wanted + self.replaced.min(MOST_REPLACEMENTS)
    }

    fn staying(&self) -> usize {
        self.seats.len() - self.leaving
    }
}

impl Member {
    /// Whether the seat should take another job.
    #[inline]
    pub(super) fn stays(&mut self) -> bool {
        if self.crew.needs_attention() {
            let mut roll = self.crew.roll.lock();
            if self.crew.context.has_reached(Stage::Stopping) || roll.staying() > roll.allowed() {
                (self.leaving, roll.leaving) = (true, roll.leaving + 1);
                self.crew.recount(&roll);
            }
        }
        !self.leaving
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let ledger = &self.crew.context.ledger;
        ledger.telemetry.seats_changed(-1.0);
        let mut roll = self.crew.roll.lock();
        roll.seats.remove(&self.number);
        roll.leaving -= usize::from(self.leaving);
        self.crew.recount(&roll);
        let succeeded = self.seat.desk.lock().succeeded;
        ledger.report.lock().succeeded += succeeded;
        drop(roll);
        ledger.bell.ring();
    }
}
