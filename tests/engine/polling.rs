//! When a long poll returns.

use crate::support::*;

#[test]
fn a_poll_returns_what_is_there_without_filling_its_batch() {
    each_queue(|q| {
        q.put("a");
        let poll = Task::start(move || q.receive_batch(ReceiveOptions::max(10).wait(LONG)));
        assert_eq!(words(&poll.finish().unwrap()), "a");
    });
}

#[test]
fn a_poll_ends_empty_at_its_deadline_and_no_sooner() {
    each_queue(|q| {
        let poll = q.poll();
        q.pass(LONG - TICK);
        q.sleepers(1);
        q.pass(TICK);
        assert_eq!(poll.finish().unwrap(), "");
        assert_eq!(q.stats().empty_receives, 1);
    });
}

#[test]
fn a_batch_waits_for_the_queues_default_unless_it_says_zero() {
    each_queue(|q| {
        q.set(|c| c.default_wait = LONG);
        let poll = q.blocked(|q| q.words());
        q.put("a");
        assert_eq!(poll.finish(), "a");
        let short = Task::start(move || q.receive_batch(ReceiveOptions::max(1).wait(ZERO)));
        assert!(short.finish().unwrap().is_empty());
    });
}

#[test]
fn a_send_wakes_a_poll() {
    each_queue(|q| {
        let poll = q.poll();
        q.put("a");
        assert_eq!(poll.finish().unwrap(), "a");
    });
}

#[test]
fn one_batch_wakes_as_many_polls_as_it_has_messages() {
    each_standard(|q| {
        let polls = [(); 3].map(|()| q.blocked(|q| q.receive_wait(LONG).unwrap().unwrap()));
        q.send_batch(["a", "b", "c"]).unwrap();
        assert_eq!(sorted(&words(&polls.map(Task::finish))), "a b c");
    });
}

#[test]
fn one_deadline_wakes_as_many_polls_as_it_has_messages() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(2));
        let polls = [(); 3].map(|()| q.blocked(|q| q.receive_wait(LONG).unwrap().unwrap()));
        q.put("A:a B:b C:c");
        q.pass(secs(2));
        assert_eq!(sorted(&words(&polls.map(Task::finish))), "a b c");
    });
}

#[test]
fn the_end_of_a_delay_wakes_a_poll() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(2));
        q.put("a");
        let poll = q.poll();
        q.pass(secs(2) - TICK);
        q.sleepers(1);
        q.pass(TICK);
        assert_eq!(poll.finish().unwrap(), "a");
    });
}

#[test]
fn whatever_shows_a_held_message_wakes_a_poll() {
    each_queue(|q| {
        let shows: [&dyn Fn(&Delivery); 4] = [
            &|_| q.pass(secs(5)),
            &|job| q.release(job).unwrap(),
            &|job| q.change_visibility(job, ZERO).unwrap(),
            &|job| {
                q.change_visibility(job, secs(1)).unwrap();
                q.pass(secs(1));
            },
        ];
        q.set(|c| c.visibility_timeout = secs(5));
        for show in shows {
            let (job, poll) = (q.hold("a"), q.poll());
            show(&job);
            assert_eq!(poll.finish().unwrap(), "a");
            q.purge().unwrap();
        }
    });
}

#[test]
fn whatever_unlocks_a_group_wakes_a_poll() {
    each_fifo(|q| {
        let _failed = q.failing_after(10);
        let unlocks: [Call<Delivery>; 3] =
            [&|job| q.delete(job), &|job| q.delete_batch([job]), &|job| {
                q.dead_letter(job, "rejected")
            }];
        for unlock in unlocks {
            q.put("a b");
            let (head, poll) = (q.take(), q.poll());
            unlock(&head).unwrap();
            assert_eq!(poll.finish().unwrap(), "b");
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_dead_letter_and_a_redrive_each_wake_a_poll() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        failed.set(|c| c.visibility_timeout = ZERO);
        let poll = failed.poll();
        q.reject("a");
        assert_eq!(poll.finish().unwrap(), "a");
        let poll = q.poll();
        failed.redrive().unwrap();
        assert_eq!(poll.finish().unwrap(), "a");
    });
}

#[test]
fn a_shorter_fifo_delay_wakes_a_poll() {
    each_fifo(|q| {
        q.set(|c| c.delay = secs(900));
        q.put("a");
        let poll = q.poll();
        q.set(|c| c.delay = ZERO);
        assert_eq!(poll.finish().unwrap(), "a");
    });
}

#[test]
fn a_poll_hides_its_message_from_when_it_takes_it() {
    each_queue(|q| {
        let poll = q.poll();
        q.pass(secs(15));
        q.put("a");
        poll.finish().unwrap();
        q.delivers_after(TIMEOUT, "a");
    });
}

#[test]
fn a_wait_also_ends_in_real_time_if_the_clock_is_never_moved() {
    each_queue(|q| {
        let poll = Task::start(move || q.receive_wait(millis(5)));
        assert!(poll.finish().unwrap().is_none());
    });
}

#[test]
fn clones_of_a_manual_clock_share_one_time() {
    let clock = ManualClock::new();
    let start = clock.now();
    assert!(!clock.wait_for_waiters(1, millis(2)));
    clock.clone().advance(millis(1500));
    assert_eq!(clock.now(), start + millis(1500));
}
