//! Closing, shutting down and draining.

use crate::support::*;

#[test]
fn a_closed_queue_refuses_sends_and_wakes_waiting_ones() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(1));
        q.put("a");
        let send = q.blocked(|q| q.send_wait("x", LONG));
        q.close();
        refused!(send.finish(), Error::Closed { .. });
        refused!(q.unchanged(|| q.send("x")), Error::Closed { .. }, q.name());
        refused!(q.unchanged(|| q.send_batch(["x"])), Error::Closed { .. });
    });
}

#[test]
fn a_closed_queue_delivers_until_nothing_is_delayed_visible_or_in_flight() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(5));
        q.put("a");
        q.close();
        q.delivers_after(secs(5), "a");
        q.delivers_after(TIMEOUT, "a");
        q.pass(TIMEOUT);
        q.delete(q.take()).unwrap();
        refused!(q.receive(), Error::Closed { .. });
    });
}

#[test]
fn closing_an_empty_queue_ends_every_poll() {
    each_queue(|q| {
        let polls = [q.poll(), q.poll(), q.poll()];
        q.close();
        for poll in polls {
            refused!(poll.finish(), Error::Closed { .. });
        }
    });
}

#[test]
fn the_last_delete_ends_the_iterators_of_a_closed_queue() {
    each_queue(|q| {
        let job = q.hold("a");
        q.close();
        let iterators = [(); 2].map(|()| q.blocked(|q| q.iter().count()));
        q.delete(job).unwrap();
        assert_eq!(iterators.map(Task::finish), [0, 0]);
    });
}

#[test]
fn an_iterator_waits_for_as_long_as_it_takes() {
    each_queue(|q| {
        let consumer = q.blocked(|q| {
            let jobs = q.iter().map(Result::unwrap).inspect(|job| q.delete(job).unwrap());
            words(&Vec::from_iter(jobs))
        });
        q.pass(100 * DAY);
        q.sleepers(1);
        q.put("a b");
        q.close();
        assert_eq!(consumer.finish(), "a b");
    });
}

#[test]
fn a_shutdown_stops_sends_and_receives_but_keeps_messages_to_settle() {
    each_queue(|q| {
        q.put("a b c");
        let [a, b] = q.take_n();
        q.shutdown();
        q.close();
        refused!(q.send("x"), Error::Closed { .. });
        refused!(q.receive(), Error::Closed { .. });
        q.delete(a).and(q.release(b)).unwrap();
        assert_eq!((q.iter().count(), q.counts()), (0, [2, 0, 0]));
    });
}

#[test]
fn a_shutdown_wakes_every_waiting_call() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(1));
        q.hold("a");
        let (poll, send) = (q.poll(), q.blocked(|q| q.send_wait("x", LONG)));
        let (iterator, drain) =
            (q.blocked(|q| q.iter().count()), q.blocked(|q| q.wait_drained(LONG)));
        q.shutdown();
        refused!(poll.finish(), Error::Closed { .. });
        refused!(send.finish(), Error::Closed { .. });
        assert_eq!((iterator.finish(), drain.finish()), (0, false));
    });
}

#[test]
fn a_queue_is_drained_only_with_nothing_delayed_visible_or_in_flight() {
    each_queue(|q| {
        assert!(q.wait_drained(ZERO));
        q.set(|c| c.delay = secs(5));
        q.put("a");
        assert!(!q.wait_drained(ZERO));
        q.pass(secs(5));
        assert!(!q.wait_drained(ZERO));
        q.take();
        let drain = q.blocked(|q| q.wait_drained(LONG));
        q.pass(LONG);
        assert!(!drain.finish());
    });
}

#[test]
fn whatever_empties_a_queue_ends_a_wait_for_it_to_drain() {
    each_queue(|q| {
        let _failed = q.failing_after(5);
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        let removals: [&dyn Fn(&Delivery); 4] = [
            &|job| q.delete(job).unwrap(),
            &|job| q.dead_letter(job, "bad").unwrap(),
            &|_| q.purge().unwrap(),
            &|_| q.pass(secs(10)),
        ];
        for remove in removals {
            let job = q.hold("a");
            q.pass(secs(50));
            let drains = [(); 2].map(|()| q.blocked(|q| q.wait_drained(LONG)));
            remove(&job);
            assert_eq!(drains.map(Task::finish), [true; 2]);
        }
    });
}
