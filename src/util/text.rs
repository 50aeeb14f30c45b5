//! Helpers for validating, truncating and encoding text.

use std::fmt;

/// Returns `text`, truncated if it is too long for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Shows the start of a body or a value, so that a large one does not flood a log.
pub(crate) struct BytesExcerpt<'a>(pub(crate) &'a [u8]);

impl fmt::Debug for BytesExcerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = &self.0[..self.0.len().min(100)];
        write!(f, "b\"{}\"", start.escape_ascii())?;
        if start.len() < self.0.len() {
            write!(f, "… ({} bytes)", self.0.len())?;
        }
        Ok(())
    }
}

/// Returns whether `text` is non-empty and has only ASCII letters, digits, `-` and `_`.
#[inline]
pub(crate) fn is_word(text: &str) -> bool {
    // Names are too short to vectorize, so a table is faster than comparisons.
    static IS_WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
            byte += 1;
        }
        table
    };
    !text.is_empty() && all_bytes(text, |byte| IS_WORD[usize::from(byte)])
}

/// Returns whether every byte passes `test`. Unlike `Iterator::all` it does not short-circuit,
/// which lets the compiler vectorize it.
#[inline]
pub(crate) fn all_bytes(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(true, |all, byte| all & test(byte))
}

/// Returns the first character that SQS does not allow in a string. SQS allows those of XML 1.0.
#[inline]
pub(crate) fn forbidden_character(text: &str) -> Option<char> {
    // U+FFFE and U+FFFF start with 0xef.
    let is_safe = |byte| matches!(byte, b'\t' | b'\n' | b'\r' | b' '..) & (byte != 0xef);
    if all_bytes(text, is_safe) {
        return None;
    }
    text.chars().find(|c| !matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..))
}

/// Returns whether all bytes are from 0x20 to 0x7f. It tests them a word at a time, because a loop
/// over a few bytes is not vectorized.
#[inline(always)]
pub(crate) fn is_printable_ascii(text: &[u8]) -> bool {
    let is_printable = |&word: &[u8; 8]| {
        let word = u64::from_ne_bytes(word);
        (word | word.wrapping_sub(0x2020_2020_2020_2020)) & 0x8080_8080_8080_8080 == 0
    };
    match text.last_chunk() {
        Some(last) => is_printable(last) && text.as_chunks().0.iter().all(is_printable),
        None => text.iter().all(|byte| (0x20..0x80).contains(byte)),
    }
}

/// `body` as text, if SQS can carry it.
#[cfg(feature = "sqs")]
pub(crate) fn sqs_text(body: &[u8]) -> Option<&str> {
    str::from_utf8(body).ok().filter(|text| forbidden_character(text).is_none())
}

/// Encodes `bytes` as lowercase hex into `buffer`, which must be twice as long. This is much faster
/// than formatting with `{:x}`.
#[inline]
pub(crate) fn hex<'b>(bytes: &[u8], buffer: &'b mut [u8]) -> &'b str {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    for (pair, byte) in buffer.chunks_exact_mut(2).zip(bytes) {
        pair.copy_from_slice(&[digit(byte >> 4), digit(byte & 15)]);
    }
    str::from_utf8(buffer).unwrap_or_default()
}

/// Removes the white space between the tokens of a JSON document.
pub(crate) fn minify_json(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |&character: &char| {
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        in_string || !character.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forbidden_character_is_found_at_any_position_of_any_length() {
        for (before, after) in (0..20).flat_map(|before| (0..20).map(move |after| (before, after)))
        {
            let text = |c| format!("{}{c}{}", " ".repeat(before), "~".repeat(after));
            for forbidden in ['\0', '\u{1f}', '\u{fffe}'] {
                assert_eq!(forbidden_character(&text(forbidden)), Some(forbidden));
                assert!(!is_printable_ascii(text(forbidden).as_bytes()));
            }
            for allowed in ['\t', ' ', '\u{7f}', 'ü', '\u{fffd}'] {
                assert_eq!(forbidden_character(&text(allowed)), None);
            }
            assert!(is_printable_ascii(text('a').as_bytes()));
        }
    }
}
