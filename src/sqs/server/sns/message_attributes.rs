//! Checking the attributes of a published message, with SNS's errors.

use super::error::{INVALID_VALUE, invalid, null_member};
use crate::message::{Attribute, AttributeFault};
use crate::sqs::protocol::Blob;
use crate::sqs::protocol::error::Result;
use crate::util::text::excerpt;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PublishedAttribute {
    data_type: Option<String>,
    string_value: Option<String>,
    binary_value: Option<Blob>,
}

impl PublishedAttribute {
    /// `position` is that of the message in its batch, from 1.
    pub(super) fn check(self, name: &str, position: Option<usize>) -> Result<Attribute> {
        let data_type = self.data_type.ok_or_else(|| {
            let entry = position.map(|it| format!("publishBatchRequestEntries.{it}.member."));
            let (entry, name) = (entry.unwrap_or_default(), excerpt(name));
            null_member(format_args!("{entry}messageAttributes.{name}.member.dataType"))
        })?;
        check_name(name).map_err(|problem| INVALID_VALUE.with(problem))?;
        let refuse =
            |problem: &str| INVALID_VALUE.with(format!("The message attribute '{name}' {problem}"));
        let bad_type = || {
            refuse(
                "has an invalid message attribute type, the set of supported type prefixes is \
                 Binary, Number, and String.",
            )
        };
        let text = self.string_value.unwrap_or_default();
        let bytes = self.binary_value.map(|Blob(bytes)| bytes).unwrap_or_default();
        if text.is_empty() && bytes.is_empty() {
            return Err(refuse(&format!(
                "must contain non-empty message attribute value for message attribute type '{}'.",
                excerpt(&data_type)
            )));
        }
        let (field, value, other) = match data_type.starts_with("Binary") {
            true => ("Binary", &bytes[..], text.as_bytes()),
            false => ("String", text.as_bytes(), &bytes[..]),
        };
        let attribute = Attribute::typed(&data_type, value).ok_or_else(bad_type)?;
        if !other.is_empty() {
            let data_type = excerpt(&data_type);
            return Err(refuse(&format!("with type '{data_type}' must use field '{field}'.")));
        }
        let is_number =
            || text.parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
        match attribute.check(name) {
            Ok(()) if text.chars().all(|character| character <= '\u{ffff}') => Ok(attribute),
            Err(AttributeFault::EmptyLabel | AttributeFault::TypeTooLong) => Err(bad_type()),
            Err(AttributeFault::NameReserved) => Err(INVALID_VALUE.with(
                "Message attribute names starting with 'AWS.' or 'Amazon.' are reserved for use by \
                 Amazon.",
            )),
            Err(AttributeFault::NotANumber) if is_number() => Err(INVALID_VALUE.with(format!(
                "Message attribute '{name}' number value [{}] scale must be 10^-128 and 10^126.",
                excerpt(&text)
            ))),
            Err(AttributeFault::NotANumber) => Err(INVALID_VALUE
                .with(format!("Could not cast message attribute '{name}' value to number."))),
            _ => Err(invalid("MessageAttributes")
                .because(format_args!("The value of '{name}' contains an invalid character"))),
        }
    }
}

fn check_name(name: &str) -> std::result::Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let dot = |end| format!("Invalid message attribute name {end} with character '.' was found.");
    Err(if name.is_empty() {
        "The request must contain non-empty message attribute name.".into()
    } else if name.len() > 256 {
        "Length of message attribute name must be less than 256 bytes.".into()
    } else if let Some(character) = name.chars().find(|&c| !is_allowed(c)) {
        format!(
            "Invalid non-alphanumeric character '#x{:X}' was found in the message attribute name. \
             Can only include alphanumeric characters, hyphens, underscores, or dots.",
            u32::from(character)
        )
    } else if name.starts_with('.') {
        dot("starting")
    } else if name.ends_with('.') {
        dot("ending")
    } else if name.contains("..") {
        "Message attribute name can not have successive '.' character.".into()
    } else {
        return Ok(());
    })
}
