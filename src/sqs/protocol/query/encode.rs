//! A serde serializer that writes an action's output as XML elements.

use super::dialect::{Dialect, EntryNames};
use super::xml::{Document, StartTag};
use crate::sqs::protocol::serializer::common_serializer_items;
use compact_str::CompactString;
use serde::ser::{SerializeMap, SerializeSeq, SerializeStruct};
use serde::{Serialize, Serializer};
use std::fmt::{self, Display, Error, Write as _};

/// Writes `output` as the element `name`. It fails only on a type that no API uses, such as a tuple.
pub(super) fn to_xml(
    xml: &mut Document,
    dialect: Dialect,
    action: &str,
    name: &str,
    output: &impl Serialize,
) -> fmt::Result {
    output.serialize(Encoder { xml, dialect, action, name, entry_names: None })
}

/// Writes one value as the element `name`, or as several if it is a flattened list or map.
struct Encoder<'e> {
    xml: &'e mut Document,
    dialect: Dialect,
    action: &'e str,
    name: &'e str,
    /// Set if the value is a map. Serde also presents a struct with flattened fields as one.
    entry_names: Option<EntryNames>,
}

impl<'e> Encoder<'e> {
    fn write_scalar(self, value: impl Display) -> fmt::Result {
        self.collect_str(&value)
    }

    fn open(self, is_wrapped: bool) -> Compound<'e> {
        let tag = is_wrapped.then(|| self.xml.start(self.name));
        Compound { encoder: self, tag, key: CompactString::default() }
    }

    fn child<'c>(&'c mut self, name: &'c str) -> Encoder<'c> {
        let Self { dialect, action, .. } = *self;
        Encoder { xml: self.xml, dialect, action, name, entry_names: None }
    }

    fn member<'c>(&'c mut self, member: &'c str) -> Encoder<'c> {
        let entry_names = self.dialect.entry_names(member);
        Encoder { entry_names, ..self.child(self.dialect.wire_name(self.action, member)) }
    }
}

impl<'e> Serializer for Encoder<'e> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'e>;
    type SerializeMap = Compound<'e>;
    type SerializeStruct = Compound<'e>;

    fn serialize_str(self, text: &str) -> fmt::Result {
        self.xml.text_element(self.name, text);
        Ok(())
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> fmt::Result {
        self.xml.element(self.name, |xml| write!(xml, "{value}"))
    }

    fn serialize_none(self) -> fmt::Result {
        Ok(())
    }

    fn serialize_unit(self) -> fmt::Result {
        self.serialize_str("")
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'e>, Error> {
        let is_wrapped = self.dialect.list_item().is_some();
        Ok(self.open(is_wrapped))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'e>, Error> {
        let is_wrapped = self.entry_names.is_none() || self.dialect.map_entry().is_some();
        Ok(self.open(is_wrapped))
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'e>, Error> {
        Ok(self.open(true))
    }

    common_serializer_items!();
}

/// A list, map or struct that is being written.
struct Compound<'e> {
    encoder: Encoder<'e>,
    /// `None` for a flattened list or map, which has no element of its own.
    tag: Option<StartTag>,
    /// The key whose value comes next.
    key: CompactString,
}

impl Compound<'_> {
    fn close(self) -> fmt::Result {
        if let Some(tag) = self.tag {
            self.encoder.xml.end(self.encoder.name, tag);
        }
        Ok(())
    }
}

impl SerializeSeq for Compound<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> fmt::Result {
        let list = &mut self.encoder;
        item.serialize(list.child(list.dialect.list_item().unwrap_or(list.name)))
    }

    fn end(self) -> fmt::Result {
        self.close()
    }
}

impl SerializeStruct for Compound<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, member: &str, value: &T) -> fmt::Result {
        value.serialize(self.encoder.member(member))
    }

    fn end(self) -> fmt::Result {
        self.close()
    }
}

impl SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        self.key.clear();
        write!(self.key, "{}", AsText(key))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        let map = &mut self.encoder;
        let Some(names) = map.entry_names else { return value.serialize(map.member(&self.key)) };
        let mut entry = map.child(map.dialect.map_entry().unwrap_or(map.name)).open(true);
        entry.serialize_field(names.key, self.key.as_str())?;
        entry.serialize_field(names.value, value)?;
        entry.close()
    }

    fn end(self) -> fmt::Result {
        self.close()
    }
}

/// Displays a value that serializes as a string or a number.
struct AsText<T>(T);

impl<T: Serialize> Display for AsText<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serialize(f)
    }
}
