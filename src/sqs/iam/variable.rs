//! Policy variables, such as `${aws:username}`, and the wildcard patterns that may contain them.

use super::context::Key;
use super::policy::arn_fields;
use crate::util::search::{matches_parts, split_at_byte};
use std::borrow::Cow;
use wildmatch::WildMatchPattern;

// Noncharacters stand in for `*` and `?`, so that those two can also be matched literally.
const ANY_TEXT: char = '\u{FFFF}';
const ANY_CHARACTER: char = '\u{FFFE}';

/// A wildcard pattern, made from the output of [`Template::expand`].
pub(super) type Glob = WildMatchPattern<ANY_TEXT, ANY_CHARACTER>;

/// Returns a key's value in the current request, if it has exactly one.
pub(super) type Lookup<'a> = &'a dyn Fn(&Key) -> Option<String>;

/// The policy language version. `${...}` is a variable from version 2012-10-17 on, and plain text
/// before it.
#[derive(Clone, Copy)]
pub(super) struct PolicyVersion {
    pub(super) has_variables: bool,
}

/// A resource or a condition value, which may contain variables.
#[derive(Debug)]
pub(super) struct Template(Vec<Part>);

#[derive(Debug)]
enum Part {
    Text(String),
    Variable { key: Key, default: Option<String> },
}

impl Template {
    /// Parses `text`. With `has_wildcards`, each `*` and `?` outside a variable is a wildcard.
    pub(super) fn parse(mut text: &str, version: PolicyVersion, has_wildcards: bool) -> Self {
        let convert = |character| match character {
            '*' if has_wildcards => ANY_TEXT,
            '?' if has_wildcards => ANY_CHARACTER,
            other => other,
        };
        let plain = |text: &str| Part::Text(text.chars().map(convert).collect());
        let mut parts = Vec::new();
        while version.has_variables
            && let Some((before, rest)) = text.split_once("${")
            && let Some((variable, after)) = rest.split_once('}')
        {
            parts.extend([plain(before), Part::variable(variable.trim())]);
            text = after;
        }
        parts.push(plain(text));
        Self(parts)
    }

    /// Substitutes the variables. Returns `None` if one has neither a value nor a default, in which
    /// case the template matches nothing.
    pub(super) fn expand(&self, lookup: Lookup<'_>) -> Option<Cow<'_, str>> {
        if let [Part::Text(text)] = &self.0[..] {
            return Some(text.into());
        }
        let expand = |part: &Part| match part {
            Part::Text(text) => Some(text.clone()),
            Part::Variable { key, default } => lookup(key).or_else(|| default.clone()),
        };
        self.0.iter().map(expand).collect::<Option<String>>().map(Cow::Owned)
    }

    pub(super) fn matches(&self, value: &str, lookup: Lookup<'_>) -> bool {
        self.expand(lookup).is_some_and(|pattern| glob_matches(&pattern, value))
    }

    /// Matches an ARN field by field. A trailing `*` matches all remaining fields.
    pub(super) fn matches_arn(&self, arn: &str, lookup: Lookup<'_>) -> bool {
        let Some(pattern) = self.expand(lookup) else { return false };
        let Some(fields) = arn_fields(arn) else { return false };
        let mut rest = &*pattern;
        for field in &fields[..5] {
            match split_at_byte(rest, b':') {
                Some((pattern, _)) if !glob_matches(pattern, field) => return false,
                Some((_, after)) => rest = after,
                None => return rest.ends_with(ANY_TEXT) && glob_matches(rest, field),
            }
        }
        glob_matches(rest, fields[5])
    }
}

/// Only a pattern with a `?` needs a [`Glob`] to be built. One that is ASCII has no wildcards.
fn glob_matches(pattern: &str, value: &str) -> bool {
    if pattern.is_ascii() {
        return pattern == value;
    }
    if pattern.contains([ANY_CHARACTER]) {
        return Glob::new(pattern).matches(value);
    }
    let mut parts = pattern.split([ANY_TEXT]);
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
    last.map_or(first == value, |last| matches_parts(value, first, parts, last))
}

impl Part {
    /// Parses the text between the braces: an escaped character, `key` or `key, 'default'`.
    fn variable(text: &str) -> Self {
        if matches!(text, "*" | "?" | "$") {
            return Self::Text(text.into());
        }
        let (key, default) = text.split_once(',').unzip();
        let default = default.map(|quoted| quoted.trim().trim_matches('\'').into());
        Self::Variable { key: Key::parse(key.unwrap_or(text).trim()), default }
    }
}
