//! Reading the parts of a policy document, however they are written.

use crate::sqs::json::Members;
use crate::text::excerpt;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::fmt::Display;

/// Why a policy is refused.
#[derive(Debug, thiserror::Error)]
pub(in crate::sqs) enum Flaw {
    #[error("{0:?} is not \"*\", an account id of 12 digits or the ARN of a user or role")]
    NoSuchPrincipal(String),
    #[error("{0}")]
    Other(String),
}

pub(super) type Result<T> = std::result::Result<T, Flaw>;

pub(super) fn flaw(problem: impl Display) -> Flaw {
    Flaw::Other(excerpt(&problem.to_string()))
}

impl Flaw {
    pub(super) fn within(self, place: impl Display) -> Self {
        match self {
            Self::Other(problem) => Self::Other(format!("{place}: {problem}")),
            other => other,
        }
    }
}

/// An object's members. A name that is repeated would hide one of them, so it is refused.
pub(super) fn members<'a>(json: &'a str, what: &str) -> Result<Vec<(String, &'a RawValue)>> {
    let Members::<String, _>(members) = serde_json::from_str(json).map_err(|cause| {
        if cause.is_data() {
            flaw(format_args!("{what} must be a JSON object"))
        } else {
            flaw(format_args!("it is not valid JSON: {cause}"))
        }
    })?;
    let mut seen = HashSet::new();
    if let Some((name, _)) = members.iter().find(|(name, _)| !seen.insert(name.as_str())) {
        return Err(flaw(format_args!("{what} has {name:?} twice; merge the two")));
    }
    Ok(members)
}

/// Any element may be one value or an array.
pub(super) fn each(element: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(element.get()).unwrap_or_else(|_| vec![element])
}

/// A string's text, or a bare number or boolean just as it was written.
pub(super) fn text(value: &RawValue, what: &str) -> Result<String> {
    match value.get() {
        json if json.starts_with('"') => serde_json::from_str(json).map_err(flaw),
        json if json.starts_with(['[', '{']) || json == "null" => {
            Err(flaw(format_args!("{what} must be a string, not {json}")))
        }
        json => Ok(json.into()),
    }
}

/// Reads each of an element's values, of which there must be some.
pub(super) fn values<T>(
    element: &RawValue,
    what: &str,
    mut read: impl FnMut(&str) -> Result<T>,
) -> Result<Vec<T>> {
    match &each(element)[..] {
        [] => Err(flaw(format_args!("{what} is empty; give it a value"))),
        values => values.iter().map(|value| read(&text(value, what)?)).collect(),
    }
}

/// Whether `${...}` is a variable, as it is from version 2012-10-17, or plain text.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) has_variables: bool,
}

impl Dialect {
    pub(super) fn literal(self, value: &str) -> Result<&str> {
        if self.has_variables && value.contains("${") {
            let problem = "has a policy variable, which is not evaluated; write its value";
            return Err(flaw(format_args!("{value:?} {problem}")));
        }
        Ok(value)
    }
}

/// The six fields of an ARN. The last may hold further colons.
pub(super) fn arn_fields(arn: &str) -> Option<[&str; 6]> {
    let mut fields = arn.splitn(6, ':');
    let mut next = || fields.next();
    Some([next()?, next()?, next()?, next()?, next()?, next()?])
}
