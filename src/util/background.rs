//! A tokio runtime on a thread of its own, for network clients whose callers may block.

use super::runtime::block_on;
use parking_lot::Mutex;
use std::future::pending;
use std::{io, thread};
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinError;

/// A single-threaded runtime that starts at its first use and runs until the process ends.
///
/// It never shuts down because an HTTP client's pooled connections are tasks of the runtime that
/// opened them. Shutting it down would fail the requests of everyone else who shares the client.
pub(crate) struct BackgroundRuntime {
    thread_name: &'static str,
    handle: Mutex<Option<Handle>>,
}

impl BackgroundRuntime {
    pub(crate) const fn new(thread_name: &'static str) -> Self {
        Self { thread_name, handle: Mutex::new(None) }
    }

    /// Returns the runtime's handle, and starts its thread if necessary.
    pub(crate) fn handle(&self) -> io::Result<Handle> {
        let mut handle = self.handle.lock();
        if let Some(handle) = &*handle {
            return Ok(handle.clone());
        }
        let (sender, receiver) = crossbeam_channel::bounded(1);
        // The runtime is built on its own thread. If it were built here and the thread failed to
        // start, dropping it would panic in async code.
        let run = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = sender.send(Ok(runtime.handle().clone()));
                runtime.block_on(pending::<()>());
            }
            Err(error) => _ = sender.send(Err(error)),
        };
        thread::Builder::new().name(self.thread_name.into()).spawn(run)?;
        Ok(handle.insert(receiver.recv().map_err(io::Error::other)??).clone())
    }

    /// Runs `task` on the runtime and blocks until it ends. Unlike tokio's `block_on`, this may be
    /// called from another runtime's thread. The outer error means that the runtime could not
    /// start, and the inner one that the task panicked.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<Result<T, JoinError>> {
        // Without `unconstrained`, a caller in a task that had used up its cooperative budget
        // would never be woken.
        Ok(block_on(tokio::task::coop::unconstrained(self.handle()?.spawn(task))))
    }
}
