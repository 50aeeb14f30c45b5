//! Access to a store for the layers above the queues.

use super::format::Record;
use super::store::{Shared, Store};
use super::tables::Table;
use crate::engine::Persistence;
use crate::message::StorageId;
use crate::shard::ShardState;
use std::any::Any;
use std::sync::{Arc, Weak};

/// A weak reference to an open store. It does not keep the store from closing.
#[derive(Clone)]
pub(crate) struct StorageHandle(Weak<Shared>);

impl Store {
    pub(super) fn of(store: &dyn Persistence) -> Option<&Self> {
        (store as &dyn Any).downcast_ref()
    }
}

impl StorageHandle {
    /// A handle to the store of a queue or a broker.
    pub(crate) fn of(store: &dyn Persistence) -> Option<Self> {
        Store::of(store).map(|store| Self(Arc::downgrade(&store.shared)))
    }

    /// The same as [`Persistence::id`]. No other store has it for as long as any handle exists.
    pub(crate) fn id(&self) -> StorageId {
        StorageId(self.0.as_ptr().addr())
    }

    /// Returns `false` once the store has closed or failed, and if it is read-only.
    pub(crate) fn is_open(&self) -> bool {
        self.0.upgrade().is_some_and(|shared| shared.log.check_running().is_ok())
    }

    /// Blocks until every change so far is on the disk. Returns `false` if the store has closed or
    /// failed, since the next opening may then undo any of them.
    pub(crate) fn sync(&self) -> bool {
        self.0.upgrade().is_some_and(|shared| shared.log.sync().is_ok())
    }

    /// Sets an entry of a table. It does no I/O: the change is written with the next commit, and
    /// reaches the disk within 50 ms or at the next [`sync`](Self::sync).
    pub(crate) fn put(&self, table: Table, key: &[u8], value: &[u8]) {
        self.set(table, key, Some(value));
    }

    /// Sets an entry, and appends it together with the pending records of the locked `states`. A
    /// crash keeps both or neither. `store` must be the one that this handle refers to.
    pub(crate) fn put_with<'s>(
        &self,
        store: &dyn Persistence,
        states: impl Iterator<Item = &'s mut ShardState>,
        table: Table,
        key: &[u8],
        value: &[u8],
    ) {
        let Some(shared) = self.0.upgrade() else { return };
        let mut states: Vec<_> = states.collect();
        let mut all_pending = states.iter_mut().rev().filter_map(|state| state.pending_records());
        let Some(last) = all_pending.find(|it| !it.is_deleted && !it.bytes.is_empty()) else {
            return self.put(table, key, value);
        };
        Record::Entry { table: table as u8, key, value: Some(value) }.add_to(&mut last.bytes);
        // The lock keeps a checkpoint from writing the entry before the records.
        let mut tables = shared.tables.lock();
        tables.set(table as u8, key, Some(value));
        store.append(&mut states.into_iter());
    }

    /// Removes an entry of a table, with the same guarantees as [`put`](Self::put).
    pub(crate) fn remove(&self, table: Table, key: &[u8]) {
        self.set(table, key, None);
    }

    fn set(&self, table: Table, key: &[u8], value: Option<&[u8]>) {
        let Some(shared) = self.0.upgrade() else { return };
        let (table, mut records) = (table as u8, Vec::new());
        Record::Entry { table, key, value }.add_to(&mut records);
        let mut tables = shared.tables.lock();
        tables.set(table, key, value);
        shared.log.append(&records, &[]);
    }

    /// The keys and values of a table, sorted by key.
    pub(crate) fn entries(&self, table: Table) -> Vec<(Vec<u8>, Vec<u8>)> {
        let Some(shared) = self.0.upgrade() else { return Vec::new() };
        let tables = shared.tables.lock();
        tables.entries(table as u8).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Runs `action` on the value of type `T` that a higher layer keeps with the store, creating it
    /// on first use. Returns `None` if the store has been dropped.
    pub(crate) fn with_extension<T: Any + Default + Send + Sync, R>(
        &self,
        action: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        self.0.upgrade().map(|shared| action(shared.extensions.get()))
    }
}
