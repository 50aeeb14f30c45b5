//! Messages and their parts.

mod attribute;
mod buffer;
mod decimal;
mod delivery;
mod id;
mod outgoing;
mod receipt;
mod stored;

pub(crate) use attribute::PayloadRef;
pub use attribute::{Attribute, AttributeFault};
pub use delivery::{Delivery, MessageState, Peeked};
pub(crate) use delivery::{MessageView, message_readers, shorten_reason};
pub use id::{MessageId, ParseMessageIdError};
pub(crate) use id::{QueueId, QueueKey, SeqNo, mix64};
pub(crate) use outgoing::SentId;
pub use outgoing::{Message, Sent};
pub use receipt::ReceiptHandle;
pub(crate) use stored::{DeadLetterSource, Metadata, StoredMessage};
