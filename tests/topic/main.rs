//! Topics: fan-out to subscribed queues.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../engine/support.rs"]
mod support;

#[cfg(feature = "durable")]
mod durable;
mod fifo;
mod filter_policies;
mod helpers;
mod named;
mod standard;

use helpers::*;
use support::*;
