//! How each service lays out its members in forms and in XML.
//!
//! Input and output types name their members as the service's API reference does. The tables here
//! give the names that differ in the Query protocol, and say which members are maps.

/// A service's variant of the Query protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Lists and maps are flattened under a singular name, as in `Attribute.1.Name`.
    Sqs,
    /// Lists and maps are wrapped, as in `Tags.member.1.Key` and `Attributes.entry.1.key`.
    Sns,
}

/// The names of the two parts of a map's entry.
#[derive(Clone, Copy)]
pub(super) struct EntryNames {
    pub(super) key: &'static str,
    pub(super) value: &'static str,
}

impl Dialect {
    pub(super) fn version(self) -> &'static str {
        match self {
            Self::Sqs => "2012-11-05",
            Self::Sns => "2010-03-31",
        }
    }

    pub(super) fn namespace(self) -> &'static str {
        match self {
            Self::Sqs => "http://queue.amazonaws.com/doc/2012-11-05/",
            Self::Sns => "http://sns.amazonaws.com/doc/2010-03-31/",
        }
    }

    /// Returns the name that each item of a list has inside the list, unless lists are flattened.
    pub(super) fn list_item(self) -> Option<&'static str> {
        (self == Self::Sns).then_some("member")
    }

    /// Returns the name that each entry of a map has inside the map, unless maps are flattened.
    pub(super) fn map_entry(self) -> Option<&'static str> {
        (self == Self::Sns).then_some("entry")
    }

    /// Returns the name of `member` in a form or in XML.
    pub(super) fn wire_name<'m>(self, action: &str, member: &'m str) -> &'m str {
        if self == Self::Sns {
            return member;
        }
        match (member, action) {
            ("AWSAccountIds", _) => "AWSAccountId",
            ("Actions", _) => "ActionName",
            ("AttributeNames", _) => "AttributeName",
            ("Attributes", _) => "Attribute",
            ("BinaryListValues", _) => "BinaryListValue",
            ("Entries", "ChangeMessageVisibilityBatch") => {
                "ChangeMessageVisibilityBatchRequestEntry"
            }
            ("Entries", "DeleteMessageBatch") => "DeleteMessageBatchRequestEntry",
            ("Entries", "SendMessageBatch") => "SendMessageBatchRequestEntry",
            ("Failed", _) => "BatchResultErrorEntry",
            ("MessageAttributeNames", _) => "MessageAttributeName",
            ("MessageAttributes", _) => "MessageAttribute",
            ("MessageSystemAttributeNames", _) => "MessageSystemAttributeName",
            ("MessageSystemAttributes", _) => "MessageSystemAttribute",
            ("Messages", _) => "Message",
            ("QueueUrls" | "queueUrls", _) => "QueueUrl",
            ("Results", _) => "ListMessageMoveTasksResultEntry",
            ("StringListValues", _) => "StringListValue",
            ("Successful", "ChangeMessageVisibilityBatch") => {
                "ChangeMessageVisibilityBatchResultEntry"
            }
            ("Successful", "DeleteMessageBatch") => "DeleteMessageBatchResultEntry",
            ("Successful", "SendMessageBatch") => "SendMessageBatchResultEntry",
            ("TagKeys", _) => "TagKey",
            ("Tags" | "tags", _) => "Tag",
            _ => member,
        }
    }

    /// Returns the names within each entry, if `member` is a map.
    pub(super) fn entry_names(self, member: &str) -> Option<EntryNames> {
        let (key, value) = match (self, member) {
            (_, "MessageAttributes") | (Self::Sqs, "Attributes" | "MessageSystemAttributes") => {
                ("Name", "Value")
            }
            (Self::Sqs, "Tags" | "tags") => ("Key", "Value"),
            (Self::Sns, "Attributes") => ("key", "value"),
            _ => return None,
        };
        Some(EntryNames { key, value })
    }
}
