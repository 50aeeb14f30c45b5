//! Workers and alarms, seen through the public API.

mod alarms;
#[cfg(feature = "tokio")]
mod asynchronous;
mod batches;
mod chains;
#[cfg(feature = "durable")]
mod crashes;
mod failures;
mod fairness;
mod group_concurrency;
mod hanging;
mod heartbeats;
#[cfg(feature = "lambda")]
mod lambda;
#[cfg(feature = "_test-deps")]
mod moto;
mod postponing;
mod priority;
#[cfg(feature = "aws-sdk")]
mod remote;
mod rig;
mod run_for;
mod scaling;
mod stopping;
mod suite;
mod support;
#[cfg(feature = "_test-deps")]
mod telemetry;
mod waiting;
