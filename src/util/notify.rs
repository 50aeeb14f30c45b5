//! A condition variable for futures.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

/// Whoever changes what a condition reads must ring afterwards.
#[derive(Default)]
pub(crate) struct Notify(Mutex<Listeners>);

#[derive(Default)]
struct Listeners {
    wakers: BTreeMap<u64, Waker>,
    last_id: u64,
}

/// Takes its waker back when the wait ends or is dropped.
struct Listener<'b> {
    notify: &'b Notify,
    id: Option<u64>,
}

impl Notify {
    pub(crate) fn notify_all(&self) {
        let wakers = mem::take(&mut self.0.lock().wakers);
        wakers.into_values().for_each(Waker::wake);
    }

    /// Waits until `condition` holds.
    pub(crate) async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(())).await;
    }

    /// Waits until `attempt` has a result.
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
        listeners.last_id += 1;
        let id = *self.id.get_or_insert(listeners.last_id);
        let _replaced = listeners.wakers.insert(id, waker);
        drop(listeners);
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let _waker = self.id.and_then(|id| self.notify.0.lock().wakers.remove(&id));
    }
}
