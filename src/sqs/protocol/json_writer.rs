//! A serde serializer that writes an action's output as JSON.
//!
//! Its output is `serde_json`'s. That crate tests each byte of every key and string in turn, which
//! is most of the cost of a reply, while this one copies keys and plain strings whole.

use super::serializer::common_serializer_items;
use crate::util::json::push_json_string;
use serde::ser::{SerializeMap, SerializeSeq, SerializeStruct};
use serde::{Serialize, Serializer};
use serde_json::Error;

/// Enough for most replies, and for most items of a list.
const REPLY_CAPACITY: usize = 512;
const ITEM_CAPACITY: usize = 320;

pub(super) fn to_json(output: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(REPLY_CAPACITY);
    output
        .serialize(Writer(&mut json))
        .expect("an output has only scalars, lists, maps and structs");
    json
}

struct Writer<'w>(&'w mut Vec<u8>);

impl<'w> Writer<'w> {
    fn write_scalar(self, value: impl Serialize) -> Result<(), Error> {
        serde_json::to_writer(self.0, &value)
    }

    #[inline]
    fn open(self, bracket: u8) -> Result<Compound<'w>, Error> {
        self.0.push(bracket);
        Ok(Compound { json: self.0, is_empty: true })
    }
}

impl<'w> Serializer for Writer<'w> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'w>;
    type SerializeMap = Compound<'w>;
    type SerializeStruct = Compound<'w>;

    #[inline]
    fn serialize_str(self, text: &str) -> Result<(), Error> {
        push_json_string(self.0, text);
        Ok(())
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.write_scalar(())
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Compound<'w>, Error> {
        self.0.reserve(length.unwrap_or(0) * ITEM_CAPACITY);
        self.open(b'[')
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'w>, Error> {
        self.open(b'{')
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'w>, Error> {
        self.open(b'{')
    }

    common_serializer_items!();
}

/// A list, map or struct that is being written.
struct Compound<'w> {
    json: &'w mut Vec<u8>,
    is_empty: bool,
}

impl Compound<'_> {
    /// Starts an item or a member.
    #[inline]
    fn next(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.json.push(b',');
        }
        self.json
    }

    #[inline]
    fn close(self, bracket: u8) -> Result<(), Error> {
        self.json.push(bracket);
        Ok(())
    }
}

impl SerializeSeq for Compound<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        item.serialize(Writer(self.next()))
    }

    fn end(self) -> Result<(), Error> {
        self.close(b']')
    }
}

impl SerializeStruct for Compound<'_> {
    type Ok = ();
    type Error = Error;

    /// The names of an output's members need no escaping.
    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        member: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.next().push(b'"');
        self.json.extend_from_slice(member.as_bytes());
        self.json.extend_from_slice(b"\":");
        value.serialize(Writer(self.json))
    }

    fn end(self) -> Result<(), Error> {
        self.close(b'}')
    }
}

impl SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        key.serialize(Writer(self.next()))
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.json.push(b':');
        value.serialize(Writer(self.json))
    }

    fn end(self) -> Result<(), Error> {
        self.close(b'}')
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_output_is_that_of_serde_json() {
        #[derive(Serialize)]
        struct Output {
            absent: Option<u8>,
            value: serde_json::Value,
        }

        let texts = ('\0'..='\u{100}').map(|character| format!("a{character}"));
        let value =
            json!({"texts": Vec::from_iter(texts), "\"": [[], {}, 1, -0.5, true, null, ""]});
        let output = Output { absent: None, value };
        assert_eq!(to_json(&output), serde_json::to_vec(&output).unwrap());
    }
}
