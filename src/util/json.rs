//! Writing JSON by hand.

use super::search::any_byte;

/// Appends `text` as a JSON string. Text that needs no escaping is copied whole.
pub(crate) fn push_json_string(json: &mut Vec<u8>, text: &str) {
    // The room for what follows keeps a large string from being moved by the next write.
    json.reserve(text.len() + text.len() / 8 + 2);
    if any_byte(text, |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        serde_json::to_writer(json, text).expect("writing to a vector cannot fail");
    } else {
        json.push(b'"');
        json.extend_from_slice(text.as_bytes());
        json.push(b'"');
    }
}
