//! One round of traffic on a queue and its dead-letter queue.

use crate::tracker::Tracker;
use fastrand::Rng;
use inqueue::{
    AnyQueue, Broker, DedupScope, Error, Failure, Faults, Job, Message, QueueCall, ReceiveOptions,
    Result, Worker,
};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const MOMENT: Duration = Duration::from_millis(5);
pub const BACKLOG: usize = 2_500;

#[derive(Clone, Copy)]
pub struct Round {
    pub length: Duration,
    /// A purge would hide an earlier loss, so it comes only in the round after a drain.
    pub purges: bool,
    /// Otherwise the round leaves its backlog for the next.
    pub drains: bool,
    /// Whether it ends by sending a long backlog, which the next round finds on disk.
    pub adds_backlog: bool,
}

pub struct Lane {
    queue: AnyQueue,
    failed: AnyQueue,
    tracker: Arc<Mutex<Tracker>>,
    /// Held through a send, so that a purge falls between two.
    sending: Mutex<()>,
}

impl Lane {
    pub fn declare(
        broker: &Broker,
        fifo: bool,
        shards: usize,
        tracker: Arc<Mutex<Tracker>>,
    ) -> Result<Self> {
        let name = format!("soak-{shards}");
        let (queue, failed) = if fifo {
            let builder = |name| {
                let builder = broker.fifo_queue(name).shards(shards).dedup_scope(DedupScope::Group);
                builder.dedup_window(Duration::from_secs(2))
            };
            let failed = builder(format!("{name}-failed.fifo")).build()?;
            let queue = builder(format!("{name}.fifo")).dead_letter_queue(&failed, 3).build()?;
            (queue.into(), failed.into())
        } else {
            let failed = broker.queue(format!("{name}-failed")).build()?;
            let queue = broker.queue(name).shards(shards).dead_letter_queue(&failed, 3).build()?;
            (queue.into(), failed.into())
        };
        Ok(Self { queue, failed, tracker, sending: Mutex::new(()) })
    }

    pub fn run(&self, round: Round, mut rng: Rng) -> Result<()> {
        self.queue.configure(|config| config.capacity = Some(1_000))?;
        let (tracker, fifo, job_rng) =
            (self.tracker.clone(), self.queue.is_fifo(), Mutex::new(rng.fork()));
        let worker = Worker::builder(&self.queue).autoscale(1..=4, 50).backoff(MOMENT);
        let worker = worker.spawn(move |job: &Job| {
            let number = record_delivery(&tracker, fifo, job.body(), job.group(), job.dedup_id());
            let roll = job_rng.lock().u8(..100);
            match roll {
                0..4 => return Err("a passing failure".into()),
                4 => return Err(Failure::permanent("a lasting failure")),
                5 => std::panic::resume_unwind(Box::new("a panic")),
                _ => tracker.lock().done(number),
            }
            Ok(())
        })?;

        let (end, sent_all) = (Instant::now() + round.length, &AtomicBool::new(false));
        let [for_sends, for_receives] = [rng.fork(), rng.fork()];
        thread::scope(|scope| {
            let producer = scope.spawn(move || {
                let outcome = self.produce(for_sends, end);
                sent_all.store(true, Relaxed);
                outcome
            });
            let consumer = scope.spawn(move || self.consume(for_receives, sent_all));
            while Instant::now() < end {
                self.meddle(&mut rng, round.purges)?;
                thread::sleep(MOMENT);
            }
            [producer, consumer].into_iter().try_for_each(|thread| thread.join().expect("no panic"))
        })?;

        if round.drains {
            self.drain()?;
        }
        worker.shutdown(Duration::from_secs(30));
        self.tracker.lock().consumers_stopped();
        if round.adds_backlog { self.add_backlog() } else { Ok(()) }
    }

    /// Sends more than a durable broker's cache holds, and enough for runs to be stored.
    fn add_backlog(&self) -> Result<()> {
        self.queue.set_faults(Faults::none())?;
        self.queue.configure(|config| (config.capacity, config.delay) = (None, Duration::ZERO))?;
        let message = |group: usize| {
            let number = self.tracker.lock().issue();
            let message = Message::new(body(number, 64));
            match self.queue.is_fifo() {
                true => message.group(group.to_string()).dedup_id(number.to_string()),
                false => message,
            }
        };
        (0..BACKLOG / 10)
            .try_for_each(|_| self.queue.send_message_batch((0..10).map(message)).map(drop))
    }

    fn produce(&self, mut rng: Rng, end: Instant) -> Result<()> {
        while Instant::now() < end {
            let _sending = self.sending.lock();
            let number = self.tracker.lock().issue();
            let body = body(number, if rng.u8(..10) == 0 { 2_000 } else { 64 });
            let (message, group) = (Message::new(body), rng.u8(..50).to_string());
            let message = match rng.u8(..4) {
                _ if self.queue.is_fifo() => message.group(group).dedup_id(number.to_string()),
                0 => message.group(group),
                1 => message.delay(MOMENT).attribute("number", number),
                _ => message,
            };
            while passing(self.queue.send_message(message.clone()))?.is_none() {
                thread::sleep(MOMENT);
            }
        }
        Ok(())
    }

    /// A loop written by hand, beside the worker.
    fn consume(&self, mut rng: Rng, stop: &AtomicBool) -> Result<()> {
        let Self { queue, tracker, .. } = self;
        while !stop.load(Relaxed) {
            let options = ReceiveOptions::max(rng.usize(1..=10)).wait(MOMENT);
            let mut batch = passing(queue.receive_batch(options))?.unwrap_or_default();
            let untried = batch.split_off(rng.usize(..=batch.len()));
            for delivery in &batch {
                let (group, dedup_id) = (delivery.group(), delivery.dedup_id());
                let number =
                    record_delivery(tracker, queue.is_fifo(), delivery.body(), group, dedup_id);
                tracker.lock().done(number);
            }
            while passing(queue.delete_batch(&batch))?.is_none() {}
            // From the back, so that a FIFO group is not unlocked with a part of it still held.
            for delivery in untried.iter().rev() {
                let hand_back = |times_out| match times_out {
                    true => queue.change_visibility(delivery, MOMENT),
                    false => queue.release(delivery),
                };
                passing(hand_back(rng.bool()))?;
            }
        }
        Ok(())
    }

    fn meddle(&self, rng: &mut Rng, purges: bool) -> Result<()> {
        let Self { queue, failed, .. } = self;
        match rng.u8(..40) {
            0 if purges => {
                if let Some(_between_sends) = self.sending.try_lock_for(MOMENT) {
                    queue.purge()?;
                    failed.purge()?;
                    self.tracker.lock().purge();
                }
            }
            1 => queue.set_faults(Faults::usual(rng.u64(..)))?,
            2 => queue.set_faults(Faults::none())?,
            3 => queue.fail_next([QueueCall::Send, QueueCall::Receive][rng.usize(..2)]),
            4 => queue.lose_next_reply([QueueCall::Send, QueueCall::Delete][rng.usize(..2)]),
            5..10 => queue.configure(|config| {
                config.capacity = Some(rng.usize(100..2_000));
                config.delay = MOMENT * rng.u32(..2);
                config.retention = Duration::from_secs(rng.u64(3_600..7_200));
            })?,
            10..20 => _ = passing(failed.redrive())?,
            _ => assert!(queue.peek(10).len() <= 10 && queue.stats().expired == 0),
        }
        Ok(())
    }

    fn drain(&self) -> Result<()> {
        self.queue.set_faults(Faults::none())?;
        while !(self.queue.wait_drained(MOMENT) && self.failed.wait_drained(Duration::ZERO)) {
            passing(self.failed.redrive())?;
        }
        self.tracker.lock().drained();
        Ok(())
    }
}

fn body(number: u64, size: usize) -> Vec<u8> {
    let mut body = vec![0; size];
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}

/// Records a delivery, and returns its message's number.
fn record_delivery(
    tracker: &Mutex<Tracker>,
    fifo: bool,
    body: &[u8],
    group: Option<&str>,
    dedup_id: Option<&str>,
) -> u64 {
    let number = u64::from_le_bytes(*body.first_chunk().expect("a body starts with its number"));
    // A redriven message has another deduplication id, and has left its place in the order.
    let in_order = fifo && dedup_id == Some(&number.to_string());
    tracker.lock().delivered(number, group.filter(|_| in_order));
    number
}

/// `None` for the errors that this mix is meant to provoke.
fn passing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Error::Full { .. } | Error::Injected { .. } | Error::MessageGone { .. }) => Ok(None),
        Err(Error::RedriveIncomplete { cause, .. }) => passing(Err(*cause)),
        Err(error) => Err(error),
    }
}
