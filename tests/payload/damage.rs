//! Damage to a durable broker's files never costs a payload.

use crate::*;
use std::{fs, path::Path};

fn open(dir: &Path) -> Queue {
    Broker::open(dir).unwrap().queue("q").build().unwrap()
}

/// Sends two messages, and damages the pointer of the first. Returns the key of its payload.
fn damage_a_pointer(dir: &Path, payloads: &Payloads, store: &MemoryStore) -> PayloadKey {
    let plain = open(dir);
    let queue = payloads.attach(plain.clone());
    queue.send(large()).unwrap();
    let key = store.keys().remove(0);
    queue.send(large()).unwrap();
    let pointer = plain.peek(1)[0].body().clone();
    // This makes closing write a checkpoint, so that opening does not read the damaged frame.
    plain.send(vec![b'x'; THRESHOLD]).unwrap();
    drop((plain, queue));

    let damaged = fs::read_dir(dir).unwrap().any(|entry| {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let Some(at) = bytes.windows(pointer.len()).position(|it| it == pointer) else {
            return false;
        };
        bytes[at] ^= 1;
        fs::write(path, bytes).unwrap();
        true
    });
    assert!(damaged);
    key
}

#[test]
fn a_salvage_keeps_and_lists_the_payload_of_a_lost_message() {
    let (dir, (store, payloads)) = (tempfile::tempdir().unwrap(), in_memory());
    let key = damage_a_pointer(dir.path(), &payloads, &store);
    assert_eq!(Broker::salvage(&dir).unwrap().payloads, std::slice::from_ref(&key));

    let queue = payloads.attach(open(dir.path()));
    queue.delete(whole(&queue)).unwrap();
    wait_for_count(&store, 1);
    assert!(store.get(&key).unwrap() == large());
}

#[test]
fn a_message_that_is_set_aside_keeps_its_payload() {
    for attaches_first in [false, true] {
        let (dir, (store, payloads)) = (tempfile::tempdir().unwrap(), in_memory());
        let key = damage_a_pointer(dir.path(), &payloads, &store);
        let queue = open(dir.path());
        if attaches_first {
            payloads.attach(queue.clone());
        }
        let Err(Error::Store(StoreError::DamagedMessage { payload, .. })) = queue.receive() else {
            panic!("the damage was not reported");
        };
        assert_eq!(payload.as_deref(), Some(key.as_str()));
        drop(payloads.attach(queue));

        let queue = payloads.attach(open(dir.path()));
        queue.delete(whole(&queue)).unwrap();
        wait_for_count(&store, 1);
        assert!(store.get(&key).unwrap() == large());
    }
}

#[test]
fn a_salvage_that_finds_no_damage_leaves_orphans_to_be_freed() {
    let (dir, (store, payloads)) = (tempfile::tempdir().unwrap(), in_memory());
    payloads.attach(open(dir.path())).send(large()).unwrap();
    open(dir.path()).purge().unwrap();
    assert_eq!(Broker::salvage(&dir).unwrap().payloads, []);
    payloads.attach(open(dir.path()));
    assert_eq!(store.keys(), []);
}
