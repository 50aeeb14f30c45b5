//! Handlers of whole batches.

use crate::support::*;

fn joined(jobs: &[Job]) -> String {
    jobs.iter().map(text).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_batch_may_be_longer_than_one_receive() {
    let jobs = standard(ManualClock::new());
    send_numbers(&jobs, 60);
    let mut sizes = Vec::new();
    let report = Worker::builder(&jobs).batches(25).run_until_idle(|jobs| {
        sizes.push(jobs.len());
        Ok(vec![Ok(()); jobs.len()])
    });
    assert_eq!((report.unwrap().succeeded, sizes), (60, vec![25, 25, 10]));
}

#[test]
fn a_window_gathers_messages_and_keeps_them_hidden() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let (seen, log) = Log::pair();
    let worker = Worker::builder(&jobs).batches(10).window(secs(60)).spawn(move |jobs| {
        log.push(joined(jobs));
        Ok(vec![Ok(()); jobs.len()])
    });
    let worker = worker.unwrap();
    for number in 1..=6 {
        jobs.send(number.to_string()).unwrap();
        eventually(|| worker.report().running == number);
        asleep(&clock, 2);
        clock.advance(secs(10));
    }
    assert!(jobs.wait_drained(PATIENCE));
    assert_eq!((seen.all(), jobs.stats().received), (vec!["1 2 3 4 5 6".into()], 6));
}

#[test]
fn a_failure_sends_the_rest_of_its_group_round_again_uncounted() {
    let jobs = fifo(ManualClock::new());
    jobs.send_batch([("g", "a"), ("g", "flaky"), ("g", "c"), ("h", "x")]).unwrap();
    let mut calls = Vec::new();
    let handle = |job: &Job| match (job.text()?, job.receive_count()) {
        ("flaky", 1) => Err("no".into()),
        ("flaky", _) | (_, 1) => Ok(()),
        _ => panic!("an untried receive was counted"),
    };
    let report = Worker::builder(&jobs).batches(10).run_until_idle(|jobs| {
        calls.push(joined(jobs));
        Ok(jobs.iter().map(handle).collect())
    });
    assert!(matches!(
        report,
        Ok(Report { succeeded: 4, retried: 1, released: 1, panicked: 0, .. })
    ));
    assert_eq!(calls, ["a flaky c x", "flaky c"]);
}

#[test]
fn results_may_stop_at_a_failure() {
    let jobs = standard(ManualClock::new());
    let failed = with_dead_letters(&jobs, 1);
    send_numbers(&jobs, 4);
    let report = Worker::builder(&jobs).batches(4).run_until_idle(|jobs| match jobs.len() {
        4 => Ok(vec![Ok(()), Err("no".into())]),
        count => Ok(vec![Ok(()); count]),
    });
    assert!(matches!(report, Ok(Report { succeeded: 3, released: 2, .. })));
    assert_eq!(bodies(&failed), ["1"]);
}

#[test]
fn too_few_or_too_many_results_delete_nothing() {
    for count in [0, 1, 3] {
        let jobs = standard(ManualClock::new());
        let failed = with_dead_letters(&jobs, 1);
        send_numbers(&jobs, 2);
        Worker::builder(&jobs).batches(2).run_until_idle(|_| Ok(vec![Ok(()); count])).unwrap();
        assert_eq!(bodies(&failed), ["0", "1"]);
        let expected = format!("{count} results for 2 jobs");
        assert!(failed.peek(1)[0].dead_letter_reason().unwrap().contains(&expected));
    }
}

#[test]
fn a_message_that_fails_whole_batches_is_dead_lettered_by_itself() {
    let queues: [AnyQueue; 2] =
        [standard(ManualClock::new()).into(), fifo(ManualClock::new()).into()];
    for jobs in queues {
        let failed = with_dead_letters(&jobs, 3);
        for body in ["a", "b", "poison", "d"] {
            jobs.send_message(Message::new(body).group("g")).unwrap();
        }
        let mut done = Vec::new();
        let report = Worker::builder(&jobs).backoff(secs(1)).batches(10).run_until_idle(|jobs| {
            if jobs.iter().any(|job| text(job) == "poison") {
                return Err("the transaction was rolled back".into());
            }
            done.extend(jobs.iter().map(text));
            Ok(vec![Ok(()); jobs.len()])
        });
        assert_eq!((report.unwrap().succeeded, done.join(" ")), (3, "a b d".into()));
        assert_eq!(bodies(&failed), ["poison"]);
    }
}

#[test]
fn a_final_failure_of_a_whole_batch_dead_letters_only_its_cause() {
    let failures: [(u32, fn() -> Failure); 3] =
        [(1, || "no".into()), (1, || panic!("no")), (5, || Failure::permanent("no"))];
    for (tries, failure) in failures {
        let queues: [AnyQueue; 2] =
            [standard(ManualClock::new()).into(), fifo(ManualClock::new()).into()];
        for jobs in queues {
            let failed = with_dead_letters(&jobs, tries);
            for body in ["a", "poison", "c"] {
                jobs.send_message(Message::new(body).group("g")).unwrap();
            }
            let mut calls = Vec::new();
            let report = Worker::builder(&jobs).batches(10).run_until_idle(|jobs| {
                calls.push(joined(jobs));
                if jobs.iter().any(|job| text(job) == "poison") {
                    return Err(failure());
                }
                Ok(vec![Ok(()); jobs.len()])
            });
            assert_eq!(calls, ["a poison c", "a", "poison", "c"]);
            assert_eq!((report.unwrap().succeeded, bodies(&failed)), (2, vec!["poison".into()]));
        }
    }
}

#[test]
fn jobs_that_each_have_a_failure_are_not_called_again() {
    let jobs = standard(ManualClock::new());
    let failed = with_dead_letters(&jobs, 1);
    send_numbers(&jobs, 2);
    let mut calls = 0;
    let report = Worker::builder(&jobs).batches(2).run_until_idle(|jobs| {
        calls += 1;
        Ok(vec![Err("no".into()); jobs.len()])
    });
    assert_eq!((report.unwrap().dead_lettered, bodies(&failed).len(), calls), (2, 2, 1));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_job_that_makes_an_async_batch_time_out_is_dead_lettered_by_itself() {
    let jobs = standard(Clock::tokio());
    let failed = with_dead_letters(&jobs, 1);
    jobs.send_batch(["a", "hangs", "c"]).unwrap();
    jobs.close();
    let worker = Worker::builder(&jobs).time_limit(secs(5)).batches(10);
    let worker = worker.spawn_async(|jobs| async move {
        if jobs.iter().any(|job| text(job) == "hangs") {
            std::future::pending::<()>().await;
        }
        Ok(vec![Ok(()); jobs.len()])
    });
    assert_eq!(worker.unwrap().join_async().await.unwrap().succeeded, 2);
    assert_eq!(bodies(&failed), ["hangs"]);
}
