//! The public face of the protocol.

use super::authorize::AccessRequest;
use super::dispatch;
use super::faults::{FaultScript, Refusal, ScriptedFault};
use super::metadata::AccountState;
use super::usage::Usage;
use crate::broker::Broker;
use crate::clock::Clock;
use crate::error::{Error, NameKind, Result};
use crate::faults::Faults;
use crate::limits::check_name;
use crate::message::{MessageId, Number, QueueKey};
use crate::queue::AnyQueue;
use crate::sqs::iam::{Decision, Principal};
use crate::sqs::protocol::action::{Action, BatchAction};
use crate::sqs::protocol::address::{Address, QueueArn};
use crate::sqs::protocol::wire;
use crate::sqs::protocol::wire::RequestHead;
use crate::topic::{Topic, TopicBuilder};
use bytes::Bytes;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{fmt, mem};

/// An isolated Amazon SQS: one account in one region. Clones share it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sqs = inqueue::sqs::Sqs::new();
/// let jobs = sqs.broker().queue("jobs").build()?;
///
/// let request = http::Request::post("/")
///     .header("Content-Type", "application/x-amz-json-1.0")
///     .header("X-Amz-Target", "AmazonSQS.SendMessage")
///     .body(r#"{"QueueUrl": "jobs", "MessageBody": "resize cat.png"}"#)?;
/// assert_eq!(sqs.handle(request).await.status(), 200);
///
/// assert_eq!(jobs.peek(1)[0].text()?, "resize cat.png");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Sqs {
    pub(crate) service: Arc<Service>,
}

impl Sqs {
    /// The longest request body that [`handle`](Self::handle) reads, in bytes. A server need
    /// not buffer more than one byte beyond it.
    pub const MAX_REQUEST_SIZE: usize = wire::MAX_REQUEST_SIZE;

    /// A service with no queues, on [`Clock::tokio`], so that paused time applies to it.
    pub fn new() -> Self {
        Self::builder().build_unchecked()
    }

    /// A service for the queues of `broker`, on that broker's clock.
    pub fn with_broker(broker: Broker) -> Self {
        Self::builder().broker(broker).build_unchecked()
    }

    /// Starts a service with settings of your own.
    pub fn builder() -> SqsBuilder {
        SqsBuilder::default()
    }

    /// The queues, for native calls. Both sides see the same queues, messages and receipts.
    pub fn broker(&self) -> &Broker {
        &self.service.broker
    }

    /// The URL that an in-process client gets for a queue of this name. It cannot be resolved,
    /// so a client that was not meant to be in process reaches nothing through it.
    pub fn queue_url(&self, name: impl AsRef<str>) -> String {
        let address = &self.service.address;
        address.url(&address.in_process_origin(), name.as_ref())
    }

    /// The ARN of a queue of this name.
    pub fn queue_arn(&self, name: impl AsRef<str>) -> String {
        self.service.address.arn(name.as_ref())
    }

    /// Answers one request of the AWS JSON 1.0 protocol. It checks no signature: the caller is
    /// the [`Principal`] among the request's extensions, or else the account's administrator.
    ///
    /// A long poll needs a tokio runtime with its timer enabled.
    ///
    /// # Cancel safety
    ///
    /// Only a receive waits. Dropping it takes no message, unless [`Faults`] say otherwise.
    pub async fn handle(&self, request: http::Request<impl AsRef<[u8]>>) -> http::Response<Bytes> {
        let (head, body) = request.into_parts();
        dispatch::respond(&self.service, &RequestHead::of(&head), body.as_ref()).await
    }

    /// The calls made so far.
    pub fn usage(&self) -> Usage {
        self.service.usage.lock().clone()
    }

    /// The calls made so far. Counting then starts again, so a test can leave out its set-up.
    pub fn take_usage(&self) -> Usage {
        mem::take(&mut self.service.usage.lock())
    }
}

/// # Faults
///
/// Each scripted fault happens once. An action's refusals and lost replies happen in the order
/// given, and a failed entry waits for a batch that is not refused. The SDK makes up to three
/// attempts at a call, so it takes three to get a retryable error past it.
impl Sqs {
    /// Has every queue, present and future, misbehave as [`Broker::set_faults`] describes.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        self.broker().set_faults(faults)
    }

    /// Refuses the next call of `action`, which then has no effect.
    pub fn fail_next(&self, action: Action, refusal: Refusal) {
        self.service.faults.add(action, ScriptedFault::Refuse(refusal));
    }

    /// Fails the entry at `index`, from 0, of the next such batch that has one. The entry has no
    /// effect and is listed under `Failed` as an `InternalError`, while the call succeeds.
    pub fn fail_next_entry(&self, action: BatchAction, index: usize) {
        self.service.faults.add(action.into(), ScriptedFault::FailEntry(index));
    }

    /// Performs the next call of `action`, but loses its reply. The SDK sees a broken connection
    /// and tries again, which is how a standard queue comes to hold a message twice.
    pub fn lose_next_reply(&self, action: Action) {
        self.service.faults.add(action, ScriptedFault::LoseReply);
    }
}

/// # Access policies
///
/// Each call is judged by its queue's `Policy` and its caller's identity policies, so that a
/// missing permission fails in a test. This simulates authorisation, and authenticates nobody.
///
/// The plain client is the account's administrator, whom only an explicit deny stops. For any
/// other caller, give a [`Principal`] to `client_as`. Native calls are never judged.
impl Sqs {
    /// How a call on the queue of this name would be judged now, without making it.
    ///
    /// ```
    /// use inqueue::sqs::{Action, Principal, Reason, Sqs};
    ///
    /// let sqs = Sqs::new();
    /// sqs.broker().queue("jobs").build()?;
    /// let stranger = Principal::role("111122223333", "consumer")?;
    /// assert_eq!(sqs.explain(&stranger, Action::ReceiveMessage, "jobs").reason, Reason::NoQueueAllow);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    pub fn explain(&self, caller: &Principal, action: Action, queue: impl AsRef<str>) -> Decision {
        let name = if action == Action::ListQueues { "" } else { queue.as_ref() };
        let (queue, tags) = (self.broker().get(name), Default::default());
        let access = AccessRequest { caller, action, name, queue: queue.as_ref(), tags };
        access.decision(&self.service, access.reason(&self.service))
    }

    /// The latest call that was denied, with the statement that decided it.
    pub fn last_denial(&self) -> Option<Decision> {
        self.service.last_denial.lock().clone()
    }

    /// Starts a topic of this account and region, which delivers as `sns.amazonaws.com` with its
    /// ARN as `aws:SourceArn`.
    ///
    /// A queue whose policy does not allow that misses the message with [`Error::AccessDenied`].
    /// SNS would not tell the publisher.
    pub fn topic(&self, name: impl AsRef<str>) -> TopicBuilder {
        let (name, service) = (name.as_ref(), self.service.clone());
        let Address { account, region } = &service.address;
        let arn = format!("arn:aws:sns:{region}:{account}:{name}");
        let sns = Principal::topic(&arn, account);
        let authorizer = move |queue: &AnyQueue| {
            let (action, name, tags) = (Action::SendMessage, queue.name(), Default::default());
            let access = AccessRequest { caller: &sns, action, name, queue: Some(queue), tags };
            let outcome = access.authorize(&service);
            outcome.map_err(|denial| Error::AccessDenied { denial: denial.to_string() })
        };
        Topic::builder(name).guarded(arn, Arc::new(authorizer))
    }
}

impl Default for Sqs {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Sqs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Service { address, broker, .. } = &*self.service;
        f.debug_struct("Sqs")
            .field("account", &address.account)
            .field("region", &address.region)
            .field("broker", broker)
            .finish_non_exhaustive()
    }
}

/// The settings of an [`Sqs`] that is yet to be built.
///
/// ```
/// use inqueue::sqs::Sqs;
///
/// let sqs = Sqs::builder().account("111122223333").region("eu-west-1").build()?;
/// assert_eq!(sqs.queue_arn("jobs"), "arn:aws:sqs:eu-west-1:111122223333:jobs");
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder makes no service until `build` is called"]
pub struct SqsBuilder {
    broker: Option<Broker>,
    address: Address,
    quotas: bool,
    faults: Option<Faults>,
}

impl Default for SqsBuilder {
    fn default() -> Self {
        let address = Address::default();
        Self { broker: None, address, quotas: true, faults: None }
    }
}

impl SqsBuilder {
    /// The queues to serve, and so the clock. By default, a new broker on [`Clock::tokio`].
    pub fn broker(mut self, broker: Broker) -> Self {
        self.broker = Some(broker);
        self
    }

    /// The account in URLs and ARNs: 12 digits, and `123456789012` by default.
    pub fn account(mut self, account: impl Into<String>) -> Self {
        self.address.account = account.into();
        self
    }

    /// The region in URLs and ARNs: `us-east-1` by default.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.address.region = region.into();
        self
    }

    /// Whether SQS's quotas apply, as they do by default: 60 seconds between purges, before a
    /// deleted queue's name is free and before a new deduplication scope takes effect, and at
    /// most 120,000 messages in flight.
    pub fn quotas(mut self, apply: bool) -> Self {
        self.quotas = apply;
        self
    }

    /// The faults of every queue, as [`Sqs::set_faults`] sets them.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Builds the service.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`](crate::Error::InvalidName) for a malformed account or region, and
    /// the errors of [`Sqs::set_faults`].
    pub fn build(mut self) -> Result<Sqs> {
        check_name(NameKind::Account, &self.address.account)?;
        check_name(NameKind::Region, &self.address.region)?;
        let faults = self.faults.take();
        let sqs = self.build_unchecked();
        faults.map_or(Ok(()), |faults| sqs.set_faults(faults))?;
        Ok(sqs)
    }

    fn build_unchecked(self) -> Sqs {
        let broker = self.broker.unwrap_or_else(|| Broker::for_sqs(Clock::tokio()));
        super::actions::move_tasks::resume(&broker);
        Sqs { service: Arc::new(Service::new(broker, self.address, self.quotas)) }
    }
}

/// The state that the clones of an [`Sqs`](crate::sqs::Sqs) share.
pub(crate) struct Service {
    pub(crate) broker: Broker,
    pub(crate) address: Address,
    /// Whether the 60-second rules and the in-flight quota apply.
    pub(crate) quotas: bool,
    pub(crate) faults: FaultScript,
    pub(crate) usage: Mutex<Usage>,
    /// Who calls, unless a client acts as somebody else.
    pub(crate) administrator: Principal,
    pub(crate) last_denial: Mutex<Option<Decision>>,
    key: QueueKey,
    requests: AtomicU64,
}

impl Service {
    pub(crate) fn new(broker: Broker, address: Address, quotas: bool) -> Self {
        let (faults, usage, last_denial, requests) = Default::default();
        let (administrator, key) = (Principal::administrator(&address.account), QueueKey::random());
        Self { broker, address, quotas, faults, usage, administrator, last_denial, key, requests }
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.broker.clock().now()
    }

    pub(crate) fn account(&self) -> &AccountState {
        AccountState::of(&self.broker)
    }

    /// A fresh UUID, made as cheaply as a message's.
    pub(crate) fn request_id(&self) -> MessageId {
        MessageId::derive(self.key, Number(self.requests.fetch_add(1, Ordering::Relaxed)))
    }

    /// The name in an ARN, if that is a queue's ARN in this account and region.
    pub(crate) fn name_in_arn<'a>(&self, arn: &'a str) -> Option<&'a str> {
        self.address.queue_of(QueueArn::parse(arn)?)
    }
}
