//! Wildcard patterns with `*` and `?`.

use wildmatch::WildMatch;

/// A wildcard pattern. The literal prefix and suffix are compared first, which decides most matches
/// without running the general matcher.
#[derive(Debug)]
pub(super) struct Glob {
    /// `None` if empty, like `end`: some `memcmp` implementations are very slow on an empty
    /// string's dangling pointer.
    start: Option<Box<str>>,
    middle: Middle,
    end: Option<Box<str>>,
}

#[derive(Debug)]
enum Middle {
    Nothing,
    Anything,
    Wild(WildMatch),
}

impl Glob {
    pub(super) fn new(pattern: &str) -> Self {
        const WILD: [char; 2] = ['*', '?'];
        let (start, rest) = pattern.split_at(pattern.find(WILD).unwrap_or(pattern.len()));
        let (middle, end) = rest.split_at(rest.rfind(WILD).map_or(0, |last| last + 1));
        let middle = match middle {
            "" => Middle::Nothing,
            "*" => Middle::Anything,
            _ => Middle::Wild(WildMatch::new(middle)),
        };
        let plain = |text: &str| (!text.is_empty()).then(|| text.into());
        Self { start: plain(start), middle, end: plain(end) }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.between_the_ends(text).is_some_and(|text| match &self.middle {
            Middle::Nothing => text.is_empty(),
            Middle::Anything => true,
            Middle::Wild(pattern) => pattern.matches(text),
        })
    }

    fn between_the_ends<'t>(&self, text: &'t str) -> Option<&'t str> {
        let text = self.start.as_deref().map_or(Some(text), |start| text.strip_prefix(start))?;
        self.end.as_deref().map_or(Some(text), |end| text.strip_suffix(end))
    }
}
