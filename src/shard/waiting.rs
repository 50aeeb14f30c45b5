//! The messages of a FIFO queue that wait behind an earlier message of their group.
//!
//! Such a message cannot be received yet, and neither expires nor is the oldest before the messages
//! ahead of it have gone. So it needs no slot and no index. It waits in a ring, in the order of
//! sending, linked to the next message of its group, and moves to a slot when its turn is near.

use crate::message::{SeqNo, StoredMessage};
use crate::util::collections::{Key, Ring};
use std::mem;
use std::num::NonZeroU32;

/// The ring counts as sparse only once it has more vacant entries than this.
const MIN_SPARSE: usize = 1024;

#[derive(Default)]
pub(super) struct WaitingMessages {
    /// Sorted by sequence number. An entry stays, vacant, until it reaches the front.
    entries: Ring<Entry>,
    /// The position of the first entry. Positions wrap around at `u32::MAX`.
    start: u32,
    /// The number of entries that are not vacant.
    len: usize,
}

pub(super) enum Entry {
    Waiting {
        stored: StoredMessage,
        group: Key,
        next: Link,
    },
    /// The message has moved to `slot` or, if that is `None`, has been removed.
    Vacant {
        seq_no: SeqNo,
        slot: Option<Key>,
        next: Link,
    },
}

/// The distance to the next entry of the same group.
type Link = Option<NonZeroU32>;

/// The positions of one group's entries. The first is never vacant.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    first: u32,
    last: u32,
}

impl Entry {
    fn seq_no(&self) -> SeqNo {
        match *self {
            Self::Waiting { stored: StoredMessage { seq_no, .. }, .. }
            | Self::Vacant { seq_no, .. } => seq_no,
        }
    }

    fn next(&mut self) -> &mut Link {
        let (Self::Waiting { next, .. } | Self::Vacant { next, .. }) = self;
        next
    }
}

impl WaitingMessages {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Appends a message to the ring, and to its group's `chain`.
    #[inline]
    pub(super) fn push(&mut self, stored: StoredMessage, group: Key, chain: &mut Option<Chain>) {
        let position = self.start.wrapping_add(self.entries.len() as u32);
        self.entries.push_back(Entry::Waiting { stored, group, next: None });
        self.len += 1;
        match chain {
            Some(Chain { last, .. }) => {
                *self.entry(*last).next() = NonZeroU32::new(position.wrapping_sub(*last));
                *last = position;
            }
            None => *chain = Some(Chain { first: position, last: position }),
        }
    }

    /// Takes the first message of `chain`, and passes it to `fill`, which returns its new slot.
    #[inline]
    pub(super) fn pop(
        &mut self,
        chain: &mut Option<Chain>,
        fill: impl FnOnce(StoredMessage) -> Key,
    ) -> Option<Key> {
        let position = chain.as_ref()?.first;
        let key = fill(self.take(position, chain)?);
        if let Entry::Vacant { slot, .. } = self.entry(position) {
            *slot = Some(key);
        }
        Some(key)
    }

    /// Returns the position and the group of the message with this number, if it is waiting.
    pub(super) fn find(&self, seq_no: SeqNo) -> Option<(u32, Key)> {
        let index = self.entries.partition_point(|entry| entry.seq_no() < seq_no);
        match (index < self.entries.len()).then(|| &self.entries[index])? {
            Entry::Waiting { stored, group, .. } if stored.seq_no == seq_no => {
                Some((self.start.wrapping_add(index as u32), *group))
            }
            _ => None,
        }
    }

    /// Takes the message at `position` out of the ring, and out of its group's `chain`.
    #[inline]
    pub(super) fn take(
        &mut self,
        position: u32,
        chain: &mut Option<Chain>,
    ) -> Option<StoredMessage> {
        let entry = self.entry(position);
        let vacant = Entry::Vacant { seq_no: entry.seq_no(), slot: None, next: *entry.next() };
        let Entry::Waiting { stored, .. } = mem::replace(entry, vacant) else { return None };
        self.len -= 1;
        while let Some(Chain { first, last }) = *chain
            && let Entry::Vacant { next, .. } = *self.entry(first)
        {
            *chain = next.map(|next| Chain { first: first.wrapping_add(next.get()), last });
        }
        Some(stored)
    }

    /// Drops the first entry if it is vacant, and returns whether it was.
    #[inline]
    pub(super) fn trim(&mut self) -> bool {
        let is_vacant = matches!(self.entries.front(), Some(Entry::Vacant { .. }));
        if is_vacant {
            self.entries.pop_front();
            self.start = self.start.wrapping_add(1);
        }
        is_vacant
    }

    /// The group of the message in the first entry.
    #[inline]
    pub(super) fn first_group(&self) -> Option<Key> {
        match self.entries.front()? {
            Entry::Waiting { group, .. } => Some(*group),
            Entry::Vacant { .. } => None,
        }
    }

    /// Returns whether most entries are vacant, as happens when a group stays locked while others
    /// keep moving.
    #[inline]
    pub(super) fn is_sparse(&self) -> bool {
        self.entries.len() > 2 * self.len + MIN_SPARSE
    }

    /// Iterates over the entries that are numbered above `after` and up to `last`.
    pub(super) fn between(&self, after: SeqNo, last: SeqNo) -> impl Iterator<Item = &Entry> {
        let later = self.entries.skip_sorted(move |entry| entry.seq_no() <= after);
        later.take_while(move |entry| entry.seq_no() <= last)
    }

    /// Iterates over the messages, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &StoredMessage> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Waiting { stored, .. } => Some(stored),
            Entry::Vacant { .. } => None,
        })
    }

    #[inline]
    fn entry(&mut self, position: u32) -> &mut Entry {
        &mut self.entries[position.wrapping_sub(self.start) as usize]
    }
}
