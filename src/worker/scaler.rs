//! How many seats a backlog calls for. Nothing here waits, locks or reads a clock.

use crate::clock::Time;
use std::time::Duration;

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
