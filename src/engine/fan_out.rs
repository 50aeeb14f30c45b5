//! Sending to several queues of one store, as a topic does.

use super::Engine;
use super::locked_queues::{LockedQueues, Shards, with_queues};
use super::{Phase, Reservation};
use crate::error::{Error, Result};
use crate::faults::{QueueCall, ScriptedFault};
use crate::message::{Message, Sent};
use crate::shard::SendReason;
use std::slice;

/// Sends each message to its queue. Each send succeeds or fails by itself, but a crash keeps all
/// that succeeded or none. The caller must commit.
///
/// `before_recording` gets the outcomes while the queues are locked, so that it can add to what is
/// recorded.
pub(crate) fn send_together(
    sends: &mut [(&Engine, &mut Message)],
    before_recording: impl FnOnce(&[Result<Sent>], &mut LockedQueues<'_>),
) -> Vec<Result<Sent>> {
    let checked: Vec<_> = sends.iter_mut().map(|(queue, message)| queue.prepare(message)).collect();
    let requests: Vec<_> = sends.iter().map(|&(queue, _)| (queue, Shards::All)).collect();
    let mut reservations = Vec::new();
    let mut outcomes = with_queues(requests, |locked| {
        let mut outcomes = Vec::with_capacity(sends.len());
        for ((queue, message), checked) in sends.iter_mut().zip(checked) {
            outcomes.push(checked.and_then(|reservation| {
                reservations.push(reservation);
                queue.send_locked(locked, message)
            }));
        }
        before_recording(&outcomes, locked);
        outcomes
    });
    for ((queue, message), outcome) in sends.iter().zip(&mut outcomes) {
        if let Err(Error::Full { messages, .. }) = outcome {
            *messages = vec![Message::clone(message)];
        } else if outcome.is_ok()
            && let Err(lost) = queue.inject_scripted(QueueCall::Send, ScriptedFault::LoseReply)
        {
            *outcome = Err(lost);
        }
    }
    outcomes
}

impl Engine {
    /// The steps of a send that come before locking.
    fn prepare(&self, message: &mut Message) -> Result<Option<Reservation<'_>>> {
        self.inject_send_faults(slice::from_ref(message))?;
        message.check_form(self.queue_id.kind())?;
        self.check_payload_refs(slice::from_ref(message))?;
        if self.dedups_by_content() {
            message.set_content_dedup_id();
        }
        self.reserve_space_if([&*message], || self.check_messages(slice::from_ref(message)))
    }

    fn send_locked(&self, locked: &mut LockedQueues<'_>, message: &mut Message) -> Result<Sent> {
        let (messages, (_, states)) = (slice::from_mut(message), locked.shards(self));
        if states[0].is_expiry_paused() {
            // Validate first, because a rejected send must not cause messages to expire.
            self.require_before(Phase::Closed)?;
            states[0].config().check_messages(messages)?;
            self.resume_expiry(states);
        }
        let mut result = None;
        self.enqueue(states, 0, messages, SendReason::Send, |sent| result = Some(sent))?;
        Ok(result.expect("a successful send reports every message"))
    }
}
