//! What a worker does wherever its queue is. These run on the real clock, as a server does, and
//! allow for a standard queue's duplicates.

use crate::rig::{MAX_RECEIVES, Place, TIMEOUT};
use crate::support::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread;
use std::time::{Instant, SystemTime};

macro_rules! everywhere {
    ($($(#[$only:meta])* $test:ident,)+) => {
        mod native {
            $($(#[$only])* #[test] fn $test() { super::$test(super::Place::Native) })+
        }
        #[cfg(feature = "aws-sdk")]
        mod sdk {
            $(#[test] fn $test() { super::$test(super::Place::Sdk) })+
        }
        #[cfg(feature = "_test-deps")]
        mod moto {
            $(#[test] #[ignore = "tests/moto/run starts the server"]
            fn $test() { super::$test(super::Place::Moto) })+
        }
    };
}

everywhere! {
    every_message_is_handled_and_deleted,
    #[cfg(feature = "tokio")]
    an_async_handler_has_every_message,
    a_job_reads_as_it_was_sent,
    errors_and_panics_are_retried,
    a_message_that_always_fails_is_dead_lettered,
    a_permanent_failure_is_dead_lettered_at_once_with_its_reason,
    a_heartbeat_keeps_a_long_job_to_itself,
    groups_run_in_order_and_one_at_a_time,
    one_bad_message_goes_to_the_dead_letters_alone,
    a_batch_fails_message_by_message,
    shutdown_does_not_wait_out_a_poll,
    shutdown_finishes_running_jobs_and_leaves_the_rest,
    a_backlog_grows_the_pool,
}

fn set(bodies: impl IntoIterator<Item: ToString>) -> BTreeSet<String> {
    bodies.into_iter().map(|body| body.to_string()).collect()
}

fn every_message_is_handled_and_deleted(place: Place) {
    let jobs = place.standard().jobs;
    (0..30).for_each(|number| _ = jobs.send(number.to_string()));
    let (seen, log) = Log::pair();
    let worker = jobs.worker().concurrency(4).spawn(move |job| {
        log.push(text(job));
        Ok(())
    });
    jobs.wait_empty();
    let report = worker.unwrap().shutdown(PATIENCE);
    assert_eq!(set(seen.all()), set(0..30));
    assert_eq!((report.succeeded, report.running), (seen.all().len() as u64, 0));
}

#[cfg(feature = "tokio")]
fn an_async_handler_has_every_message(place: Place) {
    let jobs = place.standard().jobs;
    (0..30).for_each(|number| _ = jobs.send(number.to_string()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let (seen, log) = Log::pair();
    let worker = jobs.worker().concurrency(8).spawn_async(move |job| {
        log.push(text(&job));
        async {
            tokio::task::yield_now().await;
            Ok(())
        }
    });
    jobs.wait_empty();
    runtime.block_on(worker.unwrap().shutdown_async(PATIENCE));
    assert_eq!(set(seen.all()), set(0..30));
}

fn a_job_reads_as_it_was_sent(place: Place) {
    const TRACE: &str = "Root=1-5759e988-bd862e3fe1be46a994272793";
    let jobs = place.fifo().jobs;
    let message = Message::new("{\"naïve\": \"<🐈>\"}")
        .group("g")
        .dedup_id("d")
        .trace_header(TRACE)
        .attribute("text", "a")
        .attribute("price", Attribute::number("1.5").label("eur"))
        .attribute("bytes", b"\0\xff");
    let id = jobs.send(message.clone());
    jobs.send(Message::new("later").group("g"));

    let [job, later] = &jobs.drain()[..] else { panic!("two jobs should run") };
    assert_eq!((job.id(), job.body(), job.receive_count()), (id, message.body(), 1));
    assert_eq!(
        (job.group(), job.dedup_id(), job.trace_header()),
        (Some("g"), Some("d"), Some(TRACE))
    );
    assert!(job.attributes().eq(message.attributes()));
    assert!(job.sequence().is_some() && later.sequence().is_some());
    assert!(job.sent_at() <= job.first_received_at());
    assert!(job.sent_at() > SystemTime::now() - secs(60));
}

fn errors_and_panics_are_retried(place: Place) {
    let jobs = place.fifo().jobs;
    jobs.send(Message::new("flaky").group("g"));
    let worker = jobs.worker().spawn(|job| match job.receive_count() {
        1 => Err("not yet".into()),
        2 => panic!("nor now"),
        _ => Ok(()),
    });
    jobs.wait_empty();
    let report = worker.unwrap().shutdown(PATIENCE);
    assert_eq!((report.retried, report.panicked, report.succeeded), (2, 1, 1));
    assert_eq!(report.last_failure.unwrap(), "the handler panicked: nor now");
}

fn a_message_that_always_fails_is_dead_lettered(place: Place) {
    let rig = place.fifo();
    rig.jobs.send(Message::new("poison").group("g"));
    let (tries, log) = Log::pair();
    let worker = rig.jobs.worker().spawn(move |job| {
        log.push(job.receive_count());
        Err("no".into())
    });
    rig.jobs.wait_empty();
    assert_eq!(worker.unwrap().shutdown(PATIENCE).dead_lettered, 1);
    assert_eq!(tries.all(), Vec::from_iter(1..=MAX_RECEIVES));
    assert_eq!(set(rig.failed.drain().iter().map(text)), set(["poison"]));
}

fn a_permanent_failure_is_dead_lettered_at_once_with_its_reason(place: Place) {
    let rig = place.standard();
    rig.jobs.send(Message::new("poison").attribute("kind", "mail"));
    let worker = rig.jobs.worker().spawn(|_| Err(Failure::permanent("no such user: 7")));
    rig.jobs.wait_empty();
    assert_eq!(worker.unwrap().shutdown(PATIENCE).retried, 0);

    let letter = &rig.failed.drain()[0];
    assert_eq!((text(letter), letter.attributes().len()), ("poison".into(), 1));
    assert_eq!(letter.dead_letter_reason(), Some("no such user: 7"));
    assert!(letter.dead_letter_source().unwrap().starts_with("jobs"));
}

fn a_heartbeat_keeps_a_long_job_to_itself(place: Place) {
    let jobs = place.fifo_with_timeout(TIMEOUT).jobs;
    jobs.send(Message::new("slow").group("g"));
    let worker = jobs.worker().concurrency(2).spawn(|job| {
        thread::sleep(TIMEOUT * 3 / 2);
        Ok(job.check()?)
    });
    jobs.wait_empty();
    let report = worker.unwrap().shutdown(PATIENCE);
    assert_eq!((report.succeeded, report.lost, report.retried), (1, 0, 0));
}

fn groups_run_in_order_and_one_at_a_time(place: Place) {
    let jobs = place.fifo().jobs;
    for number in 0..24 {
        jobs.send(Message::new(number.to_string()).group((number % 3).to_string()));
    }
    let running = Mutex::new(BTreeSet::new());
    let (done, log) = Log::pair();
    let worker = jobs.worker().concurrency(4).spawn(move |job| {
        let number: u32 = job.json()?;
        assert!(running.lock().unwrap().insert(number % 3));
        thread::yield_now();
        running.lock().unwrap().remove(&(number % 3));
        if number.is_multiple_of(5) && job.receive_count() == 1 {
            return Err("once more".into());
        }
        log.push(number);
        Ok(())
    });
    jobs.wait_empty();
    assert_eq!(worker.unwrap().shutdown(PATIENCE).panicked, 0);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    done.all().into_iter().for_each(|number| groups.entry(number % 3).or_default().push(number));
    assert!(
        (0..3).all(|group| groups[&group] == Vec::from_iter((group..24).step_by(3))),
        "{groups:?}"
    );
}

fn one_bad_message_goes_to_the_dead_letters_alone(place: Place) {
    let rig = place.fifo();
    for body in ["bad", "b", "c", "d"] {
        rig.jobs.send(Message::new(body).group("g"));
    }
    let (done, log) = Log::pair();
    let worker = rig.jobs.worker().concurrency(3).batches(10).spawn(move |jobs| {
        assert!(jobs.iter().all(|job| text(job) != "bad"));
        jobs.iter().for_each(|job| log.push((text(job), job.receive_count())));
        Ok(vec![Ok(()); jobs.len()])
    });
    rig.jobs.wait_empty();
    worker.unwrap().shutdown(PATIENCE);
    assert_eq!(done.all(), ["b", "c", "d"].map(|body| (body.to_owned(), 1)));
    assert_eq!(set(rig.failed.drain().iter().map(text)), set(["bad"]));
}

fn a_batch_fails_message_by_message(place: Place) {
    let rig = place.standard();
    (0..12).for_each(|number| _ = rig.jobs.send(number.to_string()));
    let handle = |job: &Job| match job.json::<u32>()? % 4 {
        0 => Err(Failure::permanent("a multiple of 4")),
        _ => Ok(()),
    };
    let worker =
        rig.jobs.worker().batches(12).spawn(move |jobs| Ok(jobs.iter().map(handle).collect()));
    rig.jobs.wait_empty();
    assert!(worker.unwrap().shutdown(PATIENCE).succeeded >= 9);
    assert_eq!(set(rig.failed.drain().iter().map(text)), set([0, 4, 8]));
}

fn shutdown_does_not_wait_out_a_poll(place: Place) {
    let jobs = place.standard().jobs;
    let worker = jobs.worker().concurrency(3).spawn(|_| Ok(())).unwrap();
    jobs.send("proves that it polls");
    jobs.wait_empty();
    let start = Instant::now();
    assert_eq!(worker.shutdown(HOUR).concurrency, 0);
    assert!(start.elapsed() < PATIENCE);
}

fn shutdown_finishes_running_jobs_and_leaves_the_rest(place: Place) {
    let jobs = place.fifo().jobs;
    (0..5).for_each(|number| _ = jobs.send(Message::new(number.to_string()).group("g")));
    let (gate, handler) = Gate::new();
    let worker = jobs.worker().spawn(handler).unwrap();
    let first = gate.next();
    let stopping = thread::spawn(|| worker.shutdown(PATIENCE));
    eventually(|| first.job.interruption() == Some(Interruption::ShuttingDown));
    first.end(Ok(()));
    assert_eq!(stopping.join().unwrap().succeeded, 1);

    let rest = jobs.drain();
    assert_eq!(rest.iter().map(text).collect::<Vec<_>>(), ["1", "2", "3", "4"]);
    assert!(rest.iter().all(|job| job.receive_count() == 1));
}

fn a_backlog_grows_the_pool(place: Place) {
    let jobs = place.standard().jobs;
    (0..20).for_each(|number| _ = jobs.send(number.to_string()));
    let (gate, handler) = Gate::new();
    let worker = jobs.worker().autoscale(1..=4, 2).spawn(handler).unwrap();
    let running = [(); 4].map(|()| gate.next());
    assert_eq!(worker.report().concurrency, 4);
    drop((gate, running));
    jobs.wait_empty();
}
