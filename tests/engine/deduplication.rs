//! How a FIFO queue recognises a repeated send.

use crate::support::*;

fn keyed(body: &str, id: &str) -> Message {
    Message::new(body).dedup_id(id)
}

fn is_duplicate(q: &Rig, message: impl Into<Message>) -> bool {
    q.send(message).unwrap().is_duplicate()
}

#[test]
fn by_default_a_message_needs_an_id() {
    let q = FifoQueue::new("jobs.fifo").unwrap();
    refused!(q.send("G", "a"), Error::MissingDedupId, "dedup_id");
    refused!(q.send_batch([("G", keyed("a", "k")), ("G", "b".into())]), Error::MissingDedupId);
    assert_eq!(q.stats(), Stats::default());
    assert!(!q.send("G", keyed("a", "k")).unwrap().is_duplicate());
}

#[test]
fn a_duplicate_stores_nothing_and_answers_as_the_original() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ById);
        let [original, repeat] = ["a", "b"].map(|body| q.send(keyed(body, "k")).unwrap());
        assert_eq!((original.is_duplicate(), repeat.is_duplicate()), (false, true));
        assert_eq!((repeat.id(), repeat.sequence()), (original.id(), original.sequence()));
        assert_eq!((q.stats().sent, q.stats().deduplicated), (2, 1));
        assert_eq!(q.words(), "a");
    });
}

#[test]
fn an_id_is_remembered_for_5_minutes_from_the_accepted_send_even_once_deleted() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ById);
        q.delete(q.hold(keyed("a", "k"))).unwrap();
        q.pass(secs(300) - TICK);
        assert!(is_duplicate(&q, keyed("b", "k")));
        q.pass(TICK);
        assert!(!is_duplicate(&q, keyed("c", "k")));
        assert!(is_duplicate(&q, keyed("d", "k")));
        assert_eq!(q.words(), "c");
    });
}

#[test]
fn the_window_can_be_set_and_nothing_is_deduplicated_on_receive() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ById);
        q.set(|c| c.dedup_window = secs(2));
        let repeats = ["a", "b", "c"].map(|body| {
            q.pass(secs(1));
            is_duplicate(&q, keyed(body, "k"))
        });
        assert_eq!((repeats, q.words()), ([false, true, false], "a c".into()));
    });
}

#[test]
fn a_longer_window_revives_no_forgotten_id() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ById);
        q.send(keyed("a", "k")).unwrap();
        q.pass(secs(300));
        q.set(|c| c.dedup_window = HOUR);
        assert!(!is_duplicate(&q, keyed("b", "k")));
    });
}

#[test]
fn a_duplicate_within_one_batch_is_dropped() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ById);
        let sent = q.send_batch([keyed("a", "k"), keyed("b", "K"), keyed("c", "k")]).unwrap();
        assert_eq!((sent[2].is_duplicate(), sent[2].id()), (true, sent[0].id()));
        assert_eq!(q.words(), "a b");
    });
}

#[test]
fn the_scope_decides_whether_groups_share_ids() {
    each_unsharded_fifo(|q| {
        for (scope, expected) in [(DedupScope::Queue, "G"), (DedupScope::Group, "G H")] {
            q.set(|c| (c.dedup, c.dedup_scope) = (Dedup::ById, scope));
            q.fifo().send_batch(["G", "H", "G"].map(|group| (group, keyed(group, "k")))).unwrap();
            assert_eq!(q.words(), expected);
            q.purge().unwrap();
        }
    });
}

#[test]
fn a_group_and_an_id_do_not_run_together() {
    each_fifo(|q| {
        q.set(|c| (c.dedup, c.dedup_scope) = (Dedup::ById, DedupScope::Group));
        q.fifo().send_batch([("ab", keyed("x", "c")), ("a", keyed("y", "bc"))]).unwrap();
        assert_eq!(q.counts(), [2, 0, 0]);
    });
}

#[test]
fn content_is_identified_by_the_sha_256_of_the_body_alone() {
    each_fifo(|q| {
        let digest = "2591186cff6c740cb9e0cfce1653a7e6998d57da12e1da13d85344b1c08be4cb";
        q.deduplicate(Dedup::ByContent);
        assert_eq!(q.hold("Test single").dedup_id(), Some(digest));
        assert!(is_duplicate(&q, Message::new("Test single").attribute("k", "v")));
        assert!(is_duplicate(&q, keyed("another body", digest)));
        assert!(!is_duplicate(&q, keyed("Test single", "own-id")));
        assert!(!is_duplicate(&q, "another body"));
    });
}

#[test]
fn without_deduplication_every_send_is_stored() {
    each_fifo(|q| {
        q.send_batch([keyed("a", "k"), keyed("a", "k")]).unwrap();
        assert_eq!(q.words(), "a a");
    });
}

#[test]
fn a_purge_forgets_every_id() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ByContent);
        q.put("a");
        q.purge().unwrap();
        assert!(!is_duplicate(&q, "a"));
    });
}

#[test]
fn a_full_queue_accepts_duplicates_and_remembers_no_refused_id() {
    each_fifo(|q| {
        q.deduplicate(Dedup::ByContent);
        q.set(|c| c.capacity = Some(2));
        q.put("a");
        refused!(q.send_batch(["b", "c"]), Error::Full { .. });
        q.send_batch(["a", "b", "b"]).unwrap();
        refused!(q.send("c"), Error::Full { .. });
        assert!(is_duplicate(&q, "a"));
        q.delete(q.take()).unwrap();
        assert!(!is_duplicate(&q, "c"));
        assert_eq!(q.words(), "b c");
    });
}

#[test]
fn shards_cannot_deduplicate_across_groups() {
    let sharded = || FifoQueue::builder("jobs.fifo").shards(2);
    refused!(sharded().build(), Error::InvalidConfig { .. }, "DedupScope::Group", "Dedup::Off");
    let q = sharded().dedup_scope(DedupScope::Group).build().unwrap();
    refused!(q.configure(|c| c.dedup_scope = DedupScope::Queue), Error::InvalidConfig { .. });
}
