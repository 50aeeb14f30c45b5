//! The names that a broker's queues find one another by.

use crate::clock::Clock;
use crate::faults::Faults;
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct Registry<Q> {
    pub(crate) clock: Clock,
    /// Taken before any queue's locks, never after.
    pub(crate) names: Mutex<Names<Q>>,
    #[cfg(feature = "sqs")]
    pub(crate) attachment: super::attachment::Attachment,
    #[cfg(feature = "durable")]
    pub(crate) vault: Option<Arc<super::vault::Vault>>,
}

pub(crate) struct Names<Q> {
    pub(crate) queues: BTreeMap<Arc<str>, Arc<Q>>,
    pub(crate) closed: bool,
    /// For queues that are declared without faults of their own.
    pub(crate) faults: Faults,
}

impl<Q> Registry<Q> {
    pub(crate) fn new(clock: Clock, faults: Faults) -> Self {
        Self {
            #[cfg(feature = "sqs")]
            attachment: Default::default(),
            clock,
            names: Mutex::new(Names { queues: BTreeMap::new(), closed: false, faults }),
            #[cfg(feature = "durable")]
            vault: None,
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Q>> {
        self.names.lock().queues.get(name).cloned()
    }
}
