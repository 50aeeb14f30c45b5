//! Deliveries as an async stream.

use super::any::{AnyQueue, next_item};
use crate::config::ReceiveRequest;
use crate::engine::WaiterKind;
use crate::error::Result;
use crate::message::Delivery;
use futures_core::{FusedStream, Stream};
use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::task::coop;

const FIRST_ATTEMPT: ReceiveRequest = ReceiveRequest { cached_only: true, ..ReceiveRequest::ONE };

type Receive = Pin<Box<dyn Future<Output = Result<Option<Delivery>>> + Send + Sync>>;

/// The stream returned by [`AnyQueue::stream`]. It ends after yielding an error.
#[must_use = "streams do nothing unless polled"]
pub struct Deliveries {
    queue: Option<AnyQueue>,
    waiting: Option<Receive>,
}

impl AnyQueue {
    /// Returns a [`Stream`] that receives one message at a time, like [`iter`](Self::iter). It
    /// requires the `tokio` feature.
    ///
    /// The stream is cancel-safe: it receives a message only in the poll that yields it, and can be
    /// left unpolled. When many streams are idle, a message wakes only one of them, as with long
    /// polls.
    ///
    /// ```
    /// use tokio_stream::StreamExt;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> inqueue::Result<()> {
    /// # let jobs = inqueue::Queue::new("jobs")?;
    /// # jobs.send("resize cat.png")?;
    /// # jobs.close();
    /// let mut deliveries = jobs.stream();
    /// while let Some(job) = deliveries.try_next().await? {
    ///     println!("{}", job.text()?);
    ///     jobs.delete(&job)?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn stream(&self) -> Deliveries {
        Deliveries { queue: Some(self.clone()), waiting: None }
    }
}

impl Stream for Deliveries {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        ready!(pin!(coop::consume_budget()).poll(cx));
        if let Self { queue: Some(queue), waiting: None } = &*self {
            let mut delivery = None;
            if let Err(error) = queue.engine.receive(&FIRST_ATTEMPT, &mut delivery) {
                return Poll::Ready(next_item(Err(error), &mut self.queue));
            }
            if let Some(delivery) = delivery {
                return Poll::Ready(Some(Ok(delivery)));
            }
        }
        self.poll_wait(cx)
    }
}

impl Deliveries {
    /// The slow path of `poll_next`. Any error from the first attempt is permanent, so it recurs
    /// here.
    fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Delivery>>> {
        let Some(queue) = &self.queue else { return Poll::Ready(None) };
        let receive = self.waiting.get_or_insert_with(|| {
            let engine = queue.engine.clone();
            Box::pin(async move {
                let attempt = |request: ReceiveRequest<'_>| engine.try_receive(request);
                engine
                    .wait_to_receive(
                        WaiterKind::Stream,
                        ReceiveRequest::ONE,
                        Duration::MAX,
                        attempt,
                    )
                    .await
                    .map(Option::flatten)
            })
        });
        let outcome = ready!(receive.as_mut().poll(cx));
        self.waiting = None;
        Poll::Ready(next_item(outcome, &mut self.queue))
    }
}

impl FusedStream for Deliveries {
    fn is_terminated(&self) -> bool {
        self.queue.is_none()
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").field("queue", &self.queue).finish_non_exhaustive()
    }
}
