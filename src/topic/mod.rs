//! Fan-out: one message to every subscribed queue, as SNS delivers to SQS.

mod envelope;
mod handle;
mod publication;
mod recent;
mod subscription;

pub use handle::{Topic, TopicBuilder};
pub use publication::Published;
pub use subscription::Subscription;
