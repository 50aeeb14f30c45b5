//! A shard's inbox behind its lock, with a summary that a receive can read without locking.

use crate::message::SeqNo;
use crate::shard::{Inbox, InboxAccess};
use crate::util::sync::{AtomicBool, Mutex, MutexGuard, Ordering::Relaxed};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;

/// The summary is written just before each unlock, so it reflects every send that has returned.
/// The fields are in this order so that it shares a cache line with the lock.
#[repr(C)]
pub(crate) struct SharedInbox {
    last_seq_no: AtomicU64,
    is_empty: AtomicBool,
    inbox: Mutex<Inbox>,
}

pub(crate) struct InboxGuard<'a> {
    shared: &'a SharedInbox,
    inbox: MutexGuard<'a, Inbox>,
    was_empty: bool,
}

impl SharedInbox {
    pub(super) fn new(inbox: Inbox) -> Self {
        Self {
            last_seq_no: AtomicU64::new(inbox.last_seq_no().0),
            is_empty: AtomicBool::new(inbox.is_empty()),
            inbox: Mutex::new(inbox),
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> InboxGuard<'_> {
        let inbox = self.inbox.lock();
        InboxGuard { shared: self, was_empty: inbox.is_empty(), inbox }
    }
}

impl InboxAccess for SharedInbox {
    #[inline(always)]
    fn lock_unless_empty(&self) -> Option<impl DerefMut<Target = Inbox>> {
        if self.is_empty.load(Relaxed) { None } else { Some(self.lock()) }
    }

    #[inline(always)]
    fn last_seq_no(&self) -> SeqNo {
        SeqNo(self.last_seq_no.load(Relaxed))
    }
}

impl Drop for InboxGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.shared.last_seq_no.store(self.inbox.last_seq_no().0, Relaxed);
        if self.inbox.is_empty() != self.was_empty {
            self.shared.is_empty.store(!self.was_empty, Relaxed);
        }
    }
}

impl Deref for InboxGuard<'_> {
    type Target = Inbox;

    #[inline(always)]
    fn deref(&self) -> &Inbox {
        &self.inbox
    }
}

impl DerefMut for InboxGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Inbox {
        &mut self.inbox
    }
}
