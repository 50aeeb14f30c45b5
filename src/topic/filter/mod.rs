//! SNS's filter policy language.
//!
//! `parse` reads a policy into a tree, which this module checks against SNS's limits and flattens
//! into alternatives. `matching` tests those against a message, and `condition` and `exclusions` test
//! one value.

mod condition;
mod exclusions;
mod matching;
mod parse;

pub(crate) use matching::{Candidate, Mismatch};

use condition::Condition;
use parse::Term;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const MAX_SIZE: usize = 256 * 1024;
const MAX_KEYS: usize = 5;
const MAX_COMBINATIONS: usize = 150;
const MAX_WILDCARD_COMPLEXITY: usize = 100;

/// The part of a message that a policy applies to. The names are part of the store format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Scope {
    #[default]
    MessageAttributes,
    MessageBody,
}

#[cfg(feature = "sqs")]
impl Scope {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::MessageAttributes => "MessageAttributes",
            Self::MessageBody => "MessageBody",
        }
    }
}

/// Why a policy was refused, in SNS's words.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FilterError {
    #[error("Filter policy scope MessageAttributes does not support nested filter policy")]
    NestedAttributes,
    #[error("{0}")]
    Invalid(String),
}

/// A compiled filter policy.
pub(crate) struct FilterPolicy {
    /// The JSON, without white space.
    #[cfg_attr(not(any(feature = "sqs", feature = "durable")), allow(dead_code))]
    pub(crate) text: String,
    pub(crate) scope: Scope,
    /// A message matches if it satisfies every field of any one alternative.
    alternatives: Vec<Vec<Field>>,
}

/// A leaf of a policy. Any one of its conditions suffices.
#[derive(Clone)]
struct Field {
    /// The keys that lead to it, joined with dots.
    path: String,
    conditions: Arc<[Condition]>,
}

impl FilterPolicy {
    /// Compiles a policy. Returns `None` for an empty one, which filters nothing.
    pub(crate) fn compile(json: &str, scope: Scope) -> Result<Option<Arc<Self>>, FilterError> {
        let invalid = |text: &str| Err(FilterError::Invalid(text.into()));
        if json.len() > MAX_SIZE {
            return invalid("Filter policy can not be larger than 256 KB");
        }
        if json.trim().is_empty() {
            return Ok(None);
        }
        let (text, terms) = parse::parse(json).map_err(FilterError::Invalid)?;
        if terms.is_empty() {
            return Ok(None);
        }
        if scope == Scope::MessageAttributes && is_nested(&terms) {
            return Err(FilterError::NestedAttributes);
        }
        if sum_over_leaves(&terms, &|_| 1) > MAX_KEYS {
            return invalid("Filter policy can not have more than 5 keys");
        }
        if combinations(&terms, 1) > MAX_COMBINATIONS {
            return invalid("Filter policy is too complex");
        }
        if sum_over_leaves(&terms, &wildcard_complexity) > MAX_WILDCARD_COMPLEXITY {
            return invalid("Filter policy's wildcard patterns are too complex");
        }
        Ok(Some(Arc::new(Self { text, scope, alternatives: flatten(&terms, "") })))
    }
}

fn is_nested(terms: &[Term]) -> bool {
    terms.iter().any(|term| match term {
        Term::Leaf(..) => false,
        Term::Nested(..) => true,
        Term::Or(branches) => branches.iter().any(|branch| is_nested(branch)),
    })
}

fn sum_over_leaves(terms: &[Term], score: &dyn Fn(&[Condition]) -> usize) -> usize {
    let score_term = |term: &Term| match term {
        Term::Leaf(_, conditions) => score(conditions),
        Term::Nested(_, terms) => sum_over_leaves(terms, score),
        Term::Or(branches) => branches.iter().map(|it| sum_over_leaves(it, score)).sum(),
    };
    terms.iter().map(score_term).sum()
}

/// SNS's measure of complexity: siblings multiply, and the branches of an `$or` add.
fn combinations(terms: &[Term], depth: usize) -> usize {
    let score = |term: &Term| match term {
        Term::Leaf(_, conditions) => conditions.len() * depth,
        Term::Nested(_, terms) => combinations(terms, depth + 1),
        Term::Or(branches) => {
            branches.iter().map(|it| combinations(it, depth)).fold(0, usize::saturating_add)
        }
    };
    terms.iter().map(score).fold(1, usize::saturating_mul)
}

fn wildcard_complexity(conditions: &[Condition]) -> usize {
    let scores = conditions.iter().map(Condition::wildcard_score).filter(|&score| score > 0);
    scores.clone().sum::<usize>() * scores.count()
}

/// Multiplies out every `$or`. The limit on keys keeps the result small.
fn flatten(terms: &[Term], prefix: &str) -> Vec<Vec<Field>> {
    terms.iter().fold(vec![Vec::new()], |alternatives, term| {
        let choices = match term {
            Term::Leaf(key, conditions) => {
                vec![vec![Field { path: format!("{prefix}{key}"), conditions: conditions.clone() }]]
            }
            Term::Nested(key, terms) => flatten(terms, &format!("{prefix}{key}.")),
            Term::Or(branches) => branches.iter().flat_map(|it| flatten(it, prefix)).collect(),
        };
        let pairs = alternatives.iter().flat_map(|a| choices.iter().map(move |b| [&a[..], b]));
        pairs.map(|pair| pair.concat()).collect()
    })
}
