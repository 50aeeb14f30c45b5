//! Three workers share a FIFO queue. Each order's steps happen once and in sequence, although
//! every step is sent twice and one fails on its first try.
//!
//! ```text
//! cargo run --example fifo_ordering
//! ```

use inqueue::{FifoQueue, Message, Result};
use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

const ORDERS: [&str; 3] = ["order-1", "order-2", "order-3"];
const STEPS: [&str; 4] = ["placed", "paid", "packed", "shipped"];

type Histories = parking_lot::Mutex<BTreeMap<String, Vec<String>>>;

fn main() -> Result<()> {
    let orders = FifoQueue::new("orders.fifo")?;
    for step in STEPS {
        for order in ORDERS {
            let message = Message::new(step).dedup_id(format!("{order}-{step}"));
            orders.send(order, message.clone())?;
            // A producer that is unsure whether a send arrived can simply repeat it.
            assert!(orders.send(order, message)?.is_duplicate());
        }
    }
    orders.close();

    let histories = Histories::default();
    thread::scope(|scope| {
        let workers = [(); 3].map(|()| scope.spawn(|| work(&orders, &histories)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })?;

    for (order, steps) in histories.into_inner() {
        println!("{order}: {}", steps.join(", "));
        assert_eq!(steps, STEPS);
    }
    println!("{} repeated sends were dropped", orders.stats().deduplicated);
    Ok(())
}

fn work(orders: &FifoQueue, histories: &Histories) -> Result<()> {
    for job in orders.iter() {
        let job = job?;
        let (order, step) = (job.group().unwrap_or_default(), job.text()?);
        if (order, step, job.receive_count()) == ("order-2", "paid", 1) {
            println!("{order}: the payment failed; its later steps wait, and other orders go on");
            orders.change_visibility(&job, Duration::from_millis(50))?;
        } else {
            println!("{order} {step} (delivery {})", job.receive_count());
            histories.lock().entry(order.into()).or_default().push(step.into());
            orders.delete(&job)?;
        }
    }
    Ok(())
}
