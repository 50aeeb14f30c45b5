//! SQS's error names, codes and HTTP statuses, and the conversion from engine errors.

use crate::error::{Error, NameKind};
use crate::util::text::excerpt;
use std::fmt::Display;

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

/// A kind of SQS error. Some clients identify it by `name`, and others by `code`.
#[derive(Debug)]
pub(crate) struct ErrorKind {
    /// The error's name, including its namespace.
    pub(crate) name: &'static str,
    pub(crate) code: &'static str,
    pub(crate) status: u16,
    /// The JSON key that holds the error's text: `Message` or `message`.
    pub(crate) key: &'static str,
}

macro_rules! error_kinds {
    ($($namespace:literal, $key:literal {
        $($(#[$meta:meta])* $constant:ident: $name:literal, $code:expr, $status:literal;)+
    })+) => {$($(
        $(#[$meta])*
        pub(crate) const $constant: &ErrorKind = &ErrorKind {
            name: concat!($namespace, "#", $name),
            code: $code,
            status: $status,
            key: $key,
        };
    )+)+};
}

macro_rules! legacy {
    ($code:literal) => {
        concat!("AWS.SimpleQueueService.", $code)
    };
}

error_kinds! {
    "com.amazon.coral.service", "Message" {
        ACCESS_DENIED: "AccessDeniedException", "AccessDenied", 403;
        SERIALIZATION: "SerializationException", "MalformedInput", 400;
    }
    "com.amazon.coral.service", "message" {
        #[cfg(feature = "server")]
        BODY_TIMEOUT: "RequestTimeoutException", "RequestTimeout", 408;
        INTERNAL: "InternalFailure", "InternalError", 500;
        INVALID_PARAMETER: "InvalidParameterValueException", "InvalidParameterValue", 400;
        MISSING_PARAMETER: "MissingRequiredParameterException", "MissingParameter", 400;
        REQUEST_TOO_LARGE: "RequestEntityTooLargeException", "RequestEntityTooLarge", 413;
        TIMEOUT: "RequestTimeoutException", "RequestTimeout", 504;
        UNAVAILABLE: "ServiceUnavailableException", "ServiceUnavailable", 503;
        UNKNOWN_OPERATION: "UnknownOperationException", "InvalidAction", 400;
    }
    "com.amazonaws.sqs", "message" {
        BATCH_IDS_REPEAT: "BatchEntryIdsNotDistinct", legacy!("BatchEntryIdsNotDistinct"), 400;
        BATCH_TOO_LONG: "BatchRequestTooLong", legacy!("BatchRequestTooLong"), 400;
        DELETED_RECENTLY: "QueueDeletedRecently", legacy!("QueueDeletedRecently"), 400;
        EMPTY_BATCH: "EmptyBatchRequest", legacy!("EmptyBatchRequest"), 400;
        EMPTY_VALUE: "EmptyValue", "EmptyValue", 400;
        INVALID_ATTRIBUTE_NAME: "InvalidAttributeName", "InvalidAttributeName", 400;
        INVALID_ATTRIBUTE_VALUE: "InvalidAttributeValue", "InvalidAttributeValue", 400;
        INVALID_BATCH_ID: "InvalidBatchEntryId", legacy!("InvalidBatchEntryId"), 400;
        INVALID_CONTENTS: "InvalidMessageContents", "InvalidMessageContents", 400;
        INVALID_RECEIPT: "ReceiptHandleIsInvalid", "ReceiptHandleIsInvalid", 404;
        KMS_ACCESS_DENIED: "KmsAccessDenied", "KMS.AccessDeniedException", 400;
        KMS_DISABLED: "KmsDisabled", "KMS.DisabledException", 400;
        KMS_THROTTLED: "KmsThrottled", "KMS.ThrottlingException", 400;
        NO_SUCH_QUEUE: "QueueDoesNotExist", legacy!("NonExistentQueue"), 400;
        NOT_FOUND: "ResourceNotFoundException", "ResourceNotFoundException", 404;
        OVER_LIMIT: "OverLimit", "OverLimit", 403;
        PURGE_IN_PROGRESS: "PurgeQueueInProgress", legacy!("PurgeQueueInProgress"), 403;
        QUEUE_EXISTS: "QueueNameExists", "QueueAlreadyExists", 400;
        THROTTLED: "RequestThrottled", "RequestThrottled", 403;
        TOO_MANY_ENTRIES: "TooManyEntriesInBatchRequest", legacy!("TooManyEntriesInBatchRequest"), 400;
        UNSUPPORTED: "UnsupportedOperation", legacy!("UnsupportedOperation"), 400;
    }
}

impl ErrorKind {
    pub(crate) fn with(&'static self, message: impl Into<String>) -> ApiError {
        ApiError { kind: self, message: message.into() }
    }

    pub(crate) fn is_sender_fault(&self) -> bool {
        self.status < 500
    }

    /// Returns the party at fault, as an error response names it.
    pub(crate) fn party(&self) -> &'static str {
        if self.is_sender_fault() { "Sender" } else { "Receiver" }
    }
}

/// An error returned for a call, or for one entry of a batch.
#[derive(Debug)]
pub(crate) struct ApiError {
    pub(crate) kind: &'static ErrorKind,
    pub(crate) message: String,
}

/// Builds SQS's standard error for an invalid parameter value.
pub(crate) fn invalid(parameter: &str, value: impl Display, reason: impl Display) -> ApiError {
    let value = excerpt(&value.to_string());
    let message = format!("Value {value} for parameter {parameter} is invalid.");
    INVALID_PARAMETER.with(message).because(reason)
}

pub(crate) fn missing(parameter: &str) -> ApiError {
    MISSING_PARAMETER.with(format!("The request must contain the parameter {parameter}."))
}

pub(crate) fn required<T>(value: Option<T>, parameter: &str) -> Result<T> {
    value.ok_or_else(|| missing(parameter))
}

pub(crate) fn no_such_queue() -> ApiError {
    NO_SUCH_QUEUE.with("The specified queue does not exist.")
}

pub(crate) fn invalid_attribute_value(name: &str) -> ApiError {
    INVALID_ATTRIBUTE_VALUE.with(format!("Invalid value for the parameter {name}."))
}

impl ApiError {
    /// Appends a reason to the message, in SQS's format.
    pub(crate) fn because(self, reason: impl Display) -> Self {
        self.kind.with(format!("{} Reason: {reason}", self.message))
    }
}

impl From<Error> for ApiError {
    /// Converts the errors whose text needs no details from the request. Errors that only a
    /// natively managed queue can return keep the engine's message.
    fn from(error: Error) -> Self {
        match error {
            Error::QueueDeleted { .. } | Error::QueueNotFound { .. } => no_such_queue(),
            Error::TopicNotFound { .. } => NOT_FOUND.with("Topic does not exist"),
            Error::Throttled { .. } => THROTTLED.with("Request is throttled."),
            Error::InvalidName { kind, value } => invalid_name(kind, &value),
            Error::Injected { .. } => INTERNAL.with(error.to_string()),
            Error::Full { .. } => OVER_LIMIT.with(error.to_string()),
            Error::Closed { .. } => UNSUPPORTED.with(error.to_string()),
            #[cfg(feature = "durable")]
            Error::Store(_) => INTERNAL.with(error.to_string()),
            _ => INVALID_PARAMETER.with(error.to_string()),
        }
    }
}

fn invalid_name(kind: NameKind, value: &str) -> ApiError {
    let invalid_id = |parameter| {
        let form = "can only include alphanumeric and punctuation characters. 1 to 128 in length.";
        invalid(parameter, value, format_args!("{parameter} {form}"))
    };
    match kind {
        NameKind::Group => invalid_id("MessageGroupId"),
        NameKind::DedupId => invalid_id("MessageDeduplicationId"),
        NameKind::AttemptId => invalid_id("ReceiveRequestAttemptId"),
        NameKind::Queue => INVALID_PARAMETER.with(
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length",
        ),
        NameKind::FifoQueue => INVALID_PARAMETER.with(
            "The name of a FIFO queue can only include alphanumeric characters, hyphens, or \
             underscores, must end with .fifo suffix and be 1 to 80 in length.",
        ),
        _ => INVALID_PARAMETER.with(Error::InvalidName { kind, value: value.into() }.to_string()),
    }
}
