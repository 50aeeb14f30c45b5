//! The libraries that inqueue is compared with, each running its closest equivalent of the cycle.

pub mod channel;
pub mod dog_queue;
#[cfg(feature = "durable")]
pub mod qoxide;
pub mod rustack;
#[cfg(feature = "sdk")]
pub mod sdk;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "durable")]
pub mod yaque;

use std::time::Instant;

use tokio::runtime::{Builder, Runtime};

use crate::workloads::Workload;

/// A runtime on the calling thread, so that an async peer pays for no thread switch.
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// Repeats an async `step`. Entering the runtime is not timed.
pub fn repeating_async(
    runtime: Runtime,
    items_per_step: usize,
    mut step: impl AsyncFnMut() + 'static,
) -> Workload {
    Workload::new(items_per_step, move |steps| {
        runtime.block_on(async {
            let start = Instant::now();
            for _ in 0..steps {
                step().await;
            }
            start.elapsed()
        })
    })
}

/// A directory for a queue's files, removed when dropped. It is under the working directory,
/// since the system's temporary one is often in memory, where a sync costs nothing.
#[cfg(feature = "durable")]
pub fn temp_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(".").unwrap()
}
