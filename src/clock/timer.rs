//! Sleeping in async code.

use super::{Clock, Time};
use crossbeam_channel::RecvTimeoutError;
use std::future::pending;
use std::time::Duration;
use tokio::sync::oneshot;

impl Clock {
    /// Sleeps until the clock has moved on by `length`. On a manual clock it also ends after
    /// `length` of the runtime's time, like any other wait.
    #[cfg(feature = "sqs")]
    pub(crate) async fn sleep_async(&self, length: Duration) {
        use std::task::Poll;

        let end = self.time().plus(length);
        let Some(clock) = self.manual() else { return self.reach(end).await };
        let mut timer = std::pin::pin!(sleep(length));
        let mut reminder = None;
        std::future::poll_fn(|cx| match clock.poll_reach(end, cx.waker(), &mut reminder) {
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
