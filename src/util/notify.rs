//! A condition variable for futures.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

/// Wakes tasks that are waiting for a condition. Code that changes the state which a condition
/// reads must call `notify_all` afterwards.
#[derive(Default)]
pub(crate) struct Notify(Mutex<WakerList>);

/// Registered wakers by id. Methods return the wakers that they remove, so that the caller can wake
/// or drop them after releasing the lock that guards the list.
#[derive(Default)]
pub(crate) struct WakerList {
    wakers: BTreeMap<u64, Waker>,
    last_id: u64,
}

impl WakerList {
    pub(crate) fn len(&self) -> usize {
        self.wakers.len()
    }

    pub(crate) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn insert(&mut self, id: u64, waker: Waker) -> Option<Waker> {
        self.wakers.insert(id, waker)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<Waker> {
        self.wakers.remove(&id)
    }

    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Waker> + use<> {
        mem::take(&mut self.wakers).into_values()
    }
}

/// Deregisters its waker when the wait ends or is cancelled.
struct Listener<'b> {
    notify: &'b Notify,
    id: Option<u64>,
}

impl Notify {
    pub(crate) fn notify_all(&self) {
        let wakers = self.0.lock().take_all();
        wakers.for_each(Waker::wake);
    }

    /// Waits until `condition` holds.
    pub(crate) async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(())).await;
    }

    /// Waits until `attempt` returns `Some`.
    pub(crate) async fn wait_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut listener = Listener { notify: self, id: None };
        poll_fn(|cx| {
            listener.listen(cx.waker());
            attempt().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Listener<'_> {
    fn listen(&mut self, waker: &Waker) {
        let waker = waker.clone();
        let mut listeners = self.notify.0.lock();
        let id = *self.id.get_or_insert_with(|| listeners.next_id());
        let _replaced = listeners.insert(id, waker);
        drop(listeners);
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let _waker = self.id.and_then(|id| self.notify.0.lock().remove(id));
    }
}
