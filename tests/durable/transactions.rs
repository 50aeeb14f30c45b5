//! Transactions in a store: one sync each, and whole after any crash.

use crate::support::*;
use fastrand::Rng;
use inqueue::{Delivery, FifoQueue, Transaction};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A chain of jobs. Each step deletes its job, reports to two queues and sends the next job.
pub struct Chain {
    pub jobs: Queue,
    pub done: Queue,
    pub ledger: FifoQueue,
}

impl Chain {
    pub fn new(broker: &Broker) -> Self {
        Self {
            jobs: broker.queue("jobs").capacity(1).build().unwrap(),
            done: broker.queue("done").shards(2).build().unwrap(),
            ledger: broker.fifo_queue("ledger.fifo").dedup(Dedup::Off).build().unwrap(),
        }
    }

    fn step(&self, job: &Delivery) -> Transaction {
        let number: usize = job.text().unwrap().parse().unwrap();
        let mut step = Transaction::new();
        step.delete(&self.jobs, job)
            .send(&self.done, job)
            .send(&self.jobs, (number + 1).to_string());
        step.send(&self.ledger, Message::from(job).group("all"));
        step
    }

    fn next_step(&self) -> Transaction {
        self.step(&self.jobs.receive().unwrap().unwrap())
    }

    /// Asserts that no step is dropped, doubled or half done, and returns how many are done.
    pub fn check(&self) -> usize {
        let [next] = &bodies(&self.jobs)[..] else { panic!("jobs: {:?}", bodies(&self.jobs)) };
        let count: usize = next.parse().unwrap();
        for queue in [&*self.done, &*self.ledger] {
            let mut done =
                Vec::from_iter(bodies(queue).iter().map(|it| it.parse::<usize>().unwrap()));
            done.sort_unstable();
            assert_eq!(done, Vec::from_iter(0..count));
        }
        count
    }
}

fn started(builder: &BrokerBuilder, disk: &FakeDisk) -> (Broker, Chain) {
    let broker = open(builder, disk);
    let chain = Chain::new(&broker);
    chain.jobs.send("0").unwrap();
    (broker, chain)
}

#[test]
fn a_crash_at_any_disk_call_keeps_each_step_whole_and_every_committed_one() {
    let mut rng = Rng::with_seed(14);
    for builder in builders() {
        let (builder, disk) = (builder.segment_size(4096), FakeDisk::default());
        let (broker, chain) = started(&builder, &disk);
        let images = disk.images();
        for committed in 0..40 {
            chain.next_step().commit().unwrap();
            let synced = Chain::new(&open(&builder, &disk.image().after_total_loss()));
            assert_eq!(synced.check(), committed + 1);
            simulation::maintain(&broker).unwrap();
            for image in images.try_iter() {
                let cuts = [(); 2].map(|()| image.after_power_cut(&mut rng));
                for crashed in cuts.into_iter().chain([image.after_kill()]) {
                    let count = Chain::new(&open(&builder, &crashed)).check();
                    assert!((committed..=committed + 1).contains(&count));
                }
            }
        }
        disk.clear_hook();
    }
}

#[test]
fn a_commit_costs_one_sync() {
    let (disk, syncs) = (FakeDisk::default(), Arc::new(AtomicUsize::new(0)));
    let (_broker, chain) = started(&Broker::builder(), &disk);
    let counter = syncs.clone();
    disk.on_call(move |call, _| {
        counter.fetch_add(usize::from(call == Io::Sync), Relaxed);
        Ok(())
    });
    (0..5).for_each(|_| assert_eq!(chain.next_step().commit().unwrap().len(), 3));
    assert_eq!(syncs.load(Relaxed), 5);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_commit_is_synced_and_a_dropped_one_is_finished_by_the_next() {
    let (disk, gate) = (FakeDisk::default(), Arc::new(tokio::sync::Semaphore::new(0)));
    let chain = Chain::new(&simulation::open(Broker::builder(), disk.handle()).unwrap());
    chain.jobs.send("0").unwrap();
    let (mut step, shared) = (chain.next_step(), gate.clone());
    disk.on_call(move |call, _| {
        eventually("the gate opens", || call != Io::Sync || shared.is_closed());
        Ok(())
    });
    tokio::time::timeout(Duration::from_millis(20), step.commit_async()).await.unwrap_err();
    gate.close();
    assert_eq!(step.commit_async().await.unwrap().len(), 3);
    let synced = open(&Broker::builder(), &disk.image().after_total_loss());
    assert_eq!(Chain::new(&synced).check(), 1);
}

#[test]
fn a_receipt_from_before_a_restart_commits_once() {
    let disk = FakeDisk::default();
    let job = started(&Broker::builder(), &disk).1.jobs.receive().unwrap().unwrap();
    let chain = Chain::new(&open(&Broker::builder(), &disk));
    chain.step(&job).commit().unwrap();
    assert!(matches!(chain.step(&job).commit(), Err(Error::MessageGone { .. })));
    assert_eq!(chain.check(), 1);
}

#[test]
fn a_full_disk_refuses_the_whole_until_there_is_room() {
    let disk = FakeDisk::default();
    let (broker, chain) = started(&Broker::builder().segment_size(4096), &disk);
    let mut step = chain.next_step();
    let large = broker.queue("large").build().unwrap();
    step.send(&large, vec![7; 200_000]);
    disk.on_call(|call, _| match call {
        Io::Allocate => Err(io::ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    assert!(matches!(refusal(step.commit()), StoreError::DiskFull { .. }));
    assert_eq!(chain.check(), 0);
    disk.clear_hook();
    eventually("there is room", || step.commit().is_ok());
    assert_eq!((chain.check(), large.stats().visible), (1, 1));
}

#[test]
fn queues_that_are_kept_in_different_places_are_refused() {
    let (_broker, chain) = started(&Broker::builder(), &FakeDisk::default());
    let job = chain.jobs.receive().unwrap().unwrap();
    let elsewhere = jobs(&open(&Broker::builder(), &FakeDisk::default()));
    for other in [elsewhere, Queue::new("memory").unwrap()] {
        let outcome = Transaction::new().delete(&chain.jobs, &job).send(&other, "a").commit();
        assert!(matches!(outcome, Err(Error::MixedStores { .. })));
        assert_eq!((chain.check(), other.stats().sent), (0, 0));
    }
}
