//! The locks and atomics that the engine uses.
//!
//! They come from parking_lot and the standard library, except in unit tests built with
//! `--cfg loom`. Those use loom's, so that the loom models explore the interleavings of the real
//! code. The switch also requires `cfg(test)`, so a program that sets `--cfg loom` for its own
//! tests still gets the normal primitives here.

pub(crate) use primitives::*;
pub(crate) use std::sync::atomic::Ordering;

#[cfg(not(all(test, loom)))]
mod primitives {
    pub(crate) use parking_lot::{Mutex, MutexGuard};
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
    use std::time::{Duration, Instant};

    /// Whether a waiter retries briefly before it sleeps.
    pub(crate) const SPIN: bool = true;

    /// A mutex for data that is busy, and spans many cache lines.
    ///
    /// Handing such a lock to another core costs more than the work done under it. A thread that
    /// keeps finding it locked therefore stays away for a few microseconds, in which the holder
    /// makes many calls from a warm cache.
    pub(crate) struct BackoffMutex<T>(Mutex<T>);

    /// The spins before each early retry. They outlast a single call under the lock.
    const SPINS: [u32; 2] = [8, 32];
    /// The pause before each later retry, and how many of those precede sleeping.
    const PAUSE: Duration = Duration::from_micros(10);
    const PAUSES: usize = 2;

    impl<T> BackoffMutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(Mutex::new(value))
        }

        #[inline(always)]
        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.try_lock().unwrap_or_else(|| self.lock_contended())
        }

        #[cold]
        #[inline(never)]
        fn lock_contended(&self) -> MutexGuard<'_, T> {
            let after_spinning = |spins| {
                (0..spins).for_each(|_| std::hint::spin_loop());
                self.0.try_lock()
            };
            let after_pausing = |_| {
                let start = Instant::now();
                while start.elapsed() < PAUSE {
                    std::thread::yield_now();
                }
                self.0.try_lock()
            };
            (SPINS.into_iter().find_map(after_spinning))
                .or_else(|| (0..PAUSES).find_map(after_pausing))
                .unwrap_or_else(|| self.0.lock())
        }
    }

    #[derive(Default)]
    pub(crate) struct Condvar(parking_lot::Condvar);

    impl Condvar {
        /// Sleeps until notified or until `deadline`, and may wake for neither reason.
        pub(crate) fn wait<'a, T>(
            &self,
            mut guard: MutexGuard<'a, T>,
            deadline: Option<Instant>,
        ) -> MutexGuard<'a, T> {
            match deadline {
                Some(deadline) => _ = self.0.wait_until(&mut guard, deadline),
                None => self.0.wait(&mut guard),
            }
            guard
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}

#[cfg(all(test, loom))]
mod primitives {
    pub(crate) use loom::sync::MutexGuard;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
    use std::time::Instant;

    pub(crate) const SPIN: bool = false;

    pub(crate) type BackoffMutex<T> = Mutex<T>;

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    #[derive(Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl Condvar {
        /// Never times out, so that a lost wake-up shows as a deadlock.
        pub(crate) fn wait<'a, T>(
            &self,
            guard: MutexGuard<'a, T>,
            _deadline: Option<Instant>,
        ) -> MutexGuard<'a, T> {
            self.0.wait(guard).unwrap()
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
