//! Torn tails, damage and salvage.

use crate::disk::Image;
use crate::support::*;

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
fn a_tail_torn_at_any_byte_keeps_every_whole_frame_and_goes_on() {
    for builder in small_builders() {
        let (files, _) = filled(&builder, 4);
        let name = &segments(&files)[0];
        let frames = frames(&files[name]);
        let sends = &frames[frames.len() - 4..];
        for length in sends[0].start..=sends[3].end {
            let disk = edited(&files, name, |file| match length % 2 {
                0 => file.truncate(length),
                _ => file[length..sends[3].end].iter_mut().for_each(|byte| *byte = !*byte),
            });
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
    let (builder, disk) = (small(), FakeDisk::default());
    let queue = jobs(&open(&builder, &disk));
    queue.send_batch(numbered(0..10)).unwrap();
    let files = without_spares(disk.files());
    let name = &segments(&files)[0];
    let batch = frames(&files[name]).pop().unwrap();
    for length in batch.start..=batch.end {
        let broker = open(&builder, &edited(&files, name, |file| file.truncate(length)));
        assert_eq!(stored(&broker).len(), if length == batch.end { 10 } else { 0 });
    }
}

#[test]
fn a_batch_that_takes_many_segments_is_whole_or_absent() {
    let (builder, disk) = (Broker::builder().segment_size(1024), FakeDisk::default());
    let queue = jobs(&open(&builder, &disk));
    queue.send_batch(numbered(0..200)).unwrap();
    let (batch, images) = (queue.receive_batch(200).unwrap(), disk.images());
    queue.delete_batch(&batch).unwrap();
    queue.send_batch(numbered(0..300)).unwrap();
    disk.clear_hook();
    let count = |image: Image| stored(&open(&builder, &image.after_kill())).len();
    let mut counts = Vec::from_iter(images.into_iter().chain([disk.image()]).map(count));
    counts.dedup();
    assert_eq!(counts, [200, 0, 300]);
}

#[test]
fn rubbish_after_the_last_frame_is_ignored() {
    for builder in small_builders() {
        let (crashed, closed) = filled(&builder, 3);
        for files in [crashed, closed] {
            let name = &segments(&files)[0];
            let end = frames(&files[name]).pop().unwrap().end;
            // The last is a run of real frames, as a message that holds a backup would be.
            for rubbish in [&[0; 999][..], &[255; 999], &files[name][SEGMENT_HEADER..end]] {
                let disk = edited(&files, name, |file| _ = file.splice(end.., rubbish.to_vec()));
                jobs(&open(&builder, &disk)).send("message 3").unwrap();
                assert_eq!(stored(&open(&builder, &disk)), numbered(0..4));
            }
        }
    }
}

#[test]
fn a_flipped_bit_in_any_replayed_frame_is_named_and_salvage_loses_no_other() {
    for builder in small_builders() {
        let (_, files) = filled(&builder, 6);
        let name = &segments(&files)[0];
        for frame in frames(&files[name]).into_iter().skip(1) {
            for at in frame.clone() {
                let disk = edited(&files, name, |file| file[at] ^= 1 << (at % 8));
                assert_eq!(refuses_untouched(&builder, &disk), (name.clone(), frame.start));
            }
            let disk = edited(&files, name, |file| file[frame.start] ^= 1);
            let report = salvage(&builder, &disk);
            let [loss] = &report.losses[..] else { panic!("{report:?}") };
            assert!(loss.bytes.start == frame.start as u64 && loss.bytes.end >= frame.end as u64);
            assert!(disk.files().contains_key(&format!("{name}.damaged")));
            verify(&builder, &disk).unwrap();
            let broker = open(&builder, &disk);
            let kept = bodies(&broker.get(&broker.list("")[0]).unwrap());
            assert_eq!(kept.len(), report.messages);
            assert!(kept.iter().all(|body| numbered(0..6).contains(body)));
            assert!(kept.len() >= 5, "{kept:?}");
        }
    }
}

#[test]
fn a_flipped_bit_in_a_store_with_checkpoints_is_harmless_or_costs_at_most_one_message() {
    for builder in builders() {
        let builder = builder.segment_size(1 << 10);
        let disk = FakeDisk::default();
        let queue = jobs(&open(&builder, &disk));
        numbered(0..30).iter().for_each(|body| _ = queue.send(format!("{body:99}")).unwrap());
        drop(queue);
        let files = without_spares(disk.files());
        let (mut refused, mut found_by_verify) = (0, 0);
        for name in segments(&files) {
            let end = frames(&files[&name]).pop().unwrap().end;
            for at in (0..end).step_by(29) {
                let disk = edited(&files, &name, |file| file[at] ^= 1 << (at % 8));
                let opened = try_open(&builder, &disk.image().after_kill());
                if verify(&builder, &disk).is_ok() {
                    assert_eq!(stored(&opened.unwrap()).len(), 30);
                    continue;
                }
                *(if opened.is_ok() { &mut found_by_verify } else { &mut refused }) += 1;
                let report = salvage(&builder, &disk);
                verify(&builder, &disk).unwrap();
                let kept = stored(&open(&builder, &disk));
                let is_right = kept.len() >= 29 && kept.len() == report.messages;
                assert!(is_right && !report.losses.is_empty(), "{name} at {at}: {report:?}");
            }
        }
        assert!(refused > 10 && found_by_verify > 10);
    }
}

#[test]
fn a_closed_store_whose_newest_segment_is_cut_short_is_damaged() {
    for builder in small_builders() {
        for count in [3, 1000] {
            let (_, files) = filled(&builder.clone().sync_sends(false), count);
            let name = segments(&files).pop().unwrap();
            let end = files[&name].len();
            for length in (0..end).step_by(end / 40 + 1).chain([end - 1]) {
                refuses_untouched(&builder, &edited(&files, &name, |file| file.truncate(length)));
            }
        }
    }
}

#[test]
fn damage_is_found_in_a_store_that_was_never_closed() {
    let builder = small();
    let (files, _) = filled(&builder, 3);
    let name = &segments(&files)[0];
    let second_last = frames(&files[name]).into_iter().rev().nth(1).unwrap();
    let disk = edited(&files, name, |file| file[second_last.clone()].fill(0));
    assert_eq!(refuses_untouched(&builder, &disk), (name.clone(), second_last.start));
}

/// A store of three segments, with two messages in each.
fn three_segments(builder: &BrokerBuilder) -> Files {
    // With these, so little is too little for a checkpoint.
    let builder = &builder.clone().segment_size(1 << 16);
    let disk = FakeDisk::default();
    for pair in numbered(0..6).chunks(2) {
        jobs(&open(builder, &disk)).send_batch(pair).unwrap();
    }
    let files = without_spares(disk.files());
    assert_eq!(segments(&files).len(), 3);
    files
}

#[test]
fn a_missing_segment_is_damage() {
    for builder in small_builders() {
        let files = three_segments(&builder);
        for name in segments(&files) {
            let disk =
                FakeDisk::holding(files.clone().into_iter().filter(|f| f.0 != name).collect());
            // A missing segment looks the same as a previous one that has lost its last frames.
            let (named, offset) = refuses_untouched(&builder, &disk);
            let position = |name: &str| usize::from_str_radix(&name[..16], 16).unwrap();
            assert_eq!(position(&named) + offset, position(&name));
            let report = salvage(&builder, &disk);
            assert_eq!((report.messages, report.losses.len()), (4, 1));
            assert!(report.losses[0].file.ends_with(&named));
            assert_eq!(stored(&open(&builder, &disk)).len(), 4);
        }
    }
}

#[test]
fn an_earlier_segment_cut_at_any_byte_is_damage() {
    let builder = small();
    let files = three_segments(&builder);
    for name in &segments(&files)[..2] {
        for length in SEGMENT_HEADER..files[name].len() {
            let disk = edited(&files, name, |file| file.truncate(length));
            let (named, offset) = refuses_untouched(&builder, &disk);
            assert!(length == SEGMENT_HEADER || (named == *name && offset <= length));
        }
    }
}

#[test]
fn one_damaged_copy_of_the_manifest_or_of_a_segments_header_costs_nothing() {
    for builder in small_builders() {
        let files = three_segments(&builder);
        let in_manifest = (0..22).flat_map(|at| [at, MANIFEST_SLOT + at]).collect();
        let in_header = Vec::from_iter((0..SEGMENT_HEADER).step_by(3));
        for (name, offsets) in [(MANIFEST, in_manifest), (&segments(&files)[1], in_header)] {
            for at in offsets {
                let disk = edited(&files, name, |file| file[at] ^= 4);
                assert_eq!(stored(&open(&builder, &disk.image().after_kill())), numbered(0..6));
                let error = refusal(verify(&builder, &disk));
                assert!(matches!(error, StoreError::Damaged { file, .. } if file.ends_with(name)));
                assert_eq!(salvage(&builder, &disk).messages, 6);
                verify(&builder, &disk).unwrap();
                assert_eq!(stored(&open(&builder, &disk)), numbered(0..6));
            }
        }
    }
}

#[test]
fn a_plain_store_is_salvaged_without_its_manifest() {
    let builder = small();
    let mut files = three_segments(&builder);
    files.remove(MANIFEST);
    let disk = FakeDisk::holding(files);
    assert_eq!(refuses_untouched(&builder, &disk), (MANIFEST.into(), 0));
    assert!(salvage(&builder, &disk).losses[0].file.ends_with(MANIFEST));
    assert_eq!(stored(&open(&builder, &disk)), numbered(0..6));
}

#[test]
fn messages_whose_queue_is_lost_are_salvaged_under_a_new_name() {
    let builder = small();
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
    let builder = small();
    let files = three_segments(&builder);
    let name = &segments(&files)[1];
    let disk = edited(&files, name, |file| file.truncate(SEGMENT_HEADER));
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
fn a_manifest_whose_length_has_changed_needs_only_one_whole_copy() {
    for builder in small_builders() {
        let files = three_segments(&builder);
        for count in [1, 100, MANIFEST_SLOT - 1, MANIFEST_SLOT] {
            for disk in [
                edited(&files, MANIFEST, |file| file.truncate(2 * MANIFEST_SLOT - count)),
                edited(&files, MANIFEST, |file| file.resize(2 * MANIFEST_SLOT + count, b'\n')),
                edited(&files, MANIFEST, |file| file[..count].fill(0)),
            ] {
                assert_eq!(stored(&open(&builder, &disk)), numbered(0..6));
                verify(&builder, &disk).unwrap();
            }
        }
    }
}

#[test]
fn an_old_manifest_does_not_get_newer_segments_removed() {
    for builder in small_builders() {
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
fn a_full_segment_that_is_cut_is_damage_though_the_next_has_only_just_begun() {
    for builder in small_builders() {
        let (builder, disk) = (builder.segment_size(1 << 12), FakeDisk::default());
        let broker = open(&builder, &disk);
        let queue = jobs(&broker);
        while segments(&disk.files()).len() == 1 {
            queue.send(vec![b'x'; 1000]).unwrap();
            simulation::maintain(&broker).unwrap();
        }
        let files = disk.files();
        let [full, _] = &segments(&files)[..] else { panic!("{:?}", files.keys()) };
        let disk = edited(&files, full, |file| file.truncate(2000));
        assert_eq!(refuses_untouched(&builder, &disk).0, *full);
    }
}
