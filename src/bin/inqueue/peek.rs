//! `inqueue peek`.

use crate::output::{self, cell, timestamp};
use crate::selection::{Filter, Selection};
use crate::store::StoreArguments;
use crate::{Result, error, escape};
use base64::prelude::{BASE64_STANDARD, Engine};
use inqueue::{AnyQueue, MessageId, MessageState, Peeked};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// Show a queue's messages, without receiving them
///
/// The table cuts long bodies and reasons short. To see all of a message, give its id or --json.
#[derive(clap::Args)]
pub struct Peek {
    #[command(flatten)]
    arguments: StoreArguments,

    #[command(flatten)]
    selection: Selection,

    /// Show at most this many messages
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 100, conflicts_with = "ids")]
    #[arg(value_parser = |text: &str| text.trim().parse::<usize>())]
    limit: usize,

    /// Show every message
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl Peek {
    pub fn run(self) -> Result<()> {
        let broker = self.arguments.store()?.read()?;
        let queue = self.selection.queue(&broker)?;
        match self.selection.filter() {
            Filter::Ids(ids) => self.show(&queue, &ids),
            filter => self.scan(&queue, &filter),
        }
    }

    fn show(&self, queue: &AnyQueue, ids: &BTreeSet<MessageId>) -> Result<()> {
        let found = ids.iter().filter_map(|&id| queue.find(id).transpose());
        let messages = found.map(|it| it.map(Shown)).collect::<inqueue::Result<Vec<_>>>()?;
        if self.arguments.format.json {
            return Ok(self.arguments.format.print(&messages, [])?);
        }
        let tables: Vec<_> = messages.iter().map(Shown::details).collect();
        Ok(output::print_table(tables.join(&Vec::new()))?)
    }

    fn scan(&self, queue: &AnyQueue, filter: &Filter) -> Result<()> {
        let mut is_complete = true;
        let readable = queue.scan().filter_map(|message| {
            is_complete &= message.is_ok();
            message.inspect_err(|error| error::report(error)).ok()
        });
        let mut messages = readable.filter(|it| filter.matches(it)).map(Shown);
        let limit = if self.all { usize::MAX } else { self.limit };
        self.arguments.format.print_all(
            messages.by_ref().take(limit),
            &Shown::HEADINGS,
            Shown::cells,
        )?;
        if messages.next().is_some() {
            output::note("there are more messages; to see them, use --limit or --all");
        }
        drop(messages);
        if is_complete { Ok(()) } else { Err("some messages could not be read".into()) }
    }
}

/// A message, as the program prints it.
struct Shown(Peeked);

impl Shown {
    const HEADINGS: [&str; 7] = ["ID", "STATE", "SENT", "RECEIVES", "GROUP", "REASON", "BODY"];

    fn state(&self) -> &'static str {
        match self.0.state() {
            MessageState::Visible => "visible",
            MessageState::InFlight => "in_flight",
            MessageState::Delayed => "delayed",
        }
    }

    fn cells(&self) -> Vec<String> {
        let Self(message) = self;
        vec![
            message.id().to_string(),
            self.state().into(),
            timestamp(message.sent_at()),
            message.receive_count().to_string(),
            cell(message.group()),
            message.dead_letter_reason().map_or_else(|| "-".into(), escape::excerpt),
            escape::excerpt(message.body()),
        ]
    }

    /// Every field but the attributes and the body.
    fn fields(&self) -> Vec<(&'static str, Value)> {
        let Self(message) = self;
        vec![
            ("id", json!(message.id())),
            ("state", json!(self.state())),
            ("sent_at", json!(timestamp(message.sent_at()))),
            ("visible_at", json!(message.visible_at().map(timestamp))),
            ("first_received_at", json!(message.first_received_at().map(timestamp))),
            ("receive_count", json!(message.receive_count())),
            ("group", json!(message.group())),
            ("dedup_id", json!(message.dedup_id())),
            ("unique_key", json!(message.unique_key())),
            // As text, because it is too large for many readers of JSON.
            ("sequence", json!(message.sequence().map(|it| it.to_string()))),
            ("trace_header", json!(message.trace_header())),
            ("dead_letter_source", json!(message.dead_letter_source())),
            ("dead_letter_reason", json!(message.dead_letter_reason())),
        ]
    }

    /// A row for each field that the message has.
    fn details(&self) -> Vec<Vec<String>> {
        let row = |name: &str, value: &[u8]| vec![escape::bytes(name), escape::bytes(value)];
        let fields = self.fields().into_iter().filter_map(|(name, value)| match value {
            Value::Null => None,
            Value::String(text) => Some(row(name, text.as_bytes())),
            number => Some(row(name, number.to_string().as_bytes())),
        });
        let attributes = self.0.attributes().map(|(name, attribute)| {
            row(&format!("attribute {name} ({})", attribute.data_type()), attribute.as_bytes())
        });
        fields.chain(attributes).chain([row("body", self.0.body())]).collect()
    }
}

impl Serialize for Shown {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let attributes = Map::from_iter(self.0.attributes().map(|(name, attribute)| {
            let data_type = attribute.data_type();
            let value = match attribute.as_str() {
                Some(text) => json!({"type": data_type, "value": text}),
                None => json!({"type": data_type, "value_base64": base64(attribute.as_bytes())}),
            };
            (name.to_owned(), value)
        }));
        let body = match self.0.text() {
            Ok(text) => ("body", json!(text)),
            Err(_) => ("body_base64", json!(base64(self.0.body()))),
        };
        let rest = [("attributes", attributes.into()), body];
        serializer.collect_map(self.fields().into_iter().chain(rest))
    }
}

fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}
