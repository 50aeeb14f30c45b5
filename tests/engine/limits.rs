//! Each limit at its edge: the last value passes, and the next is named in a refusal.

use crate::support::*;
use std::fmt::Debug;

const MIB: usize = 1 << 20;

/// Asserts that `call` refuses each value `outside`, naming it and the range and changing
/// nothing, and that it accepts both ends of the range.
#[track_caller]
fn assert_range<V: Copy + Debug, T: Debug>(
    q: &Rig,
    range: [V; 2],
    outside: &[V],
    call: impl Fn(V) -> Result<T>,
) {
    let allowed = format!("{:?} to {:?}", range[0], range[1]);
    for &value in outside {
        refused!(
            q.unchanged(|| call(value)),
            Error::OutOfRange { .. },
            &format!("{value:?}"),
            &allowed
        );
    }
    for value in range {
        call(value).unwrap();
    }
}

fn with_attributes(count: usize) -> Message {
    (0..count).fold("a".into(), |message: Message, n| message.attribute(format!("k{n}"), n))
}

#[test]
fn settings_have_the_ranges_of_sqs() {
    each_queue(|q| {
        let failed = q.sibling("failed");
        assert_range(&q, [ZERO, 12 * HOUR], &[12 * HOUR + TICK], |t| {
            q.configure(|c| c.visibility_timeout = t)
        });
        assert_range(&q, [secs(60), 14 * DAY], &[secs(60) - TICK, 14 * DAY + TICK], |t| {
            q.configure(|c| c.retention = t)
        });
        assert_range(&q, [ZERO, secs(900)], &[secs(900) + TICK], |t| q.configure(|c| c.delay = t));
        assert_range(&q, [ZERO, LONG], &[LONG + TICK], |t| q.configure(|c| c.default_wait = t));
        assert_range(&q, [1024, MIB], &[1023, MIB + 1], |n| {
            q.configure(|c| c.max_message_size = n)
        });
        assert_range(&q, [1, 1000], &[0, 1001], |n| q.set_dead_letter_queue(&failed, n));
    });
}

#[test]
fn a_builder_checks_the_same_ranges() {
    let (jobs, failed) = (|| Queue::builder("jobs"), Queue::new("failed").unwrap());
    for (builder, value) in [
        (jobs().visibility_timeout(secs(43_201)), "43201s"),
        (jobs().delay(secs(901)), "901s"),
        (jobs().retention(secs(59)), "59s"),
        (jobs().default_wait(secs(21)), "21s"),
        (jobs().max_message_size(1023), "1023"),
        (jobs().dead_letter_queue(&failed, 1001), "1001"),
        (jobs().capacity(0), "capacity 0"),
        (jobs().shards(0), "count 0"),
        (jobs().shards(257), "257"),
    ] {
        refused!(builder.build(), Error::OutOfRange { .. }, value);
    }
    assert_eq!(jobs().shards(256).capacity(1).build().unwrap().config().shards, 256);
}

#[test]
fn a_receive_has_the_ranges_of_sqs() {
    each_queue(|q| {
        (0..30).for_each(|n| q.put(&format!("{n}:a")));
        let one = || ReceiveOptions::max(1);
        assert_range(&q, [1, 10], &[0, 11], |n| q.receive_batch(n));
        assert_range(&q, [ZERO, LONG], &[LONG + TICK, Duration::MAX], |t| q.receive_wait(t));
        assert_range(&q, [ZERO, LONG], &[LONG + TICK], |t| q.receive_batch(one().wait(t)));
        assert_range(&q, [ZERO, 12 * HOUR], &[12 * HOUR + TICK], |t| {
            q.receive_batch(one().visibility_timeout(t))
        });
    });
}

#[test]
fn a_send_has_the_ranges_of_sqs() {
    each_queue(|q| {
        assert_range(&q, [1, 10], &[0, 11], |n| q.send_batch(vec!["a"; n]));
        assert_range(&q, [0, 10], &[11], |n| q.send(with_attributes(n)));
    });
}

#[test]
fn a_messages_delay_is_at_most_15_minutes() {
    each_standard(|q| {
        assert_range(&q, [ZERO, secs(900)], &[secs(900) + TICK], |t| {
            q.send(Message::new("a").delay(t))
        });
    });
}

#[test]
fn a_batch_has_at_most_10_receipts() {
    each_queue(|q| {
        let job = q.hold("a");
        refused!(q.unchanged(|| q.delete_batch([&job; 11])), Error::OutOfRange { .. }, "11", "10");
        refused!(
            q.unchanged(|| q.change_visibility_batch([(&job, ZERO); 11])),
            Error::OutOfRange { .. },
            "11",
            "10"
        );
        q.change_visibility_batch([(&job, HOUR); 10]).and(q.delete_batch([&job; 10])).unwrap();
    });
}

#[test]
fn an_endless_batch_is_refused() {
    each_queue(|q| {
        let job = q.hold("a");
        refused!(q.unchanged(|| q.send_batch(std::iter::repeat("a"))), Error::OutOfRange { .. });
        refused!(q.unchanged(|| q.delete_batch(std::iter::repeat(&job))), Error::OutOfRange { .. });
    });
}

#[test]
fn size_counts_the_body_and_each_attributes_name_type_and_value() {
    each_queue(|q| {
        let limit = 256 * 1024;
        let of_size = |size: usize| {
            let body = vec![b'a'; size - "nameString.xé".len() - "bBinary123".len()];
            Message::new(body)
                .attribute("name", Attribute::string("é").label("x"))
                .attribute("b", b"123")
                .trace_header(TRACE)
        };
        refused!(
            q.unchanged(|| q.send(of_size(limit + 1))),
            Error::MessageTooLarge { .. },
            "262145",
            "262144"
        );
        q.send(of_size(limit)).unwrap();
    });
}

#[test]
fn a_message_or_a_whole_batch_has_at_most_1_mib() {
    each_queue(|q| {
        q.set(|c| c.max_message_size = MIB);
        let halves = |total: usize| [vec![1; MIB / 2], vec![1; total - MIB / 2]];
        refused!(q.unchanged(|| q.send(vec![1; MIB + 1])), Error::MessageTooLarge { .. });
        refused!(
            q.unchanged(|| q.send_batch(halves(MIB + 1))),
            Error::OutOfRange { .. },
            "1048577",
            "1048576"
        );
        q.send(vec![1; MIB]).and(q.send_batch(halves(MIB))).unwrap();
    });
}

#[test]
fn a_queue_name_has_up_to_80_plain_characters_and_only_a_fifo_one_ends_in_fifo() {
    Queue::new(format!("aZ9-_{}", "n".repeat(75))).unwrap();
    FifoQueue::new(format!("{}.fifo", "n".repeat(75))).unwrap();
    for name in ["", "a b", "a.b", "a/b", "é", "a.fifo", &"n".repeat(81)] {
        refused!(Queue::new(name), Error::InvalidName { .. }, name, "80");
    }
    for name in ["a", ".fifo", "a.FIFO", "a.b.fifo", &format!("{}.fifo", "n".repeat(76))] {
        refused!(FifoQueue::new(name), Error::InvalidName { .. }, name, ".fifo");
    }
}

#[test]
fn groups_and_ids_have_1_to_128_printable_ascii_characters() {
    each_fifo(|q| {
        let calls: [Call<str>; 3] = [
            &|id| q.fifo().send(id, "a").map(drop),
            &|id| q.send(Message::new("a").dedup_id(id)).map(drop),
            &|id| q.receive_batch(ReceiveOptions::max(1).attempt_id(id)).map(drop),
        ];
        for call in calls {
            for id in ["", "a b", "é", "\t", "\u{7f}", &"n".repeat(129)] {
                refused!(q.unchanged(|| call(id)), Error::InvalidName { .. }, "1 to 128");
            }
            call(&String::from_iter('!'..='~')).and(call(&"n".repeat(128))).unwrap();
        }
    });
}

#[test]
fn relaxed_limits_lift_the_ranges() {
    each_queue(|q| {
        q.set(|c| {
            (c.limits, c.retention, c.delay, c.max_message_size) =
                (Limits::Relaxed, 100 * DAY, DAY, 2 * MIB)
        });
        q.send_batch(vec![with_attributes(11); 50]).and(q.send(vec![1; 2 * MIB])).unwrap();
        q.pass(DAY);
        let batch = q
            .receive_batch(ReceiveOptions::max(usize::MAX).visibility_timeout(DAY).wait(HOUR))
            .unwrap();
        q.change_visibility(&batch[0], 2 * DAY).and(q.delete_batch(&batch)).unwrap();
        assert_eq!((batch.len(), q.counts()), (51, [0, 0, 0]));
    });
}

#[test]
fn under_relaxed_limits_messages_expire_only_if_a_retention_is_set() {
    let clock = ManualClock::new();
    let relaxed = || Queue::builder("jobs").clock(&clock).limits(Limits::Relaxed);
    let queues =
        [relaxed(), relaxed().retention(millis(1))].map(|builder| builder.build().unwrap());
    for q in &queues {
        q.send("a").unwrap();
    }
    clock.advance(Duration::MAX);
    assert_eq!(queues.map(|q| q.stats().visible), [1, 0]);
}

#[test]
fn the_longest_duration_means_no_deadline() {
    each_queue(|q| {
        let never = Duration::MAX;
        q.set(|c| {
            (c.limits, c.retention, c.visibility_timeout, c.capacity) =
                (Limits::Relaxed, never, never, Some(1))
        });
        let job = q.hold("a");
        q.change_visibility(&job, never).unwrap();
        let poll = q.blocked(move |q| q.receive_wait(never));
        let send = q.blocked(move |q| q.send_wait("b", never));
        q.pass(36_500 * DAY);
        q.sleepers(2);
        q.delete(job).and(send.finish()).unwrap();
        let job = poll.finish().unwrap().unwrap();
        let drain = q.blocked(move |q| q.wait_drained(never));
        q.delete(job).unwrap();
        assert!(drain.finish());
    });
}
