//! A policy document, read into the statements that judge a call.

use super::condition::Condition;
use super::decision::{PolicyKind, Statement};
use super::element::{Dialect, Flaw, Result, arn_fields, each, flaw, members, text, values};
use super::glob::Glob;
use crate::error::NameKind;
use crate::limits::check_name;
use crate::sqs::action::Action;
use crate::text::excerpt;
use serde_json::value::RawValue;

/// The statements of a policy that bear on SQS.
#[derive(Debug)]
pub(in crate::sqs) struct Rules(pub(super) Vec<Rule>);

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) statement: Statement,
    pub(super) denies: bool,
    pub(super) actions: Vec<Action>,
    /// `None` in an identity policy, which is about its holder.
    pub(super) principals: Option<Listing<Grantee>>,
    /// `None` in a queue's policy that leaves the queue unsaid.
    pub(super) resources: Option<Listing<Glob>>,
    pub(super) conditions: Vec<Condition>,
}

/// The values of an element such as `Resource` or, if `inverted`, `NotResource`.
#[derive(Debug)]
pub(super) struct Listing<T> {
    pub(super) listed: Vec<T>,
    pub(super) inverted: bool,
}

impl<T> Listing<T> {
    pub(super) fn covers(&self, matches: impl Fn(&T) -> bool) -> bool {
        self.listed.iter().any(matches) != self.inverted
    }
}

/// One value of a `Principal`.
#[derive(Debug)]
pub(super) enum Grantee {
    Everyone,
    Account(String),
    /// The ARN of a user, a role or a role's session, or the name of a service.
    Named(String),
}

/// The members of an object that have yet to be read.
struct Unread<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Unread<'a> {
    fn of(json: &'a str, what: &str, known: &[&str]) -> Result<Self> {
        let members = members(json, what)?;
        match members.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Self(members)),
            Some((name, _)) => Err(flaw(format_args!(
                "{what} has the element {name:?}, which is not evaluated; it may have {}",
                known.join(", ")
            ))),
        }
    }

    fn take(&mut self, wanted: &str) -> Option<&'a RawValue> {
        let position = self.0.iter().position(|(name, _)| name == wanted)?;
        Some(self.0.swap_remove(position).1)
    }

    fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name).map(|value| text(value, name)).transpose()
    }

    /// Reads the element `name`, or the one that inverts it.
    fn listing<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&RawValue) -> Result<Vec<T>>,
    ) -> Result<Option<Listing<T>>> {
        match (self.take(name), self.take(&format!("Not{name}"))) {
            (None, None) => Ok(None),
            (Some(element), None) => Ok(Some(Listing { listed: read(element)?, inverted: false })),
            (None, Some(element)) => Ok(Some(Listing { listed: read(element)?, inverted: true })),
            _ => Err(flaw(format_args!("it has both {name} and Not{name}; keep one"))),
        }
    }
}

impl Rules {
    pub(in crate::sqs) fn parse(json: &str, policy: PolicyKind) -> Result<Self> {
        let mut document = Unread::of(json, "a policy", &["Version", "Id", "Statement"])?;
        let dialect = match document.text("Version")?.as_deref() {
            Some("2012-10-17") => Dialect { has_variables: true },
            Some("2008-10-17") | None => Dialect { has_variables: false },
            Some(other) => {
                return Err(flaw(format_args!("Version must be \"2012-10-17\", not {other:?}")));
            }
        };
        let statements = document.take("Statement").map(each).unwrap_or_default();
        let read = |(index, statement): (usize, &RawValue)| {
            let rule = Rule::parse(statement, policy, index, dialect);
            rule.map_err(|flaw| flaw.within(format_args!("Statement[{index}]"))).transpose()
        };
        statements.into_iter().enumerate().filter_map(read).collect::<Result<_>>().map(Self)
    }
}

impl Rule {
    const ELEMENTS: &[&str] = &[
        "Sid",
        "Effect",
        "Principal",
        "NotPrincipal",
        "Action",
        "NotAction",
        "Resource",
        "NotResource",
        "Condition",
    ];

    /// `None` for an identity policy's statement about other services, which can say anything.
    fn parse(
        json: &RawValue,
        policy: PolicyKind,
        index: usize,
        dialect: Dialect,
    ) -> Result<Option<Self>> {
        let mut elements = Unread::of(json.get(), "it", Self::ELEMENTS)?;
        let is_queues = policy == PolicyKind::Queue;
        let principals = elements.listing("Principal", grantees)?;
        if principals.is_some() != is_queues {
            return Err(flaw(
                "a queue's policy needs a Principal, and an identity policy has none",
            ));
        }
        let denies = match elements.text("Effect")?.as_deref() {
            Some("Allow") => false,
            Some("Deny") => true,
            _ => return Err(flaw("Effect must be \"Allow\" or \"Deny\"")),
        };
        let actions = elements.listing("Action", |it| values(it, "Action", action_pattern))?;
        let actions = covered(&actions.ok_or_else(|| flaw("it needs an Action"))?);
        if actions.is_empty() && !is_queues {
            return Ok(None);
        }
        let resource = |text: &str| {
            // SQS takes any text here, and IAM does not.
            if !(is_queues || text == "*" || text.starts_with("arn:")) {
                return Err(flaw(format_args!("the resource {text:?} must be an ARN or \"*\"")));
            }
            Ok(Glob::new(dialect.literal(text)?))
        };
        let resources = elements.listing("Resource", |it| values(it, "Resource", resource))?;
        if resources.is_none() && !is_queues {
            return Err(flaw("it needs a Resource"));
        }
        let conditions = elements.take("Condition").map(|it| Condition::parse_all(it, dialect));
        let conditions = conditions.transpose()?.unwrap_or_default();
        let statement = Statement { policy, index, sid: elements.text("Sid")?.map(Into::into) };
        Ok(Some(Self { statement, denies, actions, principals, resources, conditions }))
    }
}

/// In lower case.
fn action_pattern(text: &str) -> Result<Glob> {
    if text != "*" && (!text.contains(':') || text.contains(char::is_whitespace)) {
        return Err(flaw(format_args!("the action {text:?} must be written like sqs:SendMessage")));
    }
    Ok(Glob::new(&text.to_ascii_lowercase()))
}

fn covered(patterns: &Listing<Glob>) -> Vec<Action> {
    let is_covered = |action: &Action| {
        let name = action.permission();
        patterns.covers(|pattern| pattern.matches(&name))
    };
    Action::ALL.iter().copied().filter(is_covered).collect()
}

fn grantees(element: &RawValue) -> Result<Vec<Grantee>> {
    if !element.get().starts_with('{') {
        return values(element, "Principal", |text| match text {
            "*" => Ok(Grantee::Everyone),
            _ => Err(flaw("Principal must be \"*\", or an object such as {\"AWS\": \"<ARN>\"}")),
        });
    }
    let mut kinds = Unread::of(element.get(), "Principal", &["AWS", "Service"])?;
    let mut of_kind = |kind, read: fn(&str) -> Result<Grantee>| {
        kinds.take(kind).map_or(Ok(Vec::new()), |element| values(element, kind, read))
    };
    let mut grantees = of_kind("AWS", identity)?;
    grantees.extend(of_kind("Service", service)?);
    if grantees.is_empty() { Err(flaw("Principal is empty; name somebody")) } else { Ok(grantees) }
}

/// There is no IAM here to ask, so the form of a principal is all that can be checked.
fn identity(text: &str) -> Result<Grantee> {
    let (account, grantee) = match arn_fields(text) {
        _ if text == "*" => return Ok(Grantee::Everyone),
        _ if text.contains(['*', '?', ' ']) => return Err(Flaw::NoSuchPrincipal(excerpt(text))),
        Some(["arn", _, "iam", "", account, "root"]) => (account, Grantee::Account(account.into())),
        Some(["arn", _, service, "", account, name]) if is_identity(service, name) => {
            (account, Grantee::Named(text.into()))
        }
        _ => (text, Grantee::Account(text.into())),
    };
    let is_sound = check_name(NameKind::Account, account).is_ok();
    if is_sound { Ok(grantee) } else { Err(Flaw::NoSuchPrincipal(excerpt(text))) }
}

/// Whether an ARN's last field names something that can make a call, as a group cannot.
fn is_identity(service: &str, name: &str) -> bool {
    let parts = Vec::from_iter(name.split('/'));
    !parts.contains(&"")
        && matches!(
            (service, &parts[..]),
            ("iam", ["user" | "role", _, ..])
                | ("sts", ["assumed-role", _, _] | ["federated-user", _])
        )
}

fn service(text: &str) -> Result<Grantee> {
    check_name(NameKind::Service, text).map_err(flaw)?;
    Ok(Grantee::Named(text.into()))
}
