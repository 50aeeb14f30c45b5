//! Evaluating identity and queue policies to reach a decision.

use super::context::{Key, RequestContext};
use super::policy::{ParsedPolicy, ParsedStatement, PrincipalPattern, ValueSet};
use super::principal::Principal;
use crate::sqs::protocol::Action;
use std::fmt;
use std::sync::Arc;

/// Whether a call is allowed, and why. `Display` uses the wording of SQS's denial message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The caller's ARN, or a service's name.
    pub caller: String,
    /// The action that needed permission.
    pub action: Action,
    /// The queue's ARN.
    pub resource: String,
    /// Why the call was allowed or denied.
    pub reason: Reason,
}

/// Why a call was allowed or denied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// This statement allows the call. If both policies must allow it, this is the statement in the
    /// queue's policy.
    Allowed(Statement),
    /// The caller is the account's administrator, and no statement denies the call.
    Administrator,
    /// This statement denies the call, which overrides any allow.
    Denied(Statement),
    /// The call needs an allow in the caller's identity policies, and there is none.
    NoIdentityAllow,
    /// The caller is outside the account, so the call needs an allow in the queue's policy, and
    /// there is none.
    NoQueueAllow,
    /// The caller is outside the account, and no policy can grant this action across accounts.
    OwnerOnly,
    /// The caller is anonymous, and the queue is encrypted, as it is by default. To allow anonymous
    /// sends and receives, set `SqsManagedSseEnabled` to `false`.
    Encrypted,
}

/// Identifies a statement in a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statement {
    /// The policy that contains the statement.
    pub policy: PolicyKind,
    /// The statement's zero-based position in that policy.
    pub index: usize,
    /// The statement's `Sid`.
    pub sid: Option<Arc<str>>,
}

/// Identifies one of the policies evaluated for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyKind {
    /// The queue's `Policy` attribute.
    Queue,
    /// One of the caller's identity policies, indexed from 0 in the order they were added.
    Identity(usize),
}

impl Reason {
    pub(crate) fn allows(&self) -> bool {
        matches!(self, Self::Allowed(_) | Self::Administrator)
    }
}

impl Decision {
    /// Returns `true` if the call is allowed.
    pub fn is_allowed(&self) -> bool {
        self.reason.allows()
    }

    /// Returns the statement that allowed or denied the call, if any.
    pub fn statement(&self) -> Option<&Statement> {
        match &self.reason {
            Reason::Allowed(statement) | Reason::Denied(statement) => Some(statement),
            _ => None,
        }
    }

    /// Returns the `Sid` of the deciding statement, if any.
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
            Reason::Encrypted => f.write_str(" because an encrypted queue refuses anonymous calls"),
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
        // A statement that names only the account delegates to the account's identity policies.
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
        let lookup = |key: &Key| {
            request.with_values(key, &caller.context, |found| match found {
                [value] => Some(String::from(*value)),
                _ => None,
            })
        };
        self.actions.contains(&request.action)
            && self.principals.as_ref().is_none_or(|all| all.includes(caller))
            && self
                .resources
                .as_ref()
                .is_none_or(|all| all.covers(|one| one.matches(request.resource, &lookup)))
            && self.conditions.iter().all(|it| {
                request.with_values(&it.key, &caller.context, |found| it.holds(found, &lookup))
            })
    }

    /// Whether an applicable statement matches the caller itself, and not just its account.
    fn names_directly(&self, caller: &Principal) -> bool {
        let names = |one: &PrincipalPattern| {
            !matches!(one, PrincipalPattern::Account(_)) && one.includes(caller)
        };
        self.principals.as_ref().is_none_or(|all| all.covers(names))
    }
}

impl ValueSet<PrincipalPattern> {
    /// Whether a statement applies to `caller`. AWS checks the caller's account, role and session
    /// in turn, so `NotPrincipal` exempts a caller only if it lists all of them.
    fn includes(&self, caller: &Principal) -> bool {
        use PrincipalPattern::{Account, Everyone, Named};
        let listed = || self.listed.iter();
        if !self.inverted {
            return listed().any(|one| one.includes(caller));
        }
        let has_name = |name: &String| listed().any(|one| matches!(one, Named(it) if it == name));
        let has_account = |id: &String| listed().any(|one| matches!(one, Account(it) if it == id));
        let is_exempt = has_name(&caller.caller)
            && caller.alias.iter().all(has_name)
            && caller.account.iter().all(has_account);
        !is_exempt && !listed().any(|one| matches!(one, Everyone))
    }
}

impl PrincipalPattern {
    fn includes(&self, caller: &Principal) -> bool {
        match self {
            Self::Everyone => true,
            Self::External => false,
            Self::Account(account) => caller.belongs_to(account),
            Self::Named(name) => *name == caller.caller || caller.alias.as_ref() == Some(name),
        }
    }
}
