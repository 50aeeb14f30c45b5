//! Histories on a durable broker, which is crashed at every I/O call and compared with the model.
//!
//! The disk is copied before each call. Each copy is opened as a kill would leave it, and as a
//! power cut might. It must then behave as the model did after some step that the promises allow.

use crate::disk::{FakeDisk, Image};
use crate::history::{History, Shape};
use crate::model::Model;
use crate::real::Real;
use crate::step::*;
use crate::{compare, seeds};
use fastrand::Rng;
use inqueue::{Broker, BrokerBuilder, ManualClock, simulation};

/// One history of crashes takes about as long as this many ordinary ones.
const COST: u64 = 75;

/// How many further steps a reopened broker must agree on.
const FOLLOWING_STEPS: usize = 12;

/// Both sides as they stood after a step. The real one is kept for its labels.
type Moment = (Model, Real);

struct Trial {
    kind: Kind,
    builder: BrokerBuilder,
    clock: ManualClock,
    rng: Rng,
}

impl Trial {
    fn open(&self, disk: &FakeDisk, clock: &ManualClock) -> Broker {
        simulation::open_without_threads(self.builder.clone().clock(clock), disk.handle()).unwrap()
    }

    /// Checks that the store on `disk`, opened `now`, goes on as the model does from `moment`.
    fn resumes(
        &mut self,
        disk: &FakeDisk,
        now: Millis,
        (model, real): &Moment,
    ) -> Result<(), String> {
        let clock = ManualClock::starting_at(self.clock.now());
        let mut real = real.reopened(&self.open(&disk.image().after_kill(), &clock), clock);
        let mut model = model.clone();
        model.restart(now);
        let mut history = History::new(self.kind, Shape::Short, self.rng.u64(..));
        let looks = |queue| [Call::Peek(usize::MAX), Call::Stats].map(|it| Step::Call(queue, it));
        let mut looks = (0..QUEUES).flat_map(looks);
        let mut steps = Vec::new();
        for _ in 0..2 * QUEUES + FOLLOWING_STEPS {
            let step = looks.next().or_else(|| history.next(&model)).unwrap();
            let (found, due) = (real.apply(&step), model.apply(&step));
            let (found, due) = (without_expiries(found), without_expiries(due));
            steps.push(step);
            if found != due {
                return Err(format!("after {steps:?}\nqueue: {found:?}\nmodel: {due:?}"));
            }
        }
        Ok(())
    }

    /// A redrive moves its messages in batches, so a crash can interrupt it. Returns whether the
    /// store on `disk` then has every message exactly once, in whichever queue.
    fn is_partly_redriven(&self, disk: &FakeDisk, now: Millis, (model, real): &Moment) -> bool {
        let clock = ManualClock::starting_at(self.clock.now());
        let mut real = real.reopened(&self.open(&disk.image().after_kill(), &clock), clock);
        let mut model = model.clone();
        model.restart(now);
        contents(|step| real.apply(step)) == contents(|step| model.apply(step))
    }

    fn check(&mut self, image: &Image, since_sync: &[Moment], is_redrive: bool, context: &str) {
        let now = since_sync[since_sync.len() - 1].0.now();
        let last_two = &since_sync[since_sync.len().saturating_sub(2)..];
        let power_cut = image.after_power_cut(&mut self.rng);
        for (disk, allowed, crash) in
            [(image.after_kill(), last_two, "kill"), (power_cut, since_sync, "power cut")]
        {
            let mut first = None;
            let resumes = allowed.iter().rev().any(|moment| {
                self.resumes(&disk, now, moment).map_err(|why| _ = first.get_or_insert(why)).is_ok()
            });
            let resumes = resumes
                || (is_redrive && self.is_partly_redriven(&disk, now, &allowed[allowed.len() - 1]));
            assert!(
                resumes,
                "a {crash} left a state that the model never had, {context}: {}",
                first.unwrap()
            );
        }
    }
}

/// The contents of the messages in all of the queues, sorted.
fn contents(mut apply: impl FnMut(&Step) -> Outcome) -> Vec<String> {
    let peek = |queue| apply(&Step::Call(queue, Call::Peek(usize::MAX))).unwrap_or_default();
    let content = |answer| match answer {
        Answer::Peeked(seen, _) => format!("{:?}", seen.content),
        other => panic!("a peek gave {other:?}"),
    };
    let mut all: Vec<_> = (0..QUEUES).flat_map(peek).map(content).collect();
    all.sort();
    all
}

/// Totals start again at a restart, and an expiry may fall on either side of one.
fn without_expiries(mut outcome: Outcome) -> Outcome {
    if let Ok([Answer::Stats(stats)]) = outcome.as_deref_mut() {
        stats.expired = 0;
    }
    outcome
}

/// Runs a history with restarts, and returns how many crashes it tried.
fn run(kind: Kind, shape: Shape, seed: u64, crashing: bool) -> usize {
    let mut history = History::new(kind, shape, seed);
    let setup = history.setup();
    let builder =
        Broker::builder().segment_size(2048).cache_size(if seed % 3 == 2 { 1 << 20 } else { 0 });
    #[cfg(feature = "encryption")]
    let builder = if seed % 2 == 1 {
        builder.encryption(inqueue::EncryptionKey::new([1; 32]))
    } else {
        builder
    };
    let mut trial = Trial { kind, builder, clock: ManualClock::new(), rng: Rng::with_seed(seed) };

    let mut disk = FakeDisk::default();
    let mut broker = trial.open(&disk, &trial.clock);
    let (mut model, mut real) = (Model::new(&setup), Real::on(&broker, &trial.clock, &setup));
    let mut taken = None;
    let (mut since_sync, mut crashes) = (Vec::<Moment>::new(), 0);
    for index in 0.. {
        let Some(step) = history.next(&model) else { break };
        let context = format!("at step {index} of seed {seed}: {step:?}");
        let is_restart = index == 0 || trial.rng.u8(..25) == 0;
        let is_redrive = !is_restart && matches!(step, Step::Call(_, Call::Redrive { .. }));
        let is_synced = if is_restart {
            if trial.rng.bool() {
                broker.close().unwrap();
            }
            disk.clear_hook();
            disk = disk.image().after_kill();
            taken = crashing.then(|| disk.images());
            broker = trial.open(&disk, &trial.clock);
            real = real.reopened(&broker, trial.clock.clone());
            model.restart(model.now());
            true
        } else {
            let outcome = real.apply(&step);
            let is_send = matches!(step, Step::Call(_, Call::Send(_) | Call::SendBatch(_)));
            let is_synced = is_send && outcome.is_ok();
            compare(without_expiries(outcome), without_expiries(model.apply(&step)));
            is_synced
        };
        simulation::maintain(&broker).unwrap();
        if let Some(taken) = &taken {
            since_sync.push((model.clone(), real.clone()));
            // Until the first restart has synced them, a power cut may lose the queues themselves.
            for image in taken.try_iter().filter(|_| index > 0) {
                trial.check(&image, &since_sync, is_redrive, &context);
                crashes += 2;
            }
            if is_synced {
                since_sync.drain(..since_sync.len() - 1);
            }
            // Between calls, a kill loses nothing at all.
            let (now, latest) = (model.now(), &since_sync[since_sync.len() - 1]);
            if let Err(why) = trial.resumes(&disk, now, latest) {
                panic!("a kill changed something, {context}: {why}");
            }
        }
    }
    disk.clear_hook();
    crashes
}

fn check_crashes(kind: Kind) {
    for seed in seeds(COST) {
        let crashes = run(kind, Shape::Short, seed, true);
        assert!(crashes > 500, "seed {seed} tried only {crashes} crashes");
    }
}

#[test]
fn standard_queues_survive_a_crash_at_every_io_call() {
    check_crashes(Kind::Standard);
}

#[test]
fn fifo_queues_survive_a_crash_at_every_io_call() {
    check_crashes(Kind::Fifo);
}

#[test]
fn durable_queues_agree_with_the_model_across_restarts() {
    for kind in [Kind::Standard, Kind::Fifo] {
        seeds(3).for_each(|seed| _ = run(kind, Shape::Short, seed, false));
        seeds(crate::LONG_HISTORY_COST).for_each(|seed| _ = run(kind, Shape::Long, seed, false));
    }
}
