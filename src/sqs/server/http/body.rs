//! Reading request bodies in bounded time and memory.

use crate::sqs::protocol::error::{ApiError, BODY_TIMEOUT, Result, SERIALIZATION};
use crate::sqs::protocol::wire::{MAX_REQUEST_SIZE, too_large};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// The total size of the large bodies that can be in memory. Others wait for room.
const MEMORY_BUDGET: usize = 64 << 20;

/// A body up to this size needs no share of the budget, so stalled uploads never delay it.
const SMALL_BODY: usize = 16 << 10;

pub(super) struct BodyReader {
    /// One permit for each byte.
    budget: Semaphore,
    timeout: Duration,
}

/// A complete body, which holds its share of the memory budget.
pub(super) struct Body<'a> {
    bytes: Vec<u8>,
    share: Option<SemaphorePermit<'a>>,
}

impl AsRef<[u8]> for Body<'_> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl BodyReader {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { budget: Semaphore::new(MEMORY_BUDGET), timeout }
    }

    pub(super) async fn read(&self, mut incoming: Incoming) -> Result<Body<'_>> {
        let Ok(outcome) = timeout(self.timeout, self.collect(&mut incoming)).await else {
            let limit = humantime::format_duration(self.timeout);
            return Err(BODY_TIMEOUT.with(format!("The request's body did not arrive in {limit}.")));
        };
        if outcome.is_err() {
            // Discard the rest, or a client that writes it all before reading would miss the error.
            let discard = async move { while let Some(Ok(_)) = incoming.frame().await {} };
            tokio::spawn(timeout(self.timeout, discard));
        }
        outcome
    }

    async fn collect(&self, incoming: &mut Incoming) -> Result<Body<'_>> {
        let max_size = match incoming.size_hint().exact() {
            Some(size) if size > MAX_REQUEST_SIZE as u64 => {
                return Err(too_large(MAX_REQUEST_SIZE));
            }
            Some(size) => size as usize,
            None => MAX_REQUEST_SIZE,
        };
        let mut body = Body { bytes: Vec::new(), share: None };
        while let Some(frame) = incoming.frame().await {
            let Ok(data) = frame.map_err(unreadable)?.into_data() else { continue };
            let size = body.bytes.len() + data.len();
            if size > max_size {
                return Err(too_large(MAX_REQUEST_SIZE));
            }
            if size > SMALL_BODY && body.share.is_none() {
                // The whole share is taken at once, so that two bodies never wait for each other.
                body.share = self.budget.acquire_many(max_size as u32).await.ok();
                body.bytes.reserve_exact(max_size - body.bytes.len());
            }
            body.bytes.extend_from_slice(&data);
        }
        Ok(body)
    }
}

fn unreadable(cause: hyper::Error) -> ApiError {
    SERIALIZATION.with(format!("The request's body could not be read: {cause}."))
}
