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
