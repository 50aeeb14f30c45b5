//! Blocking work that a destructor requests but must not do itself.
//!
//! Such a task normally runs on a background thread. A caller that may block, and wants the work
//! done before it returns, drops the value inside [`inline`].

use parking_lot::{Condvar, Mutex, MutexGuard};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

/// How long a background thread waits for more tasks before it exits.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// A task must not panic.
pub(crate) trait Cleanup: Send {
    /// Returns whether the task should run. All tasks of a batch are prepared before any of them
    /// runs, so that they can share one sync.
    fn prepare(&self) -> bool;

    fn run(&self);
}

type Tasks = Vec<Box<dyn Cleanup>>;

thread_local! {
    /// The tasks of this thread's innermost `inline` call, if there is one.
    static INLINE: RefCell<Option<Tasks>> = const { RefCell::new(None) };
}

/// Calls `action`, and then runs on this thread the tasks that it scheduled.
pub(crate) fn inline<R>(action: impl FnOnce() -> R) -> R {
    struct Scope {
        outer: Option<Tasks>,
    }

    impl Drop for Scope {
        fn drop(&mut self) {
            run_all(swap_inline(self.outer.take()).unwrap_or_default());
        }
    }

    let _scope = Scope { outer: swap_inline(Some(Vec::new())) };
    action()
}

/// Does nothing while the thread's locals are being destroyed. Tasks then go to the background.
fn swap_inline(tasks: Option<Tasks>) -> Option<Tasks> {
    INLINE.try_with(|inline| inline.replace(tasks)).ok().flatten()
}

fn run_all(mut tasks: Tasks) {
    tasks.retain(|task| task.prepare());
    tasks.iter().for_each(|task| task.run());
}

/// A queue of tasks, with a thread that starts on demand and exits when it is idle.
pub(crate) struct CleanupQueue {
    thread_name: &'static str,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tasks: Tasks,
    has_thread: bool,
    /// Whether the thread is running a batch.
    is_busy: bool,
}

impl CleanupQueue {
    pub(crate) fn new(thread_name: &'static str) -> Arc<Self> {
        Arc::new(Self { thread_name, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Hands a task to the enclosing [`inline`] call, or else to the background thread.
    pub(crate) fn schedule(self: &Arc<Self>, task: Box<dyn Cleanup>) {
        let mut task = Some(task);
        _ = INLINE.try_with(|inline| {
            if let Some(tasks) = &mut *inline.borrow_mut() {
                tasks.extend(task.take());
            }
        });
        let Some(task) = task else { return };
        let mut state = self.state.lock();
        state.tasks.push(task);
        if state.has_thread {
            self.changed.notify_all();
        } else {
            // If the thread cannot start, the task waits for the next `schedule` or `flush`.
            let (this, thread) = (self.clone(), thread::Builder::new());
            let spawned = thread.name(self.thread_name.into()).spawn(move || this.serve());
            state.has_thread = spawned.is_ok();
        }
    }

    /// Blocks until the tasks that were handed to the background thread have finished.
    pub(crate) fn flush(&self) {
        let tasks = mem::take(&mut self.state.lock().tasks);
        run_all(tasks);
        self.changed.wait_while(&mut self.state.lock(), |state| state.is_busy);
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while_for(&mut state, |state| state.tasks.is_empty(), IDLE_TIME);
            let tasks = mem::take(&mut state.tasks);
            if tasks.is_empty() {
                state.has_thread = false;
                return;
            }
            state.is_busy = true;
            MutexGuard::unlocked(&mut state, || run_all(tasks));
            state.is_busy = false;
            self.changed.notify_all();
        }
    }
}
