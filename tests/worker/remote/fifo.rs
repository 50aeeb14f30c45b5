//! Receiving several messages of a FIFO queue at once.

use super::*;

struct Fifo {
    sqs: Sqs,
    local: AnyQueue,
    failed: AnyQueue,
}

impl Fifo {
    fn new(max_receives: u32) -> Self {
        let sqs = Sqs::new();
        let [local, failed]: [AnyQueue; 2] = ["jobs.fifo", "failed.fifo"].map(|name| {
            sqs.broker().fifo_queue(name).dedup(Dedup::ByContent).build().unwrap().into()
        });
        local.set_dead_letter_queue(&failed, max_receives).unwrap();
        Self { sqs, local, failed }
    }

    /// Sends the numbers below `count`, dealt out to `groups` groups.
    fn send(&self, count: u32, groups: u32) {
        for number in 0..count {
            let message = Message::new(number.to_string()).group((number % groups).to_string());
            self.local.send_message(message).unwrap();
        }
    }

    /// Starts a worker whose jobs take `duration(number)`, and fail if the number is in `bad`.
    /// The log has the number and the receive count of each job that succeeded.
    fn start(
        &self,
        concurrency: usize,
        duration: fn(u32) -> Duration,
        bad: &'static [u32],
    ) -> (Worker, Log<(u32, u32)>) {
        let (done, log) = Log::pair();
        let log = std::sync::Arc::new(log);
        let worker = Worker::builder(remote(&self.sqs, "jobs.fifo")).concurrency(concurrency);
        let worker = worker.spawn_async(move |job| {
            let log = log.clone();
            async move {
                let number = job.json()?;
                sleep(duration(number)).await;
                if bad.contains(&number) {
                    return Err("bad".into());
                }
                log.push((number, job.receive_count()));
                Ok(())
            }
        });
        (worker.unwrap(), done)
    }

    async fn drained(&self) {
        assert!(self.local.wait_drained_async(HOUR).await);
    }
}

fn quick(_: u32) -> Duration {
    Duration::from_millis(1)
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_received_and_deleted_in_batches_and_runs_in_order() {
    for (concurrency, groups) in [(1, 1), (10, 1), (1, 200), (10, 20)] {
        let fifo = Fifo::new(5);
        fifo.send(200, groups);
        let (_worker, done) = fifo.start(concurrency, quick, &[]);
        fifo.drained().await;
        for group in 0..groups {
            let ran = done.all().into_iter().filter(|(number, _)| number % groups == group);
            assert!(ran.eq((group..200).step_by(groups as usize).map(|number| (number, 1))));
        }
        let usage = fifo.sqs.usage();
        assert!(usage.calls(Action::ReceiveMessage) <= 40, "{concurrency} {groups} {usage:?}");
        assert!(usage.calls(Action::DeleteMessageBatch) <= 60, "{concurrency} {groups} {usage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_costs_the_jobs_behind_it_one_receive_at_most_and_none_if_tries_are_few() {
    for (max_receives, concurrency, groups) in
        [(1, 1, 1), (3, 4, 1), (4, 1, 1), (4, 4, 1), (4, 4, 3)]
    {
        let fifo = Fifo::new(max_receives);
        fifo.send(90, groups);
        let (_worker, done) = fifo.start(concurrency, quick, &[15, 18, 21, 24]);
        fifo.drained().await;
        assert_eq!(bodies(&fifo.failed), ["15", "18", "21", "24"]);
        let most = done.all().iter().map(|&(_, count)| count).max();
        assert_eq!(most, Some(if max_receives < 4 { 1 } else { 2 }), "{concurrency} {groups}");
        let first_group = done.all().into_iter().filter(|(number, _)| number % groups == 0);
        assert!(first_group.is_sorted());
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_on_their_last_receive_run_after_the_failing_one_ahead_of_them() {
    let fifo = Fifo::new(4);
    fifo.send(5, 1);
    // Other workers have received and released the whole group three times.
    let (client, url) = (fifo.sqs.client(), fifo.sqs.queue_url("jobs.fifo"));
    for timeout in [0, 0, 5] {
        let receive = client.receive_message().queue_url(&url).max_number_of_messages(10);
        assert_eq!(receive.visibility_timeout(timeout).send().await.unwrap().messages().len(), 5);
    }
    // This worker's job succeeds just before they come back, so it asks for several.
    fifo.local.send_message(Message::new("100").group("other")).unwrap();
    let (_worker, done) = fifo.start(1, |number| secs(if number == 100 { 1 } else { 0 }), &[0]);
    sleep(Duration::from_millis(3600)).await;
    fifo.local.send_message(Message::new("101").group("other")).unwrap();
    sleep(secs(1)).await;
    fifo.local.send_message(Message::new("102").group("other")).unwrap();
    fifo.drained().await;
    assert_eq!(done.all()[3..], [(1, 4), (2, 4), (3, 4), (4, 4)]);
    assert_eq!(bodies(&fifo.failed), ["0"]);
}

#[tokio::test(start_paused = true)]
async fn messages_stay_hidden_while_they_wait_behind_a_long_job() {
    for groups in [1, 10] {
        let fifo = Fifo::new(5);
        fifo.send(10, groups);
        let (_worker, done) = fifo.start(1, |number| secs(if number == 2 { 600 } else { 0 }), &[]);
        sleep(secs(300)).await;
        assert_eq!(fifo.local.stats().in_flight, 8);
        fifo.drained().await;
        assert_eq!(done.all(), Vec::from_iter((0..10).map(|number| (number, 1))));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_jobs_are_left_for_other_workers() {
    let fifo = Fifo::new(5);
    fifo.send(10, 10);
    let _running = fifo.start(1, |_| secs(20), &[]);
    sleep(secs(50)).await;
    assert_eq!(fifo.local.stats().received, 3);
}

#[tokio::test(start_paused = true)]
async fn shutdown_releases_the_messages_that_have_not_started() {
    let fifo = Fifo::new(5);
    fifo.send(10, 1);
    let (worker, _) = fifo.start(1, |number| secs(if number == 2 { 10 } else { 0 }), &[]);
    sleep(secs(5)).await;
    let report = worker.shutdown_async(HOUR).await;
    assert_eq!((report.succeeded, report.released, fifo.local.stats().visible), (3, 7, 7));
}
