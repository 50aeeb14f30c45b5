//! A durable broker frees every payload that it owns, and no other file.

use crate::*;
use std::path::PathBuf;
use std::{fs, io};

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn queue(&self, broker: &str) -> Queue {
        Broker::open(self.path(broker)).unwrap().queue("q").build().unwrap()
    }

    fn payloads(&self, store: &str) -> Payloads {
        Payloads::new(DirectoryStore::open(self.path(store)).unwrap()).threshold(0)
    }

    fn open(&self, broker: &str, store: &str) -> PayloadQueue {
        self.payloads(store).attach(self.queue(broker))
    }

    fn files(&self, store: &str) -> usize {
        fs::read_dir(self.path(store)).unwrap().count()
    }

    /// Sends two messages, and purges them in another opening that does not attach the store.
    fn purge_unattached(&self) {
        self.open("broker", "store").send_batch(["a", "b"]).unwrap();
        self.queue("broker").purge().unwrap();
        assert_eq!(self.files("store"), 2);
    }
}

#[test]
fn payloads_that_were_purged_without_their_store_are_freed_by_a_later_opening() {
    let site = Site::new();
    site.purge_unattached();
    site.open("broker", "store");
    assert_eq!(site.files("store"), 0);
}

#[test]
fn another_directory_with_the_same_bucket_name_does_not_make_the_broker_forget_them() {
    let site = Site::new();
    site.purge_unattached();
    site.open("broker", "other");
    in_memory().1.attach(site.queue("broker"));
    site.open("broker", "store");
    assert_eq!(site.files("store"), 0);
}

#[test]
fn they_are_freed_from_a_directory_that_has_moved() {
    let site = Site::new();
    site.purge_unattached();
    fs::rename(site.path("store"), site.path("moved")).unwrap();
    site.open("broker", "moved");
    assert_eq!(site.files("moved"), 0);
}

#[test]
fn files_that_the_broker_did_not_write_are_left_alone() {
    let site = Site::new();
    site.purge_unattached();
    site.open("neighbour", "store").send("theirs").unwrap();
    let _exported = site.payloads("store").export("exported".into()).unwrap();
    fs::write(site.path("store").join(uuid::Uuid::new_v4().to_string()), "unknown").unwrap();
    site.open("broker", "store");
    assert_eq!(site.files("store"), 3);
    assert_eq!(site.open("neighbour", "store").receive().unwrap().unwrap().body(), "theirs");
}

#[test]
fn a_read_only_broker_frees_and_writes_nothing() {
    let site = Site::new();
    site.purge_unattached();
    let broker = Broker::open_read_only(site.path("broker")).unwrap();
    assert!(site.payloads("store").attach(broker.get("q").unwrap()).send("c").is_err());
    assert_eq!(site.files("store"), 2);
}

#[test]
fn a_payload_that_a_delivery_held_until_after_the_close_is_freed_by_the_next_opening() {
    let site = Site::new();
    let jobs = site.open("broker", "store");
    jobs.send("a").unwrap();
    let pointer = jobs.queue().receive().unwrap().unwrap();
    jobs.delete(&pointer).unwrap();
    drop((jobs, pointer));
    site.open("broker", "store");
    assert_eq!(site.files("store"), 0);
}

struct NoDeletes(MemoryStore);

impl PayloadStore for NoDeletes {
    fn bucket(&self) -> &str {
        self.0.bucket()
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        self.0.put(key, body)
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.0.get(key)
    }

    fn delete(&self, _: &PayloadKey) -> io::Result<()> {
        Err(io::ErrorKind::TimedOut.into())
    }
}

#[test]
fn a_failed_delete_is_tried_again_at_each_opening_until_it_succeeds() {
    let (site, (store, payloads)) = (Site::new(), in_memory());
    let failing = Payloads::new(NoDeletes(store.clone()));
    let jobs = failing.attach(site.queue("broker"));
    jobs.send(large()).unwrap();
    jobs.delete(whole(&jobs)).unwrap();
    drop(jobs);
    failing.attach(site.queue("broker"));
    assert_eq!((failing.unfreed(), store.keys().len()), (2, 1));

    payloads.attach(site.queue("broker"));
    failing.attach(site.queue("broker"));
    assert_eq!((failing.unfreed(), store.keys().len()), (2, 0));
}
