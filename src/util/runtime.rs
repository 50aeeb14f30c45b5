//! Running background work on a thread or on tokio.
//!
//! Workers and alarms are written once, as futures. On tokio each is a task. Without a runtime
//! each has a thread to itself, which it is free to block.

use crate::clock::{Clock, ManualClock, Time};
use crate::error::{Error, Result};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

#[derive(Clone)]
pub(crate) enum Executor {
    Threads,
    #[cfg(feature = "tokio")]
    Tokio(tokio::runtime::Handle),
}

impl Executor {
    /// Returns an executor for the current tokio runtime.
    #[cfg(feature = "tokio")]
    pub(crate) fn tokio() -> Result<Self> {
        tokio::runtime::Handle::try_current().map(Self::Tokio).map_err(|_| Error::NoRuntime)
    }

    pub(crate) fn spawn(
        &self,
        name: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        match self {
            Self::Threads => {
                let thread = thread::Builder::new().name(name.into());
                thread.spawn(|| block_on(work)).map_err(Error::Spawn)?;
            }
            #[cfg(feature = "tokio")]
            Self::Tokio(runtime) => drop(runtime.spawn(work)),
        }
        Ok(())
    }

    /// Runs `work` on a thread that is allowed to block.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        match self {
            Self::Threads => work(),
            #[cfg(feature = "tokio")]
            Self::Tokio(_) => unblock(work).await,
        }
    }

    /// Waits for `work`, but only until `clock` shows `deadline`.
    pub(crate) async fn timeout_at<T>(
        &self,
        clock: &Clock,
        deadline: Time,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        if deadline == Time::NEVER {
            return Some(work.await);
        }
        if let Some(clock) = clock.manual() {
            return race(work, manual_clock_reaches(clock, deadline)).await;
        }
        match self {
            Self::Threads => block_until(work, || {
                let _registration = clock.wake_on_advance(&thread_waker());
                let left = deadline.since(clock.time());
                thread::park_timeout(left);
                left.is_zero()
            }),
            #[cfg(feature = "tokio")]
            Self::Tokio(_) => race(work, clock.sleep_until(deadline)).await,
        }
    }
}

/// Waits for `work`, or drops it if `end` completes first.
async fn race<T>(work: impl Future<Output = T>, end: impl Future<Output = ()>) -> Option<T> {
    let (mut work, mut end) = (pin!(work), pin!(end));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => end.as_mut().poll(cx).map(|()| None),
    })
    .await
}

async fn manual_clock_reaches(clock: &ManualClock, deadline: Time) {
    let mut registration = None;
    poll_fn(|cx| clock.poll_until(deadline, cx.waker(), &mut registration)).await;
}

/// Runs `work` on this thread.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let sleep = || {
        thread::park();
        false
    };
    block_until(work, sleep).expect("the sleep never gives up")
}

/// Runs `work` on this thread, until `sleep` reports a timeout.
fn block_until<T>(work: impl Future<Output = T>, mut sleep: impl FnMut() -> bool) -> Option<T> {
    let waker = thread_waker();
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        if sleep() {
            return None;
        }
    }
}

/// Returns a waker that unparks the current thread.
pub(crate) fn thread_waker() -> Waker {
    Waker::from(Arc::new(Unpark(thread::current())))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `work` on the runtime's blocking pool, or inline if there is no runtime. Dropping the
/// future does not cancel it.
#[cfg(feature = "tokio")]
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return work() };
    match runtime.spawn_blocking(work).await {
        Ok(result) => return result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => {}
    }
    // The runtime is shutting down, and will drop this task too.
    std::future::pending().await
}
