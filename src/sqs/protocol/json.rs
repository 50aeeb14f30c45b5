//! Serde adapters for SQS's JSON conventions.

use crate::config::limits::{BATCH_LENGTH, Limits, Range};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, forward_to_deserialize_any};
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

/// A 32-bit integer. `5.0` is accepted, but `"5"` is not.
#[derive(Clone, Copy)]
pub(crate) struct Int(pub(crate) i32);

impl Int {
    /// Converts to seconds, or returns `None` if outside the SQS bounds of `range`.
    pub(crate) fn seconds_in(self, range: &Range<Duration>) -> Option<Duration> {
        range.in_sqs(Duration::from_secs(self.0.try_into().ok()?))
    }

    /// Converts to a count, or returns `None` if outside the SQS bounds of `range`.
    pub(crate) fn count_in(self, range: &Range<usize>) -> Option<usize> {
        range.in_sqs(self.0.try_into().ok()?)
    }

    /// Converts to a count, or returns `None` if outside `1..=max`.
    pub(crate) fn up_to(self, max: usize) -> Option<usize> {
        usize::try_from(self.0).ok().filter(|count| (1..=max).contains(count))
    }
}

impl Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Int {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IntVisitor)
    }
}

struct IntVisitor;

impl Visitor<'_> for IntVisitor {
    type Value = Int;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an integer")
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Int, E> {
        let whole = number as i32;
        if f64::from(whole) == number {
            Ok(Int(whole))
        } else {
            Err(E::custom(format_args!("{number:?} cannot be converted to Integer")))
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Int, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Int, E> {
        self.visit_f64(number as f64)
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Int, E> {
        Err(E::custom("STRING_VALUE cannot be converted to Integer"))
    }
}

/// The outcome of parsing a string, which is not copied. The action decides what a failure means.
pub(crate) struct Parsed<T: FromStr>(pub(crate) Result<T, Box<T::Err>>);

impl<'de, T: FromStr> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ParsedVisitor(PhantomData))
    }
}

struct ParsedVisitor<T>(PhantomData<T>);

impl<T: FromStr> Visitor<'_> for ParsedVisitor<T> {
    type Value = Parsed<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Parsed<T>, E> {
        Ok(Parsed(text.parse().map_err(Box::new)))
    }
}

/// Base64-encoded bytes.
pub(crate) struct Blob(pub(crate) Vec<u8>);

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Blob).map_err(|error| de::Error::custom(format_args!("Invalid base64: {error}")))
    }
}

/// A struct that must be a JSON object. By default serde would also accept an array.
pub(crate) struct Object<T>(pub(crate) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(ObjectOnly(deserializer)).map(Object)
    }
}

/// Wraps a deserializer, and then its visitor, so that only an object is accepted.
struct ObjectOnly<T>(T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for ObjectOnly<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(ObjectOnly(visitor))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct(name, fields, ObjectOnly(visitor))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for ObjectOnly<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(map)
    }
}

/// The entries of a batch. Entries beyond SQS's limit are counted but not stored.
pub(crate) struct Entries<T> {
    pub(crate) kept: Vec<T>,
    pub(crate) excess: usize,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let kept = Vec::with_capacity(BATCH_LENGTH.max(Limits::Sqs));
        deserializer.deserialize_seq(Entries { kept, excess: 0 })
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while self.kept.len() < BATCH_LENGTH.max(Limits::Sqs) {
            let Some(Object(entry)) = list.next_element()? else { return Ok(self) };
            self.kept.push(entry);
        }
        while let Some(IgnoredAny) = list.next_element()? {
            self.excess += 1;
        }
        Ok(self)
    }
}

/// A JSON object that preserves the order of its members.
pub(crate) struct Members<K, V>(pub(crate) Vec<(K, V)>);

impl<K, V> Members<K, V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K, V> FromIterator<(K, V)> for Members<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Members<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Members<String, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Members<String, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Serializes a value whose map keys are all strings, which cannot fail.
pub(crate) fn to_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}
