//! Lets one job run while no other job of its broker does.
//!
//! A crash interrupts every running job, and does not say which of them caused it. Running each
//! one's last try alone identifies it. But a job may hang, or wait for another, so a permit
//! excludes fewer jobs as it [ages](Permit::age).

use crate::clock::Time;
use crate::util::notify::Notify;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// How long an ordinary job and an isolated one keep each other from starting.
const ISOLATION_TIME: Duration = Duration::from_secs(60);

/// How long an isolated job keeps another isolated job from starting. The cause of a crash is most
/// likely among these, and making them wait does not hold up the broker.
const EXCLUSION_TIME: Duration = Duration::from_secs(3600);

/// A readers-writer lock that all of a durable broker's workers share. A job that waits to run
/// alone keeps new jobs from starting.
#[derive(Default)]
pub(crate) struct Isolation {
    state: Mutex<State>,
    /// Notified when a permit that was refused may get a different answer.
    pub(crate) changed: Notify,
}

#[derive(Default)]
struct State {
    /// Shared permits that have been granted.
    shared: usize,
    /// Exclusive permits, granted or not.
    exclusive: usize,
    holder: Holder,
}

/// The job that has been granted an exclusive permit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Holder {
    #[default]
    None,
    Alone,
    /// It has run for [`ISOLATION_TIME`], so ordinary jobs run beside it.
    Overdue,
}

/// The outcome of a request for a permit, once it has stopped waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Granted,
    /// Another isolated job is overdue. Ask again after this long, and free the slot meanwhile.
    Postponed(Duration),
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
            self.state.lock().exclusive += 1;
        }
        Permit { isolation: self.clone(), exclusive, granted: false }
    }
}

impl Permit {
    /// Returns `None` if the job must wait for [`Isolation::changed`] and ask again.
    pub(crate) fn try_acquire(&mut self) -> Option<Admission> {
        let mut state = self.isolation.state.lock();
        match (self.exclusive, state.holder) {
            (false, holder) if state.exclusive == 0 || holder == Holder::Overdue => {
                state.shared += 1
            }
            (true, Holder::None) if state.shared == 0 => state.holder = Holder::Alone,
            (true, Holder::Overdue) => return Some(Admission::Postponed(ISOLATION_TIME)),
            _ => return None,
        }
        self.granted = true;
        Some(Admission::Granted)
    }

    /// Weakens the permit of a job that has run since `start`. Returns when to call this again,
    /// or `None` if the permit should be dropped.
    pub(crate) fn age(&self, start: Time, now: Time) -> Option<Time> {
        let (overdue_at, expires_at) = (start.plus(ISOLATION_TIME), start.plus(EXCLUSION_TIME));
        if now < overdue_at {
            return Some(overdue_at);
        }
        if !self.exclusive || now >= expires_at {
            return None;
        }
        self.isolation.state.lock().holder = Holder::Overdue;
        self.isolation.changed.notify_all();
        Some(expires_at)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.isolation.state.lock();
        match (self.granted, self.exclusive) {
            (true, true) => state.holder = Holder::None,
            (true, false) => state.shared -= 1,
            (false, _) => {}
        }
        let unblocks = self.exclusive || (state.exclusive > 0 && state.shared == 0);
        state.exclusive -= usize::from(self.exclusive);
        drop(state);
        if unblocks {
            self.isolation.changed.notify_all();
        }
    }
}
