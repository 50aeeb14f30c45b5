//! A pipeline in a child process, which is killed at a random moment.

use crate::ledger::Ledger;
use crate::pipeline::Pipeline;
use crate::{Outcome, builder};
use fastrand::Rng;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

/// The first argument of the child. Its store, its seed and its first number follow.
pub const CHILD: &str = "--child";

/// Kills two children, the second of which has to recover from the first, and checks the store.
pub fn round(store: &Path, ledger: &mut Ledger, mut rng: Rng) -> Outcome {
    for _ in 0..2 {
        kill_child(store, ledger, &mut rng)?;
    }
    let broker = builder(&mut rng).open(store)?;
    ledger.settle(Pipeline::declare(&broker)?.drain()?);
    broker.close()?;
    Ok(inqueue::Broker::verify(store)?)
}

fn kill_child(store: &Path, ledger: &mut Ledger, rng: &mut Rng) -> Outcome {
    let mut command = Command::new(env::current_exe()?);
    command.arg(CHILD).arg(store).args([rng.u64(..), ledger.next].map(|it| it.to_string()));
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let mut record = |line: io::Result<String>| -> Outcome {
        ledger.record(serde_json::from_str(&line?)?);
        Ok(())
    };
    // Some children are killed while they open the store.
    let events = if rng.u8(..4) == 0 { 0 } else { rng.usize(..400) };
    lines.by_ref().take(events).try_for_each(&mut record)?;
    thread::sleep(Duration::from_micros(rng.u64(..20_000)));
    if let Some(status) = child.try_wait()? {
        return Err(format!("a child ended by itself, with {status}").into());
    }
    // On Unix this sends SIGKILL.
    child.kill()?;
    child.wait()?;
    lines.try_for_each(record)?;
    ledger.record_kill();
    Ok(())
}

/// Runs a pipeline until the process is killed, and prints each event on a line.
pub fn be_the_child(store: &Path, seed: u64, first: u64) -> Outcome {
    let broker = builder(&mut Rng::with_seed(seed)).open(store)?;
    Ok(Pipeline::declare(&broker)?.run(first..u64::MAX, |event| {
        let line = serde_json::to_string(&event).expect("an event is plain data") + "\n";
        // One short write to a pipe is atomic. It fails only if the parent has gone.
        if io::stdout().write_all(line.as_bytes()).is_err() {
            process::exit(1);
        }
    })?)
}
