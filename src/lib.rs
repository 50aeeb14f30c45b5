//! Amazon SQS's queues inside your own process: no server, no network, and little more than the
//! cost of a channel.
//!
//! ```
//! use inqueue::Queue;
//! use std::time::Duration;
//!
//! let failed = Queue::new("jobs-failed")?;
//! let jobs = Queue::builder("jobs").dead_letter_queue(&failed, 3).build()?;
//!
//! jobs.send("resize cat.png")?;
//!
//! if let Some(job) = jobs.receive_wait(Duration::from_secs(20))? {
//!     println!("{} (delivery {})", job.text()?, job.receive_count());
//!     jobs.delete(&job)?;
//! }
//! # inqueue::Result::<()>::Ok(())
//! ```
//!
//! A receive does not remove a message. It hides it for a *visibility timeout*, and the
//! receiver deletes it once the work is done. If the receiver fails instead, the message comes
//! back, and after too many tries it moves to a *dead-letter queue*.
//!
//! | To | Use |
//! |---|---|
//! | send work to a pool of consumers | [`Queue`], [`Message`] |
//! | keep related messages in order, and drop repeated sends | [`FifoQueue`] |
//! | receive, delete, look into or manage a queue of either kind | [`AnyQueue`] |
//! | set timeouts, delays, a capacity or a dead-letter queue | [`QueueBuilder`] |
//! | run a handler on each message, with retries and heartbeats | [`Worker`] |
//! | finish one job and send the next, exactly once | [`Transaction`] |
//! | hear of a backlog, an old message or a dead letter | [`Alarm`] |
//! | send one message to several queues | [`Topic`] |
//! | send bodies too large for a queue | [`Payloads`] |
//! | find queues by name | [`Broker`] |
//! | keep queues on disk, across crashes | `Broker::open`, with the feature `durable` |
//! | test timeouts without waiting for them | [`ManualClock`] |
//! | test code that uses the AWS SDK | `sqs::Sqs`, with the feature `aws-sdk` |
//! | test a consumer against SQS's duplicates and reordering | [`Faults`] |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod broker;
mod clock;
mod config;
#[cfg(feature = "durable")]
mod durable;
mod engine;
mod error;
mod faults;
mod message;
mod monitor;
mod payload;
mod queue;
mod shard;
#[cfg(feature = "sqs")]
pub mod sqs;
mod topic;
mod transaction;
mod util;
mod worker;

pub use broker::{Broker, BrokerBuilder};
#[doc(no_inline)]
pub use bytes::Bytes;
pub use clock::{Clock, ManualClock};
pub use config::{Config, Dedup, DedupScope, Limits, ReceiveOptions};
#[doc(no_inline)]
pub use crossbeam_channel::Receiver;
#[cfg(all(feature = "durable", feature = "_simulation"))]
#[doc(hidden)]
pub use durable::simulation;
#[cfg(feature = "encryption")]
pub use durable::{EncryptionKey, KeyError, KeyProvider};
#[cfg(feature = "durable")]
pub use durable::{Loss, Salvage};
pub use engine::{Event, Events, Missed};
#[cfg(feature = "durable")]
pub use error::StoreError;
pub use error::{BatchFailure, Error, Miss, NameKind, PayloadFault, Quantity, Result, Undelivered};
pub use faults::{Faults, QueueCall};
pub use message::{
    Attribute, AttributeFault, Delivery, Message, MessageId, MessageState, ParseMessageIdError,
    Peeked, ReceiptHandle, Sent,
};
#[cfg(feature = "metrics")]
pub use monitor::MetricsPublisher;
pub use monitor::{Alarm, AlarmChange, AlarmState, Watch};
#[cfg(feature = "object-store")]
pub use payload::BucketStore;
pub use payload::{DirectoryStore, MemoryStore, PayloadKey, PayloadQueue, PayloadStore, Payloads};
#[cfg(feature = "tokio")]
pub use queue::Deliveries;
pub use queue::{AnyQueue, FifoQueue, FifoQueueBuilder, Iter, Queue, QueueBuilder, Scan};
pub use shard::{Counts, Stats};
pub use topic::{Published, Subscription, Topic, TopicBuilder};
pub use transaction::{LocalQueue, Transaction};
pub use worker::{
    Backoff, BatchResult, BatchWorkerBuilder, Failure, Interruption, Job, Report, Source,
    StopHandle, Worker, WorkerBuilder,
};

/// Runs the examples in the README and the manual as doctests.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "aws-sdk")]
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/semantics.md")]
    struct Semantics;
    #[doc = include_str!("../docs/architecture.md")]
    struct Architecture;
    #[cfg(feature = "encryption")]
    #[doc = include_str!("../docs/durability.md")]
    struct Durability;
    #[cfg(all(feature = "aws-sdk", feature = "server"))]
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[cfg(feature = "aws-sdk")]
    #[doc = include_str!("../docs/workers.md")]
    struct Workers;
    #[cfg(feature = "durable")]
    #[doc = include_str!("../docs/job-queue.md")]
    struct JobQueue;
    #[cfg(feature = "_test-deps")]
    #[doc = include_str!("../docs/topics.md")]
    struct Topics;
    #[doc = include_str!("../docs/payloads.md")]
    struct Payloads;
    #[cfg(feature = "aws-sdk")]
    #[doc = include_str!("../docs/policies.md")]
    struct Policies;
}
