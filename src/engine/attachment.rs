//! A place in a queue or a broker for a value whose type only a higher floor knows.

use std::any::Any;
use std::sync::OnceLock;

#[derive(Default)]
pub(crate) struct Attachment(OnceLock<Box<dyn Any + Send + Sync>>);

impl Attachment {
    /// The value, which starts as its type's default.
    pub(crate) fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let value = self.0.get_or_init(|| Box::<T>::default());
        value.downcast_ref().expect("an attachment is only ever asked for as one type")
    }
}
