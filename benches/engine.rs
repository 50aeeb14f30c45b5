//! Times inqueue's own operations: `cargo bench --bench engine -- [FILTER]`.
//!
//! Each time is for one message, queue or call, even where a step handles many.
//! For the same workloads beside other queues, see the crate in `benches/compare`.

mod workloads;

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use inqueue::{Broker, Dedup};

use workloads::lookup::Held::{Delayed, Visible};
use workloads::{BODY_LEN, Workload, backlog, failure, fifo, lookup, standard};

/// A benchmark's group and name, and how to set it up.
type Benchmark = (&'static str, &'static str, fn() -> Workload);

const BENCHMARKS: &[Benchmark] = &[
    ("standard", "cycle", standard::cycle),
    ("standard", "batch_of_10", standard::batches),
    ("standard", "attributes", standard::attributes),
    ("standard", "build_queue", standard::building),
    ("shared_body", "64_bytes", || standard::shared_body(BODY_LEN)),
    ("shared_body", "1_kib", || standard::shared_body(1024)),
    ("shared_body", "256_kib", || standard::shared_body(256 * 1024)),
    ("fifo", "no_dedup", || fifo::cycle(Dedup::Off)),
    ("fifo", "dedup_by_content", || fifo::cycle(Dedup::ByContent)),
    ("fifo", "1m_live_ids", || fifo::live_ids(1_000_000)),
    ("fifo", "1m_queued", || fifo::queued(1_000_000)),
    ("fifo", "batch_of_10", fifo::batches),
    ("backlog", "1m_queued", || backlog::queued(1_000_000)),
    ("backlog", "1m_delayed", || backlog::delayed(1_000_000)),
    ("backlog", "100k_in_flight", || backlog::in_flight(100_000)),
    ("backlog", "100k_turning_over", || backlog::in_flight_turnover(100_000)),
    ("backlog", "stats", || backlog::stats(1_000_000)),
    ("backlog", "peek_10", || backlog::peek(1_000_000)),
    ("by_id", "find_1m_queued", || lookup::find(&Broker::new(), Visible, 1_000_000)),
    ("by_id", "find_1m_delayed", || lookup::find(&Broker::new(), Delayed, 1_000_000)),
    ("by_id", "remove_1m_queued", || lookup::remove(&Broker::new(), Visible, 1_000_000)),
    ("by_id", "remove_1m_delayed", || lookup::remove(&Broker::new(), Delayed, 1_000_000)),
    ("failure", "redelivery", failure::redelivery),
    ("failure", "dead_letter_by_count", failure::dead_letter_by_count),
    ("failure", "dead_letter_by_call", failure::dead_letter_by_call),
    ("failure", "redrive", failure::redrive),
];

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .nresamples(10_000)
        .configure_from_args();

    for &(group, name, set_up) in BENCHMARKS {
        // Set up on first use, so that a benchmark which is filtered out costs nothing.
        let mut workload = None;
        criterion.benchmark_group(group).sampling_mode(SamplingMode::Flat).bench_function(
            name,
            |bencher| {
                let workload = workload.get_or_insert_with(set_up);
                bencher.iter_custom(|steps| workload.run(steps) / workload.items_per_step);
            },
        );
    }
    criterion.final_summary();
}
