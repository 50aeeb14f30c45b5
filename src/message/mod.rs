//! Messages and their parts.

mod attribute;
mod capacity;
mod decimal;
mod entry;
mod extras;
mod id;
mod outgoing;

pub(crate) use attribute::Claim;
pub use attribute::{Attribute, AttributeFault};
pub(crate) use entry::Entry;
pub(crate) use extras::{Extras, Origin};
pub use id::{MessageId, ParseMessageIdError};
pub(crate) use id::{Number, QueueKey, scramble};
pub use outgoing::Message;
