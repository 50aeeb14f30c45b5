//! When changes reach the disk, and who waits for that.

use crate::support::*;
use inqueue::FifoQueue;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::thread;

fn after_power_cut(disk: &FakeDisk) -> Broker {
    open(&Broker::builder(), &disk.image().after_total_loss())
}

fn orders(broker: &Broker) -> FifoQueue {
    broker.fifo_queue("orders.fifo").dedup(Dedup::ByContent).build().unwrap()
}

fn count_stored(disk: &FakeDisk) -> usize {
    let broker = after_power_cut(disk);
    broker.list("").iter().map(|name| broker.get(name).unwrap().stats().visible).sum()
}

/// Counts syncs, and holds them up while the lock is taken for writing.
fn gate(disk: &FakeDisk) -> Arc<(AtomicUsize, RwLock<()>)> {
    let gate = Arc::<(AtomicUsize, RwLock<()>)>::default();
    let shared = gate.clone();
    disk.on_call(move |call, _| {
        if call == Io::Sync {
            shared.0.fetch_add(1, Relaxed);
            drop(shared.1.read());
        }
        Ok(())
    });
    gate
}

#[test]
fn every_kind_of_send_is_on_the_disk_when_it_returns() {
    let disk = FakeDisk::default();
    let broker = open(&Broker::builder(), &disk);
    let (queue, orders) = (jobs(&broker), orders(&broker));
    let sends: [&dyn Fn() -> inqueue::Result<()>; 7] = [
        &|| queue.send("a").map(drop),
        &|| queue.send_wait("b", PATIENCE).map(drop),
        &|| queue.send_batch(["c"]).map(drop),
        &|| queue.send_message("d".into()).map(drop),
        &|| orders.send("g", "e").map(drop),
        &|| orders.send_wait("g", "f", PATIENCE).map(drop),
        &|| orders.send_batch([("g", "g")]).map(drop),
    ];
    for (before, send) in sends.iter().enumerate() {
        send().unwrap();
        assert_eq!(count_stored(&disk), before + 1);
    }
}

#[test]
fn concurrent_senders_share_a_sync_and_a_duplicate_waits_for_its_original() {
    let disk = FakeDisk::default();
    let orders = orders(&open(&Broker::builder(), &disk));
    let gate = gate(&disk);
    thread::scope(|scope| {
        let shut = gate.1.write();
        let orders = &orders;
        let send = |number: usize| scope.spawn(move || orders.send("g", (number / 2).to_string()));
        let senders: Vec<_> = (0..16).map(send).collect();
        eventually("all have sent", || orders.stats().sent == 16);
        // Other calls go on meanwhile.
        orders.release(orders.receive().unwrap().unwrap()).unwrap();
        assert!(senders.iter().all(|sender| !sender.is_finished()));
        drop(shut);
    });
    assert!(gate.0.load(Relaxed) <= 3, "{} syncs", gate.0.load(Relaxed));
    assert_eq!(after_power_cut(&disk).get("orders.fifo").unwrap().peek(99).len(), 8);
}

#[test]
fn other_changes_and_relaxed_sends_reach_the_disk_with_no_further_call() {
    let disk = FakeDisk::default();
    let broker = simulation::open(Broker::builder().sync_sends(false), disk.handle()).unwrap();
    let queue = jobs(&broker);
    for _ in 0..3 {
        queue.send("a").unwrap();
        eventually("the send is synced", || stored(&after_power_cut(&disk)) == ["a"]);
        queue.delete(queue.receive().unwrap().unwrap()).unwrap();
        eventually("the delete is synced", || stored(&after_power_cut(&disk)).is_empty());
    }
}

#[test]
fn relaxed_sends_wait_only_once_a_whole_segment_is_unsynced() {
    let disk = FakeDisk::default();
    let queue = jobs(&open(&Broker::builder().sync_sends(false).segment_size(10_000), &disk));
    let gate = gate(&disk);
    for _ in 0..10 {
        queue.send(vec![7; 1000]).unwrap();
    }
    assert_eq!(gate.0.load(Relaxed), 0);
    queue.send("one more").unwrap();
    assert_eq!(count_stored(&disk), 11);
}

#[test]
fn an_idle_store_records_that_its_last_send_is_synced() {
    let disk = FakeDisk::default();
    let queue = jobs(&simulation::open(Broker::builder(), disk.handle()).unwrap());
    queue.send("precious").unwrap();
    eventually("damage to it is no torn tail", || {
        let files = disk.files();
        let damaged = edited(&files, &segments(&files)[0], |file| {
            let at = file.windows(8).position(|bytes| bytes == b"precious").unwrap();
            file[at] ^= 1;
        });
        try_open(&Broker::builder(), &damaged).is_err()
    });
}

#[test]
fn a_power_cut_among_busy_threads_loses_no_send_that_returned() {
    let (builder, disk) = (Broker::builder().segment_size(2048), FakeDisk::default());
    let broker = simulation::open(builder.clone(), disk.handle()).unwrap();
    let churn = broker.queue("churn").build().unwrap();
    let queues =
        ["a", "b", "c"].map(|name| (broker.queue(name).build().unwrap(), AtomicUsize::new(0)));
    // Lets other threads in at the worst moments.
    disk.on_call(|_, _| {
        thread::yield_now();
        Ok(())
    });
    let mut rng = fastrand::Rng::with_seed(1);
    thread::scope(|scope| {
        let senders = queues.each_ref().map(|(queue, returned)| {
            scope.spawn(|| {
                for body in numbered(0..300) {
                    queue.send(body).unwrap();
                    returned.fetch_add(1, Relaxed);
                    churn.send(vec![0; 500]).unwrap();
                    churn.delete(churn.receive().unwrap().unwrap()).unwrap();
                }
            })
        });
        let mut is_over = false;
        while !is_over {
            is_over = senders.iter().all(|sender| sender.is_finished());
            let due =
                queues.each_ref().map(|(queue, returned)| (queue.name(), returned.load(Relaxed)));
            let reopened = open(&builder, &disk.image().after_power_cut(&mut rng));
            for (name, returned) in due {
                let kept = reopened.get(name).map(|queue| bodies(&queue)).unwrap_or_default();
                assert!(kept.len() >= returned && kept == numbered(0..kept.len()));
            }
        }
    });
}

#[test]
fn a_send_that_races_with_closing_is_stored_exactly_if_it_succeeds() {
    for _ in 0..20 {
        let disk = FakeDisk::default();
        let broker = simulation::open(Broker::builder(), disk.handle()).unwrap();
        let queue = jobs(&broker);
        let sent: usize = thread::scope(|scope| {
            let send = || (0..).take_while(|_| queue.send("a").is_ok()).count();
            let senders = [(); 3].map(|()| scope.spawn(send));
            eventually("sends are under way", || queue.stats().sent > 5);
            broker.close().unwrap();
            senders.into_iter().map(|sender| sender.join().unwrap()).sum()
        });
        assert_eq!(count_stored(&disk), sent);
    }
}

#[cfg(feature = "tokio")]
#[test]
fn async_sends_wait_for_the_disk_without_blocking() {
    use std::pin::Pin;
    use std::task::{Context, Waker};

    let disk = FakeDisk::default();
    let broker = simulation::open(Broker::builder(), disk.handle()).unwrap();
    let (queue, orders) = (jobs(&broker), orders(&broker));
    let mut sends: [Pin<Box<dyn Future<Output = inqueue::Result<()>>>>; 7] = [
        Box::pin(async { queue.send_async("a").await.map(drop) }),
        Box::pin(async { queue.send_wait_async("b", PATIENCE).await.map(drop) }),
        Box::pin(async { queue.send_batch_async(["c"]).await.map(drop) }),
        Box::pin(async { queue.send_message_async("d".into()).await.map(drop) }),
        Box::pin(async { orders.send_async("g", "e").await.map(drop) }),
        Box::pin(async { orders.send_wait_async("g", "f", PATIENCE).await.map(drop) }),
        Box::pin(async { orders.send_batch_async([("g", "g")]).await.map(drop) }),
    ];
    let (gate, context) = (gate(&disk), &mut Context::from_waker(Waker::noop()));
    let shut = gate.1.write();
    assert!(sends.iter_mut().all(|send| send.as_mut().poll(context).is_pending()));
    eventually("a sync has begun", || gate.0.load(Relaxed) > 0);
    assert!(sends.iter_mut().all(|send| send.as_mut().poll(context).is_pending()));
    // A receive returns in the poll that takes its message, so it stays cancel-safe.
    assert!(Box::pin(queue.receive_wait_async(PATIENCE)).as_mut().poll(context).is_ready());
    drop(shut);

    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    sends.into_iter().for_each(|send| runtime.block_on(send).unwrap());
    let reopened = after_power_cut(&disk);
    assert_eq!(stored(&reopened), ["a", "b", "c", "d"]);
    assert_eq!(bodies(&reopened.get("orders.fifo").unwrap()), ["e", "f", "g"]);
}

#[cfg(feature = "tokio")]
#[tokio::test(flavor = "multi_thread")]
async fn a_store_is_opened_filled_by_many_tasks_and_closed_in_async_code() {
    let dir = tempdir().unwrap();
    let broker = Broker::open_async(&dir).await.unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..50 {
        let queue = jobs(&broker);
        tasks.spawn(async move {
            for body in numbered(0..20) {
                queue.send_async(body).await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    broker.close_async().await.unwrap();
    assert_eq!(stored(&Broker::open_async(&dir).await.unwrap()).len(), 1000);
}

#[test]
fn a_publish_to_ten_queues_costs_one_sync() {
    for (name, dedup_id) in [("t", None), ("t.fifo", Some("1"))] {
        let disk = FakeDisk::default();
        let broker = open(&Broker::builder(), &disk);
        let topic = broker.topic(name).build().unwrap();
        for number in 0..10 {
            topic.subscribe(broker.queue(format!("q{number}")).build().unwrap()).unwrap();
        }
        let message = dedup_id.into_iter().fold(Message::new("a").group("g"), Message::dedup_id);
        let gate = gate(&disk);
        topic.publish(message).unwrap();
        assert_eq!((gate.0.load(Relaxed), count_stored(&disk)), (1, 10), "{name}");
    }
}

#[cfg(feature = "sqs")]
#[tokio::test]
async fn a_publish_through_the_protocol_syncs_the_queues_of_another_broker_once() {
    let disk = FakeDisk::default();
    let broker = open(&Broker::builder(), &disk);
    let sqs = inqueue::sqs::Sqs::builder().check_topic_policies(false).build().unwrap();
    let topic = sqs.topic("t").build().unwrap();
    for name in ["a", "b", "c"] {
        topic.subscribe(broker.queue(name).build().unwrap()).unwrap();
    }
    let url = format!("/?Action=Publish&Version=2010-03-31&Message=m&TopicArn={}", topic.arn());
    let gate = gate(&disk);
    assert_eq!(sqs.handle(http::Request::get(url).body("").unwrap()).await.status(), 200);
    assert_eq!((gate.0.load(Relaxed), count_stored(&disk)), (1, 3));
}

#[cfg(feature = "sqs")]
#[tokio::test]
async fn a_publish_through_the_protocol_is_on_the_disk_when_it_is_answered() {
    let disk = FakeDisk::default();
    let broker = simulation::open(Broker::builder(), disk.handle()).unwrap();
    let builder = inqueue::sqs::Sqs::builder().broker(broker).check_topic_policies(false);
    let sqs = builder.build().unwrap();
    let topic = sqs.topic("t").build().unwrap();
    topic.subscribe(jobs(sqs.broker())).unwrap();
    let url = format!("/?Action=Publish&Version=2010-03-31&Message=m&TopicArn={}", topic.arn());
    sqs.handle(http::Request::get(url).body("").unwrap()).await;
    assert_eq!(count_stored(&disk), 1);
}
