//! Searching in text.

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
