//! Lets one job run while no other job of its broker does.
//!
//! A crash interrupts every running job, and does not say which of them caused it. Running each
//! one's last try alone does.

use crate::util::notify::Notify;
use parking_lot::Mutex;
use std::sync::Arc;

/// A readers-writer lock that all of a durable broker's workers share. A job that waits to run
/// alone keeps new jobs from starting.
#[derive(Default)]
pub(crate) struct Isolation {
    counts: Mutex<Counts>,
    /// Rung when a permit that was refused may be granted.
    pub(crate) changed: Notify,
}

#[derive(Default)]
struct Counts {
    /// Permits granted, of either kind.
    running: usize,
    /// Exclusive permits, granted or not.
    exclusive: usize,
}

/// A job's request to run. Dropping it withdraws the request, or ends the run.
pub(crate) struct Permit {
    isolation: Arc<Isolation>,
    exclusive: bool,
    granted: bool,
}

impl Isolation {
    pub(crate) fn request(self: &Arc<Self>, exclusive: bool) -> Permit {
        if exclusive {
            self.counts.lock().exclusive += 1;
        }
        Permit { isolation: self.clone(), exclusive, granted: false }
    }
}

impl Permit {
    /// Returns whether the job may run now. If not, [`Isolation::changed`] will ring.
    pub(crate) fn try_acquire(&mut self) -> bool {
        if !self.granted {
            let mut counts = self.isolation.counts.lock();
            self.granted = if self.exclusive { counts.running == 0 } else { counts.exclusive == 0 };
            counts.running += usize::from(self.granted);
        }
        self.granted
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.isolation.counts.lock();
        let was_contended = counts.exclusive > 0;
        counts.running -= usize::from(self.granted);
        counts.exclusive -= usize::from(self.exclusive);
        let unblocks = was_contended && (counts.running == 0 || counts.exclusive == 0);
        drop(counts);
        if unblocks {
            self.isolation.changed.notify_all();
        }
    }
}
