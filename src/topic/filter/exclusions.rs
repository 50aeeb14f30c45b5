//! The operands of `anything-but`.
//!
//! They count as one condition towards SNS's limits, so there can be tens of thousands. They are
//! indexed, because each element of an array is tested against all of them.

use super::condition::{Condition, Pattern, fold_case};
use serde_json::Value;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Bound::Included;

#[derive(Default)]
pub(super) struct Exclusions {
    numbers: HashSet<u64>,
    texts: HashSet<String>,
    folded_texts: HashSet<String>,
    prefixes: Prefixes,
    reversed_suffixes: Prefixes,
    /// The patterns with a `*`, which the limit on wildcard complexity keeps few.
    pub(super) wildcards: Vec<Condition>,
}

impl Exclusions {
    pub(super) fn new(operands: Vec<Condition>) -> Self {
        let mut all = Self::default();
        let (mut prefixes, mut suffixes) = (Vec::new(), Vec::new());
        for operand in operands {
            match operand {
                Condition::Range(Included(number), _) => _ = all.numbers.insert(bits(number)),
                Condition::Equals(Value::String(text)) | Condition::Text(Pattern::Exact(text)) => {
                    all.texts.insert(text);
                }
                Condition::TextIgnoringCase(Pattern::Exact(text)) => {
                    all.folded_texts.insert(text);
                }
                Condition::Text(Pattern::Prefix(text)) => prefixes.push(text.into_bytes()),
                Condition::Text(Pattern::Suffix(text)) => {
                    suffixes.push(text.bytes().rev().collect());
                }
                wildcard => all.wildcards.push(wildcard),
            }
        }
        Self {
            prefixes: Prefixes::new(prefixes),
            reversed_suffixes: Prefixes::new(suffixes),
            ..all
        }
    }

    /// Returns whether any operand matches `value`. `folded` caches its lower-case text.
    pub(super) fn contains(&self, value: &Value, folded: &OnceCell<String>) -> bool {
        let Some(text) = value.as_str() else {
            return value.as_f64().is_some_and(|number| self.numbers.contains(&bits(number)));
        };
        let folded_text = || folded.get_or_init(|| fold_case(text));
        self.texts.contains(text)
            || (!self.folded_texts.is_empty() && self.folded_texts.contains(folded_text()))
            || self.prefixes.any_starts(text.bytes())
            || self.reversed_suffixes.any_starts(text.bytes().rev())
            || Condition::any_accepts(&self.wildcards, value, folded)
    }
}

/// Returns the same bits for equal numbers. Adding zero turns `-0.0` into `0.0`.
fn bits(number: f64) -> u64 {
    (number + 0.0).to_bits()
}

/// Sorted byte strings, none of which starts with another. The only one that can start a text is
/// therefore the last that does not sort after it.
#[derive(Default)]
struct Prefixes(Vec<Vec<u8>>);

impl Prefixes {
    fn new(mut prefixes: Vec<Vec<u8>>) -> Self {
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, kept| longer.starts_with(kept));
        Self(prefixes)
    }

    fn any_starts(&self, text: impl Iterator<Item = u8> + Clone) -> bool {
        let end = self.0.partition_point(|prefix| prefix.iter().copied().le(text.clone()));
        self.0[..end].last().is_some_and(|it| it.iter().copied().eq(text.take(it.len())))
    }
}
