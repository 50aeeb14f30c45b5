//! Reports of dead letters and expiries.

use crate::support::*;

/// The waiting events, in short: a reason, an expired body or the size of a gap.
fn summary(events: &crossbeam_channel::Receiver<Event>) -> Vec<String> {
    let summarise = |event| match event {
        Event::DeadLettered { reason, .. } => format!("moved: {}", reason.unwrap_or_default()),
        Event::Expired { body, .. } => format!("expired: {}", body.escape_ascii()),
        Event::Missed(gap) => format!("missed: {}", gap.count()),
        other => panic!("unexpected event: {other:?}"),
    };
    events.try_iter().map(summarise).collect()
}

#[test]
fn the_source_and_the_target_each_report_a_move_once() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        let subscribers = [q.events(10), q.events(10), failed.events(10)];
        let job = q.hold("a");
        q.pass(TIMEOUT);
        q.words();
        for events in subscribers {
            let Ok(Event::DeadLettered { id, source, target, receive_count, reason, .. }) =
                events.try_recv()
            else {
                panic!("the move should be reported")
            };
            assert_eq!((id, &*source, &*target), (job.id(), q.name(), failed.name()));
            assert_eq!((receive_count, events.len()), (1, 0));
            assert_eq!(reason.as_deref(), Some(Delivery::OUT_OF_RECEIVES));
        }
    });
}

#[test]
fn an_expiry_is_reported_with_its_id_and_queue() {
    each_queue(|q| {
        let (events, sent) = (q.events(10), q.send("a").unwrap());
        q.expires_after(4 * DAY);
        let Ok(Event::Expired { id, queue, body, .. }) = events.try_recv() else {
            panic!("the expiry should be reported")
        };
        assert_eq!((id, &*queue, &*body), (sent.id(), q.name(), &b"a"[..]));
    });
}

#[test]
fn a_waiting_call_reports_an_expiry() {
    each_queue(|q| {
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        let events = q.events(10);
        q.hold("a");
        q.pass(secs(50));
        let _poll = q.poll();
        q.pass(secs(10));
        assert!(matches!(events.recv_timeout(PATIENCE), Ok(Event::Expired { .. })));
        q.shutdown();
    });
}

#[test]
fn only_moves_and_expiries_after_subscribing_are_reported() {
    each_queue(|q| {
        let _failed = q.failing_after(5);
        q.reject("before");
        let events = q.events(10);
        q.delete(q.hold("deleted")).unwrap();
        q.put("purged");
        q.purge().unwrap();
        q.reject("a");
        q.put("b");
        q.expires_after(4 * DAY);
        assert_eq!(summary(&events), ["moved: rejected", "expired: b"]);
    });
}

#[test]
fn a_slow_subscriber_blocks_nothing_and_learns_how_many_it_missed() {
    each_queue(|q| {
        let (slow, roomy) = (q.events(2), q.events(usize::MAX));
        drop(q.events(1));
        let expire = |words| {
            q.put(words);
            q.pass(4 * DAY);
            assert_eq!(q.counts(), [0, 0, 0]);
        };
        expire("a b c d");
        expire("e");
        assert_eq!(summary(&slow), ["expired: a", "expired: b", "missed: 3"]);
        expire("f");
        assert_eq!((summary(&slow), roomy.len()), (vec!["expired: f".into()], 6));
    });
}

#[test]
fn a_subscription_ends_when_its_queue_is_deleted() {
    each_on_broker(|q| {
        let before = q.events(1);
        q.broker.delete_queue(q.name()).unwrap();
        for events in [before, q.events(1)] {
            assert!(events.try_recv().unwrap_err().is_disconnected());
        }
    });
}

#[test]
fn a_subscription_ends_when_its_queue_is_dropped() {
    each_queue(|q| {
        let events = q.events(1);
        drop(q);
        assert!(events.try_recv().unwrap_err().is_disconnected());
    });
}

#[test]
fn a_subscription_lasts_as_long_as_any_of_its_clones() {
    let failed = Queue::new("failed").unwrap();
    let q = Queue::builder("jobs").dead_letter_queue(&failed, 1).build().unwrap();
    let first = q.events(10);
    let events = first.clone();
    drop(first);
    q.send_batch(["a", "b"]).unwrap();
    q.receive_batch(2).unwrap().iter().for_each(|job| q.dead_letter(job, "bad").unwrap());
    crossbeam_channel::select! {
        recv(events) -> event => assert!(matches!(event, Ok(Event::DeadLettered { .. }))),
        default => panic!("an event should be waiting"),
    }
    drop(q);
    assert_eq!(events.count(), 1);
}
