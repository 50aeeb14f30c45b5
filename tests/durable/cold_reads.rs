//! Async calls whose messages are not in the cache.

use crate::support::*;
use inqueue::{Job, Worker};
use std::sync::{Arc, Mutex, RwLock};
use std::task::{Context, Waker};
use std::thread;
use tokio_stream::StreamExt;

const COUNT: usize = 1200;

/// A queue that was filled before its store was opened. Reading on this thread fails.
fn cold(builder: BrokerBuilder, is_fifo: bool) -> (AnyQueue, FakeDisk) {
    let (builder, disk) = (builder.sync_sends(false), FakeDisk::default());
    let declare = |broker: Broker| -> AnyQueue {
        let fifo = || broker.fifo_queue("jobs.fifo").dedup(Dedup::Off).limits(Limits::Relaxed);
        if is_fifo { fifo().build().unwrap().into() } else { jobs(&broker).into() }
    };
    let messages = numbered(0..COUNT).into_iter().map(Message::new);
    let messages = messages.map(|it| if is_fifo { it.group("g") } else { it });
    declare(open(&builder, &disk)).send_message_batch(messages).unwrap();
    let queue = declare(simulation::open(builder, disk.handle()).unwrap());
    forbid_reads_on_this_thread(&disk);
    (queue, disk)
}

fn forbid_reads_on_this_thread(disk: &FakeDisk) {
    let runtime = thread::current().id();
    disk.on_read(move |call, _| match call == Io::Read && thread::current().id() == runtime {
        true => Err(std::io::Error::other("a read on the runtime's thread")),
        false => Ok(()),
    });
}

fn cold_queues() -> impl Iterator<Item = AnyQueue> {
    let cases = [(0, false), (20_000, false), (20_000, true)].into_iter();
    cases.map(|(cache, is_fifo)| {
        cold(small().cache_size(cache).clock(ManualClock::new()), is_fifo).0
    })
}

#[tokio::test]
async fn receives_and_streams_never_read_on_the_runtimes_thread() {
    for queue in cold_queues() {
        let (mut stream, mut found) = (queue.stream(), Vec::new());
        for round in 0.. {
            let batch = match round % 3 {
                _ if found.len() == COUNT => break,
                0 => vec![queue.receive_wait_async(Duration::ZERO).await.unwrap().unwrap()],
                1 => vec![stream.next().await.unwrap().unwrap()],
                _ => queue.receive_batch_async(10).await.unwrap(),
            };
            assert!(!batch.is_empty() && batch.iter().all(|job| job.receive_count() == 1));
            found.extend(batch.iter().map(|job| job.text().unwrap().to_owned()));
            queue.delete_batch(&batch).unwrap();
        }
        assert_eq!(found, numbered(0..COUNT));
        assert!(queue.receive_wait_async(Duration::ZERO).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_batch_is_full_although_only_its_first_messages_are_cached() {
    for queue in cold_queues() {
        for _ in 0..COUNT / 10 {
            let batch = queue.receive_batch_async(10).await.unwrap();
            assert_eq!(batch.len(), 10);
            queue.delete_batch(&batch).unwrap();
        }
    }
}

#[tokio::test]
async fn async_workers_never_read_on_the_runtimes_thread() {
    for queue in cold_queues() {
        let found = Arc::new(Mutex::new(Vec::new()));
        let shared = found.clone();
        queue.close();
        let worker = Worker::builder(&queue).concurrency(4).spawn_async(move |job: Job| {
            shared.lock().unwrap().push(job.text().unwrap().to_owned());
            async { Ok(()) }
        });
        let report = worker.unwrap().join_async().await.unwrap();
        assert_eq!((report.succeeded, report.last_queue_error), (COUNT as u64, None));
        let (mut found, mut expected) = (found.lock().unwrap().clone(), numbered(0..COUNT));
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}

#[tokio::test]
async fn async_workers_with_a_group_limit_never_read_on_the_runtimes_thread() {
    for (cache, shards) in [(0, 1), (20_000, 1), (0, 3)] {
        let builder = small().cache_size(cache).clock(ManualClock::new()).sync_sends(false);
        let disk = FakeDisk::default();
        let declare = |broker: Broker| broker.queue("jobs").shards(shards).build().unwrap();
        let queue = declare(open(&builder, &disk));
        for (number, body) in numbered(0..COUNT).into_iter().enumerate() {
            queue.send(Message::new(body).group((number / 200).to_string())).unwrap();
        }
        drop(queue);
        let queue = declare(simulation::open(builder, disk.handle()).unwrap());
        forbid_reads_on_this_thread(&disk);
        queue.close();
        let worker = Worker::builder(&queue).concurrency(8).group_concurrency(1);
        let worker = worker.spawn_async(|_: Job| async {
            tokio::task::yield_now().await;
            Ok(())
        });
        let worker = worker.unwrap();
        while worker.report().succeeded < COUNT as u64 {
            assert_eq!(worker.report().last_queue_error, None);
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
async fn running_until_idle_does_not_stop_at_a_message_that_is_not_cached() {
    let (queue, disk) = cold(small().cache_size(0).clock(ManualClock::new()), false);
    disk.clear_hook();
    let report = Worker::builder(&queue).run_until_idle_async(|_| async { Ok(()) }).await;
    assert_eq!(report.unwrap().succeeded, COUNT as u64);
}

#[tokio::test]
async fn a_receive_that_is_dropped_during_a_read_takes_no_message() {
    let (queue, disk) = cold(small().cache_size(0), false);
    let gate = Arc::new(RwLock::new(()));
    let shared = gate.clone();
    disk.on_read(move |call, _| {
        drop((call == Io::Read).then(|| shared.read()));
        Ok(())
    });
    {
        let (_shut, context) = (gate.write(), &mut Context::from_waker(Waker::noop()));
        assert!(Box::pin(queue.receive_wait_async(seconds(1))).as_mut().poll(context).is_pending());
        assert!(Box::pin(queue.receive_batch_async(10)).as_mut().poll(context).is_pending());
        assert!(Box::pin(queue.stream().next()).as_mut().poll(context).is_pending());
        assert_eq!((queue.stats().visible, queue.stats().in_flight), (COUNT, 0));
    }
    let job = queue.receive_wait_async(Duration::ZERO).await.unwrap().unwrap();
    assert_eq!((job.text().unwrap(), job.receive_count()), ("message 0", 1));
}

#[tokio::test]
async fn a_failed_read_fails_one_async_receive_and_takes_no_message() {
    let (queue, disk) = cold(small().cache_size(0), false);
    disk.on_read(|_, _| Err(std::io::ErrorKind::Other.into()));
    assert!(matches!(refusal(queue.receive_wait_async(seconds(20)).await), StoreError::Io { .. }));
    disk.clear_hook();
    let job = queue.receive_wait_async(Duration::ZERO).await.unwrap().unwrap();
    assert_eq!((job.text().unwrap(), job.receive_count()), ("message 0", 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_that_compete_for_a_cold_backlog_never_read_on_the_runtimes_threads() {
    let (queue, disk) = cold(small().cache_size(0).clock(ManualClock::new()), false);
    let (runtime, reads) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    let shared = reads.clone();
    disk.on_read(move |call, _| {
        shared.lock().unwrap().extend((call == Io::Read).then(|| thread::current().id()));
        Ok(())
    });
    let tasks = [1, 1, 3, 10].map(|max| {
        let (queue, runtime) = (queue.clone(), runtime.clone());
        tokio::spawn(async move {
            let mut count = 0;
            while let batch = queue.receive_batch_async(max).await.unwrap()
                && !batch.is_empty()
            {
                runtime.lock().unwrap().push(thread::current().id());
                count += batch.len();
            }
            count
        })
    });
    let mut count = 0;
    for task in tasks {
        count += task.await.unwrap();
    }
    let (runtime, reads) = (runtime.lock().unwrap(), reads.lock().unwrap());
    assert_eq!((count, reads.iter().filter(|it| runtime.contains(it)).count()), (COUNT, 0));
}

#[tokio::test]
async fn a_failed_read_is_not_tried_again_on_the_runtimes_thread() {
    let (queue, disk) = cold(small().cache_size(0), false);
    let runtime = thread::current().id();
    disk.on_read(move |_, _| {
        assert_ne!(thread::current().id(), runtime);
        Err(std::io::ErrorKind::Other.into())
    });
    assert!(matches!(refusal(queue.receive_batch_async(10).await), StoreError::Io { .. }));
    disk.clear_hook();
}

#[tokio::test]
async fn an_async_receive_reports_a_body_whose_file_ends_early() {
    let (queue, disk) = cold(small().cache_size(0), false);
    disk.clear_hook();
    disk.corrupt(&segments(&disk.files())[0], |file| file.truncate(SEGMENT_HEADER));
    let error = refusal(queue.receive_wait_async(Duration::ZERO).await);
    assert!(matches!(error, StoreError::DamagedMessage { .. }), "{error}");
    assert_eq!((queue.stats().visible, queue.stats().in_flight), (COUNT - 1, 0));
}

#[tokio::test]
async fn a_repeated_receive_attempt_never_reads_on_the_runtimes_thread() {
    let builder = small().cache_size(0).clock(ManualClock::new());
    let (queue, disk) = cold(builder, true);
    let options = || ReceiveOptions::max(3).attempt_id("attempt");
    let first = queue.receive_batch_async(options()).await.unwrap();
    // Writing evicts the bodies.
    queue.send_message(Message::new(vec![b'x'; 100_000]).group("g")).unwrap();
    let again = queue.receive_batch_async(options()).await.unwrap();
    disk.clear_hook();
    for batch in [first, again] {
        assert_eq!(Vec::from_iter(batch.iter().map(|job| job.text().unwrap())), numbered(0..3));
    }
}

#[tokio::test]
async fn a_worker_that_is_stopped_during_a_read_takes_no_message() {
    for group_limit in [None, Some(1)] {
        let (queue, disk) = cold(small().cache_size(0).clock(ManualClock::new()), false);
        let (started, mut reads) = tokio::sync::mpsc::unbounded_channel();
        let (open_gate, gate) = crossbeam_channel::bounded::<()>(0);
        disk.on_read(move |call, _| {
            if call == Io::Read {
                _ = started.send(());
                _ = gate.recv();
            }
            Ok(())
        });
        let builder = Worker::builder(&queue);
        let builder =
            group_limit.into_iter().fold(builder, |it, limit| it.group_concurrency(limit));
        let worker = builder.spawn_async(|_| async { Ok(()) }).unwrap();
        reads.recv().await.unwrap();
        worker.stop_handle().stop();
        drop(open_gate);
        assert_eq!((worker.join_async().await.unwrap().released, queue.stats().received), (0, 0));
    }
}
