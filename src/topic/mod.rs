//! Fan-out: one message to every subscribed queue, as SNS delivers to SQS.

mod envelope;
mod handle;
mod publish;
mod subscription;

pub use handle::{Topic, TopicBuilder};
pub use publish::Published;
pub use subscription::Subscription;
