//! Torn tails, damage and salvage.

use crate::support::*;
use inqueue::Salvage;

fn salvage(builder: &BrokerBuilder, disk: &FakeDisk) -> Salvage {
    simulation::salvage(builder.clone(), disk.handle()).unwrap()
}

/// Returns the file and the offset that the error names.
fn refuses_untouched(builder: &BrokerBuilder, disk: &FakeDisk) -> (String, usize) {
    let before = disk.files();
    let error = refusal(try_open(builder, disk));
    assert_eq!(disk.files(), before);
    let StoreError::Damaged { file, offset, .. } = &error else { panic!("{error}") };
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(error.to_string().contains(&format!("{name} is damaged at offset {offset}")));
    (name.into(), *offset as usize)
}

#[test]
fn a_tail_cut_at_any_byte_keeps_every_whole_frame_and_goes_on() {
    for builder in builders() {
        let (files, _) = filled(&builder.clone().segment_size(1 << 13), 6);
        let name = &segments(&files)[0];
        let frames = frames(&files[name]);
        let sends = &frames[frames.len() - 6..];
        for length in 0..=files[name].len() {
            let disk = edited(&files, name, |file| file.truncate(length));
            let mut expected = numbered(0..sends.iter().filter(|send| send.end <= length).count());
            let broker = open(&builder, &disk);
            assert_eq!(stored(&broker), expected, "cut to {length} bytes");
            jobs(&broker).send("next").unwrap();
            expected.push("next".into());
            assert_eq!(stored(&open(&builder, &disk.image().after_total_loss())), expected);
        }
    }
}

#[test]
fn a_batch_is_whole_or_absent() {
    let (builder, disk) = (Broker::builder().segment_size(1 << 10), FakeDisk::default());
    let queue = jobs(&open(&builder, &disk));
    queue.send_batch(numbered(0..10)).unwrap();
    let files = disk.files();
    let name = &segments(&files)[0];
    let end = frames(&files[name]).last().unwrap().end;
    for length in 0..=end {
        let broker = open(&builder, &edited(&files, name, |file| file.truncate(length)));
        assert_eq!(stored(&broker).len(), if length == end { 10 } else { 0 });
    }
}

#[test]
fn rubbish_after_the_last_frame_is_cut() {
    for builder in builders() {
        let (_, files) = filled(&builder, 3);
        let name = &segments(&files)[0];
        // The last is a run of real frames, as a message that holds a backup would be.
        for rubbish in [&[0; 999][..], &[255; 999], &files[name][PREAMBLE..]] {
            let disk = edited(&files, name, |file| file.extend(rubbish));
            assert_eq!(stored(&open(&builder, &disk)), numbered(0..3));
            assert_eq!(disk.files()[name], files[name]);
        }
    }
}

#[test]
fn a_flipped_bit_in_any_frame_is_named_and_salvage_loses_no_other() {
    for builder in builders() {
        let builder = builder.segment_size(1 << 10);
        let (_, files) = filled(&builder, 12);
        for name in segments(&files) {
            // The empty frame that ends a closed store vouches for the others, and holds nothing.
            for frame in frames(&files[&name]).into_iter().filter(|it| it.len() > HEADER + 16) {
                for at in frame.clone() {
                    let disk = edited(&files, &name, |file| file[at] ^= 1 << (at % 8));
                    assert_eq!(refuses_untouched(&builder, &disk), (name.clone(), frame.start));
                }
                let disk = edited(&files, &name, |file| file[frame.start] ^= 1);
                let report = salvage(&builder, &disk);
                let [loss] = &report.losses[..] else { panic!("{report:?}") };
                assert!(
                    loss.bytes.start == frame.start as u64 && loss.bytes.end >= frame.end as u64
                );
                assert!(disk.files().contains_key(&format!("{name}.damaged")));
                let broker = open(&builder, &disk);
                let kept = bodies(&broker.get(&broker.list("")[0]).unwrap());
                assert_eq!(kept.len(), report.messages);
                assert!(kept.iter().all(|body| numbered(0..12).contains(body)));
                let is_restated = frame.len() > 200;
                assert!(kept.len() >= 11 || is_restated, "{kept:?}");
            }
        }
    }
}

#[test]
fn damage_is_found_in_a_store_that_was_never_closed() {
    let builder = Broker::builder();
    let (files, _) = filled(&builder, 3);
    let name = &segments(&files)[0];
    let second_last = frames(&files[name]).into_iter().rev().nth(1).unwrap();
    let disk = edited(&files, name, |file| file[second_last.clone()].fill(0));
    assert_eq!(refuses_untouched(&builder, &disk), (name.clone(), second_last.start));
}

/// A store of three segments, with two messages in each.
fn three_segments(builder: &BrokerBuilder) -> Files {
    let disk = FakeDisk::default();
    for pair in numbered(0..6).chunks(2) {
        jobs(&open(builder, &disk)).send_batch(pair).unwrap();
    }
    disk.files()
}

#[test]
fn a_missing_segment_is_damage() {
    for builder in builders() {
        let files = three_segments(&builder);
        for name in segments(&files) {
            let disk =
                FakeDisk::holding(files.clone().into_iter().filter(|f| f.0 != name).collect());
            assert_eq!(refuses_untouched(&builder, &disk), (name.clone(), 0));
            let report = salvage(&builder, &disk);
            assert_eq!((report.messages, report.losses.len()), (4, 1));
            assert!(report.losses[0].file.ends_with(&name));
            assert_eq!(stored(&open(&builder, &disk)).len(), 4);
        }
    }
}

#[test]
fn an_earlier_segment_cut_at_any_byte_is_damage() {
    let builder = Broker::builder();
    let files = three_segments(&builder);
    for name in &segments(&files)[..2] {
        for length in PREAMBLE..files[name].len() {
            let disk = edited(&files, name, |file| file.truncate(length));
            let (named, offset) = refuses_untouched(&builder, &disk);
            assert!(length == PREAMBLE || (named == *name && offset <= length));
        }
    }
}

#[test]
fn salvage_loses_nothing_to_a_flipped_bit_in_the_manifest_or_a_preamble() {
    for builder in builders() {
        let files = three_segments(&builder);
        for (name, length) in [(MANIFEST, files[MANIFEST].len()), (&segments(&files)[1], PREAMBLE)]
        {
            for at in 0..length {
                let disk = edited(&files, name, |file| file[at] ^= 4);
                assert_eq!(refuses_untouched(&builder, &disk).0, name);
                assert_eq!(salvage(&builder, &disk).messages, 6);
                assert_eq!(stored(&open(&builder, &disk)), numbered(0..6));
            }
        }
    }
}

#[test]
fn a_plain_store_is_salvaged_without_its_manifest() {
    let builder = Broker::builder();
    let mut files = three_segments(&builder);
    files.remove(MANIFEST);
    let disk = FakeDisk::holding(files);
    assert_eq!(refuses_untouched(&builder, &disk), (MANIFEST.into(), 0));
    assert!(salvage(&builder, &disk).losses[0].file.ends_with(MANIFEST));
    assert_eq!(stored(&open(&builder, &disk)), numbered(0..6));
}

#[test]
fn messages_whose_queue_is_lost_are_salvaged_under_a_new_name() {
    let builder = Broker::builder();
    let (_, files) = filled(&builder, 3);
    let name = &segments(&files)[0];
    let at = files[name].windows(4).position(|bytes| bytes == b"jobs").unwrap();
    let disk = edited(&files, name, |file| file[at] ^= 1);
    let report = salvage(&builder, &disk);
    let broker = open(&builder, &disk);
    assert_eq!(broker.list("salvaged-"), report.renamed);
    let found = broker.get(&report.renamed[0]).unwrap();
    assert_eq!(found.redrive_to(&jobs(&broker)).unwrap(), 3);
    assert_eq!(stored(&broker), numbered(0..3));
}

#[test]
fn a_salvage_that_is_cut_short_can_be_run_again() {
    let builder = Broker::builder();
    let files = three_segments(&builder);
    let name = &segments(&files)[1];
    let disk = edited(&files, name, |file| file.truncate(PREAMBLE));
    let taken = disk.images();
    assert_eq!(salvage(&builder, &disk).messages, 4);
    let mut rng = fastrand::Rng::with_seed(1);
    for image in taken.try_iter() {
        let disk = image.after_power_cut(&mut rng);
        assert_eq!(salvage(&builder, &disk).messages, 4);
        assert_eq!(stored(&open(&builder, &disk)).len(), 4);
    }
}

#[test]
fn salvage_needs_one_whole_copy_of_the_manifest_wherever_it_lies() {
    for builder in builders() {
        let files = three_segments(&builder);
        let length = files[MANIFEST].len();
        for count in 1..=length / 2 {
            for disk in [
                edited(&files, MANIFEST, |file| file.truncate(length - count)),
                edited(&files, MANIFEST, |file| _ = file.drain(..count)),
                edited(&files, MANIFEST, |file| file.resize(length + count, b'\n')),
            ] {
                assert_eq!(refuses_untouched(&builder, &disk).0, MANIFEST);
                assert_eq!(salvage(&builder, &disk).messages, 6);
                assert_eq!(stored(&open(&builder, &disk)), numbered(0..6));
            }
        }
    }
}

#[test]
fn an_old_manifest_does_not_get_newer_segments_removed() {
    for builder in builders() {
        let disk = FakeDisk::holding(three_segments(&builder));
        let old = disk.files().remove(MANIFEST).unwrap();
        for body in numbered(6..8) {
            jobs(&open(&builder, &disk)).send(body).unwrap();
        }
        let disk = edited(&disk.files(), MANIFEST, |file| *file = old);
        assert_eq!(refuses_untouched(&builder, &disk), (MANIFEST.into(), 0));
        assert!(salvage(&builder, &disk).losses[0].file.ends_with(MANIFEST));
        assert_eq!(stored(&open(&builder, &disk)), numbered(0..8));
    }
}

#[test]
fn a_full_segment_that_is_cut_is_damage_though_the_next_is_still_empty() {
    for builder in builders() {
        let (builder, disk) = (builder.segment_size(1 << 12), FakeDisk::default());
        let broker = open(&builder, &disk);
        let queue = jobs(&broker);
        while segments(&disk.files()).len() == 1 {
            queue.send(vec![b'x'; 1000]).unwrap();
            simulation::tend(&broker).unwrap();
        }
        let files = disk.files();
        let [full, _] = &segments(&files)[..] else { panic!("{:?}", files.keys()) };
        let disk = edited(&files, full, |file| file.truncate(2000));
        assert_eq!(refuses_untouched(&builder, &disk).0, *full);
    }
}
