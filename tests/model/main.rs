//! Random histories, run through real queues and through a plain model, which must agree.
//!
//! `INQUEUE_SEEDS=5000` runs that many seeds of each kind, and `INQUEUE_SEEDS=17..18` just one.

#[cfg(feature = "durable")]
mod crashes;
#[cfg(feature = "durable")]
#[path = "../durable/disk.rs"]
mod disk;
mod history;
mod model;
mod real;
mod step;

use history::{History, Shape};
use model::Model;
use real::Real;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use step::{Kind, Outcome};

/// One long history takes about as long as this many ordinary ones.
const LONG_HISTORY_COST: u64 = 150;

fn seeds(cost: u64) -> Range<u64> {
    let text = std::env::var("INQUEUE_SEEDS").unwrap_or(LONG_HISTORY_COST.to_string());
    let parse = |text: &str| -> u64 {
        text.trim().parse().expect("INQUEUE_SEEDS is a count, or a range such as 17..18")
    };
    match text.split_once("..") {
        Some((start, end)) => parse(start)..parse(end),
        None => 0..parse(&text).div_ceil(cost),
    }
}

/// Runs one history, and returns the most messages that a queue held.
fn check(kind: Kind, shape: Shape, seed: u64) -> usize {
    let mut history = History::new(kind, shape, seed);
    let setup = history.setup();
    let (mut model, mut real) = (Model::new(&setup), Real::new(&setup));
    let (mut steps, mut peak) = (Vec::new(), 0);
    let run = panic::catch_unwind(AssertUnwindSafe(|| {
        while let Some(step) = history.next(&model) {
            steps.push(step.clone());
            compare(real.apply(&step), model.apply(&step));
            peak = peak.max(model.longest_queue());
        }
    }));
    if run.is_err() {
        steps.iter().enumerate().for_each(|(index, step)| eprintln!("{index}: {step:?}"));
        panic!("the last step above failed; INQUEUE_SEEDS={seed}..{} from {setup:?}", seed + 1);
    }
    peak
}

fn compare(real: Outcome, model: Outcome) {
    // A long list is easier to read by its first difference.
    if let (Ok(real), Ok(model)) = (&real, &model) {
        for (index, (real, model)) in real.iter().zip(model).enumerate() {
            assert_eq!(real, model, "answer {index} of the queue (left) and the model (right)");
        }
    }
    assert_eq!(real, model, "the queue (left) and the model (right)");
}

fn check_short_histories(kind: Kind) {
    seeds(1).for_each(|seed| _ = check(kind, Shape::Short, seed));
}

fn check_long_histories(kind: Kind) {
    for seed in seeds(LONG_HISTORY_COST) {
        let peak = check(kind, Shape::Long, seed);
        assert!(peak > 2_000, "seed {seed} only reached {peak} messages");
    }
}

#[test]
fn standard_queues_agree_with_the_model() {
    check_short_histories(Kind::Standard);
}

#[test]
fn fifo_queues_agree_with_the_model() {
    check_short_histories(Kind::Fifo);
}

#[test]
fn standard_queues_agree_with_the_model_over_thousands_of_messages() {
    check_long_histories(Kind::Standard);
}

#[test]
fn fifo_queues_agree_with_the_model_over_thousands_of_messages() {
    check_long_histories(Kind::Fifo);
}
