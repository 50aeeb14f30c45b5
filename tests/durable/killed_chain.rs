//! A worker that runs a chain of jobs in a real process, killed at random moments.

use crate::support::*;
use crate::transactions::Chain;
use fastrand::Rng;
use inqueue::{Job, Worker};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::UNIX_EPOCH;
use std::{env, thread};

const KILLS: u64 = 60;
const DIR: &str = "INQUEUE_TEST_CHAIN_DIR";
const ROUND: &str = "INQUEUE_TEST_CHAIN_ROUND";

/// The store stays down for an hour between rounds, which outlasts any deduplication window.
fn open_chain(dir: &Path, round: u64) -> Chain {
    let clock = ManualClock::starting_at(UNIX_EPOCH + seconds(1_800_000_000 + 3600 * round));
    let builder = builders().pop().unwrap().clock(clock).segment_size(8192);
    Chain::new(&builder.sync_sends(round.is_multiple_of(2)).open(dir).unwrap())
}

/// Runs the chain until it is killed, and reports each step that it starts.
fn be_the_victim(dir: &Path, round: u64) {
    let Chain { jobs, done, ledger } = open_chain(dir, round);
    let worker = Worker::builder(&jobs).concurrency(2).spawn(move |job: &Job| {
        let number: usize = job.text()?.parse()?;
        println!("\nstep {number}");
        job.send_on_success(&done, job);
        job.send_on_success(&jobs, (number + 1).to_string());
        job.send_on_success(&ledger, Message::from(job).group("all"));
        Ok(())
    });
    let _worker = worker.unwrap();
    // It ends by itself if its parent has gone.
    thread::sleep(PATIENCE);
    process::exit(1);
}

#[test]
fn no_step_is_dropped_or_doubled() {
    if let Some(dir) = env::var_os(DIR) {
        return be_the_victim(dir.as_ref(), env::var(ROUND).unwrap().parse().unwrap());
    }
    let (dir, mut rng) = (tempdir().unwrap(), Rng::with_seed(14));
    open_chain(dir.path(), 0).jobs.send("0").unwrap();
    for round in 1..=KILLS {
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["--exact", "killed_chain::no_step_is_dropped_or_doubled", "--nocapture"])
            .env(DIR, dir.path())
            .env(ROUND, round.to_string())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut steps = lines.filter_map(|line| line.strip_prefix("step ")?.parse::<usize>().ok());
        let started = steps.nth(rng.usize(1..20));
        thread::sleep(Duration::from_micros(rng.u64(..2000)));
        victim.kill().unwrap();
        victim.wait().unwrap();
        let started = started.expect("the victim failed by itself");
        assert!(open_chain(dir.path(), round).check() >= started);
    }
}
