//! Topics: fan-out to subscribed queues.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../engine/support.rs"]
mod support;

mod fifo;
mod helpers;
mod standard;

use helpers::*;
use support::*;
