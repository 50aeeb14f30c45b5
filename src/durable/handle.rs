//! A weak hold on a durable broker's journal, for things that its messages own.

use super::storage::Vault;
use crate::queue::AnyQueue;
use std::any::Any;
use std::sync::{Arc, Weak};

#[derive(Clone)]
pub(crate) struct Tether(Weak<Vault>);

impl AnyQueue {
    /// `None` for a queue in memory.
    pub(crate) fn tether(&self) -> Option<Tether> {
        self.engine.ledger.get().map(|ledger| Tether::to(&ledger.vault))
    }
}

impl Tether {
    pub(crate) fn to(vault: &Arc<Vault>) -> Self {
        Self(Arc::downgrade(vault))
    }

    /// Waits until every message that has left is gone from the disk too. Returns `false` if the
    /// journal has closed or failed, since the next opening may then bring any of them back.
    pub(crate) fn sync(&self) -> bool {
        self.0.upgrade().is_some_and(|vault| vault.journal().sync().is_ok())
    }

    /// Uses the value that a higher floor keeps for as long as the store is open.
    pub(crate) fn with_attachment<T: Any + Default + Send + Sync, R>(
        &self,
        action: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        self.0.upgrade().map(|vault| action(vault.attachment.get()))
    }
}

impl PartialEq for Tether {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}
