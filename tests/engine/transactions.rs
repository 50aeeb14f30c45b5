//! Transactions in memory, and messages that are made from others.

use crate::support::*;
use std::thread;

fn message(body: &str) -> Message {
    Message::new(body).group(body)
}

fn in_flight(queue: &AnyQueue, body: &str) -> Delivery {
    queue.send_message(message(body)).unwrap();
    queue.receive().unwrap().unwrap()
}

fn held(queue: &AnyQueue) -> Vec<String> {
    let mut bodies: Vec<_> = queue.peek(999).iter().map(|it| it.text().unwrap().into()).collect();
    bodies.sort();
    bodies
}

#[test]
fn deletes_and_sends_apply_together_and_results_come_in_order() {
    each_queue(|jobs| {
        let (mails, other) = (jobs.sibling("mails"), jobs.other_kind());
        let (a, b) = (in_flight(&jobs, "a"), in_flight(&other, "b"));
        let mut step = Transaction::new();
        step.send(&*other, message("1")).delete(&*jobs, &a).send(&*mails, message("2"));
        step.send(&*other, message("3")).delete(&*other, &b).send(&*jobs, message("4"));
        let sent = step.commit().unwrap();

        assert_eq!([held(&jobs), held(&mails)], [["4"], ["2"]]);
        assert_eq!(held(&other), ["1", "3"]);
        let all = [jobs.peek(9), mails.peek(9), other.peek(9)].concat();
        let body =
            |sent: &Sent| all.iter().find(|it| it.id() == sent.id()).unwrap().text().unwrap();
        assert_eq!(Vec::from_iter(sent.iter().map(body)), ["1", "2", "3", "4"]);
        assert_eq!((jobs.stats().deleted, other.stats().sent), (1, 3));
        assert_eq!(step.commit().unwrap(), []);
    });
}

#[test]
fn a_receipt_that_has_lapsed_or_been_used_fails_the_whole() {
    for plain in [false, true] {
        each_queue(|jobs| {
            let mails = Queue::new("mails").unwrap();
            let mail = if plain { Message::new("mail") } else { message("mail") };
            let step = |job| Transaction::new().send(&mails, &mail).delete(&*jobs, job).commit();
            let first = in_flight(&jobs, "a").receipt_handle();
            jobs.clock.advance(TIMEOUT);
            refused!(step(first), Error::ReceiptExpired { .. });
            let second = jobs.receive().unwrap().unwrap().receipt_handle();
            refused!(step(first), Error::ReceiptExpired { .. });
            refused!(step(in_flight(&jobs.sibling("b"), "b").into()), Error::ReceiptInvalid { .. });
            let twice = Transaction::new().delete(&*jobs, second).delete(&*jobs, second).commit();
            refused!(twice, Error::MessageGone { .. });
            assert_eq!((held(&jobs).len(), held(&mails).len()), (1, 0));

            step(second).unwrap();
            refused!(step(second), Error::MessageGone { .. });
            assert_eq!((held(&jobs).len(), held(&mails).len()), (0, 1));
        });
    }
}

#[test]
fn a_refused_send_fails_the_whole() {
    each_queue(|jobs| {
        let (mails, closed) = (jobs.sibling("mails"), jobs.sibling("closed"));
        closed.close();
        let job = in_flight(&jobs, "a");
        let step = |queue: &AnyQueue, last: Message| {
            let mut step = Transaction::new();
            step.delete(&*jobs, &job).send(&*mails, message("ok")).send(queue, last).commit()
        };
        refused!(step(&closed, message("b")), Error::Closed { .. });
        refused!(step(&mails, Message::new("")), Error::EmptyBody);
        let large = Message::new(vec![1; 300_000]).group("g");
        refused!(step(&mails, large), Error::MessageTooLarge { .. });
        assert_eq!((jobs.stats().in_flight, mails.stats().sent), (1, 0));
    });
}

#[test]
fn a_full_queue_leaves_no_trace_and_the_commit_can_be_retried() {
    each_queue(|full| {
        let orders = FifoQueue::builder("a.fifo").capacity(1).build().unwrap();
        full.configure(|config| config.capacity = Some(2)).unwrap();
        let blocker = in_flight(&full, "blocker");
        let mut step = Transaction::new();
        step.send(&orders, message("paid").dedup_id("1"));
        step.send(&*full, message("b")).send(&*full, message("c"));
        let Err(Error::Full { queue, messages, .. }) = step.commit() else { panic!("not full") };
        assert_eq!((&*queue, messages.len()), (full.name(), 2));
        assert_eq!((held(&orders).len(), held(&full).len()), (0, 1));

        full.delete(&blocker).unwrap();
        assert!(step.commit().unwrap().iter().all(|sent| !sent.is_duplicate()));
        assert_eq!(held(&orders), ["paid"]);
        refused!(full.send_message(message("d")), Error::Full { .. });
    });
}

#[test]
fn its_deletes_make_room_for_its_sends() {
    each_queue(|jobs| {
        jobs.configure(|config| config.capacity = Some(1)).unwrap();
        let mut job = in_flight(&jobs, "0");
        for next in ["1", "2", "3", "4"] {
            Transaction::new().send(&*jobs, message(next)).delete(&*jobs, &job).commit().unwrap();
            refused!(jobs.send_message(message("x")), Error::Full { .. });
            job = jobs.receive().unwrap().unwrap();
            assert_eq!(job.text().unwrap(), next);
        }
        jobs.delete(&job).unwrap();
        jobs.send_message(message("x")).unwrap();
    });
}

#[test]
fn expired_messages_do_not_take_up_room() {
    each_queue(|jobs| {
        jobs.configure(|config| config.capacity = Some(2)).unwrap();
        jobs.send_message_batch([message("a"), message("b")]).unwrap();
        jobs.clock.advance(4 * DAY);
        Transaction::new().send(&*jobs, message("c")).send(&*jobs, message("d")).commit().unwrap();
        assert_eq!(held(&jobs), ["c", "d"]);
    });
}

#[test]
fn a_duplicate_commits_says_so_and_needs_no_room() {
    let jobs = Queue::new("jobs").unwrap();
    let orders = FifoQueue::builder("o.fifo").dedup(Dedup::ByContent).capacity(2).build().unwrap();
    let original = orders.send("a", "a").unwrap();
    let mut step = Transaction::new();
    step.delete(&jobs, in_flight(&jobs, "job"));
    for body in ["a", "b", "b"] {
        step.send(&orders, message(body));
    }
    let sent = step.commit().unwrap();
    assert_eq!(Vec::from_iter(sent.iter().map(Sent::is_duplicate)), [true, false, true]);
    assert_eq!((sent[0].id(), sent[2].id()), (original.id(), sent[1].id()));
    assert_eq!((held(&jobs).len(), held(&orders).len()), (0, 2));
}

#[test]
fn it_spans_many_queues_and_ignores_the_limits_of_a_batch() {
    let queues = Vec::from_iter((0..30).map(|n| Queue::new(format!("q{}", n % 7)).unwrap()));
    let mut step = Transaction::new();
    for (index, queue) in queues.iter().enumerate().cycle().take(30 * 11) {
        step.send(queue, index.to_string());
    }
    step.commit().unwrap();
    for (index, queue) in queues.iter().enumerate() {
        assert_eq!(held(queue), vec![index.to_string(); 11]);
    }
}

#[test]
fn opposite_transactions_wake_waiters_and_keep_every_message() {
    each_queue(|left| {
        let right = left.sibling("right");
        left.send_message_batch([message("a"), message("b")]).unwrap();
        thread::scope(|scope| {
            for (from, to) in [(&*left, &*right), (&*right, &*left)] {
                scope.spawn(move || {
                    for _ in 0..100 {
                        let job = from.receive_wait(LONG).unwrap().unwrap();
                        Transaction::new().delete(from, &job).send(to, &job).commit().unwrap();
                    }
                });
            }
        });
        assert_eq!((held(&left), held(&right).len()), (vec!["a".into(), "b".into()], 0));
    });
}

#[test]
fn it_writes_and_frees_payloads_only_if_it_commits() {
    let store = MemoryStore::new();
    let payloads = Payloads::new(store.clone()).threshold(10);
    let from = payloads.attach(Queue::new("from").unwrap());
    let to = payloads.attach(Queue::builder("to").capacity(1).build().unwrap());
    from.send(vec![1; 100]).unwrap();
    to.send("blocker").unwrap();
    let old_keys = store.keys();

    let mut step = Transaction::new();
    step.delete(&from, from.receive().unwrap().unwrap()).send(&to, vec![2; 100]);
    let Err(Error::Full { messages, .. }) = step.commit() else { panic!("not full") };
    assert_eq!((&messages[0].body()[..], store.keys()), (&[2; 100][..], old_keys.clone()));

    to.queue().purge().unwrap();
    step.commit().unwrap();
    assert!(store.keys().len() == 1 && store.keys() != old_keys);
    assert_eq!(to.receive().unwrap().unwrap().body()[..], [2; 100]);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_commit_can_run_in_a_task() {
    let jobs = Queue::new("jobs").unwrap();
    let large = Payloads::new(MemoryStore::new()).attach(Queue::new("large").unwrap());
    let mut step = Transaction::new();
    step.delete(&jobs, in_flight(&jobs, "a")).send(&large, vec![7; 300_000]);
    tokio::spawn(async move { step.commit_async().await }).await.unwrap().unwrap();
    assert_eq!((held(&jobs).len(), large.receive().unwrap().unwrap().body().len()), (0, 300_000));
}

#[test]
fn a_message_made_from_another_has_its_contents_but_not_its_identity() {
    let failed = FifoQueue::new("failed.fifo").unwrap();
    let jobs = FifoQueue::builder("jobs.fifo").dead_letter_queue(&failed, 1).build().unwrap();
    let original = Message::new("a").attribute("k", "v").trace_header(TRACE).dedup_id("1");
    let id = jobs.send("g", original).unwrap().id();
    jobs.dead_letter(jobs.receive().unwrap().unwrap(), "broken").unwrap();

    let archive = Queue::new("archive").unwrap();
    archive.send(&failed.peek(1)[0]).unwrap();
    archive.send(Message::from(&failed.receive().unwrap().unwrap())).unwrap();
    assert_eq!(held(&archive), ["a", "a"]);
    for copy in archive.peek(2) {
        assert_eq!((copy.group(), copy.trace_header()), (Some("g"), Some(TRACE)));
        assert_eq!(copy.attribute("k"), Some(&"v".into()));
        assert_eq!((copy.dedup_id(), copy.dead_letter_source()), (None, None));
        assert_ne!(copy.id(), id);
    }
}

#[test]
fn a_message_made_from_a_pointer_keeps_its_payload() {
    let store = MemoryStore::new();
    let payloads = Payloads::new(store.clone()).threshold(0);
    let [from, to] = ["from", "to"].map(|name| payloads.attach(Queue::new(name).unwrap()));
    from.send("large").unwrap();
    let (keys, pointer) = (store.keys(), from.queue().receive().unwrap().unwrap());
    Transaction::new().delete(&from, &pointer).send(to.queue(), &pointer).commit().unwrap();
    drop(pointer);
    assert_eq!(to.receive().unwrap().unwrap().text().unwrap(), "large");
    assert_eq!(store.keys(), keys);
}
