//! A serde deserializer that reads an action's input from a form.
//!
//! The input type drives the decoding, so unknown names are skipped and recursion is no deeper than
//! the type. A struct must list its fields, which rules out `#[serde(flatten)]`.

use super::dialect::{Dialect, EntryNames};
use super::form::Node;
use crate::sqs::protocol::error::{self, SERIALIZATION};
use crate::util::text::excerpt;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use std::fmt::Display;
use std::num::NonZeroU32;

pub(super) fn from_form<T: DeserializeOwned>(
    root: Node<'_>,
    dialect: Dialect,
    action: &str,
) -> error::Result<T> {
    T::deserialize(Decoder { node: root, member: "", dialect, action }).map_err(|error| {
        let Error { parameter, reason } = error;
        let (parameter, reason) = (excerpt(&parameter.unwrap_or_default()), excerpt(&reason));
        SERIALIZATION.with(format!("The parameter {parameter} is malformed: {reason}."))
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Error {
    /// The innermost parameter that was being read.
    parameter: Option<String>,
    reason: String,
}

impl de::Error for Error {
    fn custom<T: Display>(reason: T) -> Self {
        Self { parameter: None, reason: reason.to_string() }
    }
}

impl Error {
    fn new(node: Node<'_>, reason: &str) -> Self {
        Self { parameter: Some(node.name().into()), reason: reason.into() }
    }
}

#[derive(Clone, Copy)]
struct Decoder<'f> {
    node: Node<'f>,
    /// The struct member that the node belongs to.
    member: &'static str,
    dialect: Dialect,
    action: &'f str,
}

impl<'f> Decoder<'f> {
    fn at(self, node: Node<'f>) -> Self {
        Self { node, ..self }
    }

    fn text(self) -> Result<&'f str, Error> {
        self.node.value().ok_or_else(|| Error::new(self.node, "expected a single value"))
    }

    /// Names this node in an error that names no parameter yet.
    fn locate<T>(self, outcome: Result<T, Error>) -> Result<T, Error> {
        outcome.map_err(|mut error| {
            error.parameter.get_or_insert_with(|| self.node.name().into());
            error
        })
    }

    /// Returns the node that holds a collection's numbered items.
    fn unwrap_collection(self, wrapper: Option<&str>) -> Result<Node<'f>, Error> {
        let Some(wrapper) = wrapper else { return Ok(self.node) };
        match self.node.children().find(|&(part, _)| part != wrapper) {
            Some((_, stray)) => Err(Error::new(stray, &format!("expected `{wrapper}.N`"))),
            None => Ok(self.node.child(wrapper).unwrap_or_default()),
        }
    }
}

/// Returns a collection's items in the order of their indexes. Gaps are closed.
fn numbered_items(collection: Node<'_>) -> Result<impl Iterator<Item = Node<'_>>, Error> {
    let mut items = Vec::new();
    for (part, node) in collection.children() {
        let index = part.parse::<NonZeroU32>();
        items.push((index.map_err(|_| Error::new(node, "expected an index, from 1"))?, node));
    }
    items.sort_by_key(|&(index, _)| index);
    Ok(items.into_iter().map(|(_, node)| node))
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = Error;

    /// Reads an integer if the text is one. Strings are read by `deserialize_str` instead.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?;
        self.locate(match text.parse() {
            Ok(number) => visitor.visit_i64(number),
            Err(_) => visitor.visit_str(text),
        })
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let flag = self.text()?.to_ascii_lowercase().parse();
        visitor.visit_bool(flag.map_err(|_| Error::new(self.node, "expected true or false"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.locate(visitor.visit_str(self.text()?))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.locate(visitor.visit_some(self))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.locate(visitor.visit_newtype_struct(self))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let list = self.unwrap_collection(self.dialect.list_item())?;
        // An item can also be sent with no index, as in `AttributeName=All`.
        let items = list.repetitions().chain(numbered_items(list)?);
        visitor.visit_seq(SeqDeserializer::new(items.map(|node| self.at(node))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let names = self.dialect.entry_names(self.member);
        let EntryNames { key, value } = names.ok_or_else(|| Error::new(self.node, "not a map"))?;
        let map = self.unwrap_collection(self.dialect.map_entry())?;
        // A single entry can be sent with no index, as in `Attribute.Name=DelaySeconds`.
        let entries =
            if map.child(key).is_some() { vec![map] } else { numbered_items(map)?.collect() };
        if let Some(&entry) = entries.iter().find(|entry| entry.child(key).is_none()) {
            return Err(Error::new(entry, &format!("the entry has no `{key}`")));
        }
        let part = |entry, name| self.at(Node::child(entry, name).unwrap_or_default());
        let entries = entries.into_iter().map(|entry| (part(entry, key), part(entry, value)));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let members = self.node.children().filter_map(|(name, node)| {
            let is_named = |field: &&str| self.dialect.wire_name(self.action, field) == name;
            let member = fields.iter().copied().find(is_named)?;
            Some((member, Decoder { node, member, ..self }))
        });
        self.locate(visitor.visit_map(MapDeserializer::new(members)))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier
    }
}

impl IntoDeserializer<'_, Error> for Decoder<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
