//! Writing XML as SQS and SNS do: with no declaration, no white space and no CDATA.

use crate::util::search::any_byte;
use crate::util::text::forbidden_character;
use quick_xml::escape::partial_escape;
use std::borrow::Cow;
use std::fmt;

pub(super) struct Document(String);

/// Where an element's start tag ends in its document.
pub(super) struct StartTag(usize);

impl Document {
    /// Writes a document whose root is `name`. `content` writes what the root contains. Names and
    /// the namespace are not escaped.
    pub(super) fn write(name: &str, namespace: &str, content: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut document = Self(String::with_capacity(1024));
        document.markup(["<", name, " xmlns=\"", namespace, "\">"]);
        content(&mut document);
        document.markup(["</", name, ">"]);
        document.0.into_bytes()
    }

    #[inline]
    pub(super) fn start(&mut self, name: &str) -> StartTag {
        self.markup(["<", name, ">"]);
        StartTag(self.0.len())
    }

    /// Ends an element. One with no content is written as `<Name/>`.
    #[inline]
    pub(super) fn end(&mut self, name: &str, StartTag(tag_end): StartTag) {
        if self.0.len() == tag_end {
            self.0.insert(tag_end - 1, '/');
        } else {
            self.markup(["</", name, ">"]);
        }
    }

    pub(super) fn element<T>(&mut self, name: &str, content: impl FnOnce(&mut Self) -> T) -> T {
        let tag = self.start(name);
        let outcome = content(self);
        self.end(name, tag);
        outcome
    }

    pub(super) fn text_element(&mut self, name: &str, text: &str) {
        self.element(name, |xml| xml.text(text));
    }

    fn text(&mut self, text: &str) {
        self.0.push_str(&escape(text));
    }

    #[inline(always)]
    fn markup<const N: usize>(&mut self, parts: [&str; N]) {
        for part in parts {
            self.0.push_str(part);
        }
    }
}

/// Writes text, escaped.
impl fmt::Write for Document {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text(text);
        Ok(())
    }
}

/// Escapes text with the entities that SQS uses.
fn escape(text: &str) -> Cow<'_, str> {
    // Comparisons are vectorized, unlike a `match` on several values.
    let is_markup = |byte| (byte == b'<') | (byte == b'>') | (byte == b'&') | (byte == b'"');
    if !any_byte(text, |byte| is_markup(byte) | !(b' '..0xef).contains(&byte)) {
        return text.into();
    }
    let mut escaped = partial_escape(text);
    for (found, wanted) in [("\"", "&quot;"), ("&#13;", "&#xD;")] {
        if escaped.contains(found) {
            escaped = escaped.replace(found, wanted).into();
        }
    }
    // XML cannot hold these even as entities. No message has one, but an error can quote one.
    if forbidden_character(&escaped).is_some() {
        let is_forbidden = |c: char| forbidden_character(c.encode_utf8(&mut [0; 4])).is_some();
        escaped = escaped.replace(is_forbidden, "\u{fffd}").into();
    }
    escaped
}
