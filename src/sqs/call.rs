//! One call, and the service that it is made to.

use super::access::{Decision, Principal, RequestTags};
use super::account::Account;
use super::action::Action;
use super::address::{Address, QueueArn};
use super::error::{Result, no_such_queue};
use super::head::Head;
use super::script::Script;
use super::usage::Usage;
use crate::broker::Broker;
use crate::message::{MessageId, Number, QueueKey};
use crate::queue::AnyQueue;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

/// The state that the clones of an [`Sqs`](super::Sqs) share.
pub(super) struct Service {
    pub(super) broker: Broker,
    pub(super) address: Address,
    /// Whether the 60-second rules and the in-flight quota apply.
    pub(super) quotas: bool,
    pub(super) script: Script,
    pub(super) usage: Mutex<Usage>,
    /// Who calls, unless a client acts as somebody else.
    pub(super) administrator: Principal,
    pub(super) last_denial: Mutex<Option<Decision>>,
    key: QueueKey,
    requests: AtomicU64,
}

impl Service {
    pub(super) fn new(broker: Broker, address: Address, quotas: bool) -> Self {
        let (script, usage, last_denial, requests) = Default::default();
        let (administrator, key) = (Principal::administrator(&address.account), QueueKey::random());
        Self { broker, address, quotas, script, usage, administrator, last_denial, key, requests }
    }

    pub(super) fn now(&self) -> SystemTime {
        self.broker.clock().now()
    }

    pub(super) fn account(&self) -> &Account {
        Account::of(&self.broker)
    }

    /// A fresh UUID, made as cheaply as a message's.
    pub(super) fn request_id(&self) -> MessageId {
        MessageId::derive(self.key, Number(self.requests.fetch_add(1, Ordering::Relaxed)))
    }

    /// The name in an ARN, if that is a queue's ARN in this account and region.
    pub(super) fn name_in_arn<'a>(&self, arn: &'a str) -> Option<&'a str> {
        self.address.queue_of(QueueArn::parse(arn)?)
    }
}

/// The members of an action's request.
pub(super) trait Input: DeserializeOwned {
    /// The name of the queue that the call is about, which may not exist.
    fn queue_name(&self, service: &Service) -> Option<&str>;

    /// The tags that it sets or removes, which a policy may test.
    fn tags(&self) -> RequestTags<'_> {
        RequestTags::default()
    }
}

/// Declares the inputs of actions that name their queue by `QueueUrl`, and adds that member.
macro_rules! queue_inputs {
    ($(
        $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? }
        $(=> { $method:item })?
    )+) => {$(
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        pub(in crate::sqs) struct $name {
            queue_url: Option<String>,
            $($(#[$meta])* $field: Option<$type>,)*
        }

        impl $crate::sqs::call::Input for $name {
            fn queue_name(&self, _: &$crate::sqs::call::Service) -> Option<&str> {
                self.queue_url.as_deref().map($crate::sqs::address::queue_in_url)
            }

            $($method)?
        }
    )+};
}

pub(super) use queue_inputs;

/// A call that has been let in.
pub(super) struct Call<'a> {
    pub(super) service: &'a Service,
    pub(super) request: &'a Head<'a>,
    pub(super) caller: &'a Principal,
    pub(super) action: Action,
    /// The queue that the input names, if it exists.
    pub(super) queue: Option<AnyQueue>,
}

impl Call<'_> {
    pub(super) fn queue(&self) -> Result<&AnyQueue> {
        self.queue.as_ref().ok_or_else(no_such_queue)
    }

    /// Makes queues' URLs, at the host that the caller used.
    pub(super) fn urls(&self) -> impl Fn(&str) -> String {
        let origin = self.service.address.origin(self.request.scheme, self.request.authority);
        move |queue| self.service.address.url(&origin, queue)
    }
}
