//! Generates random histories. It looks at the model only to find receipts worth using.

use crate::model::Model;
use crate::step::*;
use fastrand::Rng;
use inqueue::{Dedup, DedupScope, Limits, MessageState};

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A few messages and every kind of call, valid or not.
    Short,
    /// Large batches that grow a queue to thousands of messages, churn it and drain it.
    Long,
}

const SHORT_STEPS: usize = 400;
/// A long history grows until the first step, churns until the second, and then drains.
const LONG_STEPS: [usize; 3] = [110, 330, 480];

pub struct History {
    rng: Rng,
    kind: Kind,
    shape: Shape,
    groups: u16,
    taken: usize,
    /// The read-only steps that end the history, in reverse order.
    closing: Vec<Step>,
}

impl History {
    pub fn new(kind: Kind, shape: Shape, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let groups =
            if shape == Shape::Long { rng.u16(GROUPS / 2..=GROUPS) } else { rng.u16(1..6) };
        let looks = |queue| [Call::Stats, Call::Peek(usize::MAX)].map(|c| Step::Call(queue, c));
        Self { rng, kind, shape, groups, taken: 0, closing: (0..QUEUES).flat_map(looks).collect() }
    }

    pub fn setup(&mut self) -> Setup {
        let is_relaxed = self.shape == Shape::Long || self.one_in(4);
        Setup {
            kind: self.kind,
            limits: if is_relaxed { Limits::Relaxed } else { Limits::Sqs },
            // One thread sends to one shard of a standard queue, so its order is still known.
            shards: if self.kind == Kind::Standard { self.pick([1, 1, 4]) } else { 1 },
            max_receives: self.pick([1, 2, 2, 3, 5]),
        }
    }

    pub fn next(&mut self, model: &Model) -> Option<Step> {
        self.taken += 1;
        match self.shape {
            Shape::Short if self.taken <= SHORT_STEPS => Some(self.short_step(model)),
            Shape::Long if self.taken <= LONG_STEPS[2] => Some(self.long_step(model)),
            _ => self.closing.pop(),
        }
    }

    fn short_step(&mut self, model: &Model) -> Step {
        let queue = self.pick([0, 0, 0, 0, 0, 1, 1, 2]);
        let is_late = self.taken > SHORT_STEPS * 2 / 3;
        let length = if self.one_in(20) { self.pick([0, 10, 11]) } else { self.rng.usize(1..5) };
        let call = match self.rng.u8(..100) {
            0..12 => return Step::Advance(self.span()),
            12..24 => Call::Send(self.draft()),
            24..30 => Call::SendBatch((0..length).map(|_| self.draft()).collect()),
            30..36 => Call::Receive,
            36..52 => self.receive(length),
            52..76 if model.receipts_issued() > 0 => self.settle(model, queue, length),
            76..82 => Call::Configure((0..self.rng.u8(1..3)).map(|_| self.setting()).collect()),
            82 => {
                let (target, max_receives) = (self.rng.usize(..QUEUES), self.rng.u32(1..4));
                Call::SetDeadLetterQueue { target, max_receives }
            }
            83..85 => return Step::Call(self.rng.usize(1..QUEUES), Call::Redrive { to: None }),
            85 => Call::Redrive { to: Some(self.rng.usize(..QUEUES)) },
            86 if self.one_in(3) => Call::Purge,
            87 if is_late => return Step::Call(self.rng.usize(..QUEUES), Call::Close),
            88 if is_late && self.one_in(4) => Call::Shutdown,
            89 => Call::IsDrained,
            90..95 => Call::Peek(self.pick([0, 1, 3, usize::MAX, usize::MAX])),
            _ => Call::Stats,
        };
        Step::Call(queue, call)
    }

    fn long_step(&mut self, model: &Model) -> Step {
        let [grown, churned, _] = LONG_STEPS;
        let is_growing = self.taken <= grown;
        let queue = if is_growing { 0 } else { self.pick([0, 0, 0, 0, 1]) };
        let length = self.rng.usize(1..200);
        let sends = if is_growing { 60 } else { 8 * u8::from(self.taken <= churned) };
        let call = match self.rng.u8(..100) {
            roll if roll < sends => Call::SendBatch((0..length).map(|_| self.draft()).collect()),
            0..30 | 60..76 => self.receive(length),
            30..45 | 76..84 if model.receipts_issued() > 0 => self.settle(model, queue, length),
            45..57 if model.receipts_issued() > 0 => {
                Call::DeleteBatch(self.receipts(model, queue, length))
            }
            84..93 if is_growing => return Step::Advance(self.rng.u64(..5 * SECOND)),
            84..93 => return Step::Advance(self.span()),
            93 if !is_growing => return Step::Call(1, Call::Redrive { to: None }),
            94..96 if !is_growing => Call::Configure(vec![self.setting()]),
            96 => Call::Peek(self.pick([300, usize::MAX])),
            _ => Call::Stats,
        };
        Step::Call(queue, call)
    }

    fn draft(&mut self) -> Draft {
        let is_fifo = self.kind == Kind::Fifo;
        let variety = if self.shape == Shape::Long { 100_000 } else { 40 };
        let body = if self.errs() { String::new() } else { self.rng.u32(..variety).to_string() };
        // With a body of two digits, 1013 bytes of padding make a message of exactly 1 KiB.
        let padding = if self.one_in(10) { self.pick([1, 20, 1013, 1014]) } else { 0 };
        let group = is_fifo.then(|| self.rng.u16(..self.groups));
        let delay = match (is_fifo, self.errs()) {
            (false, _) => self.one_in(3).then(|| self.span()),
            (true, true) => Some(SECOND),
            (true, false) => self.one_in(10).then_some(0),
        };
        let has_id = is_fifo && (self.shape == Shape::Long || !self.one_in(8));
        let dedup_id = has_id.then(|| format!("id-{}", self.rng.u32(..variety)));
        Draft { content: Content { body, padding, group }, delay, dedup_id }
    }

    fn receive(&mut self, max: usize) -> Call {
        let timeout = self.rng.bool().then(|| self.span());
        Call::ReceiveBatch { max, timeout, attempt: self.one_in(3).then(|| self.rng.u8(..3)) }
    }

    fn settle(&mut self, model: &Model, queue: usize, length: usize) -> Call {
        let mut labels = self.receipts(model, queue, length + 1);
        let one = labels.remove(0);
        let batches = if self.shape == Shape::Long { 20 } else { 3 };
        match self.rng.u8(..10 + batches) {
            0..3 => Call::Delete(one),
            3..6 => Call::ChangeVisibility(one, self.span()),
            6..8 => Call::Release(one),
            8..10 => Call::DeadLetter(one, format!("step {}", self.taken)),
            10 => Call::DeleteBatch(labels),
            _ => Call::ChangeVisibilityBatch(labels.iter().map(|&l| (l, self.span())).collect()),
        }
    }

    /// Mostly receipts in force; the rest are expired, superseded, used or another queue's.
    fn receipts(&mut self, model: &Model, queue: usize, count: usize) -> Vec<Label> {
        let current = model.receipts(queue, MessageState::InFlight);
        let timed_out = model.receipts(queue, MessageState::Visible);
        let issued = model.receipts_issued();
        let choose = |_| {
            let label = match self.rng.u8(..10) {
                0..6 => self.rng.choice(&current).copied(),
                6 => self.rng.choice(&timed_out).copied(),
                7 => Some(self.rng.usize(..issued)),
                _ => None,
            };
            label.unwrap_or_else(|| self.rng.usize(issued.saturating_sub(8 * count)..issued))
        };
        (0..count).map(choose).collect()
    }

    fn setting(&mut self) -> Setting {
        let scale = if self.shape == Shape::Long { 300 } else { 1 };
        match self.rng.u8(..if self.kind == Kind::Fifo { 12 } else { 9 }) {
            0 => Setting::VisibilityTimeout(self.span()),
            1 => Setting::Delay(self.span()),
            2 => Setting::Delay(0),
            3 if self.shape == Shape::Long => Setting::Retention(self.rng.u64(3..20) * MINUTE),
            3 => Setting::Retention(self.pick([MINUTE - 1, MINUTE, 2 * MINUTE, 5 * MINUTE])),
            4 => Setting::Retention(self.pick([HOUR, 96 * HOUR, FOR_EVER])),
            5 => Setting::MaxMessageSize(self.pick([1024, 2048])),
            6 => Setting::MaxReceives((!self.one_in(5)).then(|| self.rng.u32(1..7))),
            7 | 8 => Setting::Capacity((!self.one_in(3)).then(|| self.rng.usize(1..20) * scale)),
            9 => Setting::Dedup(self.pick([Dedup::ById, Dedup::ByContent, Dedup::Off])),
            10 => Setting::DedupScope(self.pick([DedupScope::Queue, DedupScope::Group])),
            _ => Setting::DedupWindow(self.pick([10 * SECOND, MINUTE, 5 * MINUTE])),
        }
    }

    /// Mostly round numbers, so that the clock often lands on a deadline or just beside it.
    fn span(&mut self) -> Millis {
        match (self.shape, self.rng.u8(..40)) {
            (Shape::Short, 0) => self.pick([15 * MINUTE, 12 * HOUR]) + self.rng.u64(..2),
            (Shape::Short, 1) => 5 * MINUTE,
            (_, 2..5) => self.pick([1, 10 * SECOND - 1, 30 * SECOND - 1]),
            (Shape::Long, 5..25) => self.rng.u64(..90 * SECOND),
            _ => self.pick([0, 0, 5, 10, 10, 20, 30, 60]) * SECOND,
        }
    }

    /// Whether to break a rule. A long history never does: it would lose most of its batches.
    fn errs(&mut self) -> bool {
        self.shape == Shape::Short && self.one_in(60)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }
}
