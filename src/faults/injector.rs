//! Deciding when a fault strikes.

use super::{Faults, QueueCall};
use crate::clock::Time;
use crate::message::scramble;
use crate::util::sync::{AtomicBool, Mutex, Ordering};
use std::collections::HashMap;
use std::time::Duration;

/// SQS's limit on each kind of call to a FIFO queue or, in high-throughput mode, to one group.
const CALLS_PER_SECOND: u32 = 300;

/// The limit on a whole queue in high-throughput mode, in SQS's largest regions.
const HIGH_THROUGHPUT: u32 = 70_000;

/// A scripted fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cue {
    Fail,
    FailEntry(usize),
    LoseReply,
}

#[derive(Default)]
pub(crate) struct Injector {
    /// All that a queue without faults ever reads.
    active: AtomicBool,
    dice: Mutex<Dice>,
    /// Each abandoned poll that is still open holds a clone.
    #[cfg(feature = "tokio")]
    pub(super) abandoned: std::sync::Arc<()>,
}

#[derive(Default)]
struct Dice {
    faults: Faults,
    state: u64,
    /// For each [`QueueCall`], when its current second ends and how many there have been in it.
    seconds: [(Time, u32); 4],
    high_throughput: bool,
    /// In high-throughput mode, each group's sends in the current second.
    group_sends: HashMap<String, u32>,
    script: Vec<(QueueCall, Cue)>,
}

impl Injector {
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Ordering::Relaxed)
    }

    pub(crate) fn faults(&self) -> Faults {
        self.dice.lock().faults.clone()
    }

    /// The queue's name is mixed into the seed, so that a broker's queues do not fail in step.
    pub(crate) fn set(&self, faults: Faults, queue: &str) {
        let state =
            queue.bytes().fold(faults.seed, |state, byte| scramble(state ^ u64::from(byte)));
        let mut dice = self.dice.lock();
        self.active.store(faults.any(), Ordering::Relaxed);
        *dice = Dice { faults, state, high_throughput: dice.high_throughput, ..Dice::default() };
    }

    #[cfg(feature = "sqs")]
    pub(crate) fn set_high_throughput(&self, on: bool) {
        self.dice.lock().high_throughput = on;
    }

    pub(crate) fn script(&self, call: QueueCall, cue: Cue) {
        let mut dice = self.dice.lock();
        dice.script.push((call, cue));
        self.active.store(true, Ordering::Relaxed);
    }

    /// Whether this fault is scripted, in which case it is now used up.
    pub(super) fn takes_cue(&self, call: QueueCall, cue: Cue) -> bool {
        let mut dice = self.dice.lock();
        let position = dice.script.iter().position(|&scripted| scripted == (call, cue));
        let taken = position.map(|position| dice.script.remove(position)).is_some();
        self.active.store(dice.faults.any() || !dice.script.is_empty(), Ordering::Relaxed);
        taken
    }

    /// Whether any fault is left to chance.
    pub(crate) fn is_seeded(&self) -> bool {
        self.is_active() && self.dice.lock().faults.any()
    }

    /// Whether the fault with these odds strikes this time.
    pub(super) fn strikes(&self, odds: fn(&Faults) -> f64) -> bool {
        self.is_active() && {
            let mut dice = self.dice.lock();
            let odds = odds(&dice.faults);
            odds > 0.0 && ((dice.roll() >> 11) as f64) < odds * (1u64 << 53) as f64
        }
    }

    /// A number from 0 up to, but not including, `bound`.
    pub(super) fn below(&self, bound: usize) -> usize {
        (self.dice.lock().roll() % bound as u64) as usize
    }

    /// Counts a call to a FIFO queue that sends to these distinct `groups`. Returns the limit
    /// that it exceeds, if any.
    pub(super) fn throttles(&self, call: QueueCall, groups: &[&str], now: Time) -> Option<u32> {
        let dice = &mut *self.dice.lock();
        if !dice.faults.fifo_throttling || call == QueueCall::ChangeVisibility {
            return None;
        }
        let (end, calls) = &mut dice.seconds[call as usize];
        if now >= *end {
            (*end, *calls) = (now.plus(Duration::from_secs(1)), 0);
            if call == QueueCall::Send {
                dice.group_sends.clear();
            }
        }
        let exceeds = |calls: &mut u32, limit| {
            *calls = calls.saturating_add(1);
            (*calls > limit).then_some(limit)
        };
        if !dice.high_throughput {
            return exceeds(calls, CALLS_PER_SECOND);
        }
        let mut count = |group: &str| {
            exceeds(dice.group_sends.entry(group.into()).or_default(), CALLS_PER_SECOND)
        };
        groups.iter().find_map(|group| count(group)).or_else(|| exceeds(calls, HIGH_THROUGHPUT))
    }
}

impl Dice {
    /// SplitMix64, which is written out here so that a seed means the same in every release.
    fn roll(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        scramble(self.state)
    }
}
