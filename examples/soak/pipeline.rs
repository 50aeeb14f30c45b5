//! A topic and transactions, which together must pass every message on exactly once.
//!
//! Each number is published to the queues `orders` and `audit`. A transaction then moves it from
//! `orders` to `receipts`. So at any moment it is in `audit`, and in one of the other two.

use crate::ledger::{Contents, Event};
use inqueue::{
    Broker, Delivery, Error, Message, Queue, ReceiveOptions, Result, StoreError, Topic, Transaction,
};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// So short that two consumers sometimes compete to commit the same message.
const VISIBILITY_TIMEOUT: Duration = Duration::from_millis(20);

pub struct Pipeline {
    topic: Topic,
    orders: Queue,
    receipts: Queue,
    audit: Queue,
}

impl Pipeline {
    pub fn declare(broker: &Broker) -> Result<Self> {
        let orders = broker.queue("orders").shards(2).visibility_timeout(VISIBILITY_TIMEOUT);
        let (orders, audit) = (orders.build()?, broker.queue("audit").build()?);
        let topic = broker.topic("sales").build()?;
        topic.subscribe(&orders)?;
        topic.subscribe(&audit)?;
        Ok(Self { topic, orders, receipts: broker.queue("receipts").build()?, audit })
    }

    /// Publishes `numbers`, or as many as the disk has room for, while two threads forward them.
    pub fn run(&self, numbers: Range<u64>, report: impl Fn(Event) + Sync) -> Result<()> {
        let published_all = AtomicBool::new(false);
        let forward = || {
            while !published_all.load(Relaxed) {
                self.forward(&report)?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let forwarders = [scope.spawn(forward), scope.spawn(forward)];
            let outcome = self.publish(numbers, &report);
            published_all.store(true, Relaxed);
            forwarders.into_iter().map(|it| it.join().expect("no panic")).fold(outcome, Result::and)
        })
    }

    fn publish(&self, numbers: Range<u64>, report: impl Fn(Event)) -> Result<()> {
        for number in numbers {
            match self.topic.publish(body(number)) {
                Ok(_) => report(Event::Published(number)),
                Err(Error::Undelivered(undelivered))
                    if undelivered.misses().iter().all(|miss| is_disk_full(&miss.error)) =>
                {
                    let has = |name| undelivered.misses().iter().all(|miss| miss.queue != name);
                    report(Event::DiskFull {
                        number,
                        in_orders: has("orders"),
                        in_audit: has("audit"),
                    });
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Moves one batch from `orders` to `receipts`.
    fn forward(&self, report: impl Fn(Event)) -> Result<()> {
        let mut transaction = Transaction::new();
        let batch = self.orders.receive_batch(poll())?;
        for order in &batch {
            transaction.delete(&self.orders, order).send(&self.receipts, Message::from(order));
        }
        match transaction.commit() {
            Ok(_) => batch.iter().for_each(|order| report(Event::Forwarded(number(order)))),
            Err(Error::ReceiptExpired { .. } | Error::MessageGone { .. }) => {}
            Err(error) if is_disk_full(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Empties the queues, and returns what they held.
    pub fn drain(&self) -> Result<Contents> {
        let drain = |queue: &Queue| {
            let mut numbers = Vec::new();
            while !queue.wait_drained(Duration::ZERO) {
                let batch = queue.receive_batch(poll())?;
                numbers.extend(batch.iter().map(number));
                queue.delete_batch(&batch)?;
            }
            Result::<_>::Ok(numbers)
        };
        let Self { orders, receipts, audit, .. } = self;
        Ok(Contents { orders: drain(orders)?, receipts: drain(receipts)?, audit: drain(audit)? })
    }
}

fn poll() -> ReceiveOptions {
    ReceiveOptions::max(10).wait(Duration::from_millis(5))
}

fn body(number: u64) -> String {
    format!("{number} ").repeat(1 + number as usize % 97)
}

/// Checks that a body is intact, and returns its number.
fn number(delivery: &Delivery) -> u64 {
    let text = delivery.text().expect("a body is text");
    let number = text.split(' ').next().and_then(|it| it.parse().ok());
    number.filter(|&number| text == body(number)).expect("a body is what was published")
}

fn is_disk_full(error: &Error) -> bool {
    matches!(error, Error::Store(StoreError::DiskFull { .. }))
}
