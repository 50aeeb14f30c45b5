//! SNS's error codes and statuses.

use crate::sqs::protocol::error::{self, ApiError, ErrorKind};
use crate::topic::filter::FilterError;
use crate::util::text::excerpt;
use std::fmt::Display;

macro_rules! error_kinds {
    ($($constant:ident: $code:literal, $status:literal;)+) => {$(
        pub(super) const $constant: &ErrorKind =
            &ErrorKind { name: $code, code: $code, status: $status, key: "message" };
    )+};
}

error_kinds! {
    AUTHORIZATION: "AuthorizationError", 403;
    BATCH_IDS_REPEAT: "BatchEntryIdsNotDistinct", 400;
    BATCH_TOO_LONG: "BatchRequestTooLong", 400;
    EMPTY_BATCH: "EmptyBatchRequest", 400;
    FILTER_POLICY_LIMIT: "FilterPolicyLimitExceeded", 403;
    INVALID_BATCH_ID: "InvalidBatchEntryId", 400;
    INVALID_PARAMETER: "InvalidParameter", 400;
    INVALID_VALUE: "ParameterValueInvalid", 400;
    KMS_ACCESS_DENIED: "KMSAccessDenied", 400;
    KMS_DISABLED: "KMSDisabled", 400;
    KMS_THROTTLED: "KMSThrottling", 400;
    NOT_FOUND: "NotFound", 404;
    RESOURCE_NOT_FOUND: "ResourceNotFound", 404;
    TAG_LIMIT: "TagLimitExceeded", 400;
    THROTTLED: "Throttled", 429;
    TOO_MANY_ENTRIES: "TooManyEntriesInBatchRequest", 400;
    VALIDATION: "ValidationError", 400;
}

pub(super) fn invalid(problem: impl Display) -> ApiError {
    INVALID_PARAMETER.with(format!("Invalid parameter: {problem}"))
}

pub(super) fn missing(parameter: &str) -> ApiError {
    invalid(parameter).because("no value for required parameter")
}

/// Builds the error for an absent member that the API's model requires.
pub(super) fn null_member(path: impl Display) -> ApiError {
    VALIDATION.with(format!(
        "1 validation error detected: Value null at '{path}' failed to satisfy constraint: Member \
         must not be null"
    ))
}

/// Gives a scripted refusal, or an error from the engine, the code that SNS has for it.
pub(super) fn from_sqs(error: ApiError) -> ApiError {
    if error.kind.code == error::NOT_FOUND.code {
        return NOT_FOUND.with(error.message);
    }
    let equivalents = [
        (error::ACCESS_DENIED, AUTHORIZATION),
        (error::INVALID_PARAMETER, INVALID_PARAMETER),
        (error::KMS_ACCESS_DENIED, KMS_ACCESS_DENIED),
        (error::KMS_DISABLED, KMS_DISABLED),
        (error::KMS_THROTTLED, KMS_THROTTLED),
        (error::THROTTLED, THROTTLED),
    ];
    let equivalent = equivalents.into_iter().find(|(sqs, _)| sqs.code == error.kind.code);
    equivalent.map_or(error.kind, |(_, sns)| sns).with(error.message)
}

/// Why a topic's or a subscription's attribute was refused. The wording depends on the action.
pub(super) enum AttributeError {
    Unknown(String),
    Invalid(String),
    /// An error that every action words alike.
    Other(ApiError),
}

impl AttributeError {
    pub(super) fn on_set(self) -> ApiError {
        match self {
            Self::Unknown(_) => invalid("AttributeName"),
            Self::Invalid(problem) => invalid(problem),
            Self::Other(error) => error,
        }
    }

    pub(super) fn on_create(self) -> ApiError {
        match self {
            Self::Unknown(name) => {
                invalid("Attributes").because(format_args!("Unknown attribute {}", excerpt(&name)))
            }
            Self::Invalid(problem) => invalid("Attributes").because(problem),
            Self::Other(error) => error,
        }
    }
}

impl From<FilterError> for AttributeError {
    fn from(error: FilterError) -> Self {
        match error {
            FilterError::NestedAttributes => Self::Other(invalid(error)),
            FilterError::Invalid(problem) => Self::Invalid(format!("FilterPolicy: {problem}")),
        }
    }
}

pub(super) fn refuse<T>(problem: impl Display) -> Result<T, AttributeError> {
    Err(AttributeError::Invalid(problem.to_string()))
}

pub(super) fn parse_bool(name: &str, value: &str) -> Result<bool, AttributeError> {
    let problem = || format!("{name}: Invalid value [{}]. Must be true or false.", excerpt(value));
    value.to_ascii_lowercase().parse().or_else(|_| refuse(problem()))
}

pub(super) fn parse_object(
    name: &str,
    json: &str,
) -> Result<serde_json::Map<String, serde_json::Value>, AttributeError> {
    serde_json::from_str(json)
        .or_else(|it| refuse(format_args!("{name}: failed to parse JSON. {it}")))
}
