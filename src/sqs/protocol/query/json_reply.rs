//! The JSON that a Query request gets if it has `Accept: application/json`. It has the structure of
//! the XML reply, and differs from AWS JSON 1.0.

use super::dialect::{Dialect, EntryNames};
use serde_json::{Value, json};

/// Converts the AWS JSON 1.0 form of `value`, which is the output of the action `name` or the
/// member `name` within it.
pub(super) fn convert(dialect: Dialect, name: &str, value: Value) -> Value {
    match (value, dialect.entry_names(name)) {
        (Value::Array(items), _) => {
            items.into_iter().map(|item| convert(dialect, name, item)).collect()
        }
        (Value::Object(map), Some(EntryNames { key, value })) => {
            map.into_iter().map(|entry| json!({ key: entry.0, value: entry.1 })).collect()
        }
        (Value::Object(mut members), None) => {
            for &member in optional_members(name) {
                members.entry(member).or_insert(Value::Null);
            }
            let members = members.into_iter();
            members
                .map(|(name, it)| (rename(&name).to_owned(), convert(dialect, &name, it)))
                .collect()
        }
        (value, _) => value,
    }
}

fn rename(member: &str) -> &str {
    match member {
        "Messages" => "messages",
        "QueueUrls" => "queueUrls",
        _ => member,
    }
}

/// Returns the members of an output or of a list's items that are `null` when they are absent.
fn optional_members(name: &str) -> &'static [&'static str] {
    match name {
        "ChangeMessageVisibilityBatch" | "DeleteMessageBatch" | "SendMessageBatch" => {
            &["Successful", "Failed"]
        }
        "GetQueueAttributes" => &["Attributes"],
        "ListDeadLetterSourceQueues" => &["queueUrls", "NextToken"],
        "ListMessageMoveTasks" => &["Results"],
        "ListQueueTags" => &["Tags"],
        "ListQueues" => &["QueueUrls", "NextToken"],
        "Messages" => &["Attributes", "MD5OfMessageAttributes", "MessageAttributes"],
        "ReceiveMessage" => &["Messages"],
        "SendMessage" => {
            &["MD5OfMessageAttributes", "MD5OfMessageSystemAttributes", "SequenceNumber"]
        }
        _ => &[],
    }
}
