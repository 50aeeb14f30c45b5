//! Typed metadata that travels beside a body.

use super::buffer::{is_oversized, trim_bytes};
use super::decimal::Decimal;
use crate::util::text::{BytesExcerpt, forbidden_character, is_word};
use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use std::any::Any;
use std::fmt::{self, Debug, Display};
use std::sync::Arc;

/// The longest attribute name or data type, in bytes.
const MAX_LABEL: usize = 256;

/// The value of a message attribute: a string, a number or bytes.
///
/// Strings, numbers and bytes convert into one, so [`Message::attribute`] takes them as they
/// are. An attribute is checked when its message is sent.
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
    /// The whole data type, if it has a label.
    labelled: Option<Box<str>>,
}

#[derive(Clone)]
enum Value {
    String(CompactString),
    Number(CompactString),
    Binary(Bytes),
    PayloadRef(Arc<dyn PayloadRef>),
}

/// A number that also owns something. It goes wherever its message goes, and is dropped with
/// the last copy, outside the queue's locks.
pub(crate) trait PayloadRef: Any + Send + Sync {
    fn number(&self) -> &str;

    /// Whether it is at home under this name, on a message with this body.
    fn is_marker_of(&self, name: &str, body: &[u8]) -> bool;

    /// Whether the journal behind this `Tether` may record it. A reopened store counts only its
    /// own messages, so a claim belongs to one journal or to none.
    #[cfg(feature = "durable")]
    fn belongs_to(&self, tether: &dyn Any) -> bool;

    /// Its message is being written to its journal, and may outlive this process.
    #[cfg(feature = "durable")]
    fn mark_recorded(&self);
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
    /// A string holds a character that SQS does not carry.
    #[error("it holds the character {0:?}, which SQS does not allow; send it as bytes")]
    Character(char),
    /// A `Number` is not a decimal number within SQS's precision and range.
    #[error("its value must be a decimal number of at most 38 digits, from 1e-128 to 1e126")]
    NotANumber,
    /// A durable queue was sent the marker of a [large payload](crate::Payloads) that another
    /// store, or a queue in memory, is to free.
    #[error("it marks a payload that is freed outside this store; send the whole body instead")]
    ForeignPayload,
}

impl Attribute {
    /// An attribute of type `String`.
    #[inline]
    pub fn string(value: impl AsRef<str>) -> Self {
        Value::String(CompactString::new(value.as_ref())).into()
    }

    fn owned_string(text: String) -> Self {
        if is_oversized(text.len(), text.capacity()) {
            return Self::string(text);
        }
        Value::String(text.into()).into()
    }

    /// An attribute of type `Number`, from a number or its decimal text. It is delivered as
    /// it was written.
    pub fn number(value: impl Display) -> Self {
        Value::Number(format_compact!("{value}")).into()
    }

    /// An attribute of type `Binary`.
    pub fn binary(value: impl Into<Bytes>) -> Self {
        Value::Binary(trim_bytes(value.into())).into()
    }

    /// Gives the data type a label of your own, as in `Binary.png`.
    #[must_use]
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.labelled = Some([self.base_type(), ".", label.as_ref()].concat().into());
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
            Value::PayloadRef(payload_ref) => Some(payload_ref.number()),
        }
    }

    /// The value's bytes, whatever its type.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.value {
            Value::Binary(bytes) => bytes,
            _ => self.as_str().unwrap_or_default().as_bytes(),
        }
    }

    /// The attribute that has this data type and these bytes, if there can be one.
    #[cfg(any(feature = "sqs", feature = "durable"))]
    pub(crate) fn typed(data_type: &str, value: &[u8]) -> Option<Self> {
        let base = data_type.split('.').next()?;
        let text = || str::from_utf8(value).ok().map(CompactString::new);
        let value = match base {
            "String" => Value::String(text()?),
            "Number" => Value::Number(text()?),
            "Binary" => Value::Binary(Bytes::copy_from_slice(value)),
            _ => return None,
        };
        Some(Self { value, labelled: (base != data_type).then(|| data_type.into()) })
    }

    /// The bytes that it adds to a message's size, under this name.
    #[inline]
    pub(crate) fn size(&self, name: &str) -> usize {
        name.len() + self.data_type().len() + self.as_bytes().len()
    }

    /// Returns a copy that keeps neither this attribute's buffer nor its payload alive.
    pub(crate) fn detached(&self) -> Self {
        let value = match &self.value {
            Value::Binary(bytes) => Value::Binary(Bytes::copy_from_slice(bytes)),
            Value::PayloadRef(payload_ref) => Value::Number(payload_ref.number().into()),
            text => text.clone(),
        };
        Self { value, labelled: self.labelled.clone() }
    }

    pub(crate) fn from_payload_ref(payload_ref: Arc<dyn PayloadRef>) -> Self {
        Value::PayloadRef(payload_ref).into()
    }

    /// The same number, with its label, as another claim.
    #[cfg(feature = "durable")]
    pub(crate) fn with_payload_ref(&self, payload_ref: Arc<dyn PayloadRef>) -> Self {
        Self { value: Value::PayloadRef(payload_ref), labelled: self.labelled.clone() }
    }

    /// Leaves only the number of a claim that would be out of place on a message with this body.
    #[inline]
    pub(super) fn drop_mismatched_ref(&mut self, name: &str, body: &[u8]) {
        if let Some(payload_ref) =
            self.payload_ref().filter(|payload_ref| !payload_ref.is_marker_of(name, body))
        {
            self.value = Value::Number(payload_ref.number().into());
        }
    }

    #[inline]
    pub(crate) fn payload_ref(&self) -> Option<&dyn PayloadRef> {
        if let Value::PayloadRef(payload_ref) = &self.value { Some(&**payload_ref) } else { None }
    }

    /// Whether the values are equal, whatever their labels and however a number is written.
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
        match self.value {
            Value::String(_) => "String",
            Value::Number(_) | Value::PayloadRef(_) => "Number",
            Value::Binary(_) => "Binary",
        }
    }

    #[inline]
    pub(crate) fn check(&self, name: &str) -> Result<(), AttributeFault> {
        check_name(name)?;
        if self.data_type().len() > MAX_LABEL {
            return Err(AttributeFault::TypeTooLong);
        }
        if self.data_type().len() == self.base_type().len() + 1 {
            return Err(AttributeFault::EmptyLabel);
        }
        if self.as_bytes().is_empty() {
            return Err(AttributeFault::Empty);
        }
        let forbidden = match &self.value {
            Value::Number(text) if !Decimal::is_valid(text) => {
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

impl From<Value> for Attribute {
    #[inline]
    fn from(value: Value) -> Self {
        Self { value, labelled: None }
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

#[inline]
fn check_name(name: &str) -> Result<(), AttributeFault> {
    if name.len() <= MAX_LABEL && is_word(name) { Ok(()) } else { check_unusual_name(name) }
}

fn check_unusual_name(name: &str) -> Result<(), AttributeFault> {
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
            #[inline]
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )+)+};
}

attribute_from! {
    &str, &String => Attribute::string;
    String => Attribute::owned_string;
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64 => Attribute::number;
    Vec<u8>, Bytes => Attribute::binary;
    &[u8] => |bytes| Attribute::binary(Bytes::copy_from_slice(bytes));
    &Attribute => Attribute::clone;
}

impl<const N: usize> From<&[u8; N]> for Attribute {
    fn from(bytes: &[u8; N]) -> Self {
        bytes.as_slice().into()
    }
}
