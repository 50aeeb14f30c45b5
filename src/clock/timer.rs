//! Sleeping in async code.

use super::{Clock, Time, Timer};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{io, thread};

/// The shortest sleep in real time.
const TICK: Duration = Duration::from_millis(1);

impl Clock {
    /// Sleeps until the clock has moved on by `length`. On a manual clock it also ends after
    /// `length` of the runtime's time, like any other wait.
    #[cfg(feature = "sqs")]
    pub(crate) async fn sleep_async(&self, length: Duration) {
        let end = self.time().plus(length);
        let Some(clock) = self.manual() else { return self.sleep_until(end).await };
        let start = Instant::now();
        let mut timer = pin!(retry_until_ok(|| sleep(length.saturating_sub(start.elapsed()))));
        let mut registration = None;
        poll_fn(|cx| match clock.poll_until(end, cx.waker(), &mut registration) {
            Poll::Pending => timer.as_mut().poll(cx),
            reached => reached,
        })
        .await;
    }

    /// [`try_sleep_until`](Self::try_sleep_until), for a caller that cannot report an error.
    pub(crate) async fn sleep_until(&self, time: Time) {
        retry_until_ok(|| self.try_sleep_until(time)).await;
    }

    /// Sleeps for as long as a running clock needs to reach `time`. It fails if it needs the
    /// timer thread, and that cannot be started.
    pub(crate) async fn try_sleep_until(&self, time: Time) -> io::Result<()> {
        let mut timer = pin!(self.sleep_without_advance(time));
        let (mut offset, mut _registration) = (self.offset(), None);
        poll_fn(|cx| {
            _registration = self.wake_on_advance(cx.waker());
            if offset != self.offset() {
                offset = self.offset();
                if self.time() >= time {
                    return Poll::Ready(Ok(()));
                }
                timer.set(self.sleep_without_advance(time));
            }
            timer.as_mut().poll(cx)
        })
        .await
    }

    async fn sleep_without_advance(&self, time: Time) -> io::Result<()> {
        sleep(time.since(self.time())).await?;
        // A paused runtime auto-advances, leaving behind any clock that does not follow it.
        // Sleeping on the runtime again would busy-loop.
        if self.time() < time {
            sleep_in_real_time(time.since(self.time()).max(TICK)).await?;
        }
        Ok(())
    }
}

/// Sleeps for `length` of the runtime's time or, outside a tokio runtime, of real time.
pub(crate) async fn sleep(length: Duration) -> io::Result<()> {
    // Tokio would treat such a length as 30 years, which a paused runtime does reach.
    if length >= Duration::from_nanos(u64::MAX / 2) {
        pending().await
    } else if tokio::runtime::Handle::try_current().is_ok() {
        tokio::time::sleep(length).await;
        Ok(())
    } else {
        sleep_in_real_time(length).await
    }
}

/// Retries a wait that failed because the timer thread could not start. Between attempts it blocks
/// for a tick and yields, so that it neither spins nor ends early.
pub(crate) async fn retry_until_ok<T, F>(mut wait: impl FnMut() -> F) -> T
where
    F: Future<Output = io::Result<T>>,
{
    loop {
        if let Ok(result) = wait().await {
            return result;
        }
        thread::sleep(TICK);
        tokio::task::yield_now().await;
    }
}

async fn sleep_in_real_time(length: Duration) -> io::Result<()> {
    let Some(deadline) = Instant::now().checked_add(length) else { return pending().await };
    let mut timer = None;
    poll_fn(|cx| {
        if Instant::now() >= deadline {
            return Poll::Ready(Ok(()));
        }
        timer = Some(Timer::start(deadline, cx.waker().clone())?);
        Poll::Pending
    })
    .await
}
