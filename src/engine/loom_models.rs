//! Loom models of waiting, of moves between queues and of transactions.
//!
//! Loom runs each model under every interleaving, up to a bound on preemptions that
//! `LOOM_MAX_PREEMPTIONS` can raise. Its condvar never times out, so a lost wake-up shows as a
//! deadlock.

use crate::{AnyQueue, Dedup, Delivery, Error, FifoQueue, ManualClock, Queue, QueueBuilder};
use loom::thread::{self, JoinHandle};
use std::time::Duration;

/// Longer than any model advances its clock, so that no wait times out.
const WAIT: Duration = Duration::from_secs(20);
const SECOND: Duration = Duration::from_secs(1);

fn explore(preemptions: usize, model: fn(&ManualClock)) {
    let mut explorer = loom::model::Builder::new();
    explorer.preemption_bound.get_or_insert(preemptions);
    explorer.max_branches = 10_000;
    explorer.check(move || start(move || model(&ManualClock::new())).join().unwrap());
}

/// Spawns a thread with a larger stack, because loom's default is too small for a debug build.
fn start<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(0x4000).spawn(work).unwrap()
}

fn standard(name: &str, clock: &ManualClock) -> QueueBuilder {
    Queue::builder(name).clock(clock)
}

fn fifo(clock: &ManualClock) -> FifoQueue {
    FifoQueue::builder("jobs.fifo").clock(clock).dedup(Dedup::Off).build().unwrap()
}

fn spawn<Q: Clone + Send + 'static, T: Send + 'static>(
    queue: &Q,
    call: fn(&Q) -> T,
) -> JoinHandle<T> {
    let queue = queue.clone();
    start(move || call(&queue))
}

/// Starts a long poll that must end with a message.
fn poll(queue: &AnyQueue) -> JoinHandle<Delivery> {
    spawn(queue, |queue| queue.receive_wait(WAIT).unwrap().unwrap())
}

/// Starts a long poll that must end with the queue closed.
fn poll_until_closed(queue: &AnyQueue) -> JoinHandle<()> {
    spawn(queue, |queue| assert!(matches!(queue.receive_wait(WAIT), Err(Error::Closed { .. }))))
}

fn receive(queue: &AnyQueue) -> Delivery {
    queue.receive().unwrap().unwrap()
}

/// Joins the polls and returns the bodies that they received, sorted.
fn bodies<const N: usize>(polls: [JoinHandle<Delivery>; N]) -> [String; N] {
    let mut bodies = polls.map(|poll| poll.join().unwrap().text().unwrap().to_owned());
    bodies.sort();
    bodies
}

fn held(queue: &AnyQueue) -> usize {
    queue.stats().total()
}

mod waiting {
    use super::*;
    use crate::{Message, ReceiveOptions};

    #[test]
    fn a_send_wakes_a_sleeper() {
        for_shards::<1>();
        for_shards::<2>();

        fn for_shards<const SHARDS: usize>() {
            explore(3, |clock| {
                let jobs = standard("jobs", clock).shards(SHARDS).build().unwrap();
                let sleeper = poll(&jobs);
                jobs.send("a").unwrap();
                assert_eq!(bodies([sleeper]), ["a"]);
            });
        }
    }

    #[test]
    fn two_sends_wake_two_sleepers() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).build().unwrap();
            let sleepers = [poll(&jobs), poll(&jobs)];
            jobs.send("a").unwrap();
            jobs.send("b").unwrap();
            assert_eq!(bodies(sleepers), ["a", "b"]);
        });
    }

    #[test]
    fn a_batch_for_two_groups_wakes_two_sleepers() {
        explore(2, |clock| {
            let jobs = fifo(clock);
            let sleepers = [poll(&jobs), poll(&jobs)];
            jobs.send_batch([("one", "a"), ("two", "b")]).unwrap();
            assert_eq!(bodies(sleepers), ["a", "b"]);
        });
    }

    #[test]
    fn a_delay_ending_wakes_the_sleeper_that_stayed() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).build().unwrap();
            jobs.send(Message::new("later").delay(SECOND)).unwrap();
            let sleepers = [poll(&jobs), poll(&jobs)];
            jobs.send("now").unwrap();
            clock.advance(SECOND);
            assert_eq!(bodies(sleepers), ["later", "now"]);
        });
    }

    #[test]
    fn a_timeout_ending_wakes_the_sleeper_that_stayed() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).visibility_timeout(2 * SECOND).build().unwrap();
            jobs.send("a").unwrap();
            receive(&jobs);
            let leaver = spawn(&jobs, |jobs| jobs.receive_wait(SECOND).unwrap());
            let stayer = poll(&jobs);
            assert!(clock.wait_for_waiters(2, WAIT));
            clock.advance(SECOND);
            assert!(leaver.join().unwrap().is_none());
            clock.advance(SECOND);
            assert_eq!(stayer.join().unwrap().receive_count(), 2);
        });
    }

    #[test]
    fn a_sleeper_that_leaves_a_message_visible_wakes_the_next() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).build().unwrap();
            let glance = |jobs: &Queue| {
                let options = ReceiveOptions::max(1).wait(WAIT).visibility_timeout(Duration::ZERO);
                jobs.receive_batch(options).unwrap()[0].receive_count()
            };
            let sleepers = [spawn(&jobs, glance), spawn(&jobs, glance)];
            jobs.send("a").unwrap();
            let mut counts = sleepers.map(|sleeper| sleeper.join().unwrap());
            counts.sort();
            assert_eq!(counts, [1, 2]);
        });
    }

    #[test]
    fn a_release_wakes_a_sleeper() {
        explore(3, |clock| {
            let jobs = standard("jobs", clock).build().unwrap();
            jobs.send("a").unwrap();
            let job = receive(&jobs);
            let sleeper = poll(&jobs);
            jobs.release(&job).unwrap();
            assert_eq!(sleeper.join().unwrap().receive_count(), 1);
        });
    }

    #[test]
    fn a_group_unlocking_wakes_a_sleeper() {
        explore(3, |clock| {
            let jobs = fifo(clock);
            jobs.send_batch([("group", "a"), ("group", "b")]).unwrap();
            let head = receive(&jobs);
            let sleeper = poll(&jobs);
            jobs.delete(&head).unwrap();
            assert_eq!(bodies([sleeper]), ["b"]);
        });
    }

    #[test]
    fn draining_a_closed_queue_ends_every_wait() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).build().unwrap();
            jobs.send("a").unwrap();
            let last = receive(&jobs);
            let receiver = poll_until_closed(&jobs);
            let drainer = spawn(&jobs, |jobs| jobs.wait_drained(WAIT));
            jobs.close();
            jobs.delete(&last).unwrap();
            receiver.join().unwrap();
            assert!(drainer.join().unwrap());
        });
    }

    #[test]
    fn a_send_that_races_a_close_is_delivered_or_refused() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).build().unwrap();
            let sender = spawn(&jobs, |jobs| jobs.send("a").is_ok());
            let consumer = spawn(&jobs, |jobs| {
                jobs.iter().map(|job| jobs.delete(job.unwrap()).unwrap()).count()
            });
            jobs.close();
            assert_eq!(consumer.join().unwrap(), usize::from(sender.join().unwrap()));
        });
    }

    #[test]
    fn a_shutdown_wakes_receivers_and_senders() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).capacity(1).build().unwrap();
            jobs.send("a").unwrap();
            receive(&jobs);
            let receiver = poll_until_closed(&jobs);
            let sender = spawn(&jobs, |jobs| jobs.send_wait("b", WAIT));
            jobs.shutdown();
            receiver.join().unwrap();
            assert!(matches!(sender.join().unwrap(), Err(Error::Closed { .. })));
        });
    }

    #[test]
    fn each_delete_makes_room_for_a_waiting_sender() {
        explore(2, |clock| {
            let jobs = standard("jobs", clock).capacity(2).build().unwrap();
            jobs.send_batch(["a", "b"]).unwrap();
            let batch = jobs.receive_batch(2).unwrap();
            let senders = [(); 2].map(|()| spawn(&jobs, |jobs| jobs.send_wait("c", WAIT)));
            batch.iter().for_each(|job| jobs.delete(job).unwrap());
            for sender in senders {
                sender.join().unwrap().unwrap();
            }
            assert_eq!(held(&jobs), 2);
        });
    }

    #[test]
    fn raising_the_capacity_wakes_a_waiting_sender() {
        explore(3, |clock| {
            let jobs = standard("jobs", clock).capacity(1).build().unwrap();
            jobs.send("a").unwrap();
            let sender = spawn(&jobs, |jobs| jobs.send_wait("b", WAIT));
            jobs.configure(|config| config.capacity = Some(2)).unwrap();
            sender.join().unwrap().unwrap();
            assert_eq!(held(&jobs), 2);
        });
    }
}

mod dead_letters {
    use super::*;

    /// A queue that allows one receive, and its dead-letter queue.
    fn pair(clock: &ManualClock) -> (Queue, Queue) {
        let failed = standard("failed", clock).build().unwrap();
        (standard("jobs", clock).dead_letter_queue(&failed, 1).build().unwrap(), failed)
    }

    /// Sends a message and uses up its receives, so that the next receive dead-letters it.
    fn exhaust(jobs: &Queue, body: &str) {
        jobs.send(body).unwrap();
        jobs.change_visibility(receive(jobs), Duration::ZERO).unwrap();
    }

    #[test]
    fn a_move_wakes_a_sleeper_on_the_target() {
        explore(3, |clock| {
            let (jobs, failed) = pair(clock);
            exhaust(&jobs, "a");
            let sleeper = poll(&failed);
            assert!(jobs.receive().unwrap().is_none());
            assert_eq!(sleeper.join().unwrap().dead_letter_source(), Some("jobs"));
            assert_eq!((held(&jobs), held(&failed)), (0, 1));
        });
    }

    #[test]
    fn a_moving_message_is_never_in_both_queues_or_in_neither() {
        explore(3, |clock| {
            let (jobs, failed) = pair(clock);
            exhaust(&jobs, "a");
            let mover = spawn(&jobs, |jobs| jobs.receive().unwrap());
            let (early, source, late) = (held(&failed), held(&jobs), held(&failed));
            assert!(early + source <= 1 && source + late >= 1, "{early}, {source}, {late}");
            assert!(mover.join().unwrap().is_none());
        });
    }

    #[test]
    fn two_receives_move_a_message_once() {
        explore(3, |clock| {
            let (jobs, failed) = pair(clock);
            exhaust(&jobs, "a");
            let rival = spawn(&jobs, |jobs| jobs.receive().unwrap());
            assert!(jobs.receive().unwrap().is_none());
            assert!(rival.join().unwrap().is_none());
            assert_eq!((held(&jobs), held(&failed)), (0, 1));
        });
    }

    #[test]
    fn nothing_moves_into_a_target_that_has_closed() {
        explore(3, |clock| {
            let (jobs, failed) = pair(clock);
            exhaust(&jobs, "a");
            let mover = spawn(&jobs, |jobs| jobs.receive().unwrap());
            failed.close();
            let moved = held(&failed);
            let delivered = usize::from(mover.join().unwrap().is_some());
            assert_eq!(moved + delivered, 1);
            assert_eq!((held(&jobs), held(&failed)), (delivered, moved));
        });
    }

    #[test]
    fn a_move_and_a_redrive_pass_each_other() {
        explore(3, |clock| {
            let (jobs, failed) = pair(clock);
            jobs.send("a").unwrap();
            jobs.dead_letter(receive(&jobs), "failed").unwrap();
            exhaust(&jobs, "b");
            let redriver = spawn(&failed, |failed| failed.redrive().unwrap());
            assert_eq!(bodies([poll(&jobs)]), ["a"]);
            let moved = redriver.join().unwrap();
            assert_eq!((held(&jobs), held(&failed)), (moved, 2 - moved));
        });
    }

    #[test]
    fn a_redrive_and_a_receive_never_both_get_a_message() {
        explore(3, |clock| {
            let (jobs, failed) = pair(clock);
            jobs.send("a").unwrap();
            jobs.dead_letter(receive(&jobs), "failed").unwrap();
            let redriver = spawn(&failed, |failed| failed.redrive().unwrap());
            let received = usize::from(failed.receive().unwrap().is_some());
            let moved = redriver.join().unwrap();
            assert_eq!(moved + received, 1);
            assert_eq!((held(&jobs), held(&failed)), (moved, received));
        });
    }
}

mod transactions {
    use super::*;
    use crate::Transaction;

    /// Queues that each hold one message in flight.
    fn in_flight<const N: usize>(clock: &ManualClock, names: [&str; N]) -> [(Queue, Delivery); N] {
        names.map(|name| {
            let queue = standard(name, clock).capacity(2).build().unwrap();
            queue.send(name).unwrap();
            let delivery = receive(&queue);
            (queue, delivery)
        })
    }

    /// Starts a transaction that deletes a message and sends it to each of the `targets`.
    fn forward((source, job): &(Queue, Delivery), targets: &[&Queue]) -> JoinHandle<bool> {
        let mut step = Transaction::new();
        step.delete(source, job);
        targets.iter().for_each(|target| _ = step.send(target, job));
        start(move || step.commit().is_ok())
    }

    #[test]
    fn transactions_that_name_queues_in_any_order_do_not_deadlock() {
        explore(2, |clock| {
            let [a, b, c] = in_flight(clock, ["a", "b", "c"]);
            let steps = [forward(&a, &[&b.0, &a.0]), forward(&c, &[&c.0, &a.0])];
            let last = forward(&b, &[&c.0, &b.0]);
            assert!(last.join().unwrap() && steps.into_iter().all(|step| step.join().unwrap()));
            assert_eq!([held(&a.0), held(&b.0), held(&c.0)], [2; 3]);
        });
    }

    #[test]
    fn the_fast_path_passes_itself_and_the_general_one() {
        explore(3, |clock| {
            let [a, b] = in_flight(clock, ["a", "b"]);
            let steps = [forward(&a, &[&b.0]), forward(&b, &[&a.0])];
            assert!(steps.into_iter().all(|step| step.join().unwrap()));
            assert_eq!([held(&a.0), held(&b.0)], [1, 1]);
        });
        explore(3, |clock| {
            let [a, b] = in_flight(clock, ["a", "b"]);
            let steps = [forward(&b, &[&a.0]), forward(&a, &[&b.0, &a.0])];
            assert!(steps.into_iter().all(|step| step.join().unwrap()));
            assert_eq!([held(&a.0), held(&b.0)], [2, 1]);
        });
    }

    #[test]
    fn a_transaction_and_a_dead_letter_never_both_take_a_message() {
        explore(3, |clock| {
            let [jobs, failed] = in_flight(clock, ["jobs", "failed"]);
            jobs.0.set_dead_letter_queue(&failed.0, 1).unwrap();
            let step = forward(&jobs, &[&failed.0, &jobs.0]);
            let moved = jobs.0.dead_letter(&jobs.1, "broken").is_ok();
            assert_ne!(step.join().unwrap(), moved);
            assert_eq!((held(&jobs.0), held(&failed.0)), (usize::from(!moved), 2));
        });
    }

    #[test]
    fn whoever_is_woken_by_the_send_sees_the_delete() {
        explore(3, |clock| {
            let [source, target] = in_flight(clock, ["source", "target"]);
            let step = forward(&source, &[&target.0]);
            assert_eq!(bodies([poll(&target.0)]), ["source"]);
            assert_eq!(held(&source.0), 0);
            assert!(step.join().unwrap());
        });
    }
}
