//! The quantities and kinds of name that validation errors refer to.

use std::fmt;

/// Declares an enum of things that an error can be about, each with its name in prose.
macro_rules! error_kinds {
    ($(#[$doc:meta])* $name:ident { $($variant:ident: $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("The ", $text, ".")] $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }
    };
}

error_kinds! {
    /// What an [`Error::OutOfRange`](crate::Error::OutOfRange) is about.
    Quantity {
        VisibilityTimeout: "visibility timeout",
        VisibilityExtension: "new visibility timeout",
        Delay: "delay",
        FifoMessageDelay: "FIFO message's own delay",
        Retention: "retention",
        Wait: "wait",
        MaxMessageSize: "maximum message size",
        MaxReceives: "maximum receive count",
        Capacity: "capacity",
        CapacityBytes: "capacity in bytes",
        Shards: "shard count",
        DedupWindow: "deduplication window",
        BatchLength: "batch length",
        BatchSize: "batch size in bytes",
        AttributeCount: "attribute count",
        SegmentSize: "segment size",
        Probability: "fault probability",
        Concurrency: "concurrency",
        BacklogPerWorker: "backlog per worker",
        BatchWindow: "batch window",
        TimeLimit: "time limit",
        Interval: "interval",
        Advance: "clock advance",
    }
}

error_kinds! {
    /// What an [`Error::InvalidName`](crate::Error::InvalidName) is about.
    NameKind {
        Queue: "standard queue name",
        FifoQueue: "FIFO queue name",
        Topic: "topic name",
        Group: "group",
        DedupId: "deduplication id",
        AttemptId: "receive attempt id",
        TraceHeader: "trace header",
        Account: "AWS account id",
        Region: "AWS region",
        Role: "IAM role name",
        Service: "AWS service name",
        Arn: "ARN",
        Host: "host name",
        UniqueKey: "unique key",
    }
}

impl NameKind {
    pub(super) fn form(self) -> &'static str {
        match self {
            Self::Queue => {
                "1 to 80 ASCII letters, digits, `-` and `_` (only a `FifoQueue` ends in `.fifo`)"
            }
            Self::FifoQueue => {
                "ASCII letters, digits, `-` and `_`, then `.fifo`: 80 at most in all"
            }
            Self::Topic => {
                "ASCII letters, digits, `-` and `_`, then `.fifo` for a FIFO topic: 1 to 256 in all"
            }
            Self::Group | Self::DedupId | Self::AttemptId => {
                "1 to 128 ASCII letters, digits and punctuation marks, without spaces"
            }
            Self::Host => "one name with no wildcard, as in `sqs.example.test`",
            Self::UniqueKey => "1 to 128 bytes of text",
            Self::Account => "12 digits",
            Self::Role => "1 to 64 ASCII letters, digits and `+=,.@_-`, after any path and its `/`",
            Self::Service => "a host name in lower case, as in `sns.amazonaws.com`",
            Self::Arn => "six fields that start with `arn`, as in `arn:aws:s3:::bucket`",
            Self::Region => "lower-case ASCII letters, digits and `-`, as in `us-east-1`",
            Self::TraceHeader => {
                "up to 1024 ASCII characters, with a field `Root=1-<8 hex digits>-<24 hex digits>`"
            }
        }
    }
}
