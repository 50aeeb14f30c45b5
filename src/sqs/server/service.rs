//! The `Sqs` handle, its builder and its shared state.

use super::authorize::AccessRequest;
use super::calls::CallLog;
use super::digest_cache::DigestCache;
use super::dispatch;
use super::faults::{AnyAction, FaultBuilder, FaultScript, Refusal};
use super::metadata::{AccountState, QueueMetadata};
use super::usage::Usage;
use crate::broker::Broker;
use crate::clock::Clock;
use crate::config::limits::check_name;
use crate::engine::History;
use crate::error::{Error, NameKind, Result};
use crate::faults::Faults;
use crate::message::{MessageId, QueueKey, SeqNo};
use crate::queue::AnyQueue;
use crate::sqs::iam::{Decision, Principal, RequestTags};
use crate::sqs::protocol::{Action, Address, BatchAction, RequestHead, wire};
use crate::topic::TopicBuilder;
use crate::topic::publish::Sender;
use bytes::Bytes;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{fmt, mem};

/// An isolated Amazon SQS service for one account in one region. Clones share the same state.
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
    /// The maximum request body size that [`handle`](Self::handle) accepts, in bytes. A server
    /// never needs to buffer more than one byte beyond it.
    pub const MAX_REQUEST_SIZE: usize = wire::MAX_REQUEST_SIZE;

    /// Creates a service with no queues. It uses [`Clock::tokio`], so it can be
    /// [advanced](Self::advance), and follows tokio's time if that is paused.
    pub fn new() -> Self {
        Self::builder().build_unchecked()
    }

    /// Creates a service for the queues of `broker`, using that broker's clock.
    pub fn with_broker(broker: Broker) -> Self {
        Self::builder().broker(broker).build_unchecked()
    }

    /// Returns a builder for a service with custom settings.
    pub fn builder() -> SqsBuilder {
        SqsBuilder::default()
    }

    /// Returns the broker, for use with the native API. Native and SQS calls see the same queues,
    /// messages and receipt handles.
    pub fn broker(&self) -> &Broker {
        &self.service.broker
    }

    /// Returns the URL that an in-process client gets for the named queue. Its host never resolves,
    /// so a client that uses the network by mistake cannot reach anything.
    pub fn queue_url(&self, name: impl AsRef<str>) -> String {
        let address = &self.service.address;
        address.url(&address.in_process_origin(), name.as_ref())
    }

    /// Returns the ARN of the named queue.
    pub fn queue_arn(&self, name: impl AsRef<str>) -> String {
        self.service.address.arn(name.as_ref())
    }

    /// Handles one request, in AWS JSON 1.0 or the Query protocol. Signatures are not checked. The
    /// caller is the [`Principal`] in the request's extensions, or the account's administrator if
    /// there is none.
    ///
    /// A long poll needs a tokio runtime with its timer enabled.
    ///
    /// # Cancel safety
    ///
    /// Only a receive waits. Dropping its future receives no message, unless the configured
    /// [`Faults`] say otherwise.
    pub async fn handle(&self, request: http::Request<impl AsRef<[u8]>>) -> http::Response<Bytes> {
        let (head, body) = request.into_parts();
        let caller = head.extensions.get::<Principal>();
        dispatch::respond(&self.service, &RequestHead::of(&head), caller, body.as_ref()).await
    }

    /// Returns the counts of the calls made so far.
    pub fn usage(&self) -> Usage {
        self.service.usage.lock().clone()
    }

    /// Returns the call counts and resets them, so that a test can exclude its setup.
    pub fn take_usage(&self) -> Usage {
        mem::take(&mut self.service.usage.lock())
    }
}

/// # Faults
///
/// A call meets the first scripted fault that applies to it, in the order they were added. An entry
/// fault stays pending until a batch is not rejected as a whole. The SDK makes up to three attempts
/// per call, so a retryable error must be scripted three times to reach the caller.
impl Sqs {
    /// Injects faults into all current and future queues. See [`Broker::set_faults`].
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        self.broker().set_faults(faults)
    }

    /// Starts scripting a fault for the next call of `action`.
    ///
    /// ```
    /// use inqueue::sqs::{Action, Refusal, Sqs};
    ///
    /// let sqs = Sqs::new();
    /// sqs.fault(Action::SendMessage).queue("receipts").times(3).refuse(Refusal::Throttled);
    /// assert_eq!(sqs.pending_faults(), 3);
    /// ```
    pub fn fault(&self, action: impl Into<AnyAction>) -> FaultBuilder<'_> {
        self.service.faults.builder(action.into())
    }

    /// Returns how many scripted faults have yet to happen, counting each repetition and those
    /// scripted on the queues' native handles. [`report`](Self::report) lists them.
    pub fn pending_faults(&self) -> usize {
        let queues = self.broker().list("").into_iter().filter_map(|name| self.broker().get(name));
        let native = queues.map(|queue| queue.scripted_faults().len()).sum();
        self.service.faults.pending().saturating_add(native)
    }

    /// Fails the next call of `action` with `refusal`. The call has no effect.
    pub fn fail_next(&self, action: Action, refusal: Refusal) {
        self.fault(action).refuse(refusal);
    }

    /// Fails the entry at the zero-based `index` in the next batch of this kind that has such an
    /// entry. The entry has no effect and is listed under `Failed` as an `InternalError`. The call
    /// itself succeeds.
    pub fn fail_next_entry(&self, action: BatchAction, index: usize) {
        self.fault(Action::from(action)).fail_entry(index);
    }

    /// Performs the next call of `action`, but drops its reply. The SDK sees a broken connection
    /// and retries, which is how a standard queue can end up with a duplicate message.
    pub fn lose_next_reply(&self, action: Action) {
        self.fault(action).lose_reply();
    }
}

/// # Access policies
///
/// Each call is evaluated against the queue's `Policy` and the caller's identity policies, so that
/// a missing permission fails in a test. This only simulates authorization: callers are not
/// authenticated.
///
/// The default client is the account's administrator, and only an explicit deny stops it. To act as
/// another caller, pass a [`Principal`] to `client_as`. Native calls are never checked.
impl Sqs {
    /// Returns the decision that a call on the named queue would get now, without making the call.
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
        let queue = self.broker().get(name);
        let (metadata, tags) = (queue.as_ref().map(QueueMetadata::of), RequestTags::default());
        let access = AccessRequest { caller, action, name, metadata: metadata.as_deref(), tags };
        access.decision(&self.service, access.reason(&self.service))
    }

    /// Returns the decision for the most recently denied call, including the deciding statement.
    pub fn last_denial(&self) -> Option<Decision> {
        self.service.last_denial.lock().clone()
    }

    /// Returns a builder for a topic in this account and region. The topic delivers as
    /// `sns.amazonaws.com`, with its ARN as `aws:SourceArn`.
    ///
    /// If a queue's policy does not allow the delivery, it fails with [`Error::AccessDenied`]. Real
    /// SNS would not report this to the publisher.
    ///
    /// The topic is the broker's, so SNS clients see it, and declaring its name again returns the
    /// same one. A handle from [`Broker::topic`] publishes to it without checking policies.
    pub fn topic(&self, name: impl AsRef<str>) -> TopicBuilder {
        let (name, service) = (name.as_ref(), self.service.clone());
        let arn = service.address.topic_arn(name);
        let sns = Principal::topic(&arn, &service.address.account);
        let authorizer = move |queue: &AnyQueue| match service.check_topic_policies {
            true => service.authorize_delivery(&sns, queue),
            false => Ok(()),
        };
        self.broker().topic(name).with_sender(Sender { arn, authorizer: Box::new(authorizer) })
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

/// A builder for [`Sqs`].
///
/// ```
/// use inqueue::sqs::Sqs;
///
/// let sqs = Sqs::builder().account("111122223333").region("eu-west-1").build()?;
/// assert_eq!(sqs.queue_arn("jobs"), "arn:aws:sqs:eu-west-1:111122223333:jobs");
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct SqsBuilder {
    broker: Option<Broker>,
    address: Address,
    quotas: bool,
    check_topic_policies: bool,
    faults: Option<Faults>,
    history_limit: usize,
    #[cfg(feature = "aws-sdk")]
    pub(super) fallback: Option<aws_sdk_sqs::config::SharedHttpClient>,
}

impl Default for SqsBuilder {
    fn default() -> Self {
        let address = Address::default();
        Self {
            broker: None,
            address,
            quotas: true,
            check_topic_policies: true,
            faults: None,
            history_limit: 100_000,
            #[cfg(feature = "aws-sdk")]
            fallback: None,
        }
    }
}

impl SqsBuilder {
    /// Sets the broker to serve, which also determines the clock. The default is a new broker on
    /// [`Clock::tokio`].
    pub fn broker(mut self, broker: Broker) -> Self {
        self.broker = Some(broker);
        self
    }

    /// Sets the 12-digit account id used in URLs and ARNs. The default is `123456789012`.
    pub fn account(mut self, account: impl Into<String>) -> Self {
        self.address.account = account.into();
        self
    }

    /// Sets the region used in URLs and ARNs. The default is `us-east-1`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.address.region = region.into();
        self
    }

    /// Sets whether SQS's quotas apply. The default is `true`: at most 120,000 messages can be in
    /// flight, and 60 seconds must pass between purges, before a deleted queue's name can be reused
    /// and before a new deduplication scope takes effect.
    pub fn quotas(mut self, apply: bool) -> Self {
        self.quotas = apply;
        self
    }

    /// Sets whether a queue's `Policy` must allow a topic to send to it. The default is `true`, as on
    /// AWS, where a denied message is dropped without an error. [`Sqs::report`] lists each denial.
    pub fn check_topic_policies(mut self, check: bool) -> Self {
        self.check_topic_policies = check;
        self
    }

    /// Sets the faults to inject into every queue. See [`Sqs::set_faults`].
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Bounds the history that [assertions](Sqs#assertions) read. The default is 100,000.
    ///
    /// It holds up to `limit` calls and, separately, up to `limit` sends, deletes and dead letters.
    /// Their messages can total `limit` KiB, or 64 MiB if that is more. Services that share a broker
    /// share the history of its messages, under the limit of the last one built.
    pub fn history_limit(mut self, limit: usize) -> Self {
        self.history_limit = limit;
        self
    }

    /// Builds the service.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidName`] for a malformed account or region, and the errors of
    /// [`Sqs::set_faults`].
    pub fn build(self) -> Result<Sqs> {
        check_name(NameKind::Account, &self.address.account)?;
        check_name(NameKind::Region, &self.address.region)?;
        let faults = self.faults.clone();
        let sqs = self.build_unchecked();
        faults.map_or(Ok(()), |faults| sqs.set_faults(faults))?;
        Ok(sqs)
    }

    fn build_unchecked(self) -> Sqs {
        let broker = self.broker.clone().unwrap_or_else(|| Broker::for_sqs(Clock::tokio()));
        super::actions::move_tasks::resume(&broker);
        Sqs { service: Arc::new(Service::new(broker, self)) }
    }
}

/// The state shared by all clones of an [`Sqs`].
pub(crate) struct Service {
    pub(crate) broker: Broker,
    pub(crate) address: Address,
    /// Whether the 60-second rules and the in-flight quota apply.
    pub(crate) quotas: bool,
    pub(crate) check_topic_policies: bool,
    pub(crate) faults: FaultScript,
    /// The seeded faults that a reset returns to.
    pub(crate) initial_faults: Faults,
    pub(crate) calls: CallLog,
    pub(crate) history: Arc<History>,
    pub(crate) body_digests: DigestCache,
    pub(crate) usage: Mutex<Usage>,
    /// The caller of any request that names no principal.
    pub(crate) administrator: Principal,
    pub(crate) last_denial: Mutex<Option<Decision>>,
    /// The transport for requests to other services.
    #[cfg(feature = "aws-sdk")]
    pub(super) fallback: Option<aws_sdk_sqs::config::SharedHttpClient>,
    key: QueueKey,
    requests: AtomicU64,
}

impl Service {
    fn new(broker: Broker, settings: SqsBuilder) -> Self {
        let SqsBuilder { address, quotas, faults, history_limit, .. } = settings;
        *broker.registry().extensions.get::<Mutex<Address>>().lock() = address.clone();
        broker.set_topic_arn_prefix(address.topic_arn(""));
        Self {
            initial_faults: faults.unwrap_or_else(|| broker.registry().names.lock().faults.clone()),
            calls: CallLog::new(history_limit),
            history: broker.registry().start_history(history_limit),
            administrator: Principal::administrator(&address.account),
            broker,
            address,
            quotas,
            check_topic_policies: settings.check_topic_policies,
            faults: FaultScript::default(),
            body_digests: DigestCache::default(),
            usage: Mutex::default(),
            last_denial: Mutex::default(),
            #[cfg(feature = "aws-sdk")]
            fallback: settings.fallback,
            key: QueueKey::random(),
            requests: AtomicU64::new(0),
        }
    }

    /// Checks that a queue's policy lets `sns`, the principal of a topic, send to it.
    pub(crate) fn authorize_delivery(&self, sns: &Principal, queue: &AnyQueue) -> Result<()> {
        let metadata = QueueMetadata::of(queue);
        let access = AccessRequest {
            caller: sns,
            action: Action::SendMessage,
            name: queue.name(),
            metadata: Some(&metadata),
            tags: RequestTags::default(),
        };
        access.authorize(self).map_err(|denial| Error::AccessDenied { denial: denial.to_string() })
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.broker.clock().now()
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_durable(&self) -> bool {
        self.broker.registry().store.is_some()
    }

    pub(crate) fn account(&self) -> &AccountState {
        AccountState::of(&self.broker)
    }

    /// Returns a new UUID. It is derived from a counter, like a message id, because that is cheap.
    pub(crate) fn request_id(&self) -> MessageId {
        MessageId::derive(self.key, SeqNo(self.requests.fetch_add(1, Ordering::Relaxed)))
    }
}
