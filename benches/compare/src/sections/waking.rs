//! How soon a sleeping consumer has a message that is sent to it.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::Section;
use crate::peers::channel::{self, Channel};
use crate::row::Row;
use crate::target::Target;
use crate::timing::{alternate, median, nanos};
use crate::transport::Transport;
use crate::unit::Unit;
use crate::workloads::{fresh_body, standard};

const ROUNDS: usize = 21;
const WAKE_UPS: usize = 31;

/// Far longer than either side spins before it sleeps.
const TIME_TO_FALL_ASLEEP: Duration = Duration::from_micros(500);

pub fn section() -> Section {
    let row = Row::new("Waking a long poll", channel::NAME, Unit::Nanoseconds, || {
        alternate(ROUNDS, median, || latency(&standard::queue()), || latency(&Channel::new()))
    });
    Section {
        title: "Waking",
        note: "Time from the start of a send until a receiver that was asleep has the message.",
        rows: vec![row.target(Target::within(1.5, 1.0))],
    }
}

/// The median nanoseconds of a few wake-ups.
fn latency(transport: &impl Transport) -> f64 {
    let (sleeper_tx, sleeper_rx) = mpsc::channel();
    let (report, reports) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            sleeper_tx.send(Sleeper::current()).unwrap();
            for _ in 0..WAKE_UPS {
                let received = transport.pop();
                let woken_at = Instant::now();
                transport.ack(received);
                report.send(woken_at).unwrap();
            }
        });

        let receiver = sleeper_rx.recv().unwrap();
        let wake = |_| {
            receiver.wait_until_asleep();
            let body = fresh_body();
            let sent_at = Instant::now();
            transport.push(body);
            nanos(reports.recv().unwrap() - sent_at)
        };
        median((0..WAKE_UPS).map(wake).collect())
    })
}

/// Lets one thread wait until another has blocked.
struct Sleeper {
    /// Where Linux publishes the thread's state. On other systems we go by time alone.
    status: Option<PathBuf>,
}

impl Sleeper {
    fn current() -> Self {
        Self { status: fs::canonicalize("/proc/thread-self/status").ok() }
    }

    fn wait_until_asleep(&self) {
        thread::sleep(TIME_TO_FALL_ASLEEP);
        while self.status.as_deref().is_some_and(is_awake) {
            thread::sleep(TIME_TO_FALL_ASLEEP);
        }
    }
}

fn is_awake(status: &Path) -> bool {
    !fs::read_to_string(status).expect("the receiver is alive").contains("State:\tS")
}
