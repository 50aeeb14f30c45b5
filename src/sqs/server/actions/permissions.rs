//! `AddPermission` and `RemovePermission`, which edit a queue's policy.

use super::{Call, QueueMetadata, queue_inputs};
use crate::config::limits::check_name;
use crate::error::NameKind;
use crate::sqs::iam::queue_policy::{Document, Grant, Policy};
use crate::sqs::protocol::error::{Result, invalid, required};
use crate::sqs::protocol::{Action, Reply};

const GRANTABLE: [Action; 8] = [
    Action::ChangeMessageVisibility,
    Action::DeleteMessage,
    Action::GetQueueAttributes,
    Action::GetQueueUrl,
    Action::ListDeadLetterSourceQueues,
    Action::PurgeQueue,
    Action::ReceiveMessage,
    Action::SendMessage,
];

queue_inputs! {
    AddPermission {
        label: String,
        #[serde(rename = "AWSAccountIds")]
        accounts: Vec<String>,
        actions: Vec<String>,
    }
    RemovePermission { label: String }
}

impl AddPermission {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        edit_policy(call, |document, queue_arn| {
            let label = &required(self.label, "Label")?;
            let accounts = &required(self.accounts.filter(|ids| !ids.is_empty()), "AWSAccountIds")?;
            let actions = &required(self.actions.filter(|names| !names.is_empty()), "Actions")?;
            // Labels follow the same rules as queue names.
            if check_name(NameKind::Queue, label).is_err() {
                let form = "Must be 1 to 80 alphanumeric characters, hyphens or underscores.";
                return Err(invalid("Label", label, form));
            }
            if let Some(id) = accounts.iter().find(|id| check_name(NameKind::Account, id).is_err())
            {
                return Err(invalid(
                    "PrincipalId",
                    format_args!("[{id}]"),
                    "Unable to verify principal.",
                ));
            }
            let is_grantable =
                |name: &str| name == "*" || GRANTABLE.iter().any(|action| action.name() == name);
            if let Some(name) = actions.iter().find(|name| !is_grantable(name)) {
                return Err(invalid("Actions", name, "This action cannot be granted."));
            }
            let partition = call.service.address.partition();
            document.add(&Grant { label, accounts, actions, queue_arn, partition }).map(Some)
        })
    }
}

impl RemovePermission {
    pub(crate) fn run(self, call: &Call<'_>) -> Result<Reply> {
        edit_policy(call, |document, _| document.remove(&required(self.label, "Label")?))
    }
}

/// Replaces the queue's policy with the result of `edit`, which receives the current policy and the
/// queue's ARN.
fn edit_policy(
    call: &Call<'_>,
    edit: impl FnOnce(Document, &str) -> Result<Option<Policy>>,
) -> Result<Reply> {
    let (queue, now) = (call.queue()?, call.service.now());
    let arn = call.service.address.arn(queue.name());
    let _guard = call.service.account().lock_admin();
    let mut metadata = QueueMetadata::of(queue);
    let current = metadata.attributes.policy.as_ref().map(|policy| &*policy.text);
    let edited = edit(Document::parse_or_default(current, &arn)?, &arn)?;
    metadata.attributes.policy = edited;
    metadata.modified_at = Some(now);
    Ok(Reply::EMPTY)
}
