//! A clock that follows a tokio runtime's, paused or not.

use super::system;
use super::time::Time;
use std::sync::{Arc, OnceLock};
use tokio::runtime::Handle;
use tokio::time::Instant;

/// It follows the first runtime that it is made or read in, and the system's clock until then.
#[derive(Clone, Debug)]
pub(super) struct TokioClock(Arc<OnceLock<Epoch>>);

#[derive(Debug)]
struct Epoch {
    runtime: Handle,
    instant: Instant,
    time: Time,
}

impl TokioClock {
    pub(super) fn new() -> Self {
        let clock = Self(Arc::default());
        clock.epoch();
        clock
    }

    pub(super) fn time(&self) -> Time {
        let Some(epoch) = self.epoch() else { return system::now() };
        // Threads outside the runtime must see its paused time too.
        let _inside = epoch.runtime.enter();
        epoch.time.plus(epoch.instant.elapsed())
    }

    pub(super) fn is(&self, other: &TokioClock) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn epoch(&self) -> Option<&Epoch> {
        self.0.get().or_else(|| {
            let runtime = Handle::try_current().ok()?;
            let time = system::now();
            Some(self.0.get_or_init(|| Epoch { runtime, instant: Instant::now(), time }))
        })
    }
}
