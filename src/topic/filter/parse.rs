//! The grammar of filter policies.
//!
//! SNS reports the first fault in reading order, with its column. So once `serde_json` has checked
//! the syntax and the depth, the policy is read token by token.

use super::condition::{Condition, Network, Pattern, fold_case};
use super::exclusions::Exclusions;
use crate::util::text::minify_json;
use serde_json::Value;
use std::fmt::Display;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

/// How many characters of a policy an error quotes.
const MAX_QUOTED: usize = 500;

/// The largest magnitude in a `numeric` condition.
const MAX_NUMBER: f64 = 1e9;

type Result<T> = std::result::Result<T, String>;

/// A member of a policy's object.
pub(super) enum Term {
    Leaf(String, Arc<[Condition]>),
    Nested(String, Vec<Term>),
    Or(Vec<Vec<Term>>),
}

/// Returns the policy without white space, and its terms.
pub(super) fn parse(json: &str) -> Result<(String, Vec<Term>)> {
    serde_json::from_str::<Value>(json).map_err(|it| format!("failed to parse JSON. {it}"))?;
    let text = minify_json(json);
    let mut parser = Parser { text: &text, end: 0, token: "" };
    if parser.advance() != "{" {
        return parser.fail("Filter is not an object");
    }
    let terms = parser.terms()?;
    Ok((text, terms))
}

/// Reads valid JSON that has no white space. Commas and colons are skipped.
struct Parser<'a> {
    text: &'a str,
    /// The last token read, and where it ends.
    token: &'a str,
    end: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> &'a str {
        let rest = self.text[self.end..].trim_start_matches([',', ':']);
        let length = match rest.bytes().next() {
            Some(b'{' | b'}' | b'[' | b']') => 1,
            Some(b'"') => {
                let mut escaped = false;
                let closes = |byte| {
                    let closes = byte == b'"' && !escaped;
                    escaped = byte == b'\\' && !escaped;
                    closes
                };
                rest.bytes().skip(1).position(closes).map_or(rest.len(), |at| at + 2)
            }
            _ => rest.find([',', '}', ']']).unwrap_or(rest.len()),
        };
        (self.token, self.end) = (&rest[..length], self.text.len() - rest.len() + length);
        self.token
    }

    /// The current token's value, unless it is a bracket or a brace.
    fn scalar(&self) -> Option<Value> {
        serde_json::from_str(self.token).ok()
    }

    fn string(&self) -> Option<String> {
        serde_json::from_str(self.token).ok()
    }

    fn next_string(&mut self) -> Option<String> {
        self.advance();
        self.string()
    }

    fn fail<T>(&self, problem: impl Display) -> Result<T> {
        let quoted: String = self.text.chars().take(MAX_QUOTED).collect();
        let column = self.text[..self.end].encode_utf16().count() + 1;
        Err(format!("{problem}\n at [Source: (String)\"{quoted}\"; line: 1, column: {column}]"))
    }

    /// Reads the members of an object that has been opened. Of repeated keys, the last counts.
    fn terms(&mut self) -> Result<Vec<Term>> {
        let mut terms = std::collections::BTreeMap::new();
        while let Some(key) = self.next_string() {
            let term = match self.advance() {
                "[" if key == "$or" => Term::Or(self.branches()?),
                "[" => Term::Leaf(key.clone(), self.list(Self::condition)?.into()),
                "{" => Term::Nested(key.clone(), self.nested_terms()?),
                _ => return self.fail(format_args!("\"{key}\" must be an object or an array")),
            };
            terms.insert(key, term);
        }
        Ok(terms.into_values().collect())
    }

    fn nested_terms(&mut self) -> Result<Vec<Term>> {
        let terms = self.terms()?;
        if terms.is_empty() { self.fail("Empty objects are not allowed") } else { Ok(terms) }
    }

    fn branches(&mut self) -> Result<Vec<Vec<Term>>> {
        let mut branches = Vec::new();
        while self.advance() == "{" {
            branches.push(self.nested_terms()?);
        }
        if self.token != "]" {
            return self.fail("Only JSON object is allowed in array of $or relationship.");
        }
        if branches.len() < 2 {
            return self.fail("There must have at least 2 Objects in $or relationship.");
        }
        Ok(branches)
    }

    /// Reads an array that has been opened. `item` starts at each element's first token.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while self.advance() != "]" {
            items.push(item(self)?);
        }
        if items.is_empty() { self.fail("Empty arrays are not allowed") } else { Ok(items) }
    }

    fn condition(&mut self) -> Result<Condition> {
        match self.scalar() {
            Some(value) => Ok(equal_to(value)),
            None if self.token == "{" => self.expression(Self::operation),
            None => self.fail("Match value must be String, number, true, false, or null"),
        }
    }

    /// Reads an object of one member. `operand` gets its key, and starts at its value.
    fn expression<T>(&mut self, operand: impl FnOnce(&mut Self, &str) -> Result<T>) -> Result<T> {
        let Some(operator) = self.next_string() else {
            return self.fail("Match expression name not found");
        };
        self.advance();
        let condition = operand(self, &operator)?;
        if self.advance() != "}" {
            return self.fail("Only one key allowed in match expression");
        }
        Ok(condition)
    }

    fn operation(&mut self, operator: &str) -> Result<Condition> {
        match (operator, self.token) {
            ("prefix" | "suffix", "{") => self.expression(|parser, inner| {
                if inner != "equals-ignore-case" {
                    return parser.fail(format_args!("Unsupported {operator} pattern: {inner}"));
                }
                let text = fold_case(&parser.operand(inner)?);
                let pattern = if operator == "prefix" { Pattern::Prefix } else { Pattern::Suffix };
                Ok(Condition::TextIgnoringCase(pattern(text)))
            }),
            ("exists", "true" | "false") => Ok(Condition::Exists(self.token == "true")),
            ("exists", _) => self.fail("exists match pattern must be either true or false."),
            ("numeric", "[") => self.numeric(),
            ("numeric", _) => self.fail("Value of numeric must be an array."),
            ("cidr", _) => Network::parse(&self.operand("prefix")?).map(Condition::Cidr),
            ("anything-but", _) => {
                Ok(Condition::AnythingBut(Exclusions::new(self.excluded()?).into()))
            }
            _ => self.text_operation(operator, "Unrecognized match type"),
        }
    }

    fn text_operation(&self, operator: &str, if_unknown: &str) -> Result<Condition> {
        let text = || self.operand(operator);
        Ok(match operator {
            "prefix" => Condition::Text(Pattern::Prefix(text()?)),
            "suffix" => Condition::Text(Pattern::Suffix(text()?)),
            "equals-ignore-case" => {
                Condition::TextIgnoringCase(Pattern::Exact(fold_case(&text()?)))
            }
            "wildcard" => Condition::Text(Pattern::wildcard(&text()?).or_else(|it| self.fail(it))?),
            _ => return self.fail(format_args!("{if_unknown} {operator}")),
        })
    }

    fn operand(&self, operator: &str) -> Result<String> {
        let fail = || self.fail(format_args!("{operator} match pattern must be a string"));
        self.string().map_or_else(fail, Ok)
    }

    /// Reads the operand of `anything-but`.
    fn excluded(&mut self) -> Result<Vec<Condition>> {
        if self.token == "{" {
            return self.expression(|parser, operator| {
                let unknown = "Unsupported anything-but pattern:";
                parser.one_or_list(|parser| parser.text_operation(operator, unknown))
            });
        }
        let mut are_strings = None;
        self.one_or_list(|parser| match parser.scalar() {
            Some(value @ (Value::String(_) | Value::Number(_)))
                if *are_strings.get_or_insert(value.is_string()) == value.is_string() =>
            {
                Ok(equal_to(value))
            }
            _ => parser.fail("Value of anything-but must be all strings or all numbers"),
        })
    }

    fn one_or_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.token == "[" { self.list(item) } else { Ok(vec![item(self)?]) }
    }

    fn numeric(&mut self) -> Result<Condition> {
        let Some(operator) = self.next_string() else {
            return self.fail(format_args!("Invalid member in numeric match: {}", self.token));
        };
        let condition = match &*operator {
            "=" => Condition::number(self.number("equals")?),
            "<" => Condition::Range(Unbounded, Excluded(self.number("<")?)),
            "<=" => Condition::Range(Unbounded, Included(self.number("<=")?)),
            ">" | ">=" => return self.range_from(&operator),
            _ => return self.fail(format_args!("Unrecognized numeric range operator: {operator}")),
        };
        if self.advance() != "]" {
            return self.fail("Too many elements in numeric expression");
        }
        Ok(condition)
    }

    fn range_from(&mut self, operator: &str) -> Result<Condition> {
        let bottom = self.number(operator)?;
        let low = if operator == ">" { Excluded(bottom) } else { Included(bottom) };
        let operator = match self.next_string() {
            None if self.token == "]" => return Ok(Condition::Range(low, Unbounded)),
            None => return self.fail(format_args!("Bad value in numeric range: {}", self.token)),
            Some(operator) if operator == "<" || operator == "<=" => operator,
            Some(other) => return self.fail(format_args!("Bad numeric range operator: {other}")),
        };
        let top = self.number(&operator)?;
        if bottom >= top {
            return self.fail("Bottom must be less than top");
        }
        if self.advance() != "]" {
            return self.fail("Too many terms in numeric range expression");
        }
        Ok(Condition::Range(low, if operator == "<" { Excluded(top) } else { Included(top) }))
    }

    fn number(&mut self, operator: &str) -> Result<f64> {
        match serde_json::from_str::<f64>(self.advance()) {
            Ok(number) if number.abs() <= MAX_NUMBER => Ok(number),
            Ok(_) => self.fail(format_args!("Value of {operator} must be between -1e9 and 1e9")),
            Err(_) => self.fail(format_args!("Value of {operator} must be numeric")),
        }
    }
}

fn equal_to(value: Value) -> Condition {
    value.as_f64().map_or(Condition::Equals(value), Condition::number)
}
