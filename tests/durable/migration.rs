//! Migrating the stores of version 1 on a disk that crashes, fails or is full.

use crate::failures::fail_call;
use crate::fixtures;
use crate::support::*;

/// Each fixture's files, a builder that opens it, and what it holds.
fn stores() -> impl Iterator<Item = (Files, BrokerBuilder, Vec<String>)> {
    let stores = [
        ("v1-plain", small()),
        ("v1-payloads", small()),
        ("v1-sqs", small()),
        #[cfg(feature = "encryption")]
        ("v1-encrypted", with_key(1)),
    ];
    stores.into_iter().map(|(name, builder)| {
        let (files, clock) = (fixtures::files_of(name), fixtures::clock());
        clock.advance(seconds(20));
        let builder = builder.segment_size(1024).clock(clock);
        let expected = contents(&open(&builder, &FakeDisk::holding(files.clone())));
        assert!(!expected.is_empty());
        (files, builder, expected)
    })
}

fn check_opens_whole(builder: &BrokerBuilder, disk: &FakeDisk, expected: &[String]) {
    verify(builder, disk).unwrap();
    assert_eq!(contents(&open(builder, disk)), expected);
    assert!(disk.files().keys().all(|name| !name.ends_with(".segment") && !name.ends_with(".new")));
}

#[test]
fn a_crash_at_any_call_loses_nothing() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (files, builder, expected) in stores() {
        let disk = FakeDisk::holding(files);
        let images = disk.images();
        drop(open(&builder, &disk));
        disk.clear_hook();
        for image in images {
            check_opens_whole(&builder, &image.after_kill(), &expected);
            for _ in 0..2 {
                check_opens_whole(&builder, &image.after_power_cut(&mut rng), &expected);
            }
        }
    }
}

#[test]
fn a_failure_of_any_call_loses_nothing() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (files, builder, expected) in stores() {
        for doomed in 0.. {
            let disk = FakeDisk::holding(files.clone());
            let calls = fail_call(&disk, doomed);
            match try_open(&builder, &disk) {
                Ok(_) if calls.lock().unwrap().len() <= doomed => break,
                Ok(_) => {}
                outcome => assert!(matches!(refusal(outcome), StoreError::Io { .. })),
            }
            disk.clear_hook();
            check_opens_whole(&builder, &disk.image().after_power_cut(&mut rng), &expected);
            // The next opening must not build on anything that the failure left unsynced.
            let images = disk.images();
            check_opens_whole(&builder, &disk, &expected);
            disk.clear_hook();
            for image in images.into_iter().skip(doomed % 4).take(1) {
                check_opens_whole(&builder, &image.after_power_cut(&mut rng), &expected);
            }
        }
    }
}

#[test]
fn with_too_little_space_it_changes_nothing_and_names_a_figure_that_is_enough() {
    for (files, builder, expected) in stores() {
        for segment_size in [1024, 16 << 20] {
            let builder = builder.clone().segment_size(segment_size);
            let mut figure = 0;
            for free in [0, 3000, 9000] {
                let disk = FakeDisk::holding(files.clone());
                disk.set_free_space(Some(free));
                let error = refusal(try_open(&builder, &disk));
                let StoreError::DiskFull { needed: Some(needed), .. } = error else {
                    panic!("{error}")
                };
                assert!(disk.files() == files && needed as usize > free, "{needed} for {free}");
                figure = needed as usize;
            }
            let disk = FakeDisk::holding(files.clone());
            disk.set_free_space(Some(figure));
            check_opens_whole(&builder, &disk, &expected);
        }
    }
}

#[test]
fn a_damaged_store_of_version_1_is_refused_untouched_and_can_be_salvaged() {
    let (files, builder, expected) = stores().next().unwrap();
    let name = files.keys().nth(1).unwrap();
    let at = find(&files[name], "delayed").unwrap();
    let disk = edited(&files, name, |file| file[at] ^= 1);
    let before = disk.files();
    for error in [refusal(try_open(&builder, &disk)), refusal(verify(&builder, &disk))] {
        assert!(matches!(error, StoreError::Damaged { .. }), "{error}");
    }
    assert!(disk.files() == before);
    assert_eq!(salvage(&builder, &disk).messages, expected.len() - 1);
    assert!(disk.files()[&format!("{name}.damaged")] == before[name]);
    let rest = Vec::from_iter(expected.into_iter().filter(|line| !line.ends_with("delayed")));
    check_opens_whole(&builder, &disk, &rest);
}
