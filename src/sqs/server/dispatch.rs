//! Routing a request to its action handler.

use super::actions::{attributes, move_tasks, permissions, queues, receive, send, settle, tags};
use super::authorize::AccessRequest;
use super::calls::{Ending, OpenCall};
use super::faults::{AnyAction, LostReply};
use super::limits;
use super::metadata::{MetadataGuard, QueueMetadata};
use super::service::Service;
use super::sns;
use crate::queue::AnyQueue;
use crate::sqs::iam::{Principal, RequestTags};
use crate::sqs::protocol::error::{ACCESS_DENIED, ApiError, Result, no_such_queue};
use crate::sqs::protocol::query::Dialect;
use crate::sqs::protocol::{Action, Codec, Reply, RequestHead, SnsAction, wire};
use bytes::Bytes;
use http::Response;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Handles one request. A `caller` of `None` is the account's administrator.
pub(crate) async fn respond(
    service: &Service,
    request: &RequestHead<'_>,
    caller: Option<&Principal>,
    body: &[u8],
) -> Response<Bytes> {
    let report =
        |error: &ApiError| service.calls.note(format!("A request was refused. {}", error.message));
    let codec = match Codec::new(request, body, service.request_id().into(), report) {
        Ok(codec) => codec,
        Err(response) => return *response,
    };
    let action = match identify_action(request, &codec) {
        Ok(action) => action,
        Err(error) => {
            report(&error);
            return codec.respond(Err(error));
        }
    };
    let mut record = service.calls.begin(action);
    // A call meets at most one scripted fault.
    let mut met_fault = false;
    let outcome = match action {
        AnyAction::Sqs(action) => {
            run_action(service, request, caller, action, &codec, &mut record, &mut met_fault).await
        }
        AnyAction::Sns(action) => {
            let caller = caller.unwrap_or(&service.administrator);
            let call = sns::Call { service, request, codec: &codec, caller };
            sns::run_action(call, action, &mut record, &mut met_fault).await
        }
    };
    if !met_fault && record.is_current() && service.faults.loses_reply(&record.call) {
        record.finish(outcome.as_ref().err(), Ending::ReplyLost);
        LostReply.into_response(&codec)
    } else {
        record.finish(outcome.as_ref().err(), Ending::Replied);
        codec.respond(outcome)
    }
}

/// Finds the service and the action that a request names.
fn identify_action(request: &RequestHead<'_>, codec: &Codec<'_>) -> Result<AnyAction> {
    let Some(query) = codec.query() else { return wire::action(request).map(AnyAction::Sqs) };
    let action = match query.dialect {
        Dialect::Sqs => query.sqs_action().map(AnyAction::Sqs),
        Dialect::Sns => SnsAction::from_name(query.action_name()).map(AnyAction::Sns),
    };
    action.ok_or_else(|| query.unknown_action())
}

async fn run_action(
    service: &Service,
    request: &RequestHead<'_>,
    caller: Option<&Principal>,
    action: Action,
    codec: &Codec<'_>,
    record: &mut OpenCall<'_>,
    met_fault: &mut bool,
) -> Result<Reply> {
    service.usage.lock().count_call(action);
    limits::check_request_size(action, codec.input_size())?;
    macro_rules! route {
        ($($module:ident::$action:ident $(.$await:tt)?,)+) => {
            match action {$(
                Action::$action => {
                    let input: $module::$action = codec.input()?;
                    record.set_queue(input.queue_name(service));
                    let clock = service.broker.clock();
                    service.faults.before_call(&record.call, clock, met_fault).await?;
                    let call = prepare_call(service, request, codec, caller, action, &input)?;
                    input.run(&call)$(.$await)?
                }
            )+}
        };
    }
    let reply = route! {
        attributes::GetQueueAttributes,
        attributes::SetQueueAttributes,
        queues::ListDeadLetterSourceQueues,
        queues::ListQueues,
        move_tasks::CancelMessageMoveTask,
        move_tasks::ListMessageMoveTasks,
        move_tasks::StartMessageMoveTask,
        permissions::AddPermission,
        permissions::RemovePermission,
        queues::CreateQueue,
        queues::DeleteQueue,
        queues::GetQueueUrl,
        queues::PurgeQueue,
        receive::ReceiveMessage.await,
        send::SendMessage.await,
        send::SendMessageBatch.await,
        settle::ChangeMessageVisibility,
        settle::ChangeMessageVisibilityBatch,
        settle::DeleteMessage,
        settle::DeleteMessageBatch,
        tags::ListQueueTags,
        tags::TagQueue,
        tags::UntagQueue,
    }?;
    // The engine commits sends and receives itself. Other actions may have changed queue metadata.
    if !matches!(action, Action::SendMessage | Action::SendMessageBatch | Action::ReceiveMessage) {
        service.broker.registry().commit()?;
    }
    Ok(reply)
}

/// Whether an action changes a queue without a call to the engine, which checks the store itself.
fn changes_metadata(action: Action) -> bool {
    use Action::*;
    matches!(
        action,
        AddPermission
            | CancelMessageMoveTask
            | PurgeQueue
            | RemovePermission
            | StartMessageMoveTask
            | TagQueue
            | UntagQueue
    )
}

/// Looks up the queue and authorizes the call. Runs before every action handler.
fn prepare_call<'a>(
    service: &'a Service,
    request: &'a RequestHead<'a>,
    codec: &'a Codec<'a>,
    caller: Option<&'a Principal>,
    action: Action,
    input: &impl Input,
) -> Result<Call<'a>> {
    move_tasks::advance_all(&service.broker);
    limits::check_tag_sizes(input.tags())?;
    let queue_name = input.queue_name(service);
    let queue = queue_name.and_then(|name| service.broker.get(name));
    let metadata = queue.as_ref().map(|queue| current_metadata(service, queue)).transpose()?;
    let caller = caller.unwrap_or(&service.administrator);
    // Any other call on a missing queue fails with "not found", whoever the caller is.
    if queue.is_some() || matches!(action, Action::CreateQueue | Action::ListQueues) {
        // A name is shortened only if it is invalid. That bounds the cost of matching it.
        let name = queue_name.unwrap_or_default();
        let end = name.char_indices().nth(256).map_or(name.len(), |(end, _)| end);
        let (name, tags) = (&name[..end], input.tags());
        let access = AccessRequest { caller, action, name, metadata: metadata.as_deref(), tags };
        access.authorize(service).map_err(|denial| ACCESS_DENIED.with(denial.to_string()))?;
    }
    drop(metadata);
    if changes_metadata(action) {
        service.broker.registry().check_writable()?;
    }
    Ok(Call { service, request, codec, caller, action, queue })
}

/// Locks a queue's metadata, after applying any change of deduplication scope that is due.
fn current_metadata<'q>(service: &Service, queue: &'q AnyQueue) -> Result<MetadataGuard<'q>> {
    let metadata = QueueMetadata::of(queue);
    metadata.require_readable()?;
    if attributes::due_scope(service, &metadata).is_none() {
        return Ok(metadata);
    }
    drop(metadata);
    attributes::apply_pending_scope(service, queue)?;
    Ok(QueueMetadata::of(queue))
}

/// The parameters of an action's request.
pub(crate) trait Input: DeserializeOwned {
    /// Returns the name of the target queue, which may not exist.
    fn queue_name(&self, service: &Service) -> Option<&str>;

    /// Returns the tags that the request sets or removes, for use in policy conditions.
    fn tags(&self) -> RequestTags<'_> {
        RequestTags::default()
    }
}

/// Declares input structs for actions that identify their queue by `QueueUrl`, and adds that field.
macro_rules! queue_inputs {
    ($(
        $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? }
        $(=> { $method:item })?
    )+) => {$(
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        pub(crate) struct $name {
            queue_url: Option<String>,
            $($(#[$meta])* $field: Option<$type>,)*
        }

        impl $crate::sqs::server::dispatch::Input for $name {
            fn queue_name(&self, _: &$crate::sqs::server::service::Service) -> Option<&str> {
                self.queue_url.as_deref().map($crate::sqs::protocol::address::queue_in_url)
            }

            $($method)?
        }
    )+};
}

pub(crate) use queue_inputs;

/// An authorized call.
pub(crate) struct Call<'a> {
    pub(crate) service: &'a Service,
    pub(crate) request: &'a RequestHead<'a>,
    pub(crate) codec: &'a Codec<'a>,
    pub(crate) caller: &'a Principal,
    pub(crate) action: Action,
    /// The queue that the input names, if it exists.
    pub(crate) queue: Option<AnyQueue>,
}

impl Call<'_> {
    pub(crate) fn queue(&self) -> Result<&AnyQueue> {
        self.queue.as_ref().ok_or_else(no_such_queue)
    }

    /// Encodes the action's output in the request's protocol.
    pub(crate) fn reply(&self, output: &impl Serialize) -> Reply {
        self.codec.reply(output)
    }

    /// Returns a function that builds queue URLs on the host that the caller used.
    pub(crate) fn urls(&self) -> impl Fn(&str) -> String {
        let origin = self.service.address.origin(self.request.scheme, self.request.authority);
        move |queue| self.service.address.url(&origin, queue)
    }
}
