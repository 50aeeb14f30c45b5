//! Running a callback periodically in the background.

use crate::clock::Clock;
use crate::config::limits::out_of_range;
use crate::error::{Quantity, Result};
use crate::util::notify::Notify;
use crate::util::runtime::Executor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

pub(super) fn check_interval(interval: Duration) -> Result<()> {
    if interval < SHORTEST_INTERVAL {
        let allowed = format_args!("at least {SHORTEST_INTERVAL:?}");
        return Err(out_of_range(Quantity::Interval, interval, allowed));
    }
    Ok(())
}

/// A handle to a periodic callback, which stops when this is dropped.
pub(super) struct Ticker(Arc<Stop>);

#[derive(Default)]
struct Stop {
    asked: AtomicBool,
    notify: Notify,
}

impl Ticker {
    /// Ticks once before it returns, and then each time that `clock` has moved on by `interval`.
    pub(super) fn start(
        executor: Executor,
        clock: Clock,
        interval: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) -> Result<Self> {
        check_interval(interval)?;
        let stop = Arc::new(Stop::default());
        let ticker = Self(stop.clone());
        let mut last = clock.time();
        tick();
        executor.clone().spawn("inqueue-monitor", async move {
            let stopped = || stop.notify.wait_until(|| stop.asked.load(Relaxed));
            while executor.timeout_at(&clock, last.plus(interval), stopped()).await.is_none() {
                last = clock.time();
                tick();
            }
        })?;
        Ok(ticker)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.0.asked.store(true, Relaxed);
        self.0.notify.notify_all();
    }
}
