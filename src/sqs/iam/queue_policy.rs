//! A queue's `Policy` attribute: validating it, and editing it without reordering its members.

use super::PolicyKind;
use super::policy::{ParsedPolicy, PolicyError, each, members, text};
use crate::sqs::protocol::error::{OVER_LIMIT, Result, invalid, invalid_attribute_value};
use crate::sqs::protocol::{Action, Members, to_text};
use crate::util::text::minify_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use std::sync::Arc;

const MAX_BYTES: usize = 8192;
const MAX_STATEMENTS: usize = 20;
const MAX_PRINCIPALS: usize = 50;
const MAX_CONDITIONS: usize = 10;
const MAX_ACTIONS: usize = 7;

/// A validated queue policy. It is serialized as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Policy {
    /// The text that `GetQueueAttributes` returns, with whitespace removed.
    pub(crate) text: String,
    pub(crate) rules: Arc<ParsedPolicy>,
}

impl Policy {
    /// Validates a policy that is being set. A stored policy is loaded without these checks.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if minify_json(text).len() > MAX_BYTES {
            return Err(OVER_LIMIT.with("Submitted policy is over max allowed size."));
        }
        let policy = Self::load(text.to_owned())?;
        let Document { statements, .. } = Document::parse_or_default(Some(&policy.text), "")?;
        require_at_most(MAX_STATEMENTS, statements.len(), "statements were found in")?;
        statements.iter().try_for_each(|statement| check_actions(statement))?;
        let mut principals = 0;
        for rule in &policy.rules.0 {
            let found = "conditions were found in a statement from";
            require_at_most(MAX_CONDITIONS, rule.conditions.len(), found)?;
            let Some(named) = &rule.principals else { continue };
            if named.inverted && !rule.denies {
                let reason = "NotPrincipal can only be used with Deny.";
                return Err(invalid_attribute_value("Policy").because(reason));
            }
            principals += named.listed.len();
        }
        require_at_most(MAX_PRINCIPALS, principals, "principals were found in")?;
        Ok(policy)
    }

    /// Parses a policy. SQS gives no reason when it rejects one. We append a reason, except where
    /// SQS's exact response has been recorded.
    fn load(text: String) -> Result<Self> {
        let error = || invalid_attribute_value("Policy");
        Self::try_from(text).map_err(|cause| match cause {
            PolicyError::InvalidPrincipal(_) => error(),
            PolicyError::Other(reason) => error().because(format_args!("{reason}.")),
        })
    }
}

impl TryFrom<String> for Policy {
    type Error = PolicyError;

    fn try_from(written: String) -> std::result::Result<Self, PolicyError> {
        let text = minify_json(&written);
        Ok(Self { text, rules: Arc::new(ParsedPolicy::parse(&written, PolicyKind::Queue)?) })
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> String {
        policy.text
    }
}

/// Returns the member `name` of a JSON object.
fn member<'a>(object: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    let members = members(object.get(), name).ok()?;
    members.into_iter().find_map(|(key, value)| (key == name).then_some(value))
}

/// The parameters of an `AddPermission` call.
pub(crate) struct Grant<'a> {
    pub(crate) label: &'a str,
    pub(crate) accounts: &'a [String],
    pub(crate) actions: &'a [String],
    pub(crate) queue_arn: &'a str,
    pub(crate) partition: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement<'a> {
    sid: &'a str,
    effect: &'a str,
    principal: Members<&'a str, Value>,
    action: Value,
    resource: &'a str,
}

/// A [`Policy`]'s text, parsed just enough to add or remove a statement.
pub(crate) struct Document {
    members: Members<String, Box<RawValue>>,
    statements: Vec<Box<RawValue>>,
}

impl Document {
    /// Parses `policy`, or starts from SQS's empty default policy if there is none.
    pub(crate) fn parse_or_default(policy: Option<&str>, queue_arn: &str) -> Result<Self> {
        let id = format!("{queue_arn}/SQSDefaultPolicy");
        let empty = to_text(&Members(vec![("Version", "2008-10-17"), ("Id", &id)]));
        let members: Members<String, Box<RawValue>> =
            serde_json::from_str(policy.unwrap_or(&empty))
                .map_err(|_| invalid_attribute_value("Policy"))?;
        let element = members.0.iter().filter(|(key, _)| key == "Statement");
        let statements =
            element.flat_map(|(_, value)| each(value)).map(RawValue::to_owned).collect();
        Ok(Self { members, statements })
    }

    pub(crate) fn add(mut self, grant: &Grant<'_>) -> Result<Policy> {
        if self.position(grant.label).is_some() {
            return Err(invalid("Label", grant.label, "Already exists."));
        }
        let one_or_many = |names: &[String], format: &dyn Fn(&String) -> String| match names {
            [name] => Value::from(format(name)),
            _ => names.iter().map(format).collect(),
        };
        let accounts =
            one_or_many(grant.accounts, &|id| format!("arn:{}:iam::{id}:root", grant.partition));
        self.statements.push(raw(&Statement {
            sid: grant.label,
            effect: "Allow",
            principal: Members(vec![("AWS", accounts)]),
            action: one_or_many(grant.actions, &|action| format!("SQS:{action}")),
            resource: grant.queue_arn,
        }));
        Policy::parse(&self.into_text())
    }

    /// Removes the statement with this label. Returns the new policy, or `None` if no statements
    /// remain. Limits are not checked, so that a stored policy that exceeds them can shrink.
    pub(crate) fn remove(mut self, label: &str) -> Result<Option<Policy>> {
        let position = self.position(label);
        self.statements
            .remove(position.ok_or_else(|| invalid("Label", label, "can't find label."))?);
        (!self.statements.is_empty()).then(|| Policy::load(self.into_text())).transpose()
    }

    fn position(&self, label: &str) -> Option<usize> {
        let sid = |statement| serde_json::from_str::<String>(member(statement, "Sid")?.get()).ok();
        self.statements.iter().position(|statement| sid(statement).as_deref() == Some(label))
    }

    fn into_text(mut self) -> String {
        let statements = raw(&self.statements);
        match self.members.0.iter_mut().rfind(|(key, _)| key == "Statement") {
            Some((_, value)) => *value = statements,
            None => self.members.0.push(("Statement".into(), statements)),
        }
        to_text(&self.members)
    }
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("every key is a string")
}

fn check_actions(statement: &RawValue) -> Result<()> {
    let element = member(statement, "Action").or_else(|| member(statement, "NotAction"));
    let actions = element.map(each).unwrap_or_default();
    require_at_most(MAX_ACTIONS, actions.len(), "actions were found in a statement from")?;
    let is_batch = |name: &String| {
        let mut batches = Action::ALL.iter().filter(|action| action.name().ends_with("Batch"));
        batches.any(|action| name.eq_ignore_ascii_case(&format!("sqs:{}", action.name())))
    };
    match actions.iter().filter_map(|action| text(action, "Action").ok()).find(is_batch) {
        Some(name) => Err(invalid(
            "ActionName",
            name,
            "Please refer to the appropriate WSDL for a list of valid actions.",
        )),
        None => Ok(()),
    }
}

fn require_at_most(max: usize, count: usize, found: &str) -> Result<()> {
    if count <= max {
        return Ok(());
    }
    Err(OVER_LIMIT.with(format!("{count} {found} the submitted policy, max allowed is {max}")))
}
