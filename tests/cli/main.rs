//! The program's commands for a store, run on real directories. `tests/sqs` covers the server.

mod changing;
mod damage;
mod keys;
mod looking;
mod serving;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
