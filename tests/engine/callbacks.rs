//! A user's code may call back into the queue, so none of it runs under a lock.

use crate::support::*;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Takes every lock of a queue, and so hangs if one is held.
fn reenter(q: &Rig) {
    q.stats();
    drop(q.events(1));
    q.broker.list("");
    q.dead_letter_queue().map(|failed| failed.stats());
}

/// A body that calls into a queue when it is freed.
struct Reentrant(Rig, Arc<AtomicUsize>);

impl AsRef<[u8]> for Reentrant {
    fn as_ref(&self) -> &[u8] {
        b"reentrant"
    }
}

impl Drop for Reentrant {
    fn drop(&mut self) {
        reenter(&self.0);
        self.1.fetch_add(1, Relaxed);
    }
}

/// Asserts that `steps` frees such a body, and returns.
fn assert_frees(steps: fn(&Rig, Message)) -> impl Fn(Rig) {
    move |q| {
        let freed = Arc::new(AtomicUsize::new(0));
        let body = Bytes::from_owner(Reentrant(q.clone(), freed.clone()));
        Task::start(move || steps(&q, body.into())).finish();
        assert_eq!(freed.load(Relaxed), 1);
    }
}

#[test]
fn a_body_is_freed_outside_the_locks_when_deleted() {
    each_queue(assert_frees(|q, body| {
        let receipt = q.hold(body).receipt_handle();
        q.delete(receipt).unwrap();
    }));
    each_queue(assert_frees(|q, body| {
        let receipt = q.hold(body).receipt_handle();
        q.delete_batch([receipt]).unwrap();
    }));
}

#[test]
fn a_body_is_freed_outside_the_locks_when_its_queue_is_purged_or_deleted() {
    each_queue(assert_frees(|q, body| q.send(body).and_then(|_| q.purge()).unwrap()));
    each_on_broker(assert_frees(|q, body| {
        q.send(body).and_then(|_| q.broker.delete_queue(q.name())).unwrap()
    }));
}

#[test]
fn a_body_is_freed_outside_the_locks_whichever_call_finds_it_expired() {
    fn expired(q: &Rig, body: Message) -> &Rig {
        q.send(body).unwrap();
        q.pass(4 * DAY);
        q
    }
    each_queue(assert_frees(|q, body| assert_eq!(expired(q, body).words(), "")));
    each_queue(assert_frees(|q, body| assert_eq!(expired(q, body).counts(), [0, 0, 0])));
    each_queue(assert_frees(|q, body| assert!(expired(q, body).peek(1).is_empty())));
    each_queue(assert_frees(|q, body| assert!(expired(q, body).wait_drained(ZERO))));
    each_queue(assert_frees(|q, body| expired(q, body).set(|c| c.capacity = Some(1))));
    each_queue(assert_frees(|q, body| {
        q.set(|c| c.capacity = Some(1));
        expired(q, body).put("a");
    }));
}

#[test]
fn a_body_is_freed_outside_the_locks_when_its_expiry_is_not_heard() {
    each_queue(assert_frees(|q, body| {
        let _slow = q.events(0);
        drop(q.events(1));
        q.send(body).unwrap();
        q.expires_after(4 * DAY);
    }));
}

#[test]
fn a_body_is_freed_outside_the_locks_when_refused() {
    each_queue(assert_frees(|q, body| assert!(q.send(body.delay(DAY)).is_err())));
    each_queue(assert_frees(|q, body| {
        assert!(q.send_batch([body, vec![1; 1 << 19].into()]).is_err())
    }));
    each_queue(assert_frees(|q, body| {
        q.close();
        refused!(q.send(body), Error::Closed { .. });
    }));
}

#[test]
fn a_body_is_freed_outside_the_locks_when_it_is_a_duplicate() {
    fn seen(q: &Rig) -> &Rig {
        q.deduplicate(Dedup::ByContent);
        q.put("reentrant");
        q
    }
    each_fifo(assert_frees(|q, body| assert!(seen(q).send(body).unwrap().is_duplicate())));
    each_fifo(assert_frees(|q, body| {
        assert!(seen(q).send_batch([body]).unwrap()[0].is_duplicate())
    }));
}

#[test]
fn a_body_is_freed_outside_the_locks_when_a_move_drops_it() {
    each_standard(assert_frees(|q, body| {
        let failed = q.failing_after(1);
        failed.set(|c| c.retention = secs(60));
        q.hold(body);
        q.pass(HOUR);
        assert_eq!([q.words(), failed.words()], ["", ""]);
    }));
    each_fifo(assert_frees(|q, body| {
        let (failed, job) = (q.failing_after(1), q.hold(body));
        q.deduplicate(Dedup::ById);
        q.send(Message::new("seen").dedup_id(job.id().to_string())).unwrap();
        q.dead_letter(job, "bad").unwrap();
        failed.redrive().unwrap();
    }));
}

#[test]
fn an_iterator_may_call_into_the_queue() {
    each_queue(|q| {
        let counts = Task::start(move || {
            q.send_batch(["a", "b"].into_iter().inspect(|_| reenter(&q))).unwrap();
            let batch = q.take_n::<2>();
            let jobs = || batch.iter().inspect(|_| reenter(&q));
            q.change_visibility_batch(jobs().map(|job| (job, HOUR))).unwrap();
            q.delete_batch(jobs()).unwrap();
            q.counts()
        });
        assert_eq!(counts.finish(), [0, 0, 0]);
    });
}

#[test]
fn a_reason_and_an_edit_may_call_into_the_queue() {
    each_queue(|q| {
        let failed = q.failing_after(1);
        struct Reason(Rig);
        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} in flight", self.0.stats().in_flight)
            }
        }
        Task::start(move || {
            q.set(|c| {
                reenter(&q);
                c.delay = q.config().default_wait;
            });
            q.dead_letter(q.hold("a"), Reason(q.clone())).unwrap();
        })
        .finish();
        assert_eq!(failed.take().dead_letter_reason(), Some("1 in flight"));
    });
}

#[test]
fn a_panic_in_an_edit_or_an_iterator_leaves_the_queue_usable() {
    each_queue(|q| {
        let panics = |call: &dyn Fn()| {
            q.unchanged(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).is_err())
        };
        assert!(panics(&|| q.set(|c| {
            c.delay = secs(5);
            panic!("in an edit")
        })));
        assert!(panics(&|| drop(
            q.send_batch(["a", "b"].into_iter().inspect(|body| assert_eq!(*body, "a")))
        )));
        q.set(|c| c.capacity = Some(1));
        assert_eq!(q.hold("c").text().unwrap(), "c");
    });
}

#[test]
fn time_counts_from_when_a_call_takes_effect_and_not_from_when_it_began() {
    each_queue(|q| {
        q.set(|c| c.delay = secs(5));
        q.send_batch(["a"].into_iter().inspect(|_| q.pass(secs(3)))).unwrap();
        q.delivers_after(secs(5), "a");
        q.pass(TIMEOUT);
        let changes = [(q.take(), secs(5))].into_iter().inspect(|_| q.pass(secs(3)));
        q.change_visibility_batch(changes).unwrap();
        q.delivers_after(secs(5), "a");
    });
}

#[test]
fn configure_inside_configure_is_refused_rather_than_undone() {
    each_queue(|q| {
        q.set(|outer| {
            outer.delay = secs(1);
            refused!(q.configure(|inner| inner.retention = HOUR), Error::InvalidConfig { .. });
        });
        assert_eq!((q.config().delay, q.config().retention), (secs(1), 4 * DAY));
    });
}
