//! Messages and their parts.

mod attribute;
mod buffer;
mod decimal;
mod delivery;
mod id;
mod outgoing;
mod receipt;
mod stored;

pub(crate) use attribute::Claim;
pub use attribute::{Attribute, AttributeFault};
pub use delivery::{Delivery, MessageState, Peeked};
pub(crate) use delivery::{View, message_readers, shorten_reason};
pub(crate) use id::{Home, Number, QueueKey, scramble};
pub use id::{MessageId, ParseMessageIdError};
pub(crate) use outgoing::SentId;
pub use outgoing::{Message, Sent};
pub use receipt::ReceiptHandle;
pub(crate) use stored::{Entry, Extras, Origin};
