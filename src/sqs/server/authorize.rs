//! Authorizing a call against the caller's policies and the queue's.

use super::metadata::QueueMetadata;
use super::service::Service;
use crate::sqs::iam::{Decision, Principal, Reason, RequestContext, RequestTags, evaluate};
use crate::sqs::protocol::Action;
use std::cell::LazyCell;

/// An authorization request.
#[derive(Clone, Copy)]
pub(crate) struct AccessRequest<'a> {
    pub(crate) caller: &'a Principal,
    pub(crate) action: Action,
    /// The queue's name, which is empty for `ListQueues`.
    pub(crate) name: &'a str,
    /// The queue's metadata, if the queue exists.
    pub(crate) metadata: Option<&'a QueueMetadata>,
    pub(crate) tags: RequestTags<'a>,
}

impl AccessRequest<'_> {
    /// Returns an error unless the request is allowed. A denial is saved for `Sqs::last_denial`.
    pub(crate) fn authorize(self, service: &Service) -> Result<(), Box<Decision>> {
        let reason = self.reason(service);
        if !reason.allows() {
            let denial = self.decision(service, reason);
            *service.last_denial.lock() = Some(denial.clone());
            return Err(Box::new(denial));
        }
        if self.action == Action::CreateQueue && self.tags.set.is_some_and(|tags| !tags.is_empty())
        {
            return Self { action: Action::TagQueue, ..self }.authorize(service);
        }
        Ok(())
    }

    pub(crate) fn reason(self, service: &Service) -> Reason {
        let policy = self.metadata.and_then(|metadata| metadata.attributes.policy.as_ref());
        if policy.is_none() && std::ptr::eq(self.caller, &service.administrator) {
            return Reason::Administrator;
        }
        let now = LazyCell::new(|| service.now());
        let request = RequestContext {
            action: self.action,
            address: &service.address,
            resource: &service.address.arn(self.name),
            resource_tags: self.metadata.map(|metadata| &metadata.tags),
            tags: self.tags,
            now: &|| *now,
        };
        let caller = self.caller.in_partition(service.address.partition());
        let reason = evaluate(&caller, &request, policy.map(|policy| &*policy.rules));
        if reason.allows() && caller.is_anonymous() && self.uses_encryption() {
            return Reason::Encrypted;
        }
        reason
    }

    fn uses_encryption(self) -> bool {
        use Action::{ReceiveMessage, SendMessage, SendMessageBatch};
        matches!(self.action, SendMessage | SendMessageBatch | ReceiveMessage)
            && self
                .metadata
                .is_some_and(|it| it.attributes.managed_sse || it.attributes.kms_key.is_some())
    }

    pub(crate) fn decision(self, service: &Service, reason: Reason) -> Decision {
        let caller = self.caller.in_partition(service.address.partition()).caller.clone();
        let resource = service.address.arn(self.name);
        Decision { caller, action: self.action, resource, reason }
    }
}
