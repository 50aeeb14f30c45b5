//! A capacity in bytes, in memory and on disk.

use crate::support::*;
use inqueue::{Faults, Job, Transaction, Worker};
use std::thread;

const CAPACITY: usize = 10_000;

/// Runs a test on a bounded queue with a dead-letter queue that is bounded too.
fn each_queue(test: impl Fn(&AnyQueue, &AnyQueue, &ManualClock)) {
    let stores = builders().into_iter().map(Some).chain([None]);
    for (builder, shards) in stores.flat_map(|it| [(it.clone(), 1), (it, 3)]) {
        let clock = ManualClock::new();
        let broker = match builder {
            Some(builder) => open(&builder.clock(&clock), &FakeDisk::default()),
            None => Broker::builder().clock(&clock).build(),
        };
        let queue = |name| broker.queue(name).capacity_bytes(CAPACITY).shards(shards);
        let failed = queue("failed").build().unwrap();
        let jobs = queue("jobs").retention(seconds(600)).dead_letter_queue(&failed, 5);
        test(&jobs.build().unwrap(), &failed, &clock);
        let fifo = |name| broker.fifo_queue(name).dedup(Dedup::Off).capacity_bytes(CAPACITY);
        let failed = fifo("failed.fifo").build().unwrap();
        let jobs = fifo("jobs.fifo").shards(shards).retention(seconds(600));
        test(&jobs.dead_letter_queue(&failed, 5).build().unwrap(), &failed, &clock);
    }
}

fn sized(queue: &AnyQueue, bytes: usize) -> Message {
    let message = Message::new(vec![7; bytes]);
    if queue.name().ends_with(".fifo") { message.group(bytes.to_string()) } else { message }
}

/// Asserts that exactly `bytes` more fit, and takes them up.
#[track_caller]
fn fill(queue: &AnyQueue, bytes: usize) {
    let refused = queue.send_message(sized(queue, bytes + 1)).unwrap_err();
    match refused {
        Error::Full { capacity_bytes: Some(CAPACITY), .. } if bytes < CAPACITY => {}
        Error::ExceedsCapacity { capacity_bytes: Some(CAPACITY), .. } if bytes == CAPACITY => {}
        _ => panic!("{refused}"),
    }
    assert!(refused.to_string().contains("capacity of 10000 bytes"), "{refused}");
    queue.send_message(sized(queue, bytes)).unwrap();
}

#[test]
fn every_way_of_leaving_frees_exactly_the_message() {
    each_queue(|jobs, failed, clock| {
        for bytes in [20, 2000] {
            jobs.send_message(sized(jobs, bytes)).unwrap();
            let job = jobs.receive().unwrap().unwrap();
            fill(jobs, CAPACITY - bytes);
            jobs.delete(&job).unwrap();
            fill(jobs, bytes);
            jobs.purge().unwrap();

            let sent = jobs.send_message(sized(jobs, bytes)).unwrap();
            assert!(jobs.remove(sent.id()).unwrap());
            jobs.send_message(sized(jobs, bytes)).unwrap();
            jobs.dead_letter(jobs.receive().unwrap().unwrap(), "broken").unwrap();
            fill(failed, CAPACITY - bytes);
            failed.purge().unwrap();
            fill(jobs, CAPACITY);
            clock.advance(seconds(600));
        }
        fill(jobs, CAPACITY);
    });
}

#[test]
fn messages_with_attributes_leave_nothing_behind() {
    each_queue(|jobs, failed, _| {
        jobs.set_faults(Faults::seeded(1).duplicates(0.5)).unwrap();
        for number in 1..20 {
            let message = sized(jobs, number * 11).attribute("n", "x".repeat(number * 9));
            jobs.send_message(message).unwrap();
            jobs.dead_letter(jobs.receive().unwrap().unwrap(), "broken").unwrap();
            failed.redrive().unwrap();
            while let Some(job) = jobs.receive().unwrap() {
                jobs.delete(&job).unwrap();
            }
        }
        fill(jobs, CAPACITY);
        fill(failed, CAPACITY);
    });
}

#[test]
fn a_new_capacity_counts_the_messages_that_are_there() {
    each_queue(|jobs, _, _| {
        jobs.configure(|config| config.capacity_bytes = None).unwrap();
        jobs.send_message_batch([50, 60, 700].map(|bytes| sized(jobs, bytes))).unwrap();
        jobs.receive().unwrap().unwrap();
        jobs.configure(|config| config.capacity_bytes = Some(CAPACITY)).unwrap();
        fill(jobs, CAPACITY - 810);
        let zero = jobs.configure(|config| config.capacity_bytes = Some(0));
        assert!(matches!(zero, Err(Error::OutOfRange { .. })));
    });
}

#[test]
fn a_transaction_can_use_the_bytes_that_it_deletes() {
    each_queue(|jobs, _, _| {
        jobs.send_message(sized(jobs, 100)).unwrap();
        let job = jobs.receive().unwrap().unwrap();
        fill(jobs, CAPACITY - 100);
        let step = |n| Transaction::new().delete(jobs, &job).send(jobs, sized(jobs, n)).commit();
        assert!(matches!(step(101), Err(Error::Full { .. })));
        step(90).unwrap();
        fill(jobs, 10);
    });
}

#[test]
fn a_message_that_could_never_fit_is_refused_without_waiting() {
    each_queue(|jobs, _, _| {
        let (small, large) = (sized(jobs, 1), sized(jobs, CAPACITY + 1));
        for refused in [
            jobs.send_message_wait(large.clone(), PATIENCE).unwrap_err(),
            jobs.send_message_batch([&small, &large]).unwrap_err(),
            Transaction::new().send(jobs, &large).commit().unwrap_err(),
        ] {
            assert!(refused.to_string().contains("10001 bytes can never fit"), "{refused}");
        }
        let halves = [sized(jobs, CAPACITY / 2), sized(jobs, CAPACITY / 2 + 1)];
        assert!(matches!(jobs.send_message_batch(halves), Err(Error::Full { .. })));
        fill(jobs, CAPACITY);
    });
}

#[test]
fn a_job_fails_if_its_sends_could_never_fit_together() {
    for (capacity, bytes) in [(None, CAPACITY / 2 + 1), (Some(1), 1)] {
        each_queue(|jobs, failed, _| {
            jobs.configure(|config| config.capacity = capacity).unwrap();
            jobs.send_message(sized(jobs, 1)).unwrap();
            let report = Worker::builder(jobs).run_until_idle(|job: &Job| {
                (0..2).for_each(|_| job.send_on_success(jobs, sized(jobs, bytes)));
                Ok(())
            });
            assert_eq!(report.unwrap().dead_lettered, 1);
            let reason = failed.peek(1)[0].dead_letter_reason().unwrap().to_owned();
            assert!(reason.contains("2 messages") && reason.contains("can never fit"), "{reason}");
            jobs.configure(|config| config.capacity = None).unwrap();
            fill(jobs, CAPACITY);
        });
    }
}

#[test]
fn one_large_delete_wakes_every_small_sender() {
    each_queue(|jobs, _, _| {
        fill(jobs, CAPACITY);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| jobs.send_message_wait(sized(jobs, 10), PATIENCE).unwrap());
            }
            thread::sleep(Duration::from_millis(5));
            jobs.delete(jobs.receive().unwrap().unwrap()).unwrap();
            eventually("all have sent", || jobs.stats().visible == 3);
        });
    });
}

#[test]
fn both_capacities_apply_and_a_refusal_takes_up_neither() {
    let queue = Queue::builder("jobs").capacity(2).capacity_bytes(10).build().unwrap();
    let refused = queue.send(Message::new("a").attribute("key", "v")).unwrap_err();
    assert!(refused.to_string().contains("2 messages and 10 bytes"), "{refused}");
    queue.send_batch(["a", "b"]).unwrap();
    assert!(matches!(queue.send("c"), Err(Error::Full { .. })));
    queue.delete(queue.receive().unwrap().unwrap()).unwrap();
    queue.send("123456789").unwrap();
}

#[test]
fn a_long_backlog_counts_after_a_restart_until_it_expires() {
    for builder in builders() {
        let (clock, disk) = (ManualClock::new(), FakeDisk::default());
        let builder = builder.clock(&clock);
        let broker = open(&builder, &disk);
        let queue = broker.queue("jobs").limits(Limits::Relaxed).retention(seconds(600));
        let queue = queue.capacity_bytes(CAPACITY).build().unwrap();
        let sent = queue.send_batch(["abc"; 2000]).unwrap();
        queue.receive().unwrap().unwrap();

        let queue = open(&builder, &disk.image().after_kill()).get("jobs").unwrap();
        fill(&queue, CAPACITY - 6000);
        assert!(queue.remove(sent[1000].id()).unwrap());
        fill(&queue, 3);
        clock.advance(seconds(600));
        fill(&queue, CAPACITY);
    }
}
