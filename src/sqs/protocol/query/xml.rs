//! Writing XML as SQS and SNS do: with no declaration, no white space and no CDATA.

use crate::util::text::{all_bytes, forbidden_character};
use quick_xml::Writer;
use quick_xml::escape::partial_escape;
use quick_xml::events::{BytesEnd, BytesStart, BytesText, Event};
use std::borrow::Cow;
use std::fmt;

pub(super) struct Document(Writer<Vec<u8>>);

/// Where an element's start tag begins and ends in its document.
pub(super) struct StartTag(std::ops::Range<usize>);

impl Document {
    /// Writes a document whose root is `name`. `content` writes what the root contains.
    pub(super) fn write(name: &str, namespace: &str, content: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut document = Self(Writer::new(Vec::with_capacity(1024)));
        let mut root = BytesStart::new(name);
        root.push_attribute(("xmlns", namespace));
        document.event(Event::Start(root));
        content(&mut document);
        document.event(Event::End(BytesEnd::new(name)));
        document.0.into_inner()
    }

    pub(super) fn start(&mut self, name: &str) -> StartTag {
        let start = self.0.get_ref().len();
        self.event(Event::Start(BytesStart::new(name)));
        StartTag(start..self.0.get_ref().len())
    }

    /// Ends an element. One with no content is written as `<Name/>`.
    pub(super) fn end(&mut self, name: &str, StartTag(tag): StartTag) {
        if self.0.get_ref().len() == tag.end {
            self.0.get_mut().truncate(tag.start);
            self.event(Event::Empty(BytesStart::new(name)));
        } else {
            self.event(Event::End(BytesEnd::new(name)));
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
        self.event(Event::Text(BytesText::from_escaped(escape(text))));
    }

    fn event(&mut self, event: Event<'_>) {
        self.0.write_event(event).expect("writing to a vector cannot fail");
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
    let is_plain = |byte| matches!(byte, b' '..0xef) & !matches!(byte, b'<' | b'>' | b'&' | b'"');
    if all_bytes(text, is_plain) {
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
