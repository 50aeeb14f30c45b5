//! The actions of the SQS and SNS APIs.

use std::fmt;

/// Declares an enum whose variant names are the names that SQS uses, with conversions to and from
/// strings.
macro_rules! named_enum {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident { $($variant:ident,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $visibility enum $name {
            $(#[doc = concat!("`", stringify!($variant), "`.")] $variant,)+
        }

        impl $name {
            /// Every variant.
            $visibility const ALL: &[Self] = &[$(Self::$variant,)+];

            /// Returns the name that the service uses.
            $visibility fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)+
                }
            }

            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($variant) => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use named_enum;

named_enum! {
    /// An action of the SQS API.
    #[non_exhaustive]
    pub enum Action {
        AddPermission,
        CancelMessageMoveTask,
        ChangeMessageVisibility,
        ChangeMessageVisibilityBatch,
        CreateQueue,
        DeleteMessage,
        DeleteMessageBatch,
        DeleteQueue,
        GetQueueAttributes,
        GetQueueUrl,
        ListDeadLetterSourceQueues,
        ListMessageMoveTasks,
        ListQueueTags,
        ListQueues,
        PurgeQueue,
        ReceiveMessage,
        RemovePermission,
        SendMessage,
        SendMessageBatch,
        SetQueueAttributes,
        StartMessageMoveTask,
        TagQueue,
        UntagQueue,
    }
}

named_enum! {
    /// An action of the SNS API that concerns topics.
    #[non_exhaustive]
    pub enum SnsAction {
        AddPermission,
        ConfirmSubscription,
        CreateTopic,
        DeleteTopic,
        GetDataProtectionPolicy,
        GetSubscriptionAttributes,
        GetTopicAttributes,
        ListSubscriptions,
        ListSubscriptionsByTopic,
        ListTagsForResource,
        ListTopics,
        Publish,
        PublishBatch,
        PutDataProtectionPolicy,
        RemovePermission,
        SetSubscriptionAttributes,
        SetTopicAttributes,
        Subscribe,
        TagResource,
        Unsubscribe,
        UntagResource,
    }
}

impl Action {
    /// Returns the IAM action that this call requires, in lower case. A batch action requires the
    /// permission of its single-message form.
    pub(crate) fn permission(self) -> String {
        format!("sqs:{}", self.name().trim_end_matches("Batch").to_ascii_lowercase())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for SnsAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A batch action, whose entries succeed or fail individually.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BatchAction {
    /// `SendMessageBatch`.
    Send,
    /// `DeleteMessageBatch`.
    Delete,
    /// `ChangeMessageVisibilityBatch`.
    ChangeVisibility,
}

impl From<BatchAction> for Action {
    fn from(action: BatchAction) -> Action {
        match action {
            BatchAction::Send => Action::SendMessageBatch,
            BatchAction::Delete => Action::DeleteMessageBatch,
            BatchAction::ChangeVisibility => Action::ChangeMessageVisibilityBatch,
        }
    }
}
