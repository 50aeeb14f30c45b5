//! A real process, killed at random moments.

use crate::support::*;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;
use std::{env, thread};

const KILLS: u64 = 100;
/// How many messages the first victim finds: enough for runs, and more than most caches hold.
const BACKLOG: usize = 1600;
const DIR: &str = "INQUEUE_TEST_VICTIM_DIR";
const ROUND: &str = "INQUEUE_TEST_VICTIM_ROUND";

/// Small segments keep the victim reclaiming. The last of the builders encrypts, if any does.
fn builder(round: u64) -> BrokerBuilder {
    // Timeouts end between one victim and the next, and never under one.
    let clock = ManualClock::starting_at(UNIX_EPOCH + seconds(60 * round));
    let builder = builders().pop().unwrap().clock(clock).segment_size(8192);
    builder.cache_size([0, 4096, 1 << 20][round as usize % 3]).sync_sends(round.is_multiple_of(2))
}

/// Works until it is killed, and reports each call that it is about to make or has made.
fn be_the_victim(dir: &Path, round: u64) {
    println!("\nstarting");
    let broker = builder(round).open(dir).unwrap();
    let failed = broker.queue("failed").build().unwrap();
    let queue = broker.queue("jobs").dead_letter_queue(&failed, 1000).shards(2).build().unwrap();
    thread::scope(|scope| {
        for worker in 0..2 {
            let (queue, failed) = (&queue, &failed);
            scope.spawn(move || {
                // It ends by itself if its parent has gone, since printing then fails.
                for number in 0.. {
                    let batch = ["a", "b"].map(|half| format!("{round}-{worker}-{number}{half}"));
                    println!("sending {}\nsending {}", batch[0], batch[1]);
                    queue.send_batch(&batch).unwrap();
                    println!("sent {}\nsent {}", batch[0], batch[1]);
                    for job in queue.receive_batch(2 + usize::from(number % 9 == 0)).unwrap() {
                        let body = job.text().unwrap();
                        if number % 7 == 0 {
                            queue.dead_letter(&job, "unlucky").unwrap();
                        } else {
                            println!("deleting {body}");
                            queue.delete(&job).unwrap();
                            println!("deleted {body}");
                        }
                    }
                    if number % 20 == 0 && worker == 0 {
                        failed.redrive().unwrap();
                    }
                }
            });
        }
    });
}

/// Runs a victim for a while, and returns all that it reported.
fn kill_one(dir: &Path, round: u64, rng: &mut Rng) -> String {
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", "killed::nothing_is_lost_or_invented", "--nocapture"])
        .env(DIR, dir)
        .env(ROUND, round.to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut output, mut report) = (BufReader::new(victim.stdout.take().unwrap()), String::new());
    // One in four dies while it is still opening the store.
    let lines = if rng.u8(..4) == 0 { 0 } else { rng.usize(1..400) };
    while !report.ends_with("starting\n") {
        assert!(output.read_line(&mut report).unwrap() > 0, "the victim did not start");
    }
    for _ in 0..lines {
        assert!(output.read_line(&mut report).unwrap() > 0, "the victim failed by itself");
    }
    thread::sleep(Duration::from_micros(rng.u64(..3000)));
    victim.kill().unwrap();
    victim.wait().unwrap();
    output.read_to_string(&mut report).unwrap();
    report
}

#[test]
fn nothing_is_lost_or_invented() {
    if let Some(dir) = env::var_os(DIR) {
        return be_the_victim(dir.as_ref(), env::var(ROUND).unwrap().parse().unwrap());
    }
    let (dir, mut rng) = (tempdir().unwrap(), Rng::with_seed(5));
    let mut reported: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let backlog =
        (0..BACKLOG / 2).flat_map(|number| ["a", "b"].map(|half| format!("{number}{half}")));
    let backlog = BTreeSet::from_iter(backlog);
    let queue = builder(0).open(&dir).unwrap().queue("jobs").shards(2).build().unwrap();
    for batch in Vec::from_iter(&backlog).chunks(10) {
        queue.send_batch(batch.iter().copied()).unwrap();
    }
    drop(queue);
    reported.extend(["sending", "sent"].map(|event| (event.into(), backlog.clone())));
    for round in 0..KILLS {
        let report = kill_one(dir.path(), round, &mut rng);
        for line in report.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            if let [event, body, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                reported.entry(event.into()).or_default().insert(body.into());
            }
        }
        // Sometimes the next victim is the first to see what this one left.
        if rng.bool() && round + 1 < KILLS {
            continue;
        }
        let broker = builder(round).open(&dir).unwrap();
        let held: Vec<_> =
            broker.list("").iter().flat_map(|q| bodies(&broker.get(q).unwrap())).collect();
        let present = BTreeSet::from_iter(held.iter().cloned());
        assert_eq!(present.len(), held.len(), "a move was half done");
        let was =
            |event: &str, body: &str| reported.get(event).is_some_and(|all| all.contains(body));
        let is_accounted_for = |body: &str| present.contains(body) || was("deleting", body);
        for body in &present {
            assert!(was("sending", body), "{body} was never sent");
            let (batch, _) = body.split_at(body.len() - 1);
            let is_whole =
                ["a", "b"].iter().all(|half| is_accounted_for(&format!("{batch}{half}")));
            assert!(is_whole, "half of {batch} is missing");
            assert!(!was("deleted", body), "{body} came back");
        }
        let lost = reported.get("sent").into_iter().flatten().find(|body| !is_accounted_for(body));
        assert_eq!(lost, None);
    }
    assert!(reported["sent"].len() > BACKLOG + 1000);
    builder(KILLS).verify(&dir).unwrap();
}
