//! Parsing `application/x-www-form-urlencoded` text into a tree of dotted names.

use crate::sqs::protocol::error::{ApiError, Result, SERIALIZATION};
use crate::util::search::{any_byte, split_at_byte};
use crate::util::text::excerpt;
use std::borrow::Cow;
use std::cmp::Ordering;

/// Several times what the largest valid request has. It bounds the memory that parsing takes.
const MAX_PARAMETERS: usize = 10_000;

/// The most dot-separated parts in a name. The deepest name that an action reads has nine.
const MAX_DEPTH: usize = 32;

struct Parameter<'a> {
    name: Cow<'a, str>,
    value: Cow<'a, str>,
}

/// A request's parameters. They are sorted so that those under one name are adjacent.
#[derive(Default)]
pub(super) struct Form<'a>(Vec<Parameter<'a>>);

impl<'a> Form<'a> {
    /// Parses the parameters of the URL and of the body. If both have a name, the body's wins.
    pub(super) fn parse(url_query: &'a str, body: &'a [u8]) -> Result<Self> {
        let body = str::from_utf8(body).map_err(|_| malformed("The request is not UTF-8."))?;
        let mut parameters = Vec::with_capacity(8);
        let texts = [url_query, body].into_iter().filter(|text| !text.is_empty());
        for pair in texts.flat_map(|text| text.split('&')).filter(|pair| !pair.is_empty()) {
            if parameters.len() == MAX_PARAMETERS {
                return Err(malformed(format!(
                    "A request can have at most {MAX_PARAMETERS} parameters."
                )));
            }
            parameters.push(Parameter::parse(pair)?);
        }
        parameters.sort_by(|a, b| compare_names(&a.name, &b.name));
        Ok(Self(parameters))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|parameter| parameter.name == name).map(|found| &*found.value)
    }

    /// Adds a parameter that applies unless the request has one of that name.
    pub(super) fn set_default(&mut self, name: &'a str, value: &'a str) {
        let first = self.0.partition_point(|other| compare_names(&other.name, name).is_lt());
        self.0.insert(first, Parameter { name: name.into(), value: value.into() });
    }

    pub(super) fn root(&self) -> Node<'_> {
        Node { own: &[], nested: &self.0, offset: 0 }
    }
}

impl<'a> Parameter<'a> {
    fn parse(pair: &'a str) -> Result<Self> {
        let (name, value) = split_at_byte(pair, b'=').unwrap_or((pair, ""));
        let (Some(decoded), Some(value)) = (decode(name), decode(value)) else {
            let name = excerpt(name);
            return Err(malformed(format!("The parameter {name} is not percent-encoded UTF-8.")));
        };
        let dots = || decoded.bytes().filter(|&byte| byte == b'.').count();
        if decoded.len() >= MAX_DEPTH && dots() >= MAX_DEPTH {
            let name = excerpt(name);
            return Err(malformed(format!("The name {name} has more than {MAX_DEPTH} parts.")));
        }
        Ok(Self { name: decoded, value })
    }
}

/// Decodes a name or a value. A browser's decoder would keep a stray `%` and replace invalid UTF-8.
/// This returns `None` instead, so that a damaged message is never stored.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    if !any_byte(text, |byte| (byte == b'%') | (byte == b'+')) {
        return Some(text.into());
    }
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let (mut decoded, mut bytes, mut length) = (text.as_bytes().to_vec(), text.bytes(), 0);
    while let Some(byte) = bytes.next() {
        decoded[length] = match byte {
            b'+' => b' ',
            b'%' => digit(bytes.next()?)? << 4 | digit(bytes.next()?)?,
            _ => byte,
        };
        length += 1;
    }
    decoded.truncate(length);
    String::from_utf8(decoded).ok().map(Cow::Owned)
}

/// Orders names part by part, by treating the dot as the lowest character.
fn compare_names(a: &str, b: &str) -> Ordering {
    let shared = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let rank = |name: &str| name.as_bytes().get(shared).map(|&byte| (byte != b'.', byte));
    rank(a).cmp(&rank(b))
}

fn malformed(message: impl Into<String>) -> ApiError {
    SERIALIZATION.with(message)
}

/// The parameters at and under one name, such as `Attribute.1`.
#[derive(Clone, Copy, Default)]
pub(super) struct Node<'f> {
    /// The parameters with exactly this name, in the order they were sent.
    own: &'f [Parameter<'f>],
    /// The parameters whose names continue with a dot.
    nested: &'f [Parameter<'f>],
    /// Where the next part starts in each nested name.
    offset: usize,
}

impl<'f> Node<'f> {
    /// Returns the full name, or an empty string for the root and for an absent node.
    pub(super) fn name(self) -> &'f str {
        let first = self.own.first().or(self.nested.first());
        first.map_or("", |parameter| &parameter.name[..self.offset.saturating_sub(1)])
    }

    /// Returns the last value sent under exactly this name. An absent node has an empty value, and
    /// one that has only nested parameters has none.
    pub(super) fn value(self) -> Option<&'f str> {
        self.own.last().map(|last| &*last.value).or(self.nested.is_empty().then_some(""))
    }

    /// Returns a node for each non-empty value sent under exactly this name.
    pub(super) fn repetitions(self) -> impl Iterator<Item = Node<'f>> {
        let values = self.own.chunks(1).filter(|own| !own[0].value.is_empty());
        values.map(move |own| Node { own, nested: &[], offset: self.offset })
    }

    /// Returns each distinct next part of the nested names, with its node.
    pub(super) fn children(self) -> Children<'f> {
        Children { rest: self.nested, offset: self.offset }
    }

    pub(super) fn child(self, name: &str) -> Option<Node<'f>> {
        self.children().find_map(|(part, node)| (part == name).then_some(node))
    }
}

pub(super) struct Children<'f> {
    rest: &'f [Parameter<'f>],
    offset: usize,
}

impl<'f> Iterator for Children<'f> {
    type Item = (&'f str, Node<'f>);

    fn next(&mut self) -> Option<Self::Item> {
        let tail = &self.rest.first()?.name[self.offset..];
        let part = &tail[..tail.bytes().position(|byte| byte == b'.').unwrap_or(tail.len())];
        let mut take = |continues: fn(&str) -> bool| {
            let belongs = |parameter: &&Parameter<'_>| {
                parameter.name[self.offset..].strip_prefix(part).is_some_and(continues)
            };
            let (taken, rest) = self.rest.split_at(self.rest.iter().take_while(belongs).count());
            self.rest = rest;
            taken
        };
        let (own, nested) = (take(str::is_empty), take(|rest| rest.starts_with('.')));
        Some((part, Node { own, nested, offset: self.offset + part.len() + 1 }))
    }
}
