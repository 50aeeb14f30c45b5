//! Messages and their parts.

mod attribute;
mod buffer;
mod decimal;
mod delivery;
mod id;
mod outgoing;
mod packed;
mod payload_ref;
mod receipt;
mod stored;

pub use attribute::{Attribute, AttributeFault};
pub use delivery::{Delivery, MessageState, Peeked};
pub(crate) use delivery::{MessageView, message_readers, shorten_reason};
pub use id::{MessageId, ParseMessageIdError};
pub(crate) use id::{QueueId, QueueKey, SeqNo, mix64};
pub(crate) use outgoing::{Delay, SentId};
pub use outgoing::{Message, Sent};
pub(crate) use payload_ref::{PAYLOAD_MARKER, PayloadRef, PointerRegistration, StorageId};
pub use receipt::ReceiptHandle;
pub(crate) use stored::{DeadLetterSource, Metadata, SourceQueue, StoredMessage};
