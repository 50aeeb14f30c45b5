//! A clock that follows a tokio runtime's, paused or not, and that a test can also move forward.

use super::manual::{ManualClock, WakerRegistration};
use super::system;
use super::time::Time;
use parking_lot::RwLock;
use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, UNIX_EPOCH};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// Follows the runtime that it is first created or read in, until that runtime shuts down. It then
/// continues from the same time on the next one. Without a runtime, it runs in real time.
#[derive(Clone, Debug)]
pub(super) struct TokioClock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    epoch: RwLock<Epoch>,
    /// The total of all advances, as a time since zero. It also holds the wakers that the next
    /// advance must wake.
    offset: ManualClock,
}

/// A period during which the clock follows one source.
#[derive(Debug)]
struct Epoch {
    /// The clock's time at the start of the period, without the offset.
    time: Time,
    source: Source,
}

#[derive(Debug)]
enum Source {
    RealTime { start: Time },
    Runtime { handle: Handle, start: Instant, sentinel: Sentinel },
}

/// An idle task, which ends when its runtime shuts down. Tokio has no other way to report that.
#[derive(Debug)]
struct Sentinel(AbortHandle);

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Epoch {
    fn starting_at(time: Time) -> Self {
        let source = match Handle::try_current() {
            Ok(handle) => {
                let sentinel = Sentinel(handle.spawn(pending::<()>()).abort_handle());
                Source::Runtime { handle, start: Instant::now(), sentinel }
            }
            Err(_) => Source::RealTime { start: system::now() },
        };
        Self { time, source }
    }

    fn now(&self) -> Time {
        self.time.plus(match &self.source {
            Source::RealTime { start } => system::now().since(*start),
            Source::Runtime { handle, start, .. } => {
                // Threads outside the runtime must see its paused time too.
                let _inside = handle.enter();
                start.elapsed()
            }
        })
    }

    fn is_over(&self) -> bool {
        match &self.source {
            Source::RealTime { .. } => Handle::try_current().is_ok(),
            Source::Runtime { sentinel, .. } => sentinel.0.is_finished(),
        }
    }
}

impl TokioClock {
    pub(super) fn new() -> Self {
        let epoch = RwLock::new(Epoch::starting_at(system::now()));
        Self(Arc::new(Shared { epoch, offset: ManualClock::starting_at(UNIX_EPOCH) }))
    }

    pub(super) fn time(&self) -> Time {
        let current = Some(self.0.epoch.read()).filter(|epoch| !epoch.is_over());
        let now = current.map_or_else(|| self.start_next_epoch(), |epoch| epoch.now());
        now.plus(self.offset())
    }

    #[cold]
    fn start_next_epoch(&self) -> Time {
        let mut epoch = self.0.epoch.write();
        let now = epoch.now();
        let previous = epoch.is_over().then(|| mem::replace(&mut *epoch, Epoch::starting_at(now)));
        drop((epoch, previous));
        now
    }

    /// Returns the total of all advances.
    pub(super) fn offset(&self) -> Duration {
        self.0.offset.time().since(Time::ZERO)
    }

    #[cfg(feature = "sqs")]
    pub(super) fn advance(&self, span: Duration) {
        self.0.offset.advance(span);
    }

    pub(super) fn wake_on_advance(&self, waker: &Waker) -> WakerRegistration<'_> {
        let offset = &self.0.offset;
        loop {
            if let Some(registration) = offset.register_waker(offset.time(), waker) {
                return registration;
            }
        }
    }

    pub(super) fn is(&self, other: &TokioClock) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
