//! A full queue, and waiting for room.

use crate::support::*;

#[track_caller]
fn handed_back<T: std::fmt::Debug>(outcome: Result<T>) -> Vec<Bytes> {
    let Err(Error::Full { messages, .. }) = outcome else { panic!("not full: {outcome:?}") };
    messages.iter().map(|message| message.body().clone()).collect()
}

#[test]
fn capacity_counts_every_state_and_a_refused_message_is_handed_back() {
    each_queue(|q| {
        q.set(|c| (c.capacity, c.delay) = (Some(3), secs(5)));
        q.put("A:held B:visible");
        q.pass(secs(5));
        q.take();
        q.put("C:delayed");
        refused!(q.unchanged(|| q.send("x")), Error::Full { .. }, q.name(), "3");
        assert_eq!(handed_back(q.send("x")), ["x"]);
    });
}

#[test]
fn a_batch_that_does_not_fit_is_handed_back_whole() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(3));
        q.put("a");
        assert_eq!(handed_back(q.unchanged(|| q.send_batch(["x", "y", "z"]))), ["x", "y", "z"]);
        q.send_batch(["b", "c"]).unwrap();
    });
}

#[test]
fn a_wait_for_room_ends_at_its_deadline_with_the_message() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(1));
        q.send_wait("a", LONG).unwrap();
        let send = q.blocked(|q| q.send_wait("x", LONG));
        q.pass(LONG - TICK);
        q.sleepers(1);
        q.pass(TICK);
        assert_eq!(handed_back(send.finish()), ["x"]);
    });
}

#[test]
fn whatever_makes_room_wakes_a_waiting_send() {
    each_queue(|q| {
        let _failed = q.failing_after(5);
        let make_room: [&dyn Fn(&Delivery); 5] = [
            &|job| q.delete(job).unwrap(),
            &|job| q.dead_letter(job, "bad").unwrap(),
            &|_| q.purge().unwrap(),
            &|_| q.pass(secs(10)),
            &|_| q.set(|c| c.capacity = None),
        ];
        for make_room in make_room {
            q.set(|c| (c.capacity, c.retention, c.visibility_timeout) = (Some(1), secs(60), HOUR));
            let job = q.hold("a");
            q.pass(secs(50));
            let send = q.blocked(|q| q.send_wait("b", LONG));
            make_room(&job);
            send.finish().unwrap();
            q.purge().unwrap();
        }
    });
}

#[test]
fn room_for_several_wakes_several_sends() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(3));
        q.put("a b c");
        let sends = ["x", "y", "z"].map(|body| q.blocked(move |q| q.send_wait(body, LONG)));
        q.delete_batch(q.take_n::<3>()).unwrap();
        assert!(sends.map(Task::finish).iter().all(Result::is_ok));
        assert_eq!(q.counts(), [3, 0, 0]);
    });
}

#[test]
fn an_expired_message_holds_no_room_in_any_shard() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(4));
        q.put("A:a B:b C:c D:d");
        q.pass(4 * DAY);
        q.send_batch(["w", "x", "y", "z"]).unwrap();
        assert_eq!(q.words(), "w x y z");
    });
}

#[test]
fn a_lower_capacity_evicts_nothing() {
    each_queue(|q| {
        q.put("a b c");
        q.set(|c| c.capacity = Some(2));
        q.delete(q.take()).unwrap();
        refused!(q.send("x"), Error::Full { .. });
        assert_eq!(q.words(), "b c");
    });
}
