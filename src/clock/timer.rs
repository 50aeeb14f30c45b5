//! Sleeping in async code.

use super::{Clock, Source, Time};
use crossbeam_channel::RecvTimeoutError;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;
use tokio::sync::oneshot;

impl Clock {
    /// Sleeps until the clock has moved on by `length`. On a manual clock it also ends after
    /// `length` of the runtime's time, like any other wait.
    #[cfg_attr(not(feature = "sqs"), allow(dead_code))]
    pub(crate) async fn sleep_async(&self, length: Duration) {
        let end = self.time().plus(length);
        let Source::Manual(clock) = &self.0 else { return self.reach(end).await };
        let mut timer = pin!(sleep(length));
        let mut alarm = None;
        poll_fn(|cx| match clock.poll_reach(end, cx.waker(), &mut alarm) {
            Poll::Pending => timer.as_mut().poll(cx),
            reached => reached,
        })
        .await;
    }

    /// Sleeps for as long as a running clock needs to reach `time`.
    pub(crate) async fn reach(&self, time: Time) {
        sleep(time.since(self.time())).await;
        // A paused runtime skips ahead, and leaves a clock that does not follow it behind.
        // Asking the runtime again would spin.
        if self.time() < time {
            sleep_on_a_thread(time.since(self.time()).max(Duration::from_millis(1))).await;
        }
    }
}

/// Sleeps for `length` of the runtime's time or, outside a tokio runtime, of real time.
pub(crate) async fn sleep(length: Duration) {
    // Tokio would treat such a length as 30 years, which a paused runtime does reach.
    if length >= Duration::from_nanos(u64::MAX / 2) {
        pending().await
    } else if tokio::runtime::Handle::try_current().is_ok() {
        tokio::time::sleep(length).await;
    } else {
        sleep_on_a_thread(length).await;
    }
}

async fn sleep_on_a_thread(length: Duration) {
    let (done, finished) = oneshot::channel();
    // Dropping this future drops the sender, which ends the thread early.
    let (_sleeping, cancelled) = crossbeam_channel::bounded::<()>(0);
    let sleeper = move || {
        if cancelled.recv_timeout(length) == Err(RecvTimeoutError::Timeout) {
            let _ = done.send(());
        }
    };
    let _ = std::thread::Builder::new().name("inqueue-timer".into()).spawn(sleeper);
    let _ = finished.await;
}
