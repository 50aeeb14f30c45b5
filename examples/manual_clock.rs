//! Tests a consumer's retries on a manual clock, so that hours of backoff take no time. In your
//! own crate, each of the two scenarios would be a `#[test]`.
//!
//! ```text
//! cargo run --example manual_clock
//! ```

use inqueue::{AnyQueue, ManualClock, Queue, Result};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);

/// The consumer under test. It offers each waiting mail to `deliver`, and puts off one that is
/// refused for an hour longer each time. Returns how many it tried.
fn send_mail(outbox: &AnyQueue, deliver: impl Fn(&str) -> bool) -> Result<usize> {
    let mut tried = 0;
    while let Some(mail) = outbox.receive()? {
        tried += 1;
        if deliver(mail.text()?) {
            outbox.delete(&mail)?;
        } else {
            outbox.change_visibility(&mail, HOUR * mail.receive_count())?;
        }
    }
    Ok(tried)
}

fn a_refused_mail_is_retried_after_exactly_an_hour() -> Result<()> {
    let clock = ManualClock::new();
    let outbox = Queue::builder("outbox").clock(&clock).build()?;
    outbox.send("welcome")?;
    assert_eq!(send_mail(&outbox, |_| false)?, 1);

    clock.advance(HOUR - SECOND);
    assert_eq!(send_mail(&outbox, |_| true)?, 0);
    clock.advance(SECOND);
    assert_eq!(send_mail(&outbox, |_| true)?, 1);
    assert!(outbox.wait_drained(Duration::ZERO));
    Ok(())
}

fn a_mail_refused_three_times_is_dead_lettered() -> Result<()> {
    let clock = ManualClock::new();
    let failed = Queue::builder("outbox-failed").clock(&clock).build()?;
    let outbox = Queue::builder("outbox").clock(&clock).dead_letter_queue(&failed, 3).build()?;
    outbox.send("welcome")?;
    for hours in 1..=3 {
        assert_eq!(send_mail(&outbox, |_| false)?, 1);
        clock.advance(HOUR * hours);
    }

    // As in SQS, it is the next receive that moves the message, not the end of its timeout.
    assert_eq!(failed.stats().visible, 0);
    assert_eq!(send_mail(&outbox, |_| false)?, 0);
    assert_eq!(failed.peek(1)[0].text()?, "welcome");
    Ok(())
}

fn main() -> Result<()> {
    a_refused_mail_is_retried_after_exactly_an_hour()?;
    println!("ok: a refused mail is retried after exactly an hour");
    a_mail_refused_three_times_is_dead_lettered()?;
    println!("ok: a mail refused three times is dead-lettered");
    Ok(())
}
