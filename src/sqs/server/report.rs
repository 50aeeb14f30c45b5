//! The text of [`Sqs::report`](crate::sqs::Sqs::report).

use super::calls::{Call, Ending, Failure, RECENT_CALLS};
use super::service::Service;
use crate::queue::AnyQueue;
use crate::sqs::protocol::Address;
use crate::sqs::protocol::error::NO_SUCH_QUEUE;
use crate::topic::state::TopicInner;
use std::fmt::{self, Write};

const MAX_QUEUES: usize = 100;

pub(super) struct Report<'a>(pub(super) &'a Service);

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Service { broker, address: Address { account, region }, calls, faults, .. } = self.0;
        let entries = calls.lock();
        let mut recent: Vec<_> = entries.calls.iter().rev().take(RECENT_CALLS).cloned().collect();
        let (total, failures, notes) =
            (entries.total, entries.failures.clone(), entries.notes.clone());
        drop(entries);
        recent.reverse();
        let names = broker.list("");
        let queues: Vec<_> = names.iter().filter_map(|name| broker.get(name)).collect();

        let (queue_count, call_count) = (count(names.len(), "queue"), count(total, "call"));
        writeln!(f, "Account {account} in {region}: {queue_count}, {call_count}")?;
        let failed =
            |(failure, times): &(_, _)| repeated(describe_failure(failure, &names), *times);
        section(f, "Failures", failures.0.iter().map(failed))?;
        section(f, "Notes", notes.0.into_iter().map(|(note, times)| repeated(note, times)))?;
        let native = queues.iter().flat_map(|queue| {
            let on_queue = |fault| format!("{fault} on {} (native)", queue.name());
            queue.scripted_faults().into_iter().map(on_queue)
        });
        section(f, "Pending faults", faults.describe().into_iter().chain(native))?;
        let more = queues.len().checked_sub(MAX_QUEUES + 1).map(|n| format!("and {} more", n + 1));
        section(f, "Queues", queues.iter().take(MAX_QUEUES).map(describe_queue).chain(more))?;
        section(f, "Topics", broker.topics().iter().take(MAX_QUEUES).map(|it| describe_topic(it)))?;
        let runs = recent.chunk_by(Call::eq);
        section(
            f,
            "Latest calls",
            runs.map(|run| repeated(describe_call(&run[0]), run.len() as u64)),
        )
    }
}

/// Writes a titled list, unless it is empty. Lines quote users' text, so control characters are
/// escaped.
fn section(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    lines: impl Iterator<Item = String>,
) -> fmt::Result {
    for (index, line) in lines.enumerate() {
        if index == 0 {
            write!(f, "\n{title}:\n")?;
        }
        f.write_str("  ")?;
        for character in line.chars() {
            if character.is_control() {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        writeln!(f)?;
    }
    Ok(())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn repeated(line: String, times: u64) -> String {
    if times == 1 { line } else { format!("{times} x {line}") }
}

fn describe_queue(queue: &AnyQueue) -> String {
    let stats = queue.stats();
    format!(
        "{}: {} visible, {} in flight, {} delayed; {} sent, {} received, {} deleted, \
         {} dead-lettered, {} deduplicated, {} expired; {} waiting",
        queue.name(),
        stats.visible,
        stats.in_flight,
        stats.delayed,
        stats.sent,
        stats.received,
        stats.deleted,
        stats.dead_lettered,
        stats.deduplicated,
        stats.expired,
        count(queue.waiting_receives(), "poll"),
    )
}

fn describe_topic(topic: &TopicInner) -> String {
    format!("{}: {}", topic.name, count(topic.subscribers.read().len(), "subscription"))
}

fn describe_call(call: &Call) -> String {
    let queue = call.queue().map(|name| format!(" on {name}")).unwrap_or_default();
    let error = call.error().map(|code| format!(": {code}")).unwrap_or_default();
    let ending = match call.ending {
        Ending::Replied => "",
        Ending::ReplyLost => " (reply lost)",
        Ending::Cancelled => " (cancelled)",
    };
    format!("{}{queue}{error}{ending}", call.action())
}

fn describe_failure(Failure { call, is_entry, message }: &Failure, queues: &[String]) -> String {
    let subject = if *is_entry { "an entry of " } else { "" };
    let missing = call.queue().filter(|_| call.error() == Some(NO_SUCH_QUEUE.code));
    let hint = missing.and_then(|name| {
        let distance = |queue: &&String| strsim::osa_distance(name, queue);
        Some(match queues.iter().min_by_key(distance)? {
            nearest if nearest == name => " A queue of this name exists now.".into(),
            nearest => format!(" The nearest existing name is {nearest}."),
        })
    });
    format!("{subject}{}: {message}{}", describe_call(call), hint.unwrap_or_default())
}
