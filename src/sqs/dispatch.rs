//! From a request to its action, and back.

use super::access::RequestTags;
use super::action::Action;
use super::actions::{
    attributes, listing, moves, permissions, queues, receive, send, settle, tags,
};
use super::call::{Call, Input, Service};
use super::error::{ACCESS_DENIED, Result};
use super::guard::Attempt;
use super::head::Head;
use super::record::Record;
use super::script::Mishap;
use super::wire::{self, Reply};
use super::{mover, settings};
use bytes::Bytes;
use http::Response;

pub(super) async fn respond(service: &Service, request: &Head<'_>, body: &[u8]) -> Response<Bytes> {
    if let Some(refusal) = wire::refuse_other_protocols(request) {
        return refusal;
    }
    let answer = |outcome| wire::answer(outcome, service.request_id().into());
    let action = match wire::action(request) {
        Ok(action) => action,
        Err(error) => return answer(Err(error)),
    };
    service.usage.lock().count_call(action);
    let mishap = service.script.for_call(action);
    if let Some(Mishap::Refuse(refusal)) = mishap {
        return answer(Err(refusal.into()));
    }
    let outcome = perform(service, request, action, body).await;
    if let Some(Mishap::LoseReply) = mishap { wire::lost_reply() } else { answer(outcome) }
}

async fn perform(
    service: &Service,
    request: &Head<'_>,
    action: Action,
    body: &[u8],
) -> Result<Reply> {
    macro_rules! route {
        ($($module:ident::$action:ident $(.$await:tt)?,)+) => {
            match action {$(
                Action::$action => {
                    let input: $module::$action = wire::input(body)?;
                    let call = admit(service, request, action, input.queue_name(service), input.tags())?;
                    input.run(&call)$(.$await)?
                }
            )+}
        };
    }
    let reply = route! {
        attributes::GetQueueAttributes,
        attributes::SetQueueAttributes,
        listing::ListDeadLetterSourceQueues,
        listing::ListQueues,
        moves::CancelMessageMoveTask,
        moves::ListMessageMoveTasks,
        moves::StartMessageMoveTask,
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
    // The engine has committed the calls that carry messages. Others may have edited a record.
    if !matches!(action, Action::SendMessage | Action::SendMessageBatch | Action::ReceiveMessage) {
        service.broker.registry().commit()?;
    }
    Ok(reply)
}

/// Every call passes through here, with its action and its queue, before it has any effect.
fn admit<'a>(
    service: &'a Service,
    request: &'a Head<'a>,
    action: Action,
    queue_name: Option<&str>,
    tags: RequestTags<'_>,
) -> Result<Call<'a>> {
    mover::catch_up(&service.broker);
    let queue = queue_name.and_then(|name| service.broker.get(name));
    if let Some(queue) = &queue {
        Record::of(queue).require_readable()?;
        settings::catch_up(service, queue)?;
    }
    let caller = request.caller.unwrap_or(&service.administrator);
    // Any other call without a queue fails for that reason, whoever makes it.
    if queue.is_some() || matches!(action, Action::CreateQueue | Action::ListQueues) {
        let name = queue_name.unwrap_or_default();
        let attempt = Attempt { caller, action, name, queue: queue.as_ref(), tags };
        attempt.require_permission(service).map_err(|it| ACCESS_DENIED.with(it.to_string()))?;
    }
    Ok(Call { service, request, caller, action, queue })
}
