//! Parsing and evaluating a statement's `Condition` element.

use super::context::Key;
use super::policy::{Result, members, policy_error, values};
use super::variable::{Lookup, PolicyVersion, Template};
use ipnet::IpNet;
use serde_json::value::RawValue;
use std::cmp::Ordering;
use std::net::IpAddr;
use time::format_description::well_known::Iso8601;
use time::{Date, OffsetDateTime};

/// One operator applied to one key.
#[derive(Debug)]
pub(super) struct Condition {
    pub(super) key: Key,
    operator: Operator,
    /// A value of the key matches if it matches any of these.
    patterns: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug)]
struct Operator {
    family: Family,
    negated: bool,
    /// Whether every value of the key must pass, rather than at least one. If so, an absent key
    /// passes.
    for_all: bool,
    if_exists: bool,
}

#[derive(Clone, Copy, Debug)]
enum Family {
    Exact,
    IgnoreCase,
    Like,
    Arn,
    Bool,
    Null,
    Ip,
    Numeric(fn(Ordering) -> bool),
    Date(fn(Ordering) -> bool),
}

#[derive(Debug)]
enum Pattern {
    Exact(Template),
    IgnoreCase(Template),
    Like(Template),
    Arn(Template),
    Absent(bool),
    Ip(IpNet),
    /// A bound, a parser for the key's value, and the ordering required between the two.
    Compared(f64, fn(&str) -> Option<f64>, fn(Ordering) -> bool),
}

impl Condition {
    /// Parses a `Condition` element. The statement applies only if all returned conditions hold.
    pub(super) fn parse_all(element: &RawValue, version: PolicyVersion) -> Result<Vec<Self>> {
        let mut conditions = Vec::new();
        for (name, keys) in members(element.get(), "Condition")? {
            let operator = Operator::parse(&name).ok_or_else(|| {
                let problem = "is not supported; check its spelling and case, or remove it";
                policy_error(format_args!("the condition operator {name:?} {problem}"))
            })?;
            for (key, element) in members(keys.get(), &name)? {
                let read = |text: &str| Pattern::parse(operator.family, text, version);
                let patterns = values(element, &key, read)?;
                let key = Key::parse(&key);
                let is_time = matches!(key, Key::CurrentTime | Key::EpochTime);
                if is_time && patterns.iter().any(Pattern::is_after_year_9999) {
                    return Err(policy_error(
                        "a time is after the year 9999; give seconds, not milliseconds",
                    ));
                }
                conditions.push(Self { key, operator, patterns });
            }
        }
        Ok(conditions)
    }

    /// Evaluates the condition against the key's values.
    pub(super) fn holds(&self, found: &[&str], lookup: Lookup<'_>) -> bool {
        let Operator { family, negated, for_all, if_exists } = self.operator;
        if found.is_empty() && matches!(family, Family::Null) {
            return self.patterns.iter().any(|pattern| matches!(pattern, Pattern::Absent(true)));
        }
        let matches =
            |value: &str| self.patterns.iter().any(|pattern| pattern.matches(value, lookup));
        let mut passes = found.iter().map(|value| matches(value) != negated);
        (found.is_empty() && if_exists)
            || if for_all { passes.all(|passes| passes) } else { passes.any(|passes| passes) }
    }
}

impl Operator {
    fn parse(name: &str) -> Option<Self> {
        let (quantifier, name) = name.split_once(':').map_or((None, name), |(q, n)| (Some(q), n));
        let (name, if_exists) = name.strip_suffix("IfExists").map_or((name, false), |n| (n, true));
        let negated = name.contains("Not");
        let family = match name {
            "StringEquals" | "StringNotEquals" | "BinaryEquals" => Family::Exact,
            "StringEqualsIgnoreCase" | "StringNotEqualsIgnoreCase" => Family::IgnoreCase,
            "StringLike" | "StringNotLike" => Family::Like,
            "ArnEquals" | "ArnNotEquals" | "ArnLike" | "ArnNotLike" => Family::Arn,
            "IpAddress" | "NotIpAddress" => Family::Ip,
            "Bool" => Family::Bool,
            "Null" if !if_exists && quantifier.is_none() => Family::Null,
            _ => match name.strip_prefix("Numeric") {
                Some(relation) => Family::Numeric(comparison(relation)?),
                None => Family::Date(comparison(name.strip_prefix("Date")?)?),
            },
        };
        let for_all = match quantifier {
            None => negated,
            Some("ForAllValues") => true,
            Some("ForAnyValue") => false,
            Some(_) => return None,
        };
        Some(Self { family, negated, for_all, if_exists })
    }
}

fn comparison(relation: &str) -> Option<fn(Ordering) -> bool> {
    Some(match relation {
        "Equals" | "NotEquals" => Ordering::is_eq,
        "LessThan" => Ordering::is_lt,
        "LessThanEquals" => Ordering::is_le,
        "GreaterThan" => Ordering::is_gt,
        "GreaterThanEquals" => Ordering::is_ge,
        _ => return None,
    })
}

impl Pattern {
    fn parse(family: Family, text: &str, version: PolicyVersion) -> Result<Self> {
        const BOOLEAN: &str = "true or false";
        let compared = |read: fn(&str) -> _, order| Some(Self::Compared(read(text)?, read, order));
        let template = |has_wildcards| Template::parse(text, version, has_wildcards);
        let (pattern, form) = match family {
            Family::Exact => return Ok(Self::Exact(template(false))),
            Family::IgnoreCase => return Ok(Self::IgnoreCase(template(false))),
            Family::Like => return Ok(Self::Like(template(true))),
            Family::Arn => return Ok(Self::Arn(template(true))),
            Family::Bool => {
                let is_valid =
                    boolean(text).is_some() || (version.has_variables && text.contains("${"));
                (
                    is_valid
                        .then(|| Self::IgnoreCase(Template::parse(text.trim(), version, false))),
                    BOOLEAN,
                )
            }
            Family::Null => (boolean(text).map(Self::Absent), BOOLEAN),
            Family::Ip => {
                (network(text).map(Self::Ip), "an address or a range, as in 192.0.2.0/24")
            }
            Family::Numeric(order) => (compared(number, order), "a number"),
            Family::Date(order) => {
                (compared(timestamp, order), "a time, as in 2027-01-02T03:04:05Z, or epoch seconds")
            }
        };
        pattern.ok_or_else(|| {
            policy_error(format_args!("the condition value {text:?} must be {form}"))
        })
    }

    fn is_after_year_9999(&self) -> bool {
        matches!(self, Self::Compared(seconds, ..) if *seconds >= 253_402_300_800.0)
    }

    fn matches(&self, value: &str, lookup: Lookup<'_>) -> bool {
        match self {
            Self::Exact(text) => text.expand(lookup).is_some_and(|text| text == value),
            Self::IgnoreCase(text) => {
                text.expand(lookup).is_some_and(|text| eq_ignoring_case(&text, value))
            }
            Self::Like(pattern) => pattern.matches(value, lookup),
            Self::Arn(pattern) => pattern.matches_arn(value, lookup),
            Self::Absent(absent) => !absent,
            Self::Ip(range) => value.parse::<IpAddr>().is_ok_and(|ip| range.contains(&ip)),
            Self::Compared(bound, read, order) => {
                read(value).and_then(|value| value.partial_cmp(bound)).is_some_and(order)
            }
        }
    }
}

fn eq_ignoring_case(a: &str, b: &str) -> bool {
    match a.is_ascii() && b.is_ascii() {
        true => a.eq_ignore_ascii_case(b),
        false => a.to_lowercase() == b.to_lowercase(),
    }
}

fn boolean(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

fn network(text: &str) -> Option<IpNet> {
    text.trim().parse().ok().or_else(|| text.trim().parse::<IpAddr>().ok().map(IpNet::from))
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses a time into seconds since the Unix epoch. A date without a time means midnight UTC.
fn timestamp(text: &str) -> Option<f64> {
    let text = text.trim();
    number(text).or_else(|| {
        let time = match text.contains('T') {
            true => OffsetDateTime::parse(text, &Iso8601::PARSING).ok()?,
            false => Date::parse(text, &Iso8601::PARSING).ok()?.midnight().assume_utc(),
        };
        Some((time - OffsetDateTime::UNIX_EPOCH).as_seconds_f64())
    })
}
