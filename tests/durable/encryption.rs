//! Encryption at rest.

use crate::support::*;
use inqueue::{EncryptionKey, KeyError, KeyProvider};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Stands for a key service. It remembers the data key, for a test to search for.
#[derive(Clone, Default)]
struct Service {
    data_key: Arc<Mutex<Vec<u8>>>,
    is_down: bool,
}

impl KeyProvider for Service {
    fn wrap(&self, data_key: &[u8]) -> Result<Vec<u8>, KeyError> {
        *self.data_key.lock().unwrap() = data_key.into();
        Ok(b"key number 1".into())
    }

    fn unwrap(&self, _: &[u8]) -> Result<Vec<u8>, KeyError> {
        if self.is_down {
            Err("the service is down".into())
        } else {
            Ok(self.data_key.lock().unwrap().clone())
        }
    }
}

fn holds(files: &Files, secret: &[u8]) -> bool {
    files.values().any(|file| find(file, secret).is_some())
}

fn with_key(byte: u8) -> BrokerBuilder {
    crate::support::with_key(byte).segment_size(1 << 14)
}

#[test]
fn nothing_that_a_user_supplied_and_no_key_is_stored_in_the_clear() {
    let service = Service::default();
    let builders =
        [Broker::builder(), with_key(b'k'), Broker::builder().encryption(service.clone())];
    let [plain, direct, served] = builders.map(|builder| {
        let (builder, disk) = (builder.segment_size(4096), FakeDisk::default());
        let broker = open(&builder, &disk);
        let failed = broker.fifo_queue("failed.fifo").build().unwrap();
        let queue =
            broker.fifo_queue("secret-1.fifo").dead_letter_queue(&failed, 1).build().unwrap();
        let message =
            Message::new("secret-2").dedup_id("secret-3").attribute("secret-4", "secret-5");
        queue.send("secret-6", message).unwrap();
        queue.dead_letter(queue.receive().unwrap().unwrap(), "secret-7").unwrap();
        assert_eq!(
            bodies(&open(&builder, &disk.image().after_kill()).get("failed.fifo").unwrap()),
            ["secret-2"]
        );
        disk.files()
    });
    assert!((1..=7).all(|number| holds(&plain, format!("secret-{number}").as_bytes())));
    assert!(!holds(&direct, b"secret") && !holds(&direct, b"kkkkkk"));
    assert!(!holds(&served, b"secret") && !holds(&served, &service.data_key.lock().unwrap()));
}

#[test]
fn debug_shows_no_key() {
    let shown = format!("{:?} {:?}", EncryptionKey::new([171; 32]), with_key(171));
    assert!(!shown.contains("171") && !shown.to_lowercase().contains("abab"), "{shown}");
}

#[test]
fn a_wrong_missing_or_needless_key_is_refused_untouched_even_by_salvage() {
    let refusals = |store: BrokerBuilder, opener: BrokerBuilder| {
        let (_, files) = filled(&store, 2);
        let disk = FakeDisk::holding(files.clone());
        let errors = [
            refusal(try_open(&opener, &disk)),
            refusal(simulation::salvage(opener, disk.handle())),
        ];
        assert_eq!(disk.files(), files);
        errors.into_iter()
    };
    assert!(
        refusals(with_key(1), with_key(2)).all(|it| matches!(it, StoreError::KeyRefused { .. }))
    );
    assert!(
        refusals(with_key(1), Broker::builder())
            .all(|it| matches!(it, StoreError::KeyMissing { .. }))
    );
    assert!(
        refusals(Broker::builder(), with_key(1))
            .all(|it| matches!(it, StoreError::NotEncrypted { .. }))
    );
    let down = Broker::builder().encryption(Service { is_down: true, ..Service::default() });
    assert!(refusals(with_key(1), down).all(|it| it.to_string().contains("the service is down")));
}

#[test]
fn a_provider_that_does_not_hide_the_data_key_is_refused() {
    struct Careless;
    impl KeyProvider for Careless {
        fn wrap(&self, data_key: &[u8]) -> Result<Vec<u8>, KeyError> {
            Ok(data_key.into())
        }
        fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, KeyError> {
            Ok(wrapped.into())
        }
    }
    let disk = FakeDisk::default();
    let error = refusal(try_open(&Broker::builder().encryption(Careless), &disk));
    assert!(error.to_string().contains("in the clear") && disk.files().is_empty());
}

#[test]
fn rotation_rewrites_no_message_and_a_crash_leaves_one_key_in_force() {
    let disk = FakeDisk::default();
    let broker = open(&with_key(1), &disk);
    jobs(&broker).send("a").unwrap();
    let before = disk.files();
    refusal(broker.rotate_key(Service { is_down: true, ..Service::default() }));
    assert_eq!(disk.files(), before);

    let taken = disk.images();
    broker.rotate_key(EncryptionKey::new([2; 32])).unwrap();
    disk.clear_hook();
    assert!(disk.files().iter().all(|(name, file)| (before[name] == *file) != (name == MANIFEST)));
    let opens = |disk: &FakeDisk| {
        [1, 2].map(|key| try_open(&with_key(key), disk).is_ok_and(|it| stored(&it) == ["a"]))
    };
    assert_eq!(opens(&disk.image().after_total_loss()), [false, true]);
    let mut rng = fastrand::Rng::with_seed(1);
    for image in taken {
        for _ in 0..10 {
            let [old, new] = opens(&image.after_power_cut(&mut rng));
            assert_ne!(old, new);
        }
    }
}

#[test]
fn only_an_encrypted_store_has_a_key_to_rotate() {
    for broker in [Broker::new(), open(&Broker::builder(), &FakeDisk::default())] {
        let error = refusal(broker.rotate_key(EncryptionKey::new([2; 32])));
        assert!(matches!(error, StoreError::NotEncrypted { .. }));
    }
}

#[test]
fn a_forged_frame_is_tampering_even_at_the_tail_of_a_crashed_store() {
    let (files, _) = filled(&with_key(1).segment_size(1 << 13), 3);
    let name = &segments(&files)[0];
    for frame in frames(&files[name]) {
        for at in (frame.start + 8..frame.start + 12).chain(records(&files[name], &frame)) {
            let disk = edited(&files, name, |file| {
                file[at] ^= 1;
                reseal(file, frame.clone());
            });
            let error = refusal(try_open(&with_key(1), &disk));
            let start = frame.start as u64;
            assert!(
                matches!(error, StoreError::Tampered { offset, .. } if offset == start),
                "{error}"
            );
        }
    }
}

#[test]
fn a_forged_body_is_never_delivered() {
    let (_, files) = filled(&with_key(1), 1);
    let name = &segments(&files)[0];
    let blobs =
        |frame: &Range<usize>| frame.start + FRAME_HEADER..records(&files[name], frame).start;
    let frame = frames(&files[name]).into_iter().find(|it| !blobs(it).is_empty()).unwrap();
    for at in blobs(&frame) {
        let disk = edited(&files, name, |file| {
            file[at] ^= 1;
            reseal(file, frame.clone());
        });
        assert!(matches!(refusal(verify(&with_key(1), &disk)), StoreError::Damaged { .. }));
        let error = refusal(jobs(&open(&with_key(1), &disk)).receive());
        assert!(matches!(error, StoreError::DamagedMessage { .. }), "{error}");
    }
}

#[test]
fn no_edit_to_a_closed_store_goes_unnoticed() {
    let (_, files) = filled(&with_key(1), 3);
    for name in &segments(&files) {
        for at in 0..files[name].len() {
            refusal(verify(&with_key(1), &edited(&files, name, |file| file[at] ^= 1)));
            refusal(try_open(&with_key(1), &edited(&files, name, |file| file.truncate(at))));
        }
    }
    for name in files.keys() {
        let mut fewer = files.clone();
        fewer.remove(name);
        refusal(try_open(&with_key(1), &FakeDisk::holding(fewer)));
    }
    let mut length = 0;
    forge_manifest(&mut files[MANIFEST].clone(), |copy| length = copy.len());
    for at in 0..length {
        let disk = edited(&files, MANIFEST, |file| forge_manifest(file, |copy| copy[at] ^= 1));
        refusal(try_open(&with_key(1), &disk));
    }
}

#[test]
fn frames_cannot_be_swapped_or_brought_from_another_store() {
    let [(_, files), (_, other)] = [(); 2].map(|()| filled(&with_key(1), 3));
    let name = &segments(&files)[0];
    refusal(try_open(&with_key(1), &edited(&files, name, |file| *file = other[name].clone())));

    let frames = frames(&files[name]);
    let [.., first, second, _] = &frames[..] else { panic!("too few frames") };
    let swapped = edited(&files, name, |file| {
        file[first.start..second.end].rotate_left(first.len());
        reseal(file, first.start..first.start + second.len());
        reseal(file, first.start + second.len()..second.end);
    });
    refusal(try_open(&with_key(1), &swapped));
}

#[test]
fn no_key_and_nonce_are_used_twice_across_crashes_and_copies() {
    let mut used = BTreeMap::new();
    let mut image = FakeDisk::default().image();
    for round in 0..20 {
        // Two copies of one store go their own ways, and each loses frames that it has written.
        for copy in 0..2 {
            let disk = image.after_total_loss();
            let queue = jobs(&open(&with_key(1).sync_sends(false), &disk));
            queue.send(format!("{round} {copy}")).unwrap();
            let files = disk.files();
            for file in segments(&files).iter().map(|name| &files[name]) {
                for frame in frames(file) {
                    // The key comes from the segment's start and salt, and the nonce is an offset.
                    let key_and_nonce = (file[12..36].to_vec(), frame.start);
                    let sealed = used.entry(key_and_nonce).or_insert_with(HashSet::new);
                    sealed.insert(file[frame].to_vec());
                }
            }
            if copy == 1 {
                image = disk.image();
            }
        }
    }
    assert!(used.len() > 80 && used.values().all(|sealed| sealed.len() == 1));
}
