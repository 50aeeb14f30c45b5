//! A condition variable for futures.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

/// Whoever changes what a condition reads must ring afterwards.
#[derive(Default)]
pub(crate) struct Bell(Mutex<Listeners>);

#[derive(Default)]
struct Listeners {
    wakers: BTreeMap<u64, Waker>,
    issued: u64,
}

/// Takes its waker back when the wait ends or is dropped.
struct Listener<'b> {
    bell: &'b Bell,
    number: Option<u64>,
}

impl Bell {
    pub(crate) fn ring(&self) {
        let wakers = mem::take(&mut self.0.lock().wakers);
        wakers.into_values().for_each(Waker::wake);
    }

    /// Waits until `condition` holds.
    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        self.until_some(|| condition().then_some(())).await;
    }

    /// Waits until `attempt` has a result.
    pub(crate) async fn until_some<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut listener = Listener { bell: self, number: None };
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
        let mut listeners = self.bell.0.lock();
        listeners.issued += 1;
        let number = *self.number.get_or_insert(listeners.issued);
        let _replaced = listeners.wakers.insert(number, waker);
        drop(listeners);
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let _waker = self.number.and_then(|number| self.bell.0.lock().wakers.remove(&number));
    }
}
