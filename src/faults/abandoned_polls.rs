//! Simulates a long poll that stays open on the server after its caller has cancelled it.

use crate::clock::Time;
use crate::config::ReceiveRequest;
use crate::engine::{Engine, WaiterKind};
use crate::message::Delivery;
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

/// The maximum number of abandoned polls. A limit is needed because on an idle queue nothing wakes
/// them, so they never end.
const MAX_ABANDONED: usize = 1024;

/// Detects that a poll was dropped before [`finish`](Self::finish) was called.
pub(crate) struct CancellationGuard(Option<AbandonedPoll>);

/// A cancelled poll that keeps receiving. The receive runs in its waker, on the thread that made a
/// message available.
struct AbandonedPoll {
    engine: Weak<Engine>,
    request: ReceiveRequest<'static>,
    deadline: Time,
    count_token: Arc<()>,
}

impl Engine {
    pub(crate) fn watch_for_cancellation(
        &self,
        request: ReceiveRequest,
        wait: Duration,
    ) -> CancellationGuard {
        CancellationGuard(self.injector.is_active().then(|| AbandonedPoll {
            engine: self.weak_self.clone(),
            request: ReceiveRequest { attempt_id: None, group_limit: None, ..request },
            deadline: self.clock.time().plus(wait),
            count_token: self.injector.abandoned.clone(),
        }))
    }
}

impl CancellationGuard {
    pub(crate) fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for CancellationGuard {
    fn drop(&mut self) {
        if let Some(poll) = self.0.take()
            && let Some(engine) = poll.engine.upgrade()
            && Arc::strong_count(&poll.count_token) <= MAX_ABANDONED
            && engine.injector.should_inject(|faults| faults.swallowed_polls)
        {
            Arc::new(poll).wake();
        }
    }
}

impl Wake for AbandonedPoll {
    fn wake(self: Arc<Self>) {
        if let Some(engine) = self.engine.upgrade()
            && engine.injector.is_active()
            && engine.clock.time() < self.deadline
            && let Ok(None) = engine.try_receive::<Vec<Delivery>>(self.request)
        {
            engine.receivers.register(None, WaiterKind::Broadcast, &self.into());
        }
    }
}
