//! Runs an AWS Lambda handler the way an SQS event source mapping does.

use super::protocol::{Address, Digest, QueueArn};
use super::server::actions::receive::system_attributes;
use crate::config::limits::out_of_range;
use crate::config::{Kind, invalid_config};
use crate::error::{Error, Quantity, Result};
use crate::message::Attribute;
use crate::util::runtime::Executor;
use crate::util::text::{excerpt, sqs_text};
use crate::worker::{
    Failure, HandlerResult, Job, Outcome, Report, Worker, WorkerBuilder, WorkerConfig,
};
use aws_lambda_events::encodings::Base64Data;
use aws_lambda_events::sqs::{SqsEvent, SqsMessage, SqsMessageAttribute};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

/// The maximum size of an event, in bytes of JSON.
const MAX_EVENT_SIZE: usize = 6 << 20;
const LONGEST_WINDOW: Duration = Duration::from_secs(300);

/// Builds a [`Worker`] that invokes a Lambda handler. Requires the `lambda` feature.
///
/// The handler takes an `SqsEvent` and returns an `SqsBatchResponse`, `()` or any other value that
/// serializes to JSON. As in Lambda, a failed message stays hidden until its visibility timeout
/// expires, no heartbeat extends the timeout, and the handler is responsible for keeping a FIFO
/// group in order.
///
/// ```
/// use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
/// use inqueue::{ManualClock, Queue, Worker};
///
/// async fn handler(event: SqsEvent) -> Result<SqsBatchResponse, std::io::Error> {
///     let mut response = SqsBatchResponse::default();
///     for record in event.records {
///         if record.body.as_deref() == Some("poison") {
///             response.add_failure(record.message_id.unwrap());
///         }
///     }
///     Ok(response)
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> inqueue::Result<()> {
/// let clock = ManualClock::new();
/// let failed = Queue::builder("failed").clock(&clock).build()?;
/// let jobs = Queue::builder("jobs").clock(&clock).dead_letter_queue(&failed, 3).build()?;
/// jobs.send_batch(["fine", "poison"])?;
///
/// Worker::builder(&jobs).lambda().run_until_idle_async(handler).await?;
/// assert_eq!(failed.peek(10)[0].text()?, "poison");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is given a handler"]
pub struct LambdaWorkerBuilder {
    config: WorkerConfig,
    reports_failures: bool,
    source_arn: Option<String>,
}

/// The event source mapping: the settings needed to build an event and interpret the response.
struct Mapping {
    address: Address,
    arn: String,
    reports_failures: bool,
}

/// One outcome per job, in order.
struct Outcomes(Vec<Outcome>);

impl WorkerBuilder {
    /// Switches to a handler that takes Lambda events. Call this after the other setters. It
    /// disables the backoff and the heartbeat.
    pub fn lambda(self) -> LambdaWorkerBuilder {
        let mut config = self.0;
        (config.policy.backoff, config.policy.heartbeat, config.policy.keeps_order) =
            (None, false, false);
        (config.batching.size, config.batching.split) = (10, event_batch_len);
        LambdaWorkerBuilder { config, reports_failures: true, source_arn: None }
    }
}

impl LambdaWorkerBuilder {
    /// Sets the maximum number of records in an event. The default is 10. A standard queue with a
    /// [window](Self::window) allows up to 10,000. An event is also limited to 6 MiB.
    pub fn batch_size(mut self, size: usize) -> Self {
        self.config.batching.size = size;
        self
    }

    /// Sets how long to wait for a batch to fill. The maximum is 5 minutes, and it must be zero on
    /// a FIFO queue.
    pub fn window(mut self, window: Duration) -> Self {
        self.config.batching.window = window;
        self
    }

    /// Sets whether the messages listed in the response's `batchItemFailures` stay in the queue.
    /// The default is `true`.
    ///
    /// In Lambda the default is `false`, which deletes those messages. Pass the value that your
    /// event source mapping uses.
    pub fn report_batch_item_failures(mut self, report: bool) -> Self {
        self.reports_failures = report;
        self
    }

    /// Sets the `eventSourceARN`, from which `awsRegion` is also taken. By default a local queue
    /// has the account and region of its broker's [`Sqs`](super::Sqs). Any other queue is in
    /// account 123456789012 and region us-east-1.
    pub fn source_arn(mut self, arn: impl AsRef<str>) -> Self {
        self.source_arn = Some(arn.as_ref().trim().into());
        self
    }

    /// Like [`WorkerBuilder::spawn_async`].
    pub fn spawn_async<F, R: Serialize, E: Display>(
        self,
        handler: impl Fn(SqsEvent) -> F + Send + Sync + 'static,
    ) -> Result<Worker>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        let (mapping, handler) = (self.mapping()?, Arc::new(handler));
        let invoke = move |jobs: &mut [Job]| {
            let invocation = mapping.event(jobs).map(&*handler);
            mapping.finish(jobs, invocation)
        };
        Worker::start(self.config, Executor::tokio()?, invoke)
    }

    /// Like [`WorkerBuilder::run_until_idle_async`].
    pub async fn run_until_idle_async<F, R: Serialize, E: Display>(
        self,
        mut handler: impl FnMut(SqsEvent) -> F,
    ) -> Result<Report>
    where
        F: Future<Output = Result<R, E>>,
    {
        let mapping = self.mapping()?;
        let invoke = |jobs: &mut [Job]| mapping.finish(jobs, mapping.event(jobs).map(&mut handler));
        self.config.run_until_idle(invoke).await
    }

    fn mapping(&self) -> Result<Arc<Mapping>> {
        let (name, batching) = (self.config.source.name(), self.config.batching);
        if self.config.source.0.len() > 1 {
            let problem = "an event source mapping has one queue; start a worker for each";
            return Err(invalid_config(name, problem));
        }
        if batching.window > LONGEST_WINDOW {
            let allowed = format_args!("at most {LONGEST_WINDOW:?}, as in Lambda");
            return Err(out_of_range(Quantity::BatchWindow, batching.window, allowed));
        }
        if Kind::of_name(name) == Kind::Fifo && !batching.window.is_zero() {
            let allowed = "zero on a FIFO queue, as in Lambda";
            return Err(out_of_range(Quantity::BatchWindow, batching.window, allowed));
        }
        if batching.size > 10 && batching.window.is_zero() {
            let allowed = "at most 10 without a window, as in Lambda";
            return Err(out_of_range(Quantity::BatchLength, batching.size, allowed));
        }
        let arn = self.source_arn.clone().unwrap_or_else(|| self.default_address().arn(name));
        let address = QueueArn::parse(&arn).map(QueueArn::address).ok_or_else(|| {
            let form = "arn:aws:sqs:<region>:<account>:<name>";
            invalid_config(name, format!("the source ARN {:?} is not {form}", excerpt(&arn)))
        })?;
        Ok(Arc::new(Mapping { address, arn, reports_failures: self.reports_failures }))
    }

    /// Returns the address of the latest `Sqs` on the queue's broker, if there is one.
    fn default_address(&self) -> Address {
        let queue = self.config.source.0.first().and_then(|queue| queue.local_queue());
        let registry = queue.and_then(|queue| queue.engine.registry.as_ref()?.upgrade());
        registry.map(|it| it.extensions.get::<Mutex<Address>>().lock().clone()).unwrap_or_default()
    }
}

/// Returns how many leading jobs fit in one event. A message that cannot be put in any event gets a
/// batch of its own, so that it does not fail the others.
fn event_batch_len(jobs: &[Job], _max_receives: Option<u32>) -> usize {
    let (address, mut remaining) = (Address::default(), MAX_EVENT_SIZE);
    let fits = |job: &&Job| {
        let json = record(job, &address, "").and_then(|record| serde_json::to_vec(&record).ok());
        // The ARN and the punctuation around the record take less than 256 bytes.
        let left = json.and_then(|json| remaining.checked_sub(json.len() + 256));
        left.inspect(|&left| remaining = left).is_some()
    };
    jobs.iter().take_while(fits).count().max(1)
}

/// Builds the event record for a job. Returns `None` if the body is not valid SQS text.
fn record(job: &Job, address: &Address, arn: &str) -> Option<SqsMessage> {
    let mut record = SqsMessage::default();
    record.body = Some(sqs_text(job.body())?.into());
    record.message_id = Some(job.id().to_string());
    record.receipt_handle = Some(job.receipt.to_string());
    record.md5_of_body = Some(Digest::of_body(job.body()).to_string());
    record.md5_of_message_attributes =
        Digest::of_attributes(job.attributes()).map(|digest| digest.to_string());
    let system = system_attributes(address, &job.delivery(), |_| true).0.into_iter();
    record.attributes = system.map(|(name, value)| (name.into(), value)).collect();
    record.message_attributes = job.attributes().map(|(n, v)| (n.into(), attribute(v))).collect();
    record.event_source = Some("aws:sqs".into());
    record.event_source_arn = Some(arn.into());
    record.aws_region = Some(address.region.clone());
    Some(record)
}

fn attribute(value: &Attribute) -> SqsMessageAttribute {
    let mut attribute = SqsMessageAttribute::default();
    attribute.data_type = Some(value.data_type().into());
    match value.as_str() {
        Some(text) => attribute.string_value = Some(text.into()),
        None => attribute.binary_value.insert(Base64Data::default()).extend(value.as_bytes()),
    }
    attribute
}

impl Mapping {
    fn event(&self, jobs: &[Job]) -> Option<SqsEvent> {
        let mut event = SqsEvent::default();
        let records = jobs.iter().map(|job| record(job, &self.address, &self.arn));
        event.records = records.collect::<Option<_>>()?;
        Some(event)
    }

    /// Awaits the handler's response and converts it to one outcome per job.
    fn finish<F: Future<Output = Result<R, E>>, R: Serialize, E: Display>(
        &self,
        jobs: &[Job],
        invocation: Option<F>,
    ) -> impl Future<Output = Result<Outcomes, Failure>> + use<F, R, E> {
        let ids: Vec<_> = jobs.iter().map(|job| job.id().to_string()).collect();
        let reports_failures = self.reports_failures;
        async move {
            let reply = serde_json::to_value(invocation.ok_or(Error::BodyNotSqsText)?.await?)?;
            let failed = if reports_failures { failed_ids(&reply, &ids)? } else { HashSet::new() };
            let outcome = |id: &String| match failed.contains(&**id) {
                true => Outcome::Failed(Failure::new(
                    "the response listed the message in batchItemFailures",
                )),
                false => Outcome::Done,
            };
            Ok(Outcomes(ids.iter().map(outcome).collect()))
        }
    }
}

/// Returns the message ids in `batchItemFailures`. As in Lambda, a malformed response fails the
/// whole batch.
fn failed_ids<'r>(reply: &'r Value, ids: &[String]) -> Result<HashSet<&'r str>, Failure> {
    let items = match (reply, &reply["batchItemFailures"]) {
        (Value::Null | Value::Object(_), Value::Null) => &[][..],
        (_, Value::Array(items)) => items,
        _ => return Err("the response is not an object with a list of batchItemFailures".into()),
    };
    let ids: HashSet<_> = ids.iter().map(String::as_str).collect();
    let listed = |item: &'r Value| {
        item["itemIdentifier"].as_str().filter(|id| ids.contains(id)).ok_or_else(|| {
            let item = excerpt(&item.to_string());
            Failure::new(format_args!(
                "{item} has no itemIdentifier that matches a message in the event"
            ))
        })
    };
    items.iter().map(listed).collect()
}

impl HandlerResult for Result<Outcomes, Failure> {
    fn push_outcomes(self, count: usize, outcomes: &mut Vec<Outcome>) {
        match self {
            Ok(Outcomes(each)) => outcomes.extend(each),
            Err(failure) => Outcome::Failed(failure).push_outcomes(count, outcomes),
        }
    }
}
