//! The value of a message attribute, and the rules that SQS has for it.

use super::buffer::{is_oversized, trim_bytes};
use super::decimal::Decimal;
use crate::util::text::{BytesExcerpt, forbidden_character, is_printable_ascii, is_word};
use bytes::Bytes;
use compact_str::{CompactString, ToCompactString, format_compact};
use std::fmt::{self, Debug, Display};

/// The longest attribute name or data type, in bytes.
const MAX_LABEL: usize = 256;

/// The value of a message attribute: a string, a number or bytes.
///
/// Strings, numbers and bytes convert into an `Attribute`, so [`Message::attribute`] accepts them
/// directly. An attribute is checked when its message is sent.
///
/// ```
/// use inqueue::{Attribute, Message};
///
/// let message = Message::new("resize")
///     .attribute("format", "png")
///     .attribute("width", 640)
///     .attribute("price", Attribute::number("19.99").label("eur"));
/// let types: Vec<_> = message.attributes().map(|(_, value)| value.data_type()).collect();
/// assert_eq!(types, ["String", "Number.eur", "Number"]); // sorted by name
/// ```
///
/// [`Message::attribute`]: crate::Message::attribute
#[derive(Clone)]
pub struct Attribute {
    value: Value,
    /// The full data type, such as `Number.eur`, if there is a label.
    labelled: Option<Box<str>>,
    /// Set if the value is of a common form that SQS is sure to accept, and has no label. For a
    /// literal, this is known at compile time.
    is_plain: bool,
}

#[derive(Clone)]
enum Value {
    String(CompactString),
    Number(CompactString),
    Binary(Bytes),
}

/// A data type without its label. The discriminants are part of the store format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BaseType {
    String = 0,
    Number = 1,
    Binary = 2,
}

impl BaseType {
    #[inline]
    pub(super) fn from_code(code: usize) -> Option<Self> {
        [Self::String, Self::Number, Self::Binary].get(code).copied()
    }

    #[inline]
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::String => "String",
            Self::Number => "Number",
            Self::Binary => "Binary",
        }
    }
}

/// Why a message attribute was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AttributeFault {
    /// The name is longer than 256 bytes.
    #[error("its name is too long; use at most 256 bytes")]
    NameTooLong,
    /// The name is empty, or has a character or a dot that SQS does not allow.
    #[error("its name must be letters, digits, `_` and `-`, with single dots between them")]
    NameMalformed,
    /// The name starts with `AWS.` or `Amazon.`.
    #[error("names that start with `AWS.` or `Amazon.` are reserved; choose another")]
    NameReserved,
    /// The data type, with its label, is longer than 256 bytes.
    #[error("its data type is too long; use at most 256 bytes, label included")]
    TypeTooLong,
    /// The label has no characters.
    #[error("its label is empty; give it one, or leave the label out")]
    EmptyLabel,
    /// The value has no bytes.
    #[error("its value is empty; give it one, or leave the attribute out")]
    Empty,
    /// A string contains a character that SQS does not allow.
    #[error("it contains the character {0:?}, which SQS does not allow; send it as bytes")]
    Character(char),
    /// A `Number` is not a decimal number within SQS's precision and range.
    #[error("its value must be a decimal number of at most 38 digits, from 1e-128 to 1e126")]
    NotANumber,
    /// A durable queue was sent a pointer to a [large payload](crate::Payloads) that belongs to
    /// another durable broker or to a queue in memory.
    #[error(
        "it marks a payload that belongs to a queue outside this store; send the whole body, or \
         send the message through a `PayloadQueue`"
    )]
    ForeignPayload,
}

impl Attribute {
    #[inline(always)]
    fn new(is_plain: bool, value: Value) -> Self {
        Self { value, labelled: None, is_plain }
    }

    /// An attribute of type `String`.
    #[inline(always)]
    pub fn string(value: impl AsRef<str>) -> Self {
        let text = value.as_ref();
        Self::new(is_plain_text(text), Value::String(CompactString::new(text)))
    }

    fn owned_string(text: String) -> Self {
        if is_oversized(text.len(), text.capacity()) {
            return Self::string(text);
        }
        Self::new(is_plain_text(&text), Value::String(text.into()))
    }

    /// An attribute of type `Number`, from a number or its decimal text. It is delivered as
    /// it was written.
    pub fn number(value: impl Display) -> Self {
        Self::from_decimal(format_compact!("{value}"))
    }

    #[inline]
    pub(super) fn number_text(text: &str) -> Self {
        Self::from_decimal(CompactString::new(text))
    }

    #[inline]
    fn from_decimal(text: CompactString) -> Self {
        Self::new(Decimal::is_integer(&text), Value::Number(text))
    }

    /// Like [`number`](Self::number), but avoids the formatting machinery.
    #[inline]
    fn integer(value: impl Display) -> Self {
        Self::from_decimal(value.to_compact_string())
    }

    /// An attribute of type `Binary`.
    pub fn binary(value: impl Into<Bytes>) -> Self {
        let bytes = trim_bytes(value.into());
        Self::new(!bytes.is_empty(), Value::Binary(bytes))
    }

    /// Adds a custom label to the data type, as in `Binary.png`.
    #[must_use]
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.labelled = Some([self.base_type(), ".", label.as_ref()].concat().into());
        self.is_plain = false;
        self
    }

    /// `String`, `Number` or `Binary`, followed by a dot and the label if there is one.
    #[inline]
    pub fn data_type(&self) -> &str {
        self.labelled.as_deref().unwrap_or(self.base_type())
    }

    /// The text of a string or a number. `None` for a binary attribute.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::String(text) | Value::Number(text) => Some(text),
            Value::Binary(_) => None,
        }
    }

    /// The value's bytes, whatever its type.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.value {
            Value::Binary(bytes) => bytes,
            Value::String(text) | Value::Number(text) => text.as_bytes(),
        }
    }

    /// Creates an attribute from its data type and value. Returns `None` if the type is unknown, or
    /// if a string or number is not UTF-8.
    #[cfg(any(feature = "sqs", feature = "durable"))]
    pub(crate) fn typed(data_type: &str, value: &[u8]) -> Option<Self> {
        let (base, label) = data_type.split_once('.').unzip();
        let attribute = match base.unwrap_or(data_type) {
            "String" => Self::string(str::from_utf8(value).ok()?),
            "Number" => Self::number_text(str::from_utf8(value).ok()?),
            "Binary" => Self::from(value),
            _ => return None,
        };
        Some(label.into_iter().fold(attribute, Self::label))
    }

    /// The number of bytes that the attribute adds to a message's size under this name.
    #[cfg(feature = "sqs")]
    pub(crate) fn size(&self, name: &str) -> usize {
        name.len() + self.data_type().len() + self.as_bytes().len()
    }

    /// Returns whether the values are equal, ignoring labels and how a number is written.
    pub(crate) fn has_value_of(&self, other: &Self) -> bool {
        match (self.base_type(), self.as_str().zip(other.as_str())) {
            (base, _) if base != other.base_type() => false,
            ("Number", Some((a, b))) => {
                Decimal::parse(a).is_some_and(|a| Decimal::parse(b) == Some(a))
            }
            _ => self.as_bytes() == other.as_bytes(),
        }
    }

    #[inline]
    pub(crate) fn base_type(&self) -> &'static str {
        self.base().name()
    }

    #[inline]
    pub(super) fn base(&self) -> BaseType {
        match self.value {
            Value::String(_) => BaseType::String,
            Value::Number(_) => BaseType::Number,
            Value::Binary(_) => BaseType::Binary,
        }
    }

    /// The part of the data type after the base type: a dot and the label, or nothing.
    #[inline]
    pub(super) fn suffix(&self) -> &str {
        self.labelled.as_ref().map_or("", |data_type| &data_type[self.base_type().len()..])
    }

    #[inline(always)]
    pub(crate) fn check(&self, name: &str) -> Result<(), AttributeFault> {
        let is_plain = self.is_plain && name.len() <= MAX_LABEL && is_word(name);
        if is_plain { Ok(()) } else { self.check_unusual(name) }
    }

    fn check_unusual(&self, name: &str) -> Result<(), AttributeFault> {
        check_name(name)?;
        if self.labelled.as_ref().is_some_and(|data_type| data_type.len() > MAX_LABEL) {
            return Err(AttributeFault::TypeTooLong);
        }
        if self.suffix().len() == 1 {
            return Err(AttributeFault::EmptyLabel);
        }
        if self.as_bytes().is_empty() {
            return Err(AttributeFault::Empty);
        }
        let forbidden = match &self.value {
            Value::Number(text) if Decimal::parse(text).is_none() => {
                return Err(AttributeFault::NotANumber);
            }
            Value::String(text) => forbidden_character(text),
            _ => None,
        };
        match forbidden.or_else(|| forbidden_character(self.labelled.as_ref()?)) {
            Some(character) => Err(AttributeFault::Character(character)),
            None => Ok(()),
        }
    }
}

impl Debug for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.data_type()).field(&BytesExcerpt(self.as_bytes())).finish()
    }
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        self.data_type() == other.data_type() && self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Attribute {}

#[inline(always)]
fn is_plain_text(text: &str) -> bool {
    !text.is_empty() && is_printable_ascii(text.as_bytes())
}

fn check_name(name: &str) -> Result<(), AttributeFault> {
    let is_part = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
    };
    let starts_with = |prefix: &str| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    if name.len() > MAX_LABEL {
        Err(AttributeFault::NameTooLong)
    } else if !name.split('.').all(is_part) {
        Err(AttributeFault::NameMalformed)
    } else if starts_with("aws.") || starts_with("amazon.") {
        Err(AttributeFault::NameReserved)
    } else {
        Ok(())
    }
}

macro_rules! attribute_from {
    ($($($source:ty),+ => $convert:expr;)+) => {$($(
        impl From<$source> for Attribute {
            #[inline(always)]
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )+)+};
}

attribute_from! {
    &str, &String => Attribute::string;
    String => Attribute::owned_string;
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => Attribute::integer;
    f32, f64 => Attribute::number;
    Vec<u8>, Bytes => Attribute::binary;
    &[u8] => |bytes| Attribute::binary(Bytes::copy_from_slice(bytes));
    &Attribute => Attribute::clone;
}

impl<const N: usize> From<&[u8; N]> for Attribute {
    fn from(bytes: &[u8; N]) -> Self {
        bytes.as_slice().into()
    }
}
