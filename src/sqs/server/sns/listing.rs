//! Paging through topics and subscriptions.

use super::error::invalid;
use crate::sqs::protocol::error::Result;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

const PAGE_SIZE: usize = 100;

/// An item's place in a listing: its topic's number, and its own within the topic.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position(pub(super) u64, pub(super) u64);

/// One page of a listing. A token names a position, so deletions make no listing skip an item.
pub(super) struct Page<T> {
    start: Position,
    pub(super) items: Vec<T>,
    pub(super) next_token: Option<String>,
}

impl<T> Page<T> {
    pub(super) fn new(token: Option<&str>) -> Result<Self> {
        let decode = |token| {
            let bits = u128::from_be_bytes(BASE64_STANDARD.decode(token).ok()?.try_into().ok()?);
            Some(Position((bits >> 64) as u64, bits as u64))
        };
        let start = token.filter(|it| !it.is_empty()).map_or(Some(Position::default()), decode);
        let start = start.ok_or_else(|| invalid("NextToken"))?;
        Ok(Self { start, items: Vec::new(), next_token: None })
    }

    /// Adds an item if it belongs on this page. Items must be offered in order.
    pub(super) fn offer(&mut self, position: Position, item: impl FnOnce() -> T) {
        if position < self.start || self.next_token.is_some() {
            return;
        }
        if self.items.len() < PAGE_SIZE {
            self.items.push(item());
        } else {
            let bytes = [position.0.to_be_bytes(), position.1.to_be_bytes()].concat();
            self.next_token = Some(BASE64_STANDARD.encode(bytes));
        }
    }
}
