//! Small facts about text that several rules share.

/// `text`, cut short if it would swamp an error message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Whether it is an ASCII letter or digit, `-` or `_`.
#[inline]
pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_'
}

/// The first character that SQS does not carry in a string. It allows those of XML 1.0.
#[inline]
pub(crate) fn forbidden_character(text: &str) -> Option<char> {
    // A loop that cannot stop early reads many bytes at once. U+FFFE and U+FFFF start with 0xef.
    let is_suspect =
        |byte| (byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r')) | (byte == 0xef);
    let is_allowed = |c: &char| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    let any_suspect = text.bytes().fold(false, |any, byte| any | is_suspect(byte));
    any_suspect.then(|| text.chars().find(|c| !is_allowed(c)))?
}

/// `body` as text, if SQS can carry it.
#[cfg(feature = "sqs")]
pub(crate) fn sqs_text(body: &[u8]) -> Option<&str> {
    str::from_utf8(body).ok().filter(|text| forbidden_character(text).is_none())
}
