//! Which messages a queue gets from a topic, and in what form.

use super::filter::{FilterError, FilterPolicy, Scope};
use super::state::Options;
use crate::error::{Error, Result};
use crate::message::{Attribute, Message};
use crate::payload::PayloadQueue;
use crate::queue::{AnyQueue, FifoQueue, Queue};
use serde_json::Value;
use std::fmt;
use std::sync::Arc;

/// A filter other than a policy.
#[derive(Clone)]
pub(super) enum Filter {
    /// The attribute of this name must have one of these values.
    Attribute(String, Vec<Attribute>),
    Closure(Arc<dyn Fn(&Message) -> bool + Send + Sync>),
}

impl Filter {
    pub(super) fn accepts(&self, message: &Message) -> bool {
        match self {
            Self::Attribute(name, values) => {
                message.get_attribute(name).is_some_and(|found| is_among(found, values))
            }
            Self::Closure(accepts) => accepts(message),
        }
    }
}

/// A queue's subscription to a [`Topic`](crate::Topic): which messages it gets, and in what form.
///
/// A queue converts into a subscription to every message, delivered raw. So does a
/// [`PayloadQueue`], whose large bodies are written once and shared with the other subscribers
/// that use the same [`Payloads`](crate::Payloads).
///
/// ```
/// use inqueue::{Message, Queue, Subscription, Topic};
///
/// let (uploads, videos) = (Topic::new("uploads")?, Queue::new("videos")?);
/// uploads.subscribe(Subscription::new(&videos).attribute("type", ["mp4", "webm"]))?;
///
/// uploads.publish(Message::new("cat.png").attribute("type", "png"))?;
/// uploads.publish(Message::new("cat.mp4").attribute("type", "mp4"))?;
/// assert_eq!(videos.stats().visible, 1);
/// # inqueue::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "a subscription does nothing until it is given to `Topic::subscribe`"]
pub struct Subscription {
    pub(super) queue: AnyQueue,
    pub(super) options: Options,
}

impl Subscription {
    /// A subscription to every message, delivered raw, for a queue of any kind.
    pub fn new(queue: impl Into<Subscription>) -> Self {
        queue.into()
    }

    /// Delivers only the messages whose attribute `name` has one of `values`.
    ///
    /// As in SNS, numbers are compared by value and never equal a string, and an attribute of
    /// type `String.Array` matches if any element of its JSON array does.
    pub fn attribute(
        mut self,
        name: impl Into<String>,
        values: impl IntoIterator<Item: Into<Attribute>>,
    ) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        self.options.filters.push(Filter::Attribute(name.into(), values));
        self
    }

    /// Delivers only the messages whose attributes match an SNS filter policy. It replaces any
    /// earlier policy on attributes, and `{}` removes it.
    ///
    /// ```
    /// use inqueue::{Message, Queue, Subscription, Topic};
    ///
    /// let (parcels, freight) = (Topic::new("parcels")?, Queue::new("freight")?);
    /// let heavy = r#"{"kilos": [{"numeric": [">", 30]}]}"#;
    /// parcels.subscribe(Subscription::new(&freight).filter_policy(heavy)?)?;
    ///
    /// assert_eq!(parcels.publish(Message::new("piano").attribute("kilos", 250))?.delivered(), 1);
    /// assert_eq!(parcels.publish(Message::new("flute").attribute("kilos", 1))?.delivered(), 0);
    /// # inqueue::Result::<()>::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidPolicy`] if SNS would refuse the policy.
    pub fn filter_policy(self, json: impl AsRef<str>) -> Result<Self> {
        self.with_policy(json.as_ref(), Scope::MessageAttributes)
    }

    /// Like [`filter_policy`](Self::filter_policy), for a body that is a JSON object. The policy's
    /// objects nest as the body's do. Any other body does not match.
    pub fn body_filter_policy(self, json: impl AsRef<str>) -> Result<Self> {
        self.with_policy(json.as_ref(), Scope::MessageBody)
    }

    fn with_policy(mut self, json: &str, scope: Scope) -> Result<Self> {
        let policy = FilterPolicy::compile(json, scope).map_err(|error| {
            let problem = match error {
                FilterError::NestedAttributes => format!("{error}; use `body_filter_policy`"),
                FilterError::Invalid(problem) => problem,
            };
            Error::InvalidPolicy { problem }
        })?;
        self.options.policies.retain(|old| old.scope != scope);
        self.options.policies.extend(policy);
        Ok(self)
    }

    /// Delivers only the messages that `accepts`. A message must pass every filter given.
    ///
    /// It runs on the publisher's thread with the topic locked, so it must not use that topic.
    /// A durable broker does not store a subscription that has a closure.
    pub fn filter(mut self, accepts: impl Fn(&Message) -> bool + Send + Sync + 'static) -> Self {
        self.options.filters.push(Filter::Closure(Arc::new(accepts)));
        self
    }

    /// Delivers SNS's JSON envelope, with the body and the attributes inside it, in place of the
    /// raw message. The body must be text. The envelope's signature is not a real one.
    pub fn envelope(mut self) -> Self {
        self.options.enveloped = true;
        self
    }
}

fn is_among(found: &Attribute, values: &[Attribute]) -> bool {
    let is_listed = |found: &Attribute| values.iter().any(|value| found.has_value_of(value));
    if found.data_type() != "String.Array" {
        return is_listed(found);
    }
    let elements: Vec<Value> = serde_json::from_slice(found.as_bytes()).unwrap_or_default();
    elements.into_iter().any(|element| match element {
        Value::String(text) => is_listed(&text.into()),
        Value::Number(number) => is_listed(&Attribute::number(number)),
        _ => false,
    })
}

macro_rules! subscription_from {
    ($($source:ty => $parts:expr;)+) => {$(
        impl From<$source> for Subscription {
            fn from(queue: $source) -> Self {
                let (queue, payloads) = $parts(queue);
                Self { queue, options: Options { payloads, ..Options::default() } }
            }
        }

        impl From<&$source> for Subscription {
            fn from(queue: &$source) -> Self {
                queue.clone().into()
            }
        }
    )+};
}

subscription_from! {
    AnyQueue => |queue| (queue, None);
    Queue => |queue: Queue| (queue.into(), None);
    FifoQueue => |queue: FifoQueue| (queue.into(), None);
    PayloadQueue => |attached: PayloadQueue| (attached.queue, Some(attached.payloads));
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("queue", &self.queue)
            .field("envelope", &self.options.enveloped)
            .field("filters", &(self.options.filters.len() + self.options.policies.len()))
            .finish_non_exhaustive()
    }
}
