use crate::*;
use std::{fs, io};

/// Sends, receives and deletes a body, and checks by `count` that the store held it meanwhile.
fn round_trip(store: impl PayloadStore, length: usize, count: impl Fn() -> usize) {
    let (jobs, sent) = (Payloads::new(store).attach(Queue::new("q").unwrap()), body(length));
    jobs.send(sent.clone()).unwrap();
    let got = jobs.receive().unwrap().unwrap();
    assert!(got.body() == &sent && count() == 1);
    jobs.delete(&got).unwrap();
    assert_eq!(count(), 0);
}

#[test]
fn a_directory_carries_200_mib() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("not/yet/there");
    let store = DirectoryStore::open(&root).unwrap();
    round_trip(store, 200 << 20, || fs::read_dir(&root).unwrap().count());
}

#[cfg(unix)]
#[test]
fn files_are_private_to_their_owner() {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("store");
    DirectoryStore::open(&root).unwrap().put(&"key".parse().unwrap(), body(1)).unwrap();
    for path in [root.join("key"), root] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn a_directory_that_cannot_be_used_is_named_and_nothing_is_sent() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("store");
    let jobs = Payloads::new(DirectoryStore::open(&root).unwrap()).attach(Queue::new("q").unwrap());
    fs::remove_dir(&root).unwrap();
    assert!(matches!(fault(jobs.send(large())), PayloadFault::Io { action: "write", .. }));
    assert_eq!(jobs.queue().stats().sent, 0);

    fs::write(&root, "a file").unwrap();
    assert!(DirectoryStore::open(&root).unwrap_err().to_string().contains(root.to_str().unwrap()));
}

/// A store in memory, one of whose calls reports a failure.
struct Failing(MemoryStore, &'static str);

impl Failing {
    fn fail(&self, call: &str) -> io::Result<()> {
        if self.1 == call { Err(io::Error::other("out of order")) } else { Ok(()) }
    }
}

impl PayloadStore for Failing {
    fn bucket(&self) -> &str {
        "failing"
    }

    fn put(&self, key: &PayloadKey, body: Bytes) -> io::Result<()> {
        self.0.put(key, body).and(self.fail("put"))
    }

    fn get(&self, key: &PayloadKey) -> io::Result<Bytes> {
        self.fail("get").and_then(|()| self.0.get(key))
    }

    fn delete(&self, key: &PayloadKey) -> io::Result<()> {
        self.fail("delete").and_then(|()| self.0.delete(key))
    }
}

#[test]
fn a_stores_failures_are_reported() {
    let store = MemoryStore::new();
    let failing = |call| {
        let payloads = Payloads::new(Failing(store.clone(), call));
        (payloads.attach(Queue::new("q").unwrap()), payloads)
    };
    refused!(failing("put").0.send(large()), Error::Payload { .. }, "write", "out of order");
    assert!(store.keys().is_empty());

    let (jobs, _) = failing("get");
    jobs.send(large()).unwrap();
    refused!(jobs.receive(), Error::Payload { .. }, "read", "out of order");
    assert_eq!((jobs.queue().stats().in_flight, store.keys().len()), (1, 1));

    let (jobs, payloads) = failing("delete");
    jobs.send(large()).unwrap();
    jobs.delete(jobs.receive().unwrap().unwrap()).unwrap();
    assert_eq!(payloads.unfreed(), 1);
}

#[cfg(feature = "object-store")]
#[test]
fn a_bucket_works_outside_and_inside_a_runtime() {
    use object_store::{ObjectStore, memory::InMemory};
    use tokio::runtime::Builder;

    let bucket = InMemory::new();
    let open = || BucketStore::new(bucket.clone(), "videos").unwrap();
    let count = || {
        let list = || {
            Builder::new_current_thread()
                .build()?
                .block_on(bucket.list_with_delimiter(None))
                .map_err(io::Error::from)
        };
        std::thread::scope(|scope| scope.spawn(list).join()).unwrap().unwrap().objects.len()
    };
    round_trip(open(), THRESHOLD + 1, count);
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(async { round_trip(open(), THRESHOLD + 1, count) });
    assert_eq!(open().get(&"none".parse().unwrap()).unwrap_err().kind(), io::ErrorKind::NotFound);
}
