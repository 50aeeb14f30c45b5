//! A topic's `Policy`, which is stored and edited but not evaluated.

use super::error::{invalid, null_member};
use super::{Call, inputs};
use crate::config::limits::check_name;
use crate::error::NameKind;
use crate::sqs::protocol::error::Result;
use crate::sqs::protocol::{Members, Reply, SnsAction, to_text};
use crate::topic::state::{Settings, TopicInner};
use serde_json::value::RawValue;
use serde_json::{Value, json};

inputs! {
    AddPermission(topic_arn) {
        label: String,
        #[serde(rename = "AWSAccountId")]
        accounts: Vec<String>,
        action_name: Vec<String>,
    }
    RemovePermission(topic_arn) { label: String }
}

/// Returns the topic's policy, or SNS's default.
pub(super) fn policy(call: &Call<'_>, topic: &TopicInner, settings: &Settings) -> String {
    settings.attributes.get("Policy").cloned().unwrap_or_else(|| {
        format!(
            concat!(
                r#"{{"Version":"2008-10-17","Id":"__default_policy_ID","Statement":[{{"#,
                r#""Sid":"__default_statement_ID","Effect":"Allow","Principal":{{"AWS":"*"}},"#,
                r#""Action":["SNS:GetTopicAttributes","SNS:SetTopicAttributes","#,
                r#""SNS:AddPermission","SNS:RemovePermission","SNS:DeleteTopic","SNS:Subscribe","#,
                r#""SNS:ListSubscriptionsByTopic","SNS:Publish"],"Resource":"{}","#,
                r#""Condition":{{"StringEquals":{{"AWS:SourceOwner":"{}"}}}}}}]}}"#,
            ),
            call.arn(&topic.name),
            call.service.address.account,
        )
    })
}

pub(super) fn has_statement(policy: &str) -> bool {
    let policy: Value = serde_json::from_str(policy).unwrap_or_default();
    match &policy["Statement"] {
        Value::Array(statements) => {
            !statements.is_empty() && statements.iter().all(Value::is_object)
        }
        statement => statement.is_object(),
    }
}

fn has_label(statement: &str, label: &str) -> bool {
    serde_json::from_str::<Value>(statement).is_ok_and(|statement| statement["Sid"] == label)
}

/// Edits the text of each of a policy's statements, so that no member changes its place.
fn edit_statements(
    call: &Call<'_>,
    topic: &TopicInner,
    edit: impl FnOnce(&mut Vec<String>) -> Result<()>,
) -> Result<Reply> {
    let malformed = |_| invalid("Policy Error: null");
    topic.configure(|settings| -> Result<()> {
        let mut members: Members<String, Box<RawValue>> =
            serde_json::from_str(&policy(call, topic, settings)).map_err(malformed)?;
        if let Some((_, value)) = members.0.iter_mut().rfind(|(key, _)| key == "Statement") {
            let list: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or(vec![value]);
            let mut statements = list.into_iter().map(|it| it.get().to_owned()).collect();
            edit(&mut statements)?;
            *value =
                RawValue::from_string(format!("[{}]", statements.join(","))).map_err(malformed)?;
        }
        settings.attributes.insert("Policy".into(), to_text(&members));
        Ok(())
    })?;
    Ok(Reply::EMPTY)
}

impl AddPermission {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = call.topic(self.topic())?.inner;
        let label = self.label.ok_or_else(|| null_member("label"))?;
        let (accounts, actions) =
            (self.accounts.unwrap_or_default(), self.action_name.unwrap_or_default());
        if accounts.is_empty()
            || accounts.iter().any(|id| check_name(NameKind::Account, id).is_err())
        {
            return Err(invalid("A provided account ID is not valid"));
        }
        let is_action = |name: &String| name == "Receive" || SnsAction::from_name(name).is_some();
        if actions.is_empty() || !actions.iter().all(is_action) {
            return Err(invalid("Policy statement action out of service scope!"));
        }
        let one_or_many = |names: &[String], format: &dyn Fn(&String) -> String| match names {
            [name] => Value::from(format(name)),
            _ => names.iter().map(format).collect(),
        };
        let partition = call.service.address.partition();
        let roots = one_or_many(&accounts, &|id| format!("arn:{partition}:iam::{id}:root"));
        let statement = to_text(&Members(vec![
            ("Sid", json!(label)),
            ("Effect", json!("Allow")),
            ("Principal", json!({"AWS": roots})),
            ("Action", one_or_many(&actions, &|name| format!("SNS:{name}"))),
            ("Resource", json!(call.arn(&topic.name))),
        ]));
        edit_statements(call, &topic, |statements| {
            if statements.iter().any(|it| has_label(it, &label)) {
                return Err(invalid("Statement already exists"));
            }
            statements.push(statement);
            Ok(())
        })
    }
}

impl RemovePermission {
    pub(super) fn run(self, call: &Call<'_>) -> Result<Reply> {
        let topic = call.topic(self.topic())?.inner;
        let label = self.label.ok_or_else(|| null_member("label"))?;
        edit_statements(call, &topic, |statements| {
            statements.retain(|it| !has_label(it, &label));
            Ok(())
        })
    }
}
