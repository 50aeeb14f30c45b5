//! A crash leaves no message without its payload, and no payload without a message.

use crate::disk::{FakeDisk, Image};
use crate::*;
use fastrand::Rng;
use inqueue::simulation;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{env, fs, thread};

/// One pass through the ways in which a payload is written, moved and freed.
fn work(broker: &Broker, payloads: &Payloads, round: usize) {
    let [jobs, failed] =
        ["jobs", "failed"].map(|name| payloads.attach(broker.queue(name).build().unwrap()));
    jobs.queue().set_dead_letter_queue(failed.queue(), 1000).unwrap();
    jobs.send_batch(["a", "b"]).unwrap();
    topic_of("t", [&jobs, &failed]).publish("c").unwrap();
    jobs.delete(jobs.receive().unwrap().unwrap()).unwrap();
    jobs.queue().dead_letter(jobs.receive().unwrap().unwrap(), "bad").unwrap();
    failed.queue().redrive_to(jobs.queue()).unwrap();
    if round % 2 == 1 {
        jobs.queue().purge().unwrap();
    }
}

/// Attaches the store, and returns the keys that the broker's messages point at.
fn referenced_keys(broker: &Broker, payloads: &Payloads) -> HashSet<String> {
    payloads.attach(broker.queue("jobs").build().unwrap());
    let queues = broker.list("").into_iter().map(|name| broker.get(name).unwrap());
    let key = |peeked: Peeked| {
        peeked.json::<serde_json::Value>().unwrap()[1]["s3Key"].as_str().unwrap().to_owned()
    };
    queues.flat_map(|queue| queue.peek(usize::MAX)).map(key).collect()
}

/// Takes a snapshot of the disk and of the payloads after each change to the payloads.
#[derive(Clone)]
struct Recorded {
    store: MemoryStore,
    disk: FakeDisk,
    snapshots: mpsc::Sender<(Image, Vec<PayloadKey>)>,
}

impl Recorded {
    fn snapshot(&self) -> io::Result<()> {
        self.snapshots.send((self.disk.image(), self.store.keys())).map_err(io::Error::other)
    }
}

impl PayloadStore for Recorded {
    fn bucket(&self) -> &str {
        self.store.bucket()
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        self.store.put(key, body).and_then(|()| self.snapshot())
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.store.get(key)
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        self.store.delete(key).and_then(|()| self.snapshot())
    }
}

#[test]
fn a_power_cut_at_any_call_leaves_exactly_the_payloads_of_the_surviving_messages() {
    let mut rng = Rng::with_seed(1);
    for sync_sends in [true, false] {
        let open = |disk: &FakeDisk| {
            let builder = Broker::builder().clock(ManualClock::new()).segment_size(2048);
            simulation::open_without_threads(builder.sync_sends(sync_sends), disk.handle()).unwrap()
        };
        let (disk, (snapshots, taken)) = (FakeDisk::default(), mpsc::channel());
        let recorded = Recorded { store: MemoryStore::new(), disk: disk.clone(), snapshots };
        let (broker, payloads) = (open(&disk), Payloads::new(recorded.clone()).threshold(0));
        disk.on_call(move |_, _| recorded.snapshot());
        for round in 0..5 {
            work(&broker, &payloads, round);
            simulation::maintain(&broker).unwrap();
        }
        broker.close().unwrap();
        disk.clear_hook();

        let mut orphans = 0;
        for (image, keys) in taken.try_iter() {
            for disk in
                [image.after_kill(), image.after_total_loss(), image.after_power_cut(&mut rng)]
            {
                let (store, payloads) = in_memory();
                keys.iter().for_each(|key| store.put(key, "x".into()).unwrap());
                let referenced = referenced_keys(&open(&disk), &payloads);
                assert_eq!(referenced, store.keys().iter().map(PayloadKey::to_string).collect());
                orphans += keys.len() - referenced.len();
            }
        }
        assert!(orphans > 0, "no crash interrupted a send or a delete");
    }
}

const VICTIM_DIR: &str = "INQUEUE_TEST_PAYLOAD_VICTIM_DIR";

fn open_in(dir: &Path) -> (Broker, Payloads) {
    let payloads = Payloads::new(DirectoryStore::open(dir.join("payloads")).unwrap());
    (Broker::open(dir.join("broker")).unwrap(), payloads.threshold(0))
}

#[test]
fn a_killed_process_leaves_no_orphans() {
    if let Some(dir) = env::var_os(VICTIM_DIR) {
        let (broker, payloads) = open_in(dir.as_ref());
        for round in 0.. {
            // This fails, and so ends the process, if the parent has gone.
            println!("\nworking");
            work(&broker, &payloads, round);
        }
    }
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
    let files = || -> HashSet<_> {
        let entries = fs::read_dir(dir.path().join("payloads")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    };
    for kill in 1..=20 {
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["--exact", "crashes::a_killed_process_leaves_no_orphans", "--nocapture"])
            .env(VICTIM_DIR, dir.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        let mut rounds = lines.map_while(io::Result::ok).filter(|line| line == "working");
        assert!(rounds.nth(rng.usize(..4)).is_some(), "the victim failed by itself");
        thread::sleep(Duration::from_micros(rng.u64(..5000)));
        victim.kill().unwrap();
        victim.wait().unwrap();
        // Otherwise the next victim is the first to see what this one left.
        if kill % 2 == 0 {
            let (broker, payloads) = open_in(dir.path());
            assert_eq!(referenced_keys(&broker, &payloads), files());
        }
    }
    let (broker, payloads) = open_in(dir.path());
    for name in broker.list("") {
        payloads.attach(broker.get(name).unwrap()).queue().purge().unwrap();
    }
    assert_eq!(files(), HashSet::new());
}
