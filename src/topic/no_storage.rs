//! Stands in for `storage` in a build without the feature `durable`.

use super::catalog::Catalog;
use super::dedup::DedupHistory;
use super::publish::Remembered;
use super::state::{Settings, Subscriber, TopicInner};
use crate::engine::{LockedQueues, Registry};
use std::sync::Arc;

pub(super) enum Storage {}

pub(super) fn restore(_: &Arc<Registry>) -> Catalog {
    Catalog::default()
}

impl Storage {
    pub(super) fn new(_: &Registry, _: u64) -> Option<Self> {
        None
    }

    pub(super) fn save_topic(&self, _: &TopicInner, _: &Settings) {}

    pub(super) fn remove_topic(&self) {}

    pub(super) fn remove_contents(&self, _: &[Subscriber], _: &DedupHistory) {}

    pub(super) fn save_subscriber(&self, _: &Subscriber) {}

    pub(super) fn remove_subscriber(&self, _: &Subscriber) {}

    pub(super) fn save_publish(
        &self,
        _: &TopicInner,
        _: &mut DedupHistory,
        _: &Remembered<'_>,
        _: Option<&mut LockedQueues<'_>>,
    ) {
    }
}
