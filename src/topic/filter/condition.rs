//! The conditions that a filter policy can place on one value.

use super::exclusions::Exclusions;
use crate::util::search::matches_parts;
use serde_json::Value;
use std::cell::OnceCell;
use std::net::IpAddr;
use std::ops::{Bound, RangeBounds};

const MAX_STARS: usize = 3;

pub(super) enum Condition {
    /// Equal to a string, a boolean or null.
    Equals(Value),
    /// A number in this range. An exact number is a range of one.
    Range(Bound<f64>, Bound<f64>),
    Text(Pattern),
    /// Like `Text`, with the pattern in lower case.
    TextIgnoringCase(Pattern),
    AnythingBut(Box<Exclusions>),
    Cidr(Network),
    Exists(bool),
}

impl Condition {
    pub(super) fn number(number: f64) -> Self {
        Self::Range(Bound::Included(number), Bound::Included(number))
    }

    /// Tests a value that is neither an array nor an object. `folded` caches its lower-case text.
    pub(super) fn any_accepts(
        conditions: &[Self],
        value: &Value,
        folded: &OnceCell<String>,
    ) -> bool {
        conditions.iter().any(|condition| condition.accepts(value, folded))
    }

    fn accepts(&self, value: &Value, folded: &OnceCell<String>) -> bool {
        let text = value.as_str();
        match self {
            Self::Equals(expected) => value == expected,
            Self::Range(low, high) => value.as_f64().is_some_and(|it| (*low, *high).contains(&it)),
            Self::Text(pattern) => text.is_some_and(|it| pattern.matches(it)),
            Self::TextIgnoringCase(pattern) => {
                text.is_some_and(|it| pattern.matches(folded.get_or_init(|| fold_case(it))))
            }
            Self::AnythingBut(excluded) => !excluded.contains(value, folded),
            Self::Cidr(network) => {
                text.and_then(|it| it.parse().ok()).is_some_and(|it| network.contains(it))
            }
            Self::Exists(exists) => *exists,
        }
    }

    /// This condition's share of SNS's limit on wildcard complexity.
    pub(super) fn wildcard_score(&self) -> usize {
        match self {
            Self::Text(Pattern::Wildcard { middle, .. }) => match middle.len() + 1 {
                1 => 1,
                stars => 3 * stars,
            },
            Self::AnythingBut(excluded) => {
                match excluded.wildcards.iter().map(Self::wildcard_score).sum() {
                    0 => 0,
                    score => score + 1,
                }
            }
            _ => 0,
        }
    }
}

/// Converts to lower case one character at a time, so that the result does not depend on position.
pub(super) fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).map(|c| if c == 'ς' { 'σ' } else { c }).collect()
}

pub(super) enum Pattern {
    Exact(String),
    Prefix(String),
    Suffix(String),
    /// Literal parts, with any text between them.
    Wildcard {
        first: String,
        middle: Vec<String>,
        last: String,
    },
}

impl Pattern {
    pub(super) fn wildcard(text: &str) -> Result<Self, String> {
        let (mut parts, mut part) = (Vec::new(), String::new());
        let mut characters = text.chars().enumerate();
        while let Some((position, character)) = characters.next() {
            match character {
                '*' if part.is_empty() && !parts.is_empty() => {
                    return Err(format!("Consecutive wildcard characters at pos {}", position - 1));
                }
                '*' => parts.push(std::mem::take(&mut part)),
                '\\' => match characters.next() {
                    Some((_, escaped @ ('*' | '\\'))) => part.push(escaped),
                    _ => return Err(format!("Invalid escape character at pos {position}")),
                },
                _ => part.push(character),
            }
        }
        if parts.len() > MAX_STARS {
            return Err(format!("A wildcard pattern can not have more than {MAX_STARS} wildcards"));
        }
        let mut parts = parts.into_iter();
        Ok(match parts.next() {
            None => Self::Exact(part),
            Some(first) => Self::Wildcard { first, middle: parts.collect(), last: part },
        })
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(expected) => text == expected,
            Self::Prefix(prefix) => text.starts_with(prefix),
            Self::Suffix(suffix) => text.ends_with(suffix),
            Self::Wildcard { first, middle, last } => {
                matches_parts(text, first, middle.iter().map(String::as_str), last)
            }
        }
    }
}

/// A block of IP addresses.
pub(super) struct Network {
    address: IpAddr,
    prefix_length: u32,
}

impl Network {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let parts = text.split_once('/').filter(|(_, bits)| !bits.contains('/'));
        let (address, bits) = parts.ok_or("Malformed CIDR, one '/' required")?;
        let prefix_length =
            bits.parse().map_err(|_| "Malformed CIDR, mask bits must be an integer")?;
        let address = address.parse().map_err(|_| format!("Nonstandard IP address: {address}"))?;
        let (_, width) = to_bits(address);
        if prefix_length > width {
            return Err(format!("Malformed CIDR, mask bits must be at most {width}"));
        }
        Ok(Self { address, prefix_length })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let ((own, width), (other, other_width)) = (to_bits(self.address), to_bits(address));
        width == other_width && (own ^ other).unbounded_shr(width - self.prefix_length) == 0
    }
}

/// Returns an address as a number, and how many bits it has.
fn to_bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}
