//! Expiry and purging.

use crate::support::*;

#[test]
fn a_message_is_kept_for_4_days() {
    each_queue(|q| {
        q.put("a");
        q.expires_after(4 * DAY);
        assert_eq!((q.words(), q.stats().expired), ("".into(), 1));
    });
}

#[test]
fn a_message_in_flight_expires_and_is_not_dead_lettered() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        q.hold("a");
        q.expires_after(secs(60));
        q.pass(HOUR);
        assert_eq!((q.words(), failed.counts()), ("".into(), [0, 0, 0]));
    });
}

#[test]
fn a_receive_never_delivers_an_expired_message() {
    each_queue(|q| {
        q.put("old");
        q.pass(DAY);
        q.put("new");
        q.pass(3 * DAY);
        assert_eq!(q.words(), "new");
    });
}

#[test]
fn age_includes_the_delay() {
    each_queue(|q| {
        q.set(|c| (c.retention, c.delay) = (secs(60), secs(50)));
        q.put("a");
        q.expires_after(secs(60));
    });
}

#[test]
fn a_shorter_retention_removes_old_messages() {
    each_queue(|q| {
        q.put("old");
        q.pass(secs(100));
        q.put("new");
        q.set(|c| c.retention = secs(60));
        q.expires_after(secs(60));
    });
}

#[test]
fn a_longer_retention_keeps_live_messages_and_revives_none() {
    each_queue(|q| {
        q.set(|c| c.retention = secs(60));
        q.put("expired");
        q.pass(secs(40));
        q.put("live");
        q.pass(secs(40));
        q.set(|c| c.retention = secs(100));
        q.expires_after(secs(60));
    });
}

#[test]
fn the_expiry_of_a_groups_head_unlocks_the_group() {
    each_fifo(|q| {
        q.set(|c| (c.retention, c.visibility_timeout) = (secs(60), HOUR));
        q.hold("a");
        q.pass(secs(50));
        q.put("b");
        q.delivers_after(secs(10), "b");
    });
}

#[test]
fn a_purge_removes_messages_in_every_state_and_has_no_cooldown() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(5));
        q.put("held visible");
        q.pass(secs(5));
        q.take();
        q.put("delayed");
        assert_eq!(q.counts(), [1, 1, 1]);
        q.purge().unwrap();
        q.purge().unwrap();
        assert_eq!(q.counts(), [0, 0, 0]);
        q.put("new");
        q.pass(HOUR);
        assert_eq!(q.words(), "new");
    });
}

#[test]
fn a_queue_that_only_gets_sends_still_expires_its_messages() {
    each_queue(|q| {
        q.set(|c| c.retention = secs(60));
        let events = q.events(1000);
        for _ in 0..200 {
            q.put("a");
            q.pass(secs(1));
        }
        assert_eq!(events.len(), 140);
    });
}
