//! Escaping stored text, so that it cannot control the terminal that shows it.

use std::fmt::Write;

/// Whether a character can move the cursor, start an escape sequence or reorder the text around it.
fn is_control(c: char) -> bool {
    let is_bidirectional = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    c.is_control() || is_bidirectional || matches!(c, '\u{2028}' | '\u{2029}')
}

fn push_escaped(text: &mut String, c: char) {
    if is_control(c) { text.extend(c.escape_default()) } else { text.push(c) }
}

/// Escapes the control characters in one of the program's own messages.
pub fn line(line: &str) -> String {
    let mut text = String::new();
    line.chars().for_each(|c| push_escaped(&mut text, c));
    text
}

/// Returns stored bytes as one line of text. Control characters, backslashes and bytes that are not
/// UTF-8 are escaped as in a Rust literal.
pub fn bytes(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        chunk.valid().replace('\\', r"\\").chars().for_each(|c| push_escaped(&mut text, c));
        _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Like [`bytes`], but cut to fit a column of a table.
pub fn excerpt(all: impl AsRef<[u8]>) -> String {
    const WIDTH: usize = 60;
    let all = all.as_ref();
    let text = bytes(&all[..all.len().min((WIDTH + 1) * 4)]);
    match text.char_indices().nth(WIDTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Escapes the control characters that JSON allows in a string, in a compact document.
pub fn json(document: &str) -> String {
    let mut text = String::with_capacity(document.len());
    for c in document.chars() {
        if is_control(c) { _ = write!(text, "\\u{:04x}", u32::from(c)) } else { text.push(c) }
    }
    text
}
