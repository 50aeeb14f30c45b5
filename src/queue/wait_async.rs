//! The wait loop, driven by an async task.

use super::engine::Engine;
use super::wait::{Need, Step, Wait};
use super::waiters::Role;
use crate::clock;
use crate::error::{Error, Result};
use crate::options::Request;
use crate::store::Basket;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;
use tokio::time::Instant;

impl Engine {
    /// Repeats `attempt` until it has a result or `length` has passed. The caller has made a
    /// first attempt. A result is claimed only in the poll that returns it.
    pub(super) async fn wait_for<T>(
        &self,
        need: Need,
        length: Duration,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.wait_as(Role::Future, need, length, attempt).await
    }

    pub(super) async fn wait_as<T>(
        &self,
        role: Role,
        need: Need,
        length: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if length.is_zero() {
            return Ok(None);
        }
        let mut wait = Wait::new(self, need, role, length);
        let (start, real_start) = (Instant::now(), std::time::Instant::now());
        let sleep = |next_look| async move {
            match next_look {
                Some(time) => self.clock.try_reach(time).await,
                None => clock::sleep(length.saturating_sub(start.elapsed())).await,
            }
        };
        let mut timer = pin!(sleep(None));
        let mut set_for = None;
        let mut overdue = false;
        poll_fn(|cx| {
            loop {
                let next_look = match wait.poll(cx.waker(), overdue, &mut attempt)? {
                    Step::Done(result) => return Poll::Ready(Ok(result)),
                    Step::Sleep(next_look) => next_look,
                };
                if set_for != Some(next_look) {
                    // A paused runtime may sleep in real time, so not for a deadline that has gone.
                    if next_look.is_some() && self.sharpen() {
                        continue;
                    }
                    set_for = Some(next_look);
                    timer.set(sleep(next_look));
                }
                ready!(timer.as_mut().poll(cx)).map_err(Error::Spawn)?;
                (set_for, overdue) = (None, next_look.is_none() || real_start.elapsed() >= length);
            }
        })
        .await
    }

    /// Works out each shard's next deadline afresh, and returns whether any had been put off.
    fn sharpen(&self) -> bool {
        let moved = self.shards.iter().filter(|shard| {
            let mut store = shard.store.lock();
            let before = store.due();
            store.sharpen();
            store.due() != before
        });
        moved.count() > 0
    }

    /// Carries on a receive whose first attempt found nothing.
    pub(super) async fn receive_later_async<B: Basket>(
        &self,
        request: Request<'_>,
        wait: Duration,
    ) -> Result<B> {
        self.require_more_to_come()?;
        let poll = self.watch_for_cancellation(request, wait);
        let outcome = self.wait_for(Need::Message, wait, || self.try_receive(request)).await;
        poll.finish();
        self.conclude(outcome?)
    }
}
