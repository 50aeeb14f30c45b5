//! Visiting all of a queue's messages in order, a page at a time, while the queue keeps changing.
//!
//! A scan goes through each shard by sequence number. Fresh messages are already in that order.
//! Slots are not, so the scan makes a pass over them to list the lowest numbers, and another
//! whenever that list runs out or may have missed a message that has since moved to a slot.

use super::lookup::read_body;
use super::persistence::Reader;
use super::{Engine, Persistence, Phase};
use crate::error::Result;
use crate::message::SeqNo;
use crate::shard::{Found, Fresh, Location};
use crate::util::collections::Key;
use std::collections::VecDeque;

/// The most fresh messages, and the most slots, in a page.
const PAGE_LENGTH: usize = 256;

/// The most that a durable queue reads for a page, unless one message is larger.
const PAGE_BYTES: u64 = 1 << 20;

/// How many slots a pass lists, unless that would take more than [`MAX_PASSES`] to list them all.
const LIST_LENGTH: usize = 8192;
const MAX_PASSES: usize = 64;

/// A scan of the messages that were in a queue when it started. It holds no lock and no file.
pub(crate) struct Scanner {
    /// The shards that are not finished.
    shards: VecDeque<ShardScanner>,
}

struct ShardScanner {
    /// The messages up to this one have been visited.
    after: SeqNo,
    /// The last message that the shard had when the scan started.
    last: SeqNo,
    /// The messages in slots that are numbered above `after` and up to `listed`, in order.
    slots: VecDeque<(SeqNo, Key)>,
    listed: SeqNo,
    /// The first fresh message above `after`, as of the previous page. While that one is still
    /// fresh so are all later ones, and `slots` is complete.
    next_fresh: Option<SeqNo>,
    /// No message above `after` and up to this one is fresh, so a search can start here.
    searched: SeqNo,
}

impl Scanner {
    pub(crate) fn new(engine: &Engine) -> Self {
        let of_shard = |shard| ShardScanner {
            after: SeqNo::default(),
            last: engine.with_inbox(shard, |state, inbox| state.last_seq_no(inbox)),
            slots: VecDeque::new(),
            listed: SeqNo::default(),
            next_fresh: None,
            searched: SeqNo::default(),
        };
        Self { shards: (0..engine.shards.len()).map(of_shard).collect() }
    }

    /// Returns the next few messages of one shard, with an error in place of any that cannot be
    /// read. A page may be empty.
    pub(crate) fn next_page(&mut self, engine: &Engine) -> Option<Vec<Result<Found>>> {
        let shard = self.shards.front_mut()?;
        if let Err(error) = engine.require_before(Phase::Deleted) {
            self.shards.clear();
            return Some(vec![Err(error)]);
        }
        let page = shard.next_page(engine);
        if shard.after >= shard.last {
            self.shards.pop_front();
        }
        Some(page)
    }
}

impl ShardScanner {
    fn next_page(&mut self, engine: &Engine) -> Vec<Result<Found>> {
        let reader = engine.store().map(Persistence::reader);
        let reader = reader.as_deref();
        let (mut fresh, mut fresh_end, mut unreadable_run) = self.fresh(engine, reader);
        if self.listed <= self.after {
            self.list_slots(engine);
        } else if self.may_have_missed_slots(fresh.first().map(Found::seq_no)) {
            if self.admit_waiting(engine) {
                (fresh, fresh_end, unreadable_run) = self.fresh(engine, reader);
            }
            self.list_slots(engine);
        }
        let mut end = fresh_end.min(self.slots_end());

        let mut page: Vec<_> = engine.with_shard(self.last.shard(), |state| {
            let slots = self.slots.iter().take_while(|&&(seq_no, _)| seq_no <= end);
            let slots = slots.filter(|&&(seq_no, key)| state.holds(key, seq_no));
            slots.map(|&(_, key)| state.copy_slot(key)).collect()
        });
        let fresh_seq_nos: Vec<_> = fresh.iter().map(Found::seq_no).collect();
        page.extend(fresh.into_iter().take_while(|found| found.seq_no() <= end));
        // A message that has just moved to a slot is here twice. The stable sort puts the slot first.
        page.sort_by_key(Found::seq_no);
        page.dedup_by_key(|found| found.seq_no());
        if let Some(length) = fitting_length(&page) {
            page.truncate(length);
            end = page[length - 1].seq_no();
        }

        self.after = end;
        self.slots.drain(..self.slots.partition_point(|&(seq_no, _)| seq_no <= end));
        self.next_fresh = fresh_seq_nos.into_iter().find(|&seq_no| seq_no > end);
        self.searched = match self.next_fresh {
            Some(next) => SeqNo(next.0 - 1),
            None if unreadable_run.is_some() => end,
            None => self.last,
        };
        let read = |mut found| read_body(reader, &mut found).map(|()| found);
        let unreadable_run = unreadable_run.filter(|_| end == fresh_end);
        page.into_iter().map(read).chain(unreadable_run.map(Err)).collect()
    }

    /// The number up to which the listed slots let a page go.
    fn slots_end(&self) -> SeqNo {
        self.slots.get(PAGE_LENGTH - 1).map_or(self.listed, |&(seq_no, _)| seq_no)
    }

    /// Returns the next fresh messages, the number up to which the page may go, and the error of a
    /// run that ends there and could not be read. The last message is left for the next page, to
    /// become its `next_fresh`.
    fn fresh(
        &self,
        engine: &Engine,
        reader: Option<&dyn Reader>,
    ) -> (Vec<Found>, SeqNo, Option<crate::Error>) {
        // If the page will hold only slots, looking beyond the first fresh message would cross the
        // same removed messages for page after page.
        let has_only_slots = self.after < self.listed && self.slots_end() <= self.searched;
        let (least, most) = if has_only_slots { (1, 1) } else { (2, PAGE_LENGTH) };
        let (mut found, mut after) = (Vec::new(), self.after.max(self.searched));
        while found.len() < least && after < self.last {
            let fresh = engine.with_inbox(self.last.shard(), |state, inbox| {
                state.fresh_after(inbox, after, self.last, most)
            });
            let block_end = match &fresh {
                Fresh::Stored(run, _) if run.first <= self.last => run.last.min(self.last),
                Fresh::Stored(..) => break,
                Fresh::InMemory(_) => self.last,
            };
            match engine.read_fresh(reader, fresh, after, most) {
                Ok(more) => {
                    after = more.last().map_or(block_end, Found::seq_no);
                    found.extend(more);
                }
                Err(error) => return (found, block_end, Some(error)),
            }
        }
        let end = match &found[..] {
            _ if has_only_slots => self.searched.min(self.last),
            [.., last_in_page, _] if after < self.last => last_in_page.seq_no(),
            _ => self.last,
        };
        (found, end, None)
    }

    /// Returns whether a message up to `listed` may have moved to a slot since the previous page.
    fn may_have_missed_slots(&self, first_fresh: Option<SeqNo>) -> bool {
        first_fresh != self.next_fresh && self.next_fresh.is_none_or(|next| next <= self.listed)
    }

    /// If there are more than [`LIST_LENGTH`] slots, gives slots to as many of a FIFO queue's waiting
    /// messages as one pass lists, and returns whether there were any. They keep those slots.
    ///
    /// Each removal from a group moves its next message to a slot, so a caller that removes what it
    /// scans would otherwise need a pass for every page.
    fn admit_waiting(&self, engine: &Engine) -> bool {
        let state = &engine.shards[self.last.shard()].state;
        let slots = state.lock().table.slots.end() as usize;
        let steps = if slots > LIST_LENGTH { list_length(slots) / PAGE_LENGTH } else { 0 };
        (0..steps).take_while(|_| state.lock().table.admit_oldest(PAGE_LENGTH)).count() > 0
    }

    /// Lists the slots with the lowest numbers above `after`, locking the shard for a few at a time.
    fn list_slots(&mut self, engine: &Engine) {
        let state = &engine.shards[self.last.shard()].state;
        let length = list_length(state.lock().table.slots.end() as usize);
        let (mut slots, mut listed, mut from) = (Vec::new(), self.last, Some(0));
        while let Some(key) = from {
            from = state.lock().visit_slots(key, |seq_no, key| {
                if self.after < seq_no && seq_no <= listed {
                    slots.push((seq_no, key));
                }
            });
            if slots.len() >= 2 * length {
                (listed, _) = *slots.select_nth_unstable(length - 1).1;
                slots.truncate(length);
            }
        }
        slots.sort_unstable();
        (self.slots, self.listed) = (slots.into(), listed);
    }
}

/// How many messages one pass lists. It visits all of a shard's `slots`, even the empty ones.
fn list_length(slots: usize) -> usize {
    LIST_LENGTH.max(slots / MAX_PASSES)
}

/// How many of the messages to read for a page, if not all. It is at least one.
fn fitting_length(page: &[Found]) -> Option<usize> {
    let mut bytes = 0;
    let last = page.iter().position(|found| {
        bytes += found.location.map_or(0, Location::footprint);
        bytes >= PAGE_BYTES
    });
    last.map(|index| index + 1)
}
