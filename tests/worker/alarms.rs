//! Alarms, with no consumer alive.

use crate::support::*;

fn states(watch: &Watch) -> Vec<AlarmState> {
    watch.changes().try_iter().map(|change| change.state).collect()
}

#[test]
fn an_alarm_fires_by_itself_and_says_why() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let watch = Alarm::backlog_above(2).watch(&jobs).unwrap();
    send_numbers(&jobs, 3);
    clock.advance(secs(1));
    let change = watch.changes().recv_timeout(PATIENCE).unwrap();
    assert_eq!((&*change.alarm, &*change.queue), ("backlog above 2", "jobs"));
    assert_eq!(
        (change.state, change.at, change.stats.visible),
        (AlarmState::Firing, clock.now(), 3)
    );

    jobs.receive().unwrap();
    clock.advance(secs(1));
    assert_eq!(watch.changes().recv_timeout(PATIENCE).unwrap().state, AlarmState::Ok);
}

#[test]
fn an_alarm_fires_on_the_real_clock() {
    let jobs = standard(Clock::system());
    let short = Duration::from_millis(5);
    let watch = Alarm::older_than(short).lasting(short).every(short).watch(&jobs).unwrap();
    jobs.send("job").unwrap();
    assert!(watch.changes().recv_timeout(PATIENCE).unwrap().stats.oldest_age > Some(short));
}

#[test]
fn an_age_alarm_keeps_firing_while_jobs_keep_failing() {
    for tenant in [None, Some("tenant")] {
        let clock = ManualClock::new();
        let jobs = standard(&clock);
        let watch = Alarm::older_than(HOUR).watch(&jobs).unwrap();
        let message = tenant.into_iter().fold(Message::new("job"), Message::group);
        jobs.send_batch(vec![message; 10]).unwrap();
        for hours in 1..8 {
            assert_eq!(jobs.receive_batch(10).unwrap().len(), 10);
            clock.advance(HOUR);
            let stats = jobs.stats();
            assert_eq!(stats.oldest_age, (hours <= 3).then_some(hours * HOUR));
            assert_eq!(stats.oldest_age_with_retries, Some(hours * HOUR));
            assert_eq!(watch.check() == AlarmState::Firing, hours > 1);
        }
        jobs.delete_batch(jobs.receive_batch(10).unwrap()).unwrap();
        assert_eq!(watch.check(), AlarmState::Ok);
    }
}

#[test]
fn a_condition_must_hold_without_a_break() {
    let clock = ManualClock::new();
    let jobs = standard(&clock);
    let watch = Alarm::backlog_above(0).lasting(secs(60)).watch(&jobs).unwrap();
    for held_for in [59, 60] {
        jobs.send("job").unwrap();
        assert_eq!(watch.check(), AlarmState::Ok);
        clock.advance(secs(held_for));
        assert_eq!(watch.check() == AlarmState::Firing, held_for == 60);
        watch.check();
        jobs.purge().unwrap();
        assert_eq!(watch.check(), AlarmState::Ok);
    }
    assert_eq!(states(&watch), [AlarmState::Firing, AlarmState::Ok]);
}

#[test]
fn a_dead_letter_keeps_its_alarm_firing_until_it_is_deleted() {
    let jobs = standard(ManualClock::new());
    let failed = with_dead_letters(&jobs, 1);
    jobs.send("job").unwrap();
    jobs.dead_letter(jobs.receive().unwrap().unwrap(), "no").unwrap();
    let watch = Alarm::not_empty().watch(&failed).unwrap();
    assert_eq!(states(&watch), [AlarmState::Firing]);
    let letter = failed.receive().unwrap().unwrap();
    assert_eq!(watch.check(), AlarmState::Firing);
    failed.delete(letter).unwrap();
    assert_eq!(watch.check(), AlarmState::Ok);
}

#[test]
fn unread_changes_are_bounded_and_end_with_the_latest() {
    let jobs = standard(ManualClock::new());
    let watch = Alarm::when("odd", |stats| stats.sent % 2 == 1).watch(&jobs).unwrap();
    for _ in 0..1001 {
        jobs.send("job").unwrap();
        watch.check();
    }
    assert!(watch.changes().try_iter().map(|change| change.stats.sent).eq(746..=1001));
}

#[test]
fn a_condition_that_panics_fires() {
    let watch = Alarm::when("broken", |_| panic!()).watch(&standard(ManualClock::new())).unwrap();
    assert_eq!(states(&watch), [AlarmState::Firing]);
}

#[test]
fn dropping_a_watch_disconnects_it() {
    let watch = Alarm::not_empty().every(HOUR).watch(&standard(Clock::system())).unwrap();
    let changes = watch.changes().clone();
    drop(watch);
    assert!(changes.recv_timeout(PATIENCE).unwrap_err().is_disconnected());
}

#[test]
fn an_interval_of_zero_is_refused() {
    let watch = Alarm::not_empty().every(ZERO).watch(&standard(Clock::system()));
    assert!(matches!(watch, Err(Error::OutOfRange { quantity: Quantity::Interval, .. })));
}
