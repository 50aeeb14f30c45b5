//! Small facts about text that several rules share.

/// `text`, cut short if it would swamp an error message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The first character that SQS does not carry in a string. It allows those of XML 1.0.
pub(crate) fn forbidden_character(text: &str) -> Option<char> {
    text.chars().find(|c| !matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
}

/// `body` as text, if SQS can carry it.
#[cfg(feature = "sqs")]
pub(crate) fn sqs_text(body: &[u8]) -> Option<&str> {
    str::from_utf8(body).ok().filter(|text| forbidden_character(text).is_none())
}
