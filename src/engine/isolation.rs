//! Runs a job in isolation from all other jobs of its broker.
//!
//! A crash interrupts every running job, and gives no indication of which one caused it. Running
//! each job's last attempt alone identifies the cause.

use crate::util::notify::Notify;
use parking_lot::Mutex;
use std::sync::Arc;

/// A readers-writer lock shared by all workers of a durable broker. A pending exclusive request
/// prevents new jobs from starting.
#[derive(Default)]
pub(crate) struct Isolation {
    counts: Mutex<Counts>,
    /// Notified when a pending permit may have become available.
    pub(crate) changed: Notify,
}

#[derive(Default)]
struct Counts {
    /// The number of granted permits, shared or exclusive.
    running: usize,
    /// The number of exclusive permits, granted or pending.
    exclusive: usize,
}

/// A job's request to run. Dropping it cancels the request, or releases the permit if it was
/// granted.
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
    /// Returns `true` if the job may run now. Otherwise, wait for [`Isolation::changed`] and try
    /// again.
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
