//! Finding, scanning, removing and redriving particular messages.

use crate::support::*;
use std::collections::BTreeMap;

fn text(message: &Peeked) -> &str {
    message.text().unwrap()
}

fn scanned(q: &AnyQueue) -> String {
    Vec::from_iter(q.scan().map(|message| text(&message.unwrap()).to_owned())).join(" ")
}

#[test]
fn find_shows_a_message_in_each_state_and_changes_nothing() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(5));
        let id = q.send(Message::new("a").attribute("kind", "mail")).unwrap().id();
        let status = || {
            let found = q.unchanged(|| q.find(id).unwrap().unwrap());
            assert_eq!((found.id(), text(&found), found.attributes().len()), (id, "a", 1));
            (found.state(), found.visible_at(), found.receive_count())
        };
        assert_eq!(status(), (MessageState::Delayed, Some(q.clock().now() + secs(5)), 0));
        q.pass(secs(5));
        assert_eq!(status(), (MessageState::Visible, None, 0));
        let job = q.take();
        assert_eq!(status(), (MessageState::InFlight, Some(q.clock().now() + TIMEOUT), 1));
        q.delete(&job).unwrap();
        assert!(q.find(id).unwrap().is_none());
    });
}

#[test]
fn an_id_of_another_queue_or_of_an_expired_message_is_not_found() {
    each_queue(|q| {
        let (ours, theirs) =
            (q.send("a").unwrap().id(), q.sibling("other").send("b").unwrap().id());
        assert!(q.find(theirs).unwrap().is_none() && !q.remove(theirs).unwrap());
        q.pass(4 * DAY);
        assert!(q.find(ours).unwrap().is_none() && !q.remove(ours).unwrap());
        assert_eq!(scanned(&q), "");
    });
}

#[test]
fn remove_takes_one_message_and_leaves_the_others_in_order() {
    each_queue(|q| {
        let sent = q.send_batch(["a", "b", "c", "d"]).unwrap();
        let running = q.take();
        for id in [sent[2].id(), running.id()] {
            assert_eq!((q.remove(id).unwrap(), q.remove(id).unwrap()), (true, false));
        }
        refused!(q.change_visibility(&running, HOUR), Error::MessageGone { .. });
        assert_eq!(q.words(), "b d");
    });
}

#[test]
fn remove_wakes_a_sender_that_waits_for_capacity() {
    each_queue(|q| {
        q.set(|c| c.capacity = Some(1));
        let id = q.send("a").unwrap().id();
        let sender = q.blocked(|q| q.send_wait("b", LONG));
        assert!(q.remove(id).unwrap());
        sender.finish().unwrap();
        assert_eq!(q.words(), "b");
    });
}

#[test]
fn remove_frees_a_message_s_bytes() {
    each_queue(|q| {
        q.set(|c| c.capacity_bytes = Some(5000));
        for _ in 0..3 {
            assert!(q.remove(q.send(vec![1; 3000]).unwrap().id()).unwrap());
        }
    });
}

#[test]
fn an_id_follows_its_message_into_the_dead_letter_queue() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        let job = q.hold("a");
        assert!(failed.find(job.id()).unwrap().is_none());
        q.dead_letter(&job, "broken").unwrap();
        assert!(q.find(job.id()).unwrap().is_none());
        assert_eq!(failed.find(job.id()).unwrap().unwrap().dead_letter_reason(), Some("broken"));
        assert!(failed.remove(job.id()).unwrap());
        assert_eq!(failed.counts(), [0, 0, 0]);
    });
}

#[test]
fn remove_where_takes_messages_in_any_state_and_its_predicate_may_use_the_queue() {
    each_queue(|q| {
        q.put("a b c d");
        q.take();
        let removed = q.remove_where(|message| {
            q.put("new");
            q.receive().unwrap();
            text(message) != "b"
        });
        assert_eq!(removed.unwrap(), 3);
        assert_eq!(scanned(&q), "b new new new new");
    });
}

#[test]
fn redrive_where_takes_visible_messages_from_the_middle_of_a_group() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.reject("a b c d e");
        failed.take();
        assert_eq!(failed.redrive_where(|it| ["a", "c", "e"].contains(&text(it))).unwrap(), 2);
        assert_eq!((q.words(), scanned(&failed)), ("c e".into(), "a b d".into()));
    });
}

#[test]
fn redrive_where_keeps_a_group_in_order_when_a_message_is_refused() {
    each_unsharded_fifo(|q| {
        let failed = q.failing_after(1);
        let large = "x".repeat(2000);
        q.reject(&format!("G:{large} G:b H:c"));
        q.set(|c| c.max_message_size = 1024);
        refused!(
            failed.redrive_where(|_| true),
            Error::RedriveIncomplete { moved: 1, left: 2, .. }
        );
        assert_eq!(q.words(), "c");
    });
}

#[test]
fn redrive_where_reports_a_chosen_message_that_has_no_source() {
    each_queue(|q| {
        q.put("a b");
        let outcome = q.redrive_where(|message| text(message) == "b");
        refused!(outcome, Error::RedriveIncomplete { moved: 0, left: 1, .. });
        assert_eq!(q.words(), "a b");
    });
}

#[test]
fn a_deleted_queue_refuses_every_call() {
    each_on_broker(|q| {
        let id = q.send("a").unwrap().id();
        q.broker.delete_queue(q.name()).unwrap();
        refused!(q.find(id), Error::QueueDeleted { .. });
        refused!(q.remove(id), Error::QueueDeleted { .. });
        refused!(q.remove_where(|_| true), Error::QueueDeleted { .. });
        refused!(q.redrive_where(|_| true), Error::QueueDeleted { .. });
        assert!(matches!(Vec::from_iter(q.scan())[..], [Err(Error::QueueDeleted { .. })]));
    });
}

#[test]
fn a_scan_returns_each_message_once_and_in_order_while_the_queue_is_consumed() {
    const COUNT: usize = 25_000;
    for receives_per_message in [0, 1, 3] {
        let q = Queue::builder("jobs").clock(ManualClock::new()).build().unwrap();
        // Deleting these leaves the slots in no order.
        (0..3000).for_each(|_| _ = q.send("early").unwrap());
        let mut early = Vec::from_iter((0..3000).map(|_| q.receive().unwrap().unwrap()));
        fastrand::Rng::with_seed(1).shuffle(&mut early);
        early.iter().for_each(|job| q.delete(job).unwrap());
        for n in 0..COUNT {
            let delay = if n % 4 == 0 { ZERO } else { secs(60) };
            q.send(Message::new(n.to_string()).delay(delay)).unwrap();
        }

        let seen = q.scan().map(|message| {
            q.send("later").unwrap();
            (0..receives_per_message).for_each(|_| _ = q.receive().unwrap());
            text(&message.unwrap()).parse::<usize>().unwrap()
        });
        assert!(seen.eq(0..COUNT), "{receives_per_message} receives per message");
    }
}

#[test]
fn lookups_agree_with_a_model_as_the_queue_changes() {
    each_queue(|q| {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut ids, mut model) = (Vec::new(), BTreeMap::new());
        for step in 0..9000 {
            // The first lookup finds thousands of messages, many of them in flight.
            match rng.u32(..if step < 5000 { 5 } else { 9 }) {
                0..3 => {
                    let message = Message::new(step.to_string());
                    let grouped = q.is_fifo() || rng.u32(..4) == 0;
                    let message = if grouped { message.group(step.to_string()) } else { message };
                    ids.push(q.send_message(message).unwrap().id());
                    model.insert(ids[ids.len() - 1], step.to_string());
                }
                3..5 => _ = q.receive().unwrap(),
                5 => {
                    if let Some(job) = q.receive().unwrap() {
                        q.delete(&job).unwrap();
                        model.remove(&job.id()).unwrap();
                    }
                    q.pass(millis(100));
                }
                6 => {
                    let id = ids[rng.usize(..ids.len())];
                    assert_eq!(q.remove(id).unwrap(), model.remove(&id).is_some());
                }
                _ => {
                    let id = ids[rng.usize(..ids.len())];
                    let found = q.find(id).unwrap();
                    assert_eq!(found.as_ref().map(text), model.get(&id).map(String::as_str));
                }
            }
        }
        let mut left = Vec::from_iter(q.scan().map(|message| message.unwrap().id()));
        left.sort();
        assert!(left.iter().eq(model.keys()));
        assert_eq!(q.counts().iter().sum::<usize>(), model.len());
    });
}
