//! The program's commands for a store, run on real directories. `tests/sqs` covers `serve`.

mod changing;
mod damage;
mod keys;
mod looking;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
