//! Decides when to inject a fault.

use super::{Faults, QueueCall};
use crate::clock::Time;
use crate::message::mix64;
use crate::util::sync::{AtomicBool, Mutex, Ordering};
use std::collections::HashMap;
use std::time::Duration;

/// SQS's rate limit for each kind of call to a FIFO queue or, in high-throughput mode, to one
/// group.
const CALLS_PER_SECOND: u32 = 300;

/// The rate limit for a whole queue in high-throughput mode, in SQS's largest regions.
const HIGH_THROUGHPUT: u32 = 70_000;

/// A fault that a test has scheduled for one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScriptedFault {
    Fail,
    FailEntry(usize),
    LoseReply,
}

#[derive(Default)]
pub(crate) struct Injector {
    /// Whether any fault is enabled or scripted. A queue without faults reads only this field.
    active: AtomicBool,
    state: Mutex<FaultState>,
    /// Whether throttling applies to each FIFO group instead of the whole queue.
    pub(crate) high_throughput: AtomicBool,
    /// Counts the open abandoned polls, each of which holds a clone.
    #[cfg(feature = "tokio")]
    pub(super) abandoned: std::sync::Arc<()>,
}

#[derive(Default)]
struct FaultState {
    faults: Faults,
    rng: u64,
    /// For each [`QueueCall`], the end of the current one-second window and the number of calls in
    /// it.
    rate_windows: [(Time, u32); 4],
    /// In high-throughput mode, the number of sends to each group in the current window.
    group_sends: HashMap<String, u32>,
    script: Vec<(QueueCall, ScriptedFault)>,
}

impl Injector {
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Ordering::Relaxed)
    }

    pub(crate) fn faults(&self) -> Faults {
        self.state.lock().faults.clone()
    }

    /// Replaces the faults and clears the script. The queue's name is mixed into the seed, so that
    /// a broker's queues do not all fail on the same calls.
    pub(crate) fn set(&self, faults: Faults, queue: &str) {
        let rng = queue.bytes().fold(faults.seed, |rng, byte| mix64(rng ^ u64::from(byte)));
        let mut state = self.state.lock();
        self.active.store(faults.any(), Ordering::Relaxed);
        *state = FaultState { faults, rng, ..FaultState::default() };
    }

    #[cfg(feature = "sqs")]
    pub(crate) fn describe_script(&self) -> Vec<String> {
        let describe = |(call, fault): &(QueueCall, ScriptedFault)| match fault {
            ScriptedFault::Fail => format!("fail {call:?}"),
            ScriptedFault::FailEntry(index) => format!("fail entry {index} of {call:?}"),
            ScriptedFault::LoseReply => format!("lose the reply of {call:?}"),
        };
        self.state.lock().script.iter().map(describe).collect()
    }

    pub(crate) fn script(&self, call: QueueCall, fault: ScriptedFault) {
        let mut state = self.state.lock();
        state.script.push((call, fault));
        self.active.store(true, Ordering::Relaxed);
    }

    /// Removes this fault from the script. Returns `true` if it was there.
    pub(super) fn take_scripted(&self, call: QueueCall, fault: ScriptedFault) -> bool {
        let mut state = self.state.lock();
        let position = state.script.iter().position(|&scripted| scripted == (call, fault));
        let taken = position.map(|position| state.script.remove(position)).is_some();
        self.active.store(state.faults.any() || !state.script.is_empty(), Ordering::Relaxed);
        taken
    }

    /// Returns `true` if any fault is enabled, not counting scripted ones.
    pub(crate) fn is_seeded(&self) -> bool {
        self.is_active() && self.state.lock().faults.any()
    }

    /// Decides at random whether to inject the fault that has this probability.
    pub(super) fn should_inject(&self, probability: fn(&Faults) -> f64) -> bool {
        self.is_active() && {
            let mut state = self.state.lock();
            let probability = probability(&state.faults);
            probability > 0.0
                && ((state.next_random() >> 11) as f64) < probability * (1u64 << 53) as f64
        }
    }

    /// Returns a random number in `0..bound`.
    pub(super) fn random_below(&self, bound: usize) -> usize {
        (self.state.lock().next_random() % bound as u64) as usize
    }

    /// Counts a call to a FIFO queue, and returns the rate limit that it exceeds, if any. `groups`
    /// lists the distinct groups that the call sends to.
    pub(super) fn throttles(&self, call: QueueCall, groups: &[&str], now: Time) -> Option<u32> {
        let state = &mut *self.state.lock();
        if !state.faults.fifo_throttling || call == QueueCall::ChangeVisibility {
            return None;
        }
        let (end, calls) = &mut state.rate_windows[call as usize];
        if now >= *end {
            (*end, *calls) = (now.plus(Duration::from_secs(1)), 0);
            if call == QueueCall::Send {
                state.group_sends.clear();
            }
        }
        let exceeds = |calls: &mut u32, limit| {
            *calls = calls.saturating_add(1);
            (*calls > limit).then_some(limit)
        };
        if !self.high_throughput.load(Ordering::Relaxed) {
            return exceeds(calls, CALLS_PER_SECOND);
        }
        let mut count = |group: &str| {
            exceeds(state.group_sends.entry(group.into()).or_default(), CALLS_PER_SECOND)
        };
        groups.iter().find_map(|group| count(group)).or_else(|| exceeds(calls, HIGH_THROUGHPUT))
    }
}

impl FaultState {
    /// SplitMix64. It is implemented here so that a seed gives the same sequence in every release.
    fn next_random(&mut self) -> u64 {
        self.rng = self.rng.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix64(self.rng)
    }
}
