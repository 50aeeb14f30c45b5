//! Parsing a policy document into statements that can be evaluated.

use super::condition::Condition;
use super::evaluate::{PolicyKind, Statement};
use super::variable::{PolicyVersion, Template};
use crate::config::limits::check_name;
use crate::error::NameKind;
use crate::sqs::protocol::{Action, Members};
use crate::util::search::split_at_byte;
use crate::util::text::excerpt;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::fmt::Display;
use wildmatch::WildMatch;

/// The statements of a policy that are relevant to SQS.
#[derive(Debug)]
pub(crate) struct ParsedPolicy(pub(super) Vec<ParsedStatement>);

#[derive(Debug)]
pub(super) struct ParsedStatement {
    pub(super) statement: Statement,
    pub(super) denies: bool,
    pub(super) actions: Vec<Action>,
    /// `None` in an identity policy, which applies to the principal it is attached to.
    pub(super) principals: Option<ValueSet<PrincipalPattern>>,
    /// `None` if a queue policy omits `Resource`, which then means the queue itself.
    pub(super) resources: Option<ValueSet<Template>>,
    pub(super) conditions: Vec<Condition>,
}

/// The values of an element such as `Resource` or, if `inverted`, `NotResource`.
#[derive(Debug)]
pub(super) struct ValueSet<T> {
    pub(super) listed: Vec<T>,
    pub(super) inverted: bool,
}

impl<T> ValueSet<T> {
    pub(super) fn covers(&self, matches: impl Fn(&T) -> bool) -> bool {
        self.listed.iter().any(matches) != self.inverted
    }
}

/// One value of a `Principal`.
#[derive(Debug)]
pub(super) enum PrincipalPattern {
    Everyone,
    Account(String),
    /// The ARN of a user, a role or a role's session, or the name of a service.
    Named(String),
    /// An identity provider or a canonical user, which no simulated caller can be.
    External,
}

/// The members of a JSON object that have not been consumed yet.
struct Elements<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Elements<'a> {
    fn of(json: &'a str, what: &str, known: &[&str]) -> Result<Self> {
        let members = members(json, what)?;
        match members.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Self(members)),
            Some((name, _)) => Err(policy_error(format_args!(
                "{what} has the element {name:?}, which is not supported; use {}",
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

    /// Parses the element `name`, or its negated form `Not<name>`.
    fn value_set<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&RawValue) -> Result<Vec<T>>,
    ) -> Result<Option<ValueSet<T>>> {
        match (self.take(name), self.take(&format!("Not{name}"))) {
            (None, None) => Ok(None),
            (Some(element), None) => Ok(Some(ValueSet { listed: read(element)?, inverted: false })),
            (None, Some(element)) => Ok(Some(ValueSet { listed: read(element)?, inverted: true })),
            _ => Err(policy_error(format_args!("it has both {name} and Not{name}; keep one"))),
        }
    }
}

impl ParsedPolicy {
    pub(crate) fn parse(json: &str, policy: PolicyKind) -> Result<Self> {
        let mut document = Elements::of(json, "a policy", &["Version", "Id", "Statement"])?;
        let version = match document.text("Version")?.as_deref() {
            Some("2012-10-17") => PolicyVersion { has_variables: true },
            Some("2008-10-17") | None => PolicyVersion { has_variables: false },
            Some(other) => {
                return Err(policy_error(format_args!(
                    "Version must be \"2012-10-17\", not {other:?}"
                )));
            }
        };
        let statements = document.take("Statement").map(each).unwrap_or_default();
        let read = |(index, statement): (usize, &RawValue)| {
            let rule = ParsedStatement::parse(statement, policy, index, version);
            rule.map_err(|policy_error| policy_error.within(format_args!("Statement[{index}]")))
                .transpose()
        };
        statements.into_iter().enumerate().filter_map(read).collect::<Result<_>>().map(Self)
    }
}

impl ParsedStatement {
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

    /// Returns `None` for an identity policy's statement about other services. The rest of such a
    /// statement is not validated.
    fn parse(
        json: &RawValue,
        policy: PolicyKind,
        index: usize,
        version: PolicyVersion,
    ) -> Result<Option<Self>> {
        let mut elements = Elements::of(json.get(), "it", Self::ELEMENTS)?;
        let is_queue_policy = policy == PolicyKind::Queue;
        let principals = elements.value_set("Principal", principal_patterns)?;
        if principals.is_some() != is_queue_policy {
            return Err(policy_error(
                "a queue's policy needs a Principal, and an identity policy must not have one",
            ));
        }
        let denies = match elements.text("Effect")?.as_deref() {
            Some("Allow") => false,
            Some("Deny") => true,
            _ => return Err(policy_error("Effect must be \"Allow\" or \"Deny\"")),
        };
        let actions = elements.value_set("Action", |it| values(it, "Action", action_pattern))?;
        let actions = matching_actions(&actions.ok_or_else(|| policy_error("it needs an Action"))?);
        if actions.is_empty() && !is_queue_policy {
            return Ok(None);
        }
        let resource = |text: &str| {
            // SQS accepts any text as a resource, but IAM does not.
            if !(is_queue_policy || text == "*" || text.starts_with("arn:")) {
                return Err(policy_error(format_args!(
                    "the resource {text:?} must be an ARN or \"*\""
                )));
            }
            Ok(Template::parse(text, version, true))
        };
        let resources = elements.value_set("Resource", |it| values(it, "Resource", resource))?;
        if resources.is_none() && !is_queue_policy {
            return Err(policy_error("it needs a Resource"));
        }
        let conditions = elements.take("Condition").map(|it| Condition::parse_all(it, version));
        let conditions = conditions.transpose()?.unwrap_or_default();
        let statement = Statement { policy, index, sid: elements.text("Sid")?.map(Into::into) };
        Ok(Some(Self { statement, denies, actions, principals, resources, conditions }))
    }
}

/// Parses an action pattern, converting it to lower case.
fn action_pattern(text: &str) -> Result<WildMatch> {
    if text != "*" && (!text.contains(':') || text.contains(char::is_whitespace)) {
        return Err(policy_error(format_args!(
            "the action {text:?} must be written like sqs:SendMessage"
        )));
    }
    Ok(WildMatch::new(&text.to_ascii_lowercase()))
}

fn matching_actions(patterns: &ValueSet<WildMatch>) -> Vec<Action> {
    let is_covered = |action: &Action| {
        let name = action.permission();
        patterns.covers(|pattern| pattern.matches(&name))
    };
    Action::ALL.iter().copied().filter(is_covered).collect()
}

fn principal_patterns(element: &RawValue) -> Result<Vec<PrincipalPattern>> {
    if !element.get().starts_with('{') {
        return values(element, "Principal", |text| match text {
            "*" => Ok(PrincipalPattern::Everyone),
            _ => Err(policy_error(
                "Principal must be \"*\", or an object such as {\"AWS\": \"<ARN>\"}",
            )),
        });
    }
    let mut kinds = Elements::of(
        element.get(),
        "Principal",
        &["AWS", "Service", "Federated", "CanonicalUser"],
    )?;
    let mut of_kind = |kind, read: fn(&str) -> Result<PrincipalPattern>| {
        kinds.take(kind).map_or(Ok(Vec::new()), |element| values(element, kind, read))
    };
    let mut principal_patterns = of_kind("AWS", aws_principal)?;
    principal_patterns.extend(of_kind("Service", service)?);
    for kind in ["Federated", "CanonicalUser"] {
        principal_patterns.extend(of_kind(kind, |_| Ok(PrincipalPattern::External))?);
    }
    if principal_patterns.is_empty() {
        Err(policy_error("Principal is empty; add an AWS or Service principal"))
    } else {
        Ok(principal_patterns)
    }
}

/// Parses an `AWS` principal. Only its syntax is checked, as there is no IAM to look it up in.
fn aws_principal(text: &str) -> Result<PrincipalPattern> {
    let (account, pattern) = match arn_fields(text) {
        _ if text == "*" => return Ok(PrincipalPattern::Everyone),
        _ if text.contains(['*', '?', ' ']) => {
            return Err(PolicyError::InvalidPrincipal(excerpt(text)));
        }
        Some(["arn", _, "iam", "", account, "root"]) => {
            (account, PrincipalPattern::Account(account.into()))
        }
        Some(["arn", _, service, "", account, name]) if is_identity(service, name) => {
            (account, PrincipalPattern::Named(text.into()))
        }
        _ => (text, PrincipalPattern::Account(text.into())),
    };
    let is_valid = check_name(NameKind::Account, account).is_ok();
    if is_valid { Ok(pattern) } else { Err(PolicyError::InvalidPrincipal(excerpt(text))) }
}

/// Whether an ARN's last field names an identity that can make calls. A group, for example, cannot.
fn is_identity(service: &str, name: &str) -> bool {
    let parts = Vec::from_iter(name.split('/'));
    !parts.contains(&"")
        && matches!(
            (service, &parts[..]),
            ("iam", ["user" | "role", _, ..])
                | ("sts", ["assumed-role", _, _] | ["federated-user", _])
        )
}

fn service(text: &str) -> Result<PrincipalPattern> {
    check_name(NameKind::Service, text).map_err(policy_error)?;
    Ok(PrincipalPattern::Named(text.into()))
}

/// The reason that a policy is invalid.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PolicyError {
    #[error("{0:?} is not \"*\", an account id of 12 digits or the ARN of a user or role")]
    InvalidPrincipal(String),
    #[error("{0}")]
    Other(String),
}

pub(super) type Result<T> = std::result::Result<T, PolicyError>;

pub(super) fn policy_error(problem: impl Display) -> PolicyError {
    PolicyError::Other(excerpt(&problem.to_string()))
}

impl PolicyError {
    pub(super) fn within(self, place: impl Display) -> Self {
        match self {
            Self::Other(problem) => Self::Other(format!("{place}: {problem}")),
            other => other,
        }
    }
}

/// Parses the members of an object. Duplicate names are rejected, because one would hide the other.
pub(super) fn members<'a>(json: &'a str, what: &str) -> Result<Vec<(String, &'a RawValue)>> {
    let Members::<String, _>(members) = serde_json::from_str(json).map_err(|cause| {
        if cause.is_data() {
            policy_error(format_args!("{what} must be a JSON object"))
        } else {
            policy_error(format_args!("it is not valid JSON: {cause}"))
        }
    })?;
    let mut seen = HashSet::new();
    if let Some((name, _)) = members.iter().find(|(name, _)| !seen.insert(name.as_str())) {
        return Err(policy_error(format_args!("{what} has {name:?} twice; merge the two")));
    }
    Ok(members)
}

/// Returns the values of an element, which may be a single value or an array.
pub(super) fn each(element: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(element.get()).unwrap_or_else(|_| vec![element])
}

/// Returns the contents of a string, or the source text of a number or boolean.
pub(super) fn text(value: &RawValue, what: &str) -> Result<String> {
    match value.get() {
        json if json.starts_with('"') => serde_json::from_str(json).map_err(policy_error),
        json if json.starts_with(['[', '{']) || json == "null" => {
            Err(policy_error(format_args!("{what} must be a string, not {json}")))
        }
        json => Ok(json.into()),
    }
}

/// Parses each value of an element. The element must not be empty.
pub(super) fn values<T>(
    element: &RawValue,
    what: &str,
    mut read: impl FnMut(&str) -> Result<T>,
) -> Result<Vec<T>> {
    match &each(element)[..] {
        [] => Err(policy_error(format_args!("{what} is empty; give it a value"))),
        values => values.iter().map(|value| read(&text(value, what)?)).collect(),
    }
}

/// Splits an ARN into its six fields. The last field may contain colons.
pub(crate) fn arn_fields(arn: &str) -> Option<[&str; 6]> {
    let mut fields = [arn; 6];
    for index in 0..5 {
        (fields[index], fields[index + 1]) = split_at_byte(fields[index], b':')?;
    }
    Some(fields)
}
