//! Setting up a test, moving its time and asserting on what happened.

use super::actions::{move_tasks, queues};
use super::calls::Call;
use super::report::Report;
use super::service::Sqs;
use crate::clock;
use crate::config::invalid_config;
use crate::engine::{MessageEvent, Overflow};
use crate::error::{Error, Result};
use crate::message::Peeked;
use crate::queue::AnyQueue;
use crate::sqs::protocol::address::queue_in_url;
use crate::util::text::excerpt;
use std::time::Duration;
use std::{fmt, mem};
use tokio::time::Instant;

/// The shortest pause between two checks of a condition.
const MIN_PAUSE: Duration = Duration::from_millis(1);

/// # Setting up and moving time
impl Sqs {
    /// Creates a queue as `CreateQueue` does, with SQS's attribute names, defaults and checks. It
    /// needs no client or runtime, and is not counted as a call.
    ///
    /// ```
    /// let sqs = inqueue::sqs::Sqs::new();
    /// sqs.create_queue("receipts", [])?;
    /// let orders = sqs.create_queue("orders.fifo", [("FifoQueue", "true")])?;
    /// assert!(orders.is_fifo());
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`], with SQS's code and message, if `CreateQueue` would fail.
    pub fn create_queue<'a>(
        &self,
        name: impl AsRef<str>,
        attributes: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<AnyQueue> {
        let name = name.as_ref();
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value.into()));
        let created = queues::create(&self.service, name, &attributes.collect(), [].into());
        let queue = created.map_err(|error| {
            let mut problem = format!("{} ({})", error.message, error.kind.code);
            if name.ends_with(".fifo") && error.message.starts_with("Can only include") {
                problem += "; a FIFO queue needs the attribute FifoQueue set to true";
            }
            invalid_config(&excerpt(name), problem)
        })?;
        self.broker().registry().commit().map(|()| queue)
    }

    /// Moves the queues' time forward, as if `span` had passed. A running clock keeps running.
    ///
    /// Delays, visibility timeouts, retention, long polls and the 60-second rules all see the new
    /// time. That includes the visibility timeout of a message that is being handled right now, so
    /// [wait](Self::wait_until) for the consumer first. Tokio's own timers do not move.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let sqs = inqueue::sqs::Sqs::new();
    /// let jobs = sqs.create_queue("jobs", [("DelaySeconds", "900")])?;
    /// jobs.send_message("later".into())?;
    ///
    /// sqs.advance(Duration::from_secs(900))?;
    /// assert_eq!(jobs.stats().visible, 1);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::SystemClock`] if the broker runs on the system clock, and [`Error::OutOfRange`] if
    /// the time would pass the year 2500.
    pub fn advance(&self, span: Duration) -> Result<()> {
        self.broker().clock().advance(span)?;
        move_tasks::advance_all(self.broker());
        Ok(())
    }

    /// Makes the service new again, so that tests can share it one after another.
    ///
    /// It deletes every queue and topic of the broker, on disk too, and clears the history, the usage, the
    /// scripted faults and the 60-second rules. The builder's settings and faults apply again. The
    /// clock does not go back, and clients and servers stay connected.
    pub fn reset(&self) {
        let (service, broker) = (&*self.service, self.broker());
        broker.list_topics("").into_iter().for_each(|name| _ = broker.delete_topic(name));
        let mut deletions = service.account().lock_admin();
        for name in broker.list("") {
            // The queue is gone either way. A failed store reports its error on the next call.
            _ = broker.delete_queue(name);
        }
        mem::take(&mut *deletions);
        drop(deletions);
        service.account().move_sources.lock().clear();
        // Only a broker's own faults can be invalid, and those fail each declaration anyway.
        _ = broker.set_faults(service.initial_faults.clone());
        service.faults.clear();
        service.history.clear();
        service.calls.clear();
        service.last_denial.lock().take();
        self.take_usage();
    }
}

/// # Assertions
///
/// The history is bounded by [`history_limit`](crate::sqs::SqsBuilder::history_limit). A list that
/// has outgrown it panics when it is read, so that no assertion passes on a partial history.
///
/// A queue is given by its name or URL. Its messages stay listed after it is deleted.
impl Sqs {
    /// Returns every protocol call, in the order they ended. Each attempt by an SDK is one call.
    /// Native calls are not listed.
    ///
    /// # Panics
    ///
    /// If there have been more calls than the history limit.
    #[track_caller]
    pub fn calls(&self) -> Vec<Call> {
        let log = &self.service.calls;
        let entries = log.lock();
        if entries.total > log.limit {
            drop(entries);
            incomplete(format_args!("more than {} calls were made", log.limit));
        }
        entries.calls.iter().cloned().collect()
    }

    /// Returns the messages that the queue accepted, in order, whether they came over the protocol,
    /// natively, from a topic or by a redrive. Dead letters and sends that a FIFO queue dropped as
    /// duplicates are not listed.
    ///
    /// # Panics
    ///
    /// If the history has overflowed.
    #[track_caller]
    pub fn sent(&self, queue: impl AsRef<str>) -> Vec<Peeked> {
        self.messages(queue.as_ref(), MessageEvent::Sent)
    }

    /// Returns the messages that were deleted from the queue, in order. A delete that removed
    /// nothing is not listed, and neither are messages that were purged, removed or expired.
    ///
    /// # Panics
    ///
    /// If the history has overflowed.
    #[track_caller]
    pub fn deleted(&self, queue: impl AsRef<str>) -> Vec<Peeked> {
        self.messages(queue.as_ref(), MessageEvent::Deleted)
    }

    /// Returns the messages that moved from this queue to its dead-letter queue, in order.
    ///
    /// # Panics
    ///
    /// If the history has overflowed.
    #[track_caller]
    pub fn dead_lettered(&self, queue: impl AsRef<str>) -> Vec<Peeked> {
        self.messages(queue.as_ref(), MessageEvent::DeadLettered)
    }

    #[track_caller]
    fn messages(&self, queue: &str, event: MessageEvent) -> Vec<Peeked> {
        match self.service.history.list(queue_in_url(queue), event) {
            Ok(messages) => messages,
            Err(Overflow::Entries(limit)) => incomplete(format_args!(
                "there were more than {limit} sends, deletes and dead letters"
            )),
            Err(Overflow::Bytes(limit)) => {
                incomplete(format_args!("more than {limit} bytes of messages were sent"))
            }
            Err(Overflow::Backlog) => incomplete(format_args!(
                "the queues held more messages than it could copy when the `Sqs` was built"
            )),
        }
    }

    /// Waits until `condition` returns `true`. It is checked at once, and then repeatedly.
    ///
    /// The timeout is in the runtime's time, so [`advance`](Self::advance) does not use it up.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> inqueue::Result<()> {
    /// use std::time::Duration;
    ///
    /// let sqs = inqueue::sqs::Sqs::new();
    /// let receipts = sqs.create_queue("receipts", [])?;
    /// std::thread::spawn(move || receipts.send_message("paid".into()));
    ///
    /// sqs.wait_until(Duration::from_secs(5), |sqs| sqs.sent("receipts").len() == 1).await?;
    /// assert_eq!(sqs.sent("receipts")[0].text()?, "paid");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ConditionNotMet`], which contains the [`report`](Self::report), after `timeout`.
    pub async fn wait_until(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&Sqs) -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        while !condition(self) {
            let elapsed = start.elapsed();
            if elapsed >= timeout {
                let (timeout, report) = (humantime::format_duration(timeout), self.report());
                let text = format!("the condition was still false after {timeout}\n\n{report}");
                return Err(Error::ConditionNotMet(Box::new(Verbatim(text))));
            }
            // The pause grows with the wait, so that hours of paused time take few checks.
            let pause = (elapsed / 100).max(MIN_PAUSE).min(timeout - elapsed);
            clock::sleep(pause).await.map_err(Error::Spawn)?;
        }
        Ok(())
    }

    /// Describes the service for a person who is debugging a test: its queues, the failed calls
    /// and their likely causes, the faults that have not fired, and the latest calls.
    ///
    /// It works even after the history has overflowed. Its layout may change in any release.
    pub fn report(&self) -> String {
        Report(&self.service).to_string()
    }
}

#[track_caller]
fn incomplete(cause: fmt::Arguments<'_>) -> ! {
    panic!(
        "the history is incomplete, because {cause}; raise `SqsBuilder::history_limit`, or call \
         `Sqs::reset` between tests"
    )
}

/// An error text that keeps its line breaks under `Debug`, which is how a failed test prints it.
#[derive(thiserror::Error)]
#[error("{0}")]
struct Verbatim(String);

impl fmt::Debug for Verbatim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
