//! The wire format of message attributes.

use super::error::{ApiError, INVALID_PARAMETER, Result, UNSUPPORTED};
use super::json::{Blob, Object};
use crate::message::{Attribute, AttributeFault};
use crate::util::text::excerpt;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use std::collections::BTreeMap;

pub(crate) const TRACE_HEADER: &str = "AWSTraceHeader";

pub(crate) type SentAttributes = BTreeMap<String, Object<SentAttribute>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SentAttribute {
    data_type: Option<String>,
    string_value: Option<String>,
    binary_value: Option<Blob>,
    string_list_values: Option<Vec<IgnoredAny>>,
    binary_list_values: Option<Vec<IgnoredAny>>,
}

impl SentAttribute {
    /// Returns the size of the type and value, in bytes.
    pub(crate) fn size(&self) -> usize {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let binary = self.binary_value.as_ref().map_or(0, |Blob(bytes)| bytes.len());
        length(&self.data_type) + length(&self.string_value) + binary
    }

    pub(crate) fn check(self, name: &str) -> Result<Attribute> {
        let lists = [self.string_list_values, self.binary_list_values];
        if lists.iter().flatten().any(|list| !list.is_empty()) {
            return Err(UNSUPPORTED.with("Message attribute list values are not supported."));
        }
        if self.string_value.is_some() && self.binary_value.is_some() {
            return Err(invalid_attribute(
                name,
                "must contain one value, not both a string and a binary one.",
            ));
        }
        let data_type = self.data_type.unwrap_or_default();
        let value = match data_type.starts_with("Binary") {
            true => self.binary_value.map(|Blob(bytes)| bytes),
            false => self.string_value.map(String::into_bytes),
        };
        let attribute = Attribute::typed(&data_type, &value.unwrap_or_default());
        let attribute = attribute.ok_or_else(|| unknown_type(name))?;
        attribute
            .check(name)
            .map_err(|fault| attribute_error(fault, name, attribute.base_type()))?;
        Ok(attribute)
    }
}

fn attribute_error(fault: AttributeFault, name: &str, base_type: &str) -> ApiError {
    let too_long =
        |part| format!("Message (user) attribute {part} must be shorter than 256 bytes.");
    match fault {
        AttributeFault::NameTooLong => INVALID_PARAMETER.with(too_long("name")),
        AttributeFault::TypeTooLong => INVALID_PARAMETER.with(too_long("type")),
        AttributeFault::EmptyLabel => unknown_type(name),
        AttributeFault::Empty => invalid_attribute(
            name,
            &format!("must contain a non-empty value of type '{base_type}'."),
        ),
        AttributeFault::NotANumber => INVALID_PARAMETER.with(format!(
            "Can't cast the value of message (user) attribute '{name}' to a number."
        )),
        _ => invalid_attribute(name, &format!("is not valid: {fault}.")),
    }
}

fn unknown_type(name: &str) -> ApiError {
    INVALID_PARAMETER.with(format!(
        "The type of message (user) attribute '{}' is invalid. You must use only the following \
         supported type prefixes: Binary, Number, String.",
        excerpt(name)
    ))
}

fn invalid_attribute(name: &str, problem: &str) -> ApiError {
    INVALID_PARAMETER.with(format!("Message (user) attribute '{}' {problem}", excerpt(name)))
}

pub(crate) struct ReceivedAttribute<'a>(pub(crate) &'a Attribute);

impl Serialize for ReceivedAttribute<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_map(Some(2))?;
        members.serialize_entry("DataType", self.0.data_type())?;
        match self.0.as_str() {
            Some(text) => members.serialize_entry("StringValue", text)?,
            None => members
                .serialize_entry("BinaryValue", &BASE64_STANDARD.encode(self.0.as_bytes()))?,
        }
        members.end()
    }
}
