//! Scripted faults: failures that a test injects into individual calls.

use super::calls::Call;
use super::sns::topic_in_arn;
use crate::clock::Clock;
use crate::sqs::protocol::address::queue_in_url;
use crate::sqs::protocol::error::{self, ApiError};
use crate::sqs::protocol::{Action, Codec, SnsAction};
use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;
use std::time::Duration;

/// An error that SQS can return for a valid call. See [`Sqs::fault`](crate::sqs::Sqs::fault).
///
/// An SNS call gets the code and status that SNS has for the same error, such as `Throttled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// `InternalError`, status 500. The SDK retries it.
    Internal,
    /// `ServiceUnavailable`, status 503. The SDK retries it.
    Unavailable,
    /// `RequestThrottled`, status 403. The SDK retries it.
    Throttled,
    /// `AccessDenied`, status 403.
    AccessDenied,
    /// `OverLimit`, status 403.
    OverLimit,
    /// `KmsAccessDenied`, status 400.
    KmsAccessDenied,
    /// `KmsDisabled`, status 400.
    KmsDisabled,
    /// `KmsThrottled`, status 400.
    KmsThrottled,
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Internal => error::INTERNAL,
            Refusal::Unavailable => error::UNAVAILABLE,
            Refusal::Throttled => error::THROTTLED,
            Refusal::AccessDenied => error::ACCESS_DENIED,
            Refusal::OverLimit => error::OVER_LIMIT,
            Refusal::KmsAccessDenied => error::KMS_ACCESS_DENIED,
            Refusal::KmsDisabled => error::KMS_DISABLED,
            Refusal::KmsThrottled => error::KMS_THROTTLED,
        };
        kind.with("This failure was scripted by the test.")
    }
}

/// A response extension that marks a reply [to be dropped](crate::sqs::Sqs::lose_next_reply).
///
/// A server should close the connection instead of sending the response. If it is sent anyway, the
/// client sees a gateway timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the call was performed, but its reply was dropped by a scripted fault")]
#[non_exhaustive]
pub struct LostReply;

impl LostReply {
    pub(super) fn into_response(self, codec: &Codec<'_>) -> Response<Bytes> {
        let mut response = codec.respond(Err(error::TIMEOUT.with(self.to_string())));
        response.extensions_mut().insert(self);
        response
    }
}

/// An action of any service that an [`Sqs`](crate::sqs::Sqs) serves. Each service's own action type
/// converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AnyAction {
    /// An SQS action.
    Sqs(Action),
    /// An SNS action.
    Sns(SnsAction),
}

impl AnyAction {
    /// Returns the name that the service uses, such as `SendMessage`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqs(action) => action.name(),
            Self::Sns(action) => action.name(),
        }
    }
}

impl From<Action> for AnyAction {
    fn from(action: Action) -> Self {
        Self::Sqs(action)
    }
}

impl From<SnsAction> for AnyAction {
    fn from(action: SnsAction) -> Self {
        Self::Sns(action)
    }
}

/// A builder for a scripted fault, returned by [`Sqs::fault`](crate::sqs::Sqs::fault).
#[derive(Debug)]
#[must_use = "a fault is not scripted until `refuse`, `lose_reply` or `delay` is called"]
pub struct FaultBuilder<'a> {
    script: &'a FaultScript,
    target: Target,
}

impl FaultBuilder<'_> {
    /// Applies the fault only to calls on the queue with this name or URL.
    pub fn queue(mut self, name: impl AsRef<str>) -> Self {
        self.target.queue = Some(queue_in_url(name.as_ref()).into());
        self
    }

    /// Applies the fault only to SNS calls on the topic with this name or ARN.
    pub fn topic(self, name: impl AsRef<str>) -> Self {
        self.queue(topic_in_arn(name.as_ref()))
    }

    /// Applies the fault to this many calls. The default is 1. Each attempt by an SDK is one call.
    pub fn times(mut self, times: usize) -> Self {
        self.target.times = times;
        self
    }

    /// Fails the call with `refusal`. The call has no effect.
    pub fn refuse(self, refusal: Refusal) {
        self.add(Effect::Refuse(refusal));
    }

    /// Performs the call, but drops its reply, so that the client sees a broken connection. This
    /// also applies to a long poll that is already open.
    pub fn lose_reply(self) {
        self.add(Effect::LoseReply);
    }

    /// Holds the call for `latency` on the queues' clock, and then performs it. If the client gives
    /// up first, the call has no effect.
    pub fn delay(self, latency: Duration) {
        self.add(Effect::Delay(latency));
    }

    pub(super) fn fail_entry(self, index: usize) {
        self.add(Effect::FailEntry(index));
    }

    fn add(self, effect: Effect) {
        if self.target.times > 0 {
            self.script.0.lock().push((self.target, effect));
        }
    }
}

/// The calls that a fault applies to.
#[derive(Debug)]
struct Target {
    action: AnyAction,
    queue: Option<String>,
    /// How many more calls. It is never 0 in a script.
    times: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    Refuse(Refusal),
    LoseReply,
    Delay(Duration),
    FailEntry(usize),
}

/// The pending scripted faults, in the order they were added.
#[derive(Debug, Default)]
pub(crate) struct FaultScript(Mutex<Vec<(Target, Effect)>>);

impl FaultScript {
    pub(super) fn builder(&self, action: AnyAction) -> FaultBuilder<'_> {
        FaultBuilder { script: self, target: Target { action, queue: None, times: 1 } }
    }

    /// Applies the call's next fault if it is a refusal or a delay, and then sets `met_fault`.
    pub(super) async fn before_call(
        &self,
        call: &Call,
        clock: &Clock,
        met_fault: &mut bool,
    ) -> error::Result<()> {
        let effect = self.take_next(call, |effect| effect != Effect::LoseReply);
        *met_fault = effect.is_some();
        match effect {
            Some(Effect::Refuse(refusal)) => return Err(refusal.into()),
            Some(Effect::Delay(latency)) => Box::pin(clock.sleep_async(latency)).await,
            _ => {}
        }
        Ok(())
    }

    /// Uses the call's next fault if it is a lost reply. This is decided once the call has run, so
    /// that a call which is cancelled leaves the fault pending.
    pub(super) fn loses_reply(&self, call: &Call) -> bool {
        self.take_next(call, |effect| effect == Effect::LoseReply).is_some()
    }

    /// Uses the next fault for the batch entry at `index`. Returns `true` if there was one.
    pub(crate) fn fails_entry(&self, action: AnyAction, queue: Option<&str>, index: usize) -> bool {
        self.take(action, queue, |effect| effect == Effect::FailEntry(index), |_| true).is_some()
    }

    fn take_next(&self, call: &Call, is_due: impl Fn(Effect) -> bool) -> Option<Effect> {
        let is_for_whole_call = |effect| !matches!(effect, Effect::FailEntry(_));
        self.take(call.action, call.queue(), is_for_whole_call, is_due)
    }

    /// Finds the first fault for this call that `applies`, and uses it once if it `is_due`.
    fn take(
        &self,
        action: AnyAction,
        queue: Option<&str>,
        applies: impl Fn(Effect) -> bool,
        is_due: impl Fn(Effect) -> bool,
    ) -> Option<Effect> {
        let mut faults = self.0.lock();
        let position = faults.iter().position(|(target, effect)| {
            let is_on_queue = target.queue.is_none() || target.queue.as_deref() == queue;
            target.action == action && is_on_queue && applies(*effect)
        })?;
        let effect = Some(faults[position].1).filter(|&effect| is_due(effect))?;
        faults[position].0.times -= 1;
        if faults[position].0.times == 0 {
            faults.remove(position);
        }
        Some(effect)
    }

    pub(super) fn pending(&self) -> usize {
        self.0.lock().iter().fold(0, |total, (target, _)| total.saturating_add(target.times))
    }

    /// Returns a line of the report for each pending fault.
    pub(super) fn describe(&self) -> Vec<String> {
        let describe = |(Target { action, queue, times }, effect): &(Target, Effect)| {
            let queue = queue.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
            let effect = match effect {
                Effect::Refuse(refusal) => format!("refuse with {refusal:?}"),
                Effect::LoseReply => "lose the reply".into(),
                Effect::Delay(latency) => format!("delay by {latency:?}"),
                Effect::FailEntry(index) => format!("fail entry {index}"),
            };
            format!("{}{queue}: {effect} ({times} left)", action.name())
        };
        self.0.lock().iter().map(describe).collect()
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
