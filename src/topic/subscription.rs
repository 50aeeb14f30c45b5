//! Which messages a queue gets from a topic, and in what form.

use crate::message::{Attribute, Message};
use crate::payload::{PayloadQueue, Payloads};
use crate::queue::{AnyQueue, FifoQueue, Queue};
use serde_json::Value;
use std::fmt;
use std::sync::Arc;

type Filter = Arc<dyn Fn(&Message) -> bool + Send + Sync>;

/// A queue's subscription to a [`Topic`](crate::Topic): which messages it gets, and in what form.
///
/// A queue converts into a subscription to every message, delivered raw. So does a
/// [`PayloadQueue`], whose large bodies are written once and shared with the other subscribers
/// that use the same [`Payloads`].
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
    pub(super) payloads: Option<Payloads>,
    pub(super) enveloped: bool,
    filters: Vec<Filter>,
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
        self,
        name: impl Into<String>,
        values: impl IntoIterator<Item: Into<Attribute>>,
    ) -> Self {
        let (name, values): (_, Vec<_>) =
            (name.into(), values.into_iter().map(Into::into).collect());
        self.filter(move |message| {
            let found = message.get_attribute(&name);
            found.is_some_and(|found| is_among(found, &values))
        })
    }

    /// Delivers only the messages that `accepts`. A message must pass every filter given.
    ///
    /// It runs on the publisher's thread with the topic locked, so it must not use that topic.
    pub fn filter(mut self, accepts: impl Fn(&Message) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Arc::new(accepts));
        self
    }

    /// Delivers SNS's JSON envelope, with the body and the attributes inside it, in place of the
    /// raw message. The body must be text. The envelope's signature is not a real one.
    pub fn envelope(mut self) -> Self {
        self.enveloped = true;
        self
    }

    #[inline]
    pub(super) fn accepts(&self, message: &Message) -> bool {
        self.filters.iter().all(|accepts| accepts(message))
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
                Self { queue, payloads, enveloped: false, filters: Vec::new() }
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
            .field("envelope", &self.enveloped)
            .field("filters", &self.filters.len())
            .finish_non_exhaustive()
    }
}
