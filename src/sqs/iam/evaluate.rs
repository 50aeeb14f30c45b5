//! What the policies made of a call.

use super::context::RequestContext;
use super::policy::{ParsedPolicy, ParsedStatement, PrincipalPattern};
use super::principal::Principal;
use crate::sqs::protocol::action::Action;
use std::fmt;
use std::sync::Arc;

/// Whether a call is allowed, and why. It prints as SQS words a denial.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The caller's ARN, or a service's name.
    pub caller: String,
    /// The action that needed permission.
    pub action: Action,
    /// The queue's ARN.
    pub resource: String,
    /// What decided it.
    pub reason: Reason,
}

/// What decided a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// This statement allows it. Where both policies must, it is the queue's.
    Allowed(Statement),
    /// The caller is the account's administrator, and nothing denies it.
    Administrator,
    /// This statement denies it, whatever the others allow.
    Denied(Statement),
    /// The caller's identity policies must allow it, and do not.
    NoIdentityAllow,
    /// The caller is from outside the account, so the queue's policy must allow it, and does not.
    NoQueueAllow,
    /// The caller is from outside the account, and no policy can open this action to it.
    OwnerOnly,
}

/// Where a statement is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statement {
    /// The policy that has it.
    pub policy: PolicyKind,
    /// Its position there, from 0.
    pub index: usize,
    /// Its `Sid`.
    pub sid: Option<Arc<str>>,
}

/// One of the policies that judge a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyKind {
    /// The queue's `Policy` attribute.
    Queue,
    /// One of the caller's, counted from 0 in the order that they were given.
    Identity(usize),
}

impl Reason {
    pub(crate) fn allows(&self) -> bool {
        matches!(self, Self::Allowed(_) | Self::Administrator)
    }
}

impl Decision {
    /// Whether the call may go ahead.
    pub fn is_allowed(&self) -> bool {
        self.reason.allows()
    }

    /// The statement that allowed or denied the call, if one did.
    pub fn statement(&self) -> Option<&Statement> {
        match &self.reason {
            Reason::Allowed(statement) | Reason::Denied(statement) => Some(statement),
            _ => None,
        }
    }

    /// That statement's `Sid`, if it has one.
    pub fn sid(&self) -> Option<&str> {
        self.statement()?.sid.as_deref()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { caller, resource, reason, .. } = self;
        let (action, not) = (self.action.permission(), if self.is_allowed() { "" } else { "not " });
        write!(
            f,
            "User: {caller} is {not}authorized to perform: {action} on resource: {resource}"
        )?;
        match reason {
            Reason::Allowed(_) | Reason::Administrator => Ok(()),
            Reason::Denied(Statement { policy: PolicyKind::Queue, .. }) => {
                f.write_str(" with an explicit deny in a resource-based policy")
            }
            Reason::Denied(_) => f.write_str(" with an explicit deny in an identity-based policy"),
            Reason::NoIdentityAllow => {
                write!(f, " because no identity-based policy allows the {action} action")
            }
            Reason::NoQueueAllow | Reason::OwnerOnly => {
                write!(f, " because no resource-based policy allows the {action} action")
            }
        }
    }
}

pub(crate) fn evaluate(
    caller: &Principal,
    request: &RequestContext<'_>,
    queue: Option<&ParsedPolicy>,
) -> Reason {
    let queue_rules = || queue.into_iter().flat_map(|rules| &rules.0);
    let identity_rules = || caller.policies.iter().flat_map(|rules| &rules.0);
    let applies = |rule: &&ParsedStatement| rule.applies(caller, request);
    if let Some(rule) =
        queue_rules().chain(identity_rules()).filter(|rule| rule.denies).find(applies)
    {
        return Reason::Denied(rule.statement.clone());
    }
    if caller.is_administrator {
        return Reason::Administrator;
    }
    let allowed = |rule: &ParsedStatement| Reason::Allowed(rule.statement.clone());
    let by_identity = || identity_rules().filter(|rule| !rule.denies).find(applies);
    let mut by_queue = queue_rules().filter(|rule| !rule.denies).filter(applies);
    if caller.belongs_to(&request.address.account) {
        // A statement that names only the account leaves it to the account's identity policies.
        let direct = by_queue.find(|rule| rule.names_directly(caller));
        return direct.or_else(by_identity).map_or(Reason::NoIdentityAllow, allowed);
    }
    if is_owner_only(request.action) {
        return Reason::OwnerOnly;
    }
    match by_queue.next() {
        None => Reason::NoQueueAllow,
        Some(_) if caller.account.is_some() && by_identity().is_none() => Reason::NoIdentityAllow,
        Some(rule) => allowed(rule),
    }
}

fn is_owner_only(action: Action) -> bool {
    use Action::*;
    matches!(
        action,
        CreateQueue
            | DeleteQueue
            | ListQueues
            | SetQueueAttributes
            | AddPermission
            | RemovePermission
            | TagQueue
            | UntagQueue
            | ListQueueTags
            | StartMessageMoveTask
            | ListMessageMoveTasks
            | CancelMessageMoveTask
    )
}

impl ParsedStatement {
    fn applies(&self, caller: &Principal, request: &RequestContext<'_>) -> bool {
        self.actions.contains(&request.action)
            && self.principals.as_ref().is_none_or(|all| all.covers(|one| one.includes(caller)))
            && self
                .resources
                .as_ref()
                .is_none_or(|all| all.covers(|one| one.matches(request.resource)))
            && self
                .conditions
                .iter()
                .all(|it| request.test(&it.key, &caller.context, |found| it.holds(found)))
    }

    /// Whether a rule that applies to the caller does so other than through its account.
    fn names_directly(&self, caller: &Principal) -> bool {
        let names = |one: &PrincipalPattern| {
            !matches!(one, PrincipalPattern::Account(_)) && one.includes(caller)
        };
        self.principals.as_ref().is_none_or(|all| all.covers(names))
    }
}

impl PrincipalPattern {
    fn includes(&self, caller: &Principal) -> bool {
        match self {
            Self::Everyone => true,
            Self::Account(account) => caller.belongs_to(account),
            Self::Named(name) => *name == caller.caller || caller.alias.as_ref() == Some(name),
        }
    }
}
