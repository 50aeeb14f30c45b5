//! Alternates between the two sides of a row, so that a change in machine load affects both.

use std::time::Duration;

use crate::row::Figures;
use crate::workloads::Workload;

const ROUNDS: usize = 15;
const ROUND_TIME: Duration = Duration::from_millis(10);

/// The median nanoseconds that an item takes in each workload.
pub fn compare(ours: Workload, theirs: Workload) -> Figures {
    alternate(ROUNDS, median, calibrated(ours), calibrated(theirs))
}

/// Samples each side `rounds` times, swapping which goes first, and summarises each side's samples.
pub fn alternate(
    rounds: usize,
    summary: fn(Vec<f64>) -> f64,
    mut ours: impl FnMut() -> f64,
    mut theirs: impl FnMut() -> f64,
) -> Figures {
    let (mut our_samples, mut their_samples) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        if round % 2 == 0 {
            our_samples.push(ours());
            their_samples.push(theirs());
        } else {
            their_samples.push(theirs());
            our_samples.push(ours());
        }
    }
    Figures { ours: summary(our_samples), theirs: summary(their_samples) }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn minimum(samples: Vec<f64>) -> f64 {
    samples.into_iter().fold(f64::INFINITY, f64::min)
}

pub fn nanos(span: Duration) -> f64 {
    span.as_nanos() as f64
}

/// Warms `workload` up while finding how many steps fill a round. The result runs one round and
/// returns the nanoseconds for an item.
fn calibrated(mut workload: Workload) -> impl FnMut() -> f64 {
    // The first step may pay for work that the set-up deferred.
    workload.run(1);
    let mut steps = 1;
    while workload.run(steps) < ROUND_TIME {
        steps *= 2;
    }
    let items = steps as f64 * f64::from(workload.items_per_step);
    move || nanos(workload.run(steps)) / items
}
