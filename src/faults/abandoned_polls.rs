//! The fault in which a long poll stays open after its caller has gone.

use crate::clock::Time;
use crate::config::Request;
use crate::engine::{Engine, Role};
use crate::message::Delivery;
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

/// On an idle queue nothing wakes the abandoned polls to end them, so their number is bounded.
const MOST_OPEN: usize = 1024;

/// Notices that a poll was dropped before it could [`finish`](Self::finish).
pub(crate) struct OpenPoll(Option<Abandoned>);

/// Its waker makes the receive, on the thread of whoever made a message available.
struct Abandoned {
    engine: Weak<Engine>,
    request: Request<'static>,
    deadline: Time,
    counted: Arc<()>,
}

impl Engine {
    pub(crate) fn watch_for_cancellation(&self, request: Request, wait: Duration) -> OpenPoll {
        OpenPoll(self.injector.is_active().then(|| Abandoned {
            engine: self.myself.clone(),
            request: Request { attempt_id: None, ..request },
            deadline: self.clock.time().plus(wait),
            counted: self.injector.abandoned.clone(),
        }))
    }
}

impl OpenPoll {
    pub(crate) fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for OpenPoll {
    fn drop(&mut self) {
        if let Some(poll) = self.0.take()
            && let Some(engine) = poll.engine.upgrade()
            && Arc::strong_count(&poll.counted) <= MOST_OPEN
            && engine.injector.strikes(|faults| faults.swallowed_polls)
        {
            Arc::new(poll).wake();
        }
    }
}

impl Wake for Abandoned {
    fn wake(self: Arc<Self>) {
        if let Some(engine) = self.engine.upgrade()
            && engine.injector.is_active()
            && engine.clock.time() < self.deadline
            && let Ok(None) = engine.try_receive::<Vec<Delivery>>(self.request)
        {
            engine.receivers.enlist(None, Role::Onlooker, &self.into());
        }
    }
}
