//! The JSON form of the `RedrivePolicy` attribute, shared by the server and the client.

use serde_json::value::RawValue;
use std::collections::BTreeMap;

pub(crate) const TARGET: &str = "deadLetterTargetArn";
pub(crate) const COUNT: &str = "maxReceiveCount";

/// The members of a redrive policy, with their values not yet validated.
pub(crate) struct RedriveFields {
    /// As text, because SQS accepts both a number and a string.
    pub(crate) count: String,
    pub(crate) target_arn: String,
    pub(crate) has_unknown_members: bool,
}

impl RedriveFields {
    /// On failure, returns the reason that SQS gives.
    pub(crate) fn parse(json: &str) -> Result<Self, String> {
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(json).map_err(|_| "Redrive policy is not a valid JSON map.")?;
        // Returns the contents of a string, or the source text of any other value.
        let member = |key: &str| match members.get(key).map(|value| value.get()) {
            Some(value) => Ok(serde_json::from_str(value).unwrap_or_else(|_| value.to_owned())),
            None => Err(format!("Redrive policy does not contain mandatory attribute: {key}.")),
        };
        let (count, target_arn) = (member(COUNT)?, member(TARGET)?);
        Ok(Self { count, target_arn, has_unknown_members: members.len() > 2 })
    }
}
