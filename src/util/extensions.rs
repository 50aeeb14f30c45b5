//! Storage for state that belongs to a higher layer.

use std::any::Any;
use std::sync::OnceLock;

/// Holds one lazily created value of each type, so that a higher layer can tie its own state to the
/// lifetime of a queue, broker or store. Values are never removed, so reading takes no lock.
#[derive(Default)]
pub(crate) struct Extensions(OnceLock<(Box<dyn Any + Send + Sync>, Box<Extensions>)>);

impl Extensions {
    /// Returns the value of type `T`, inserting its default on first use.
    #[allow(dead_code, reason = "only optional features store extensions")]
    pub(crate) fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let (value, rest) = self.0.get_or_init(|| (Box::<T>::default(), Box::default()));
        value.downcast_ref().unwrap_or_else(|| rest.get())
    }
}
