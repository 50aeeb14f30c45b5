//! Testing a message against a filter policy.

use super::condition::Condition;
use super::{Field, FilterPolicy, MAX_KEYS, Scope};
use crate::message::Message;
use serde_json::{Map, Value};
use smallvec::SmallVec;
use std::cell::OnceCell;

/// Why a message does not match a policy.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("the message has no attributes that a policy can test")]
    NoAttributes,
    #[error("an attribute of type String.Array or Number cannot be parsed")]
    MalformedAttribute,
    #[error("the body is not a JSON object")]
    NotAnObject,
    #[error("the message does not satisfy its conditions")]
    Conditions,
}

/// A message that is being filtered. Each of its parts is parsed once, when a policy needs it.
pub(crate) struct Candidate {
    attributes: OnceCell<Result<Value, Mismatch>>,
    body: OnceCell<Result<Value, Mismatch>>,
}

impl Candidate {
    pub(crate) const fn new() -> Self {
        Self { attributes: OnceCell::new(), body: OnceCell::new() }
    }

    fn document(&self, message: &Message, scope: Scope) -> Result<&Value, Mismatch> {
        let parse_body = || {
            let body = serde_json::from_slice(message.body()).ok();
            body.filter(Value::is_object).ok_or(Mismatch::NotAnObject)
        };
        let document = match scope {
            Scope::MessageAttributes => self.attributes.get_or_init(|| parse_attributes(message)),
            Scope::MessageBody => self.body.get_or_init(parse_body),
        };
        document.as_ref().map_err(|mismatch| *mismatch)
    }
}

fn parse_attributes(message: &Message) -> Result<Value, Mismatch> {
    let mut object = Map::new();
    for (name, attribute) in message.attributes() {
        let Some(text) = attribute.as_str() else { continue };
        let value = match (attribute.base_type(), attribute.data_type()) {
            ("Number", _) => text.parse::<f64>().ok().map(Value::from),
            (_, "String.Array") => serde_json::from_str(text).ok().filter(Value::is_array),
            _ => Some(text.into()),
        };
        object.insert(name.into(), value.ok_or(Mismatch::MalformedAttribute)?);
    }
    if object.is_empty() { Err(Mismatch::NoAttributes) } else { Ok(object.into()) }
}

/// A field of a policy, with the part of its path that has yet to be followed.
type Remaining<'a> = (&'a str, &'a [Condition]);

type Fields<T> = SmallVec<[T; MAX_KEYS]>;

impl FilterPolicy {
    /// Tests `message`. Every call with one `candidate` must pass the same message.
    pub(crate) fn check(&self, message: &Message, candidate: &Candidate) -> Result<(), Mismatch> {
        let document = candidate.document(message, self.scope)?;
        let holds = |fields: &Vec<Field>| {
            let fields: Fields<_> = fields.iter().map(|it| (&*it.path, &*it.conditions)).collect();
            all_hold(&fields, document)
        };
        if self.alternatives.iter().any(holds) { Ok(()) } else { Err(Mismatch::Conditions) }
    }
}

/// Tests fields that lie below `value`. Below an array, they must all hold in the same element.
fn all_hold(fields: &[Remaining<'_>], value: &Value) -> bool {
    let object = match value {
        Value::Object(object) => object,
        Value::Array(items) if !items.is_empty() => {
            return items.iter().any(|item| all_hold(fields, item));
        }
        _ => return fields.iter().all(|(_, conditions)| accepts_absence(conditions)),
    };
    let mut deeper = Fields::new();
    for &(path, conditions) in fields {
        // A key of the message may itself contain dots, so the longest one that exists is taken.
        // Trying each key takes time in proportion to the message, however many dots the path has.
        let split = |key: &String| {
            let rest = path.strip_prefix(key.as_str())?.strip_prefix('.')?;
            Some((&path[..key.len()], rest))
        };
        let longest = || object.keys().filter_map(split).max_by_key(|(key, _)| key.len());
        if let Some(value) = object.get(path) {
            if !leaf_holds(conditions, value) {
                return false;
            }
        } else if let Some((key, rest)) = longest() {
            deeper.push((key, (rest, conditions)));
        } else if !accepts_absence(conditions) {
            return false;
        }
    }
    deeper.sort_by_key(|&(key, _)| key);
    deeper.chunk_by(|a, b| a.0 == b.0).all(|group| {
        let fields: Fields<_> = group.iter().map(|&(_, field)| field).collect();
        all_hold(&fields, &object[group[0].0])
    })
}

fn leaf_holds(conditions: &[Condition], value: &Value) -> bool {
    any_scalar(value, &|scalar| Condition::any_accepts(conditions, scalar, &OnceCell::new()))
        || accepts_absence(conditions) && !any_scalar(value, &|_| true)
}

fn any_scalar(value: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| any_scalar(item, test)),
        Value::Object(_) => false,
        scalar => test(scalar),
    }
}

fn accepts_absence(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| matches!(condition, Condition::Exists(false)))
}
