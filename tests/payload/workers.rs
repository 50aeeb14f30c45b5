use crate::*;

fn on_a_manual_clock(fifo: bool) -> (MemoryStore, PayloadQueue, AnyQueue) {
    let ((store, payloads), broker) =
        (in_memory(), Broker::builder().clock(ManualClock::new()).build());
    let [jobs, failed] = ["jobs", "failed"].map(|name| match fifo {
        false => AnyQueue::from(broker.queue(name).build().unwrap()),
        true => broker.fifo_queue(format!("{name}.fifo")).dedup(Dedup::Off).build().unwrap().into(),
    });
    jobs.set_dead_letter_queue(&failed, 2).unwrap();
    (store, payloads.threshold(0).attach(jobs), failed)
}

#[test]
fn a_worker_gets_whole_bodies_on_every_try_and_in_the_dead_letter_queue() {
    let (store, jobs, failed) = on_a_manual_clock(false);
    jobs.send(large()).unwrap();
    let check = |job: &Job| assert!(job.body() == &large() && job.attributes().len() == 0);
    let report = Worker::builder(&jobs).run_until_idle(|job| {
        check(job);
        Err("not yet".into())
    });
    assert_eq!((report.unwrap().panicked, failed.stats().visible, store.keys().len()), (0, 1, 1));

    let report = Worker::builder(&failed).run_until_idle(|job| {
        check(job);
        Ok(())
    });
    assert_eq!((report.unwrap().succeeded, store.keys().len()), (1, 0));
}

#[test]
fn a_missing_payload_fails_its_own_job_and_keeps_its_group_in_order() {
    for (fifo, expected) in [(false, ["a1", "a3", "b1"]), (true, ["a1", "b1", "a3"])] {
        let (store, jobs, failed) = on_a_manual_clock(fifo);
        for text in ["a1", "a2", "a3", "b1"] {
            jobs.send(Message::new(text).group(&text[..1])).unwrap();
        }
        let lost = store.keys().into_iter().find(|key| store.get(key).unwrap() == "a2").unwrap();
        store.delete(&lost).unwrap();

        let mut seen = Vec::new();
        let report = Worker::builder(&jobs).batches(10).run_until_idle(|batch| {
            seen.extend(batch.iter().map(|job| job.text().unwrap().to_owned()));
            Ok(vec![Ok(()); batch.len()])
        });
        assert_eq!(seen, expected);
        assert!(report.unwrap().last_failure.unwrap().contains("is not in its store"));
        assert!(held(&failed).concat().contains(lost.as_str()) && store.keys().is_empty());
    }
}

#[test]
fn another_clients_pointer_is_read_only_by_a_worker_that_has_the_store() {
    let (store, payloads) = in_memory();
    let queue = Queue::builder("q").clock(ManualClock::new()).build().unwrap();
    let workers = [
        (Worker::builder(&queue), false),
        (Worker::builder(&queue).payloads(&payloads), true),
        (Worker::builder(payloads.attach(&queue)), true),
    ];
    for (worker, expected) in workers {
        queue.send(payloads.export(large().into()).unwrap()).unwrap();
        let mut is_whole = None;
        let handler = |job: &Job| {
            is_whole = Some(job.body() == &large());
            Ok(())
        };
        worker.run_until_idle(handler).unwrap();
        assert_eq!(is_whole, Some(expected));
    }
    assert_eq!(store.keys().len(), 3);
}

#[cfg(feature = "tokio")]
async fn require_whole(job: Job) -> Result<(), Failure> {
    if job.body() == &large() { Ok(()) } else { Err(Failure::permanent("a pointer")) }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_worker_loads_and_frees_payloads() {
    let (store, payloads) = in_memory();
    let jobs = payloads.attach(Queue::new("q").unwrap());
    jobs.send_batch([large(), large(), large()]).unwrap();
    jobs.queue().close();
    let worker = Worker::builder(&jobs).concurrency(2).spawn_async(require_whole).unwrap();
    assert_eq!((worker.join_async().await.unwrap().succeeded, store.keys().len()), (3, 0));
}

#[cfg(feature = "aws-sdk")]
#[tokio::test]
async fn an_exported_payload_reaches_a_worker_through_sqs() {
    let (sqs, payloads) = (sqs::Sqs::new(), in_memory().1);
    let native = sqs.broker().queue("q").build().unwrap();
    let remote = sqs::RemoteQueue::new(sqs.client(), sqs.queue_url("q"));
    remote.send_async(payloads.export(large().into()).unwrap()).await.unwrap();
    let worker = Worker::builder(&remote).payloads(&payloads).spawn_async(require_whole).unwrap();
    assert!(native.wait_drained_async(PATIENCE).await);
    drop(worker);
}
