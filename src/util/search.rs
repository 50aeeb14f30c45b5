//! Searching in text.

/// Returns whether any byte passes `test`. It tests whole blocks, of which the last overlaps the one
/// before it, so that the end of an id or a URL is vectorized too.
#[inline]
pub(crate) fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    let any = |bytes: &[u8]| bytes.iter().fold(false, |any, &byte| any | test(byte));
    let bytes = text.as_bytes();
    if let Some(last) = bytes.last_chunk::<32>() {
        any(bytes.as_chunks::<32>().0.as_flattened()) | any(last)
    } else if let Some(last) = bytes.last_chunk::<8>() {
        any(last) || bytes.as_chunks::<8>().0.iter().any(|block| any(block))
    } else {
        any(bytes)
    }
}

/// Like `str::split_once` with an ASCII `separator`, and faster if that is near the start.
#[cfg(feature = "sqs")]
#[inline]
pub(crate) fn split_at_byte(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == separator)?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

/// Returns whether `text` consists of `first`, each of `middle` and `last`, with any text between.
pub(crate) fn matches_parts<'p>(
    text: &str,
    first: &str,
    middle: impl IntoIterator<Item = &'p str>,
    last: &str,
) -> bool {
    fn after<'t>(text: &'t str, part: &str) -> Option<&'t str> {
        // A search starts by reading all of `part`, however short the text is.
        (part.len() <= text.len()).then(|| text.split_once(part))?.map(|(_, rest)| rest)
    }
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.and_then(|inner| middle.into_iter().try_fold(inner, after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_is_found_at_any_position_of_any_length() {
        for (before, after) in (0..70).flat_map(|before| (0..70).map(move |after| (before, after)))
        {
            let text = format!("{}b{}", "a".repeat(before), "a".repeat(after));
            assert!(any_byte(&text, |byte| byte == b'b'));
            assert!(!any_byte(&text, |byte| byte == b'c'));
        }
    }
}
