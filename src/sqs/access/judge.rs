//! Weighing a caller's policies and a queue's against each other.

use super::context::Request;
use super::decision::Reason;
use super::principal::Principal;
use super::rules::{Grantee, Rule, Rules};
use crate::sqs::action::Action;

pub(in crate::sqs) fn judge(
    caller: &Principal,
    request: &Request<'_>,
    queue: Option<&Rules>,
) -> Reason {
    let of_queue = || queue.into_iter().flat_map(|rules| &rules.0);
    let of_caller = || caller.policies.iter().flat_map(|rules| &rules.0);
    let applies = |rule: &&Rule| rule.applies(caller, request);
    if let Some(rule) = of_queue().chain(of_caller()).filter(|rule| rule.denies).find(applies) {
        return Reason::Denied(rule.statement.clone());
    }
    if caller.is_administrator {
        return Reason::Administrator;
    }
    let allowed = |rule: &Rule| Reason::Allowed(rule.statement.clone());
    let by_identity = || of_caller().filter(|rule| !rule.denies).find(applies);
    let mut by_queue = of_queue().filter(|rule| !rule.denies).filter(applies);
    if caller.is_of(&request.address.account) {
        // A statement that names only the account leaves it to the account's identity policies.
        let direct = by_queue.find(|rule| rule.is_personal(caller));
        return direct.or_else(by_identity).map_or(Reason::NoIdentityAllow, allowed);
    }
    if is_owners_alone(request.action) {
        return Reason::OwnerOnly;
    }
    match by_queue.next() {
        None => Reason::NoQueueAllow,
        Some(_) if caller.account.is_some() && by_identity().is_none() => Reason::NoIdentityAllow,
        Some(rule) => allowed(rule),
    }
}

fn is_owners_alone(action: Action) -> bool {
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

impl Rule {
    fn applies(&self, caller: &Principal, request: &Request<'_>) -> bool {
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
    fn is_personal(&self, caller: &Principal) -> bool {
        let names = |one: &Grantee| !matches!(one, Grantee::Account(_)) && one.includes(caller);
        self.principals.as_ref().is_none_or(|all| all.covers(names))
    }
}

impl Grantee {
    fn includes(&self, caller: &Principal) -> bool {
        match self {
            Self::Everyone => true,
            Self::Account(account) => caller.is_of(account),
            Self::Named(name) => *name == caller.caller || caller.alias.as_ref() == Some(name),
        }
    }
}
