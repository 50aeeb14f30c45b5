//! A durable shard's plain messages that have never been received, in order.
//!
//! The entries at both ends are in memory. Those in between are stored on disk in *runs*, and
//! memory holds only a summary of each run. So a backlog takes about a third of a byte a message.

use super::{Location, Position};
use crate::clock::Time;
use crate::message::{Peeked, QueueId, SeqNo, StoredMessage};
use std::collections::VecDeque;

/// How many entries make a run.
pub(crate) const RUN_LENGTH: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct BacklogEntry {
    pub(crate) seq_no: SeqNo,
    pub(crate) sent_at: Time,
    /// This differs from `sent_at` only if the wall clock was set between two openings.
    pub(crate) retention_start: Time,
    pub(crate) location: Location,
}

impl BacklogEntry {
    /// The message, without the contents of its blob.
    #[inline]
    pub(crate) fn message(&self) -> StoredMessage {
        StoredMessage { sent_at: self.sent_at, seq_no: self.seq_no, ..StoredMessage::default() }
    }

    pub(crate) fn peek(&self, queue_id: QueueId) -> Peeked {
        Peeked::fresh(self.message(), queue_id)
    }
}

/// The summary of consecutive entries that are stored in an index blob. A run never changes.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) first: SeqNo,
    pub(crate) last: SeqNo,
    pub(crate) len: u32,
    /// When the retention of its first and of its last message started.
    pub(crate) oldest: Time,
    pub(crate) newest: Time,
    pub(crate) index: Location,
    /// The start of each segment that holds some of its messages, and their total footprint.
    pub(crate) segments: Box<[(Position, u64)]>,
}

impl Run {
    fn footprint(&self) -> u64 {
        self.segments.iter().map(|&(_, bytes)| bytes).sum()
    }
}

pub(crate) enum Block {
    /// It is never empty.
    Loaded(VecDeque<BacklogEntry>),
    Stored(Run),
}

impl Block {
    fn len(&self) -> usize {
        match self {
            Self::Loaded(entries) => entries.len(),
            Self::Stored(run) => run.len as usize,
        }
    }

    fn footprint(&self) -> u64 {
        match self {
            Self::Loaded(entries) => entries.iter().map(|entry| entry.location.footprint()).sum(),
            Self::Stored(run) => run.footprint(),
        }
    }

    fn last(&self) -> SeqNo {
        match self {
            Self::Loaded(entries) => entries.back().map_or(SeqNo(0), |entry| entry.seq_no),
            Self::Stored(run) => run.last,
        }
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    blocks: VecDeque<Block>,
    len: usize,
    footprint: u64,
    /// The memory of the last block that was emptied, so that a short backlog allocates nothing.
    spare: VecDeque<BacklogEntry>,
}

impl FromIterator<Block> for Backlog {
    fn from_iter<I: IntoIterator<Item = Block>>(blocks: I) -> Self {
        let blocks: VecDeque<_> = blocks.into_iter().filter(|block| block.len() > 0).collect();
        let len = blocks.iter().map(Block::len).sum();
        let footprint = blocks.iter().map(Block::footprint).sum();
        Self { blocks, len, footprint, spare: VecDeque::new() }
    }
}

impl Backlog {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    pub(super) fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The first message's sequence number, and when its retention started.
    #[inline]
    pub(crate) fn first(&self) -> Option<(SeqNo, Time)> {
        match self.blocks.front()? {
            Block::Loaded(entries) => entries.front().map(|it| (it.seq_no, it.retention_start)),
            Block::Stored(run) => Some((run.first, run.oldest)),
        }
    }

    /// The first entry, if it is in memory.
    #[inline]
    pub(super) fn front(&self) -> Option<&BacklogEntry> {
        match self.blocks.front()? {
            Block::Loaded(entries) => entries.front(),
            Block::Stored(_) => None,
        }
    }

    /// The blocks that have an entry after `seq_no`, in order.
    pub(in crate::shard) fn blocks_after(&self, seq_no: SeqNo) -> impl Iterator<Item = &Block> {
        self.blocks.range(self.blocks.partition_point(|block| block.last() <= seq_no)..)
    }

    /// The entries from the first on, as far as they are in memory.
    pub(super) fn loaded(&self) -> impl Iterator<Item = &BacklogEntry> {
        let entries = self.blocks.iter().map_while(|block| match block {
            Block::Loaded(entries) => Some(entries),
            Block::Stored(_) => None,
        });
        entries.flatten()
    }

    /// The first run that has to be loaded for the first `count` entries to be in memory.
    pub(super) fn run_within(&self, count: usize) -> Option<&Run> {
        let mut loaded = 0;
        for block in &self.blocks {
            match block {
                _ if loaded >= count => break,
                Block::Loaded(entries) => loaded += entries.len(),
                Block::Stored(run) => return Some(run),
            }
        }
        None
    }

    /// Adds an entry. If the last block is full and is not next to be received, `store` makes a
    /// run of it first.
    #[inline]
    pub(super) fn push(&mut self, entry: BacklogEntry, store: impl FnOnce(&[BacklogEntry]) -> Run) {
        self.len += 1;
        self.footprint += entry.location.footprint();
        let is_only_block = self.blocks.len() == 1;
        if let Some(block) = self.blocks.back_mut()
            && let Block::Loaded(entries) = block
        {
            if entries.len() < RUN_LENGTH {
                return entries.push_back(entry);
            }
            if !is_only_block {
                let run = store(entries.make_contiguous());
                entries.clear();
                self.spare = std::mem::take(entries);
                *block = Block::Stored(run);
            }
        }
        self.spare.push_back(entry);
        self.blocks.push_back(Block::Loaded(std::mem::take(&mut self.spare)));
    }

    /// Removes the first entry, if it is in memory.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<BacklogEntry> {
        let Block::Loaded(entries) = self.blocks.front_mut()? else { return None };
        let entry = entries.pop_front()?;
        if entries.is_empty() {
            self.spare = std::mem::take(entries);
            self.pop_block();
        }
        self.len -= 1;
        self.footprint -= entry.location.footprint();
        Some(entry)
    }

    /// Removes the first block, if it is a run for which `condition` holds.
    pub(super) fn pop_run_if(&mut self, condition: impl FnOnce(&Run) -> bool) -> Option<Run> {
        let Some(Block::Stored(run)) = self.blocks.front() else { return None };
        let run = condition(run).then(|| run.clone())?;
        self.pop_block();
        self.len -= run.len as usize;
        self.footprint -= run.footprint();
        Some(run)
    }

    fn pop_block(&mut self) {
        self.blocks.pop_front();
        if self.blocks.capacity() > 8 * (self.blocks.len() + 1) {
            self.blocks.shrink_to(2 * self.blocks.len() + 1);
        }
    }

    /// Puts `block`, which has the same messages, in the place of `run`, if that is still here.
    pub(super) fn replace_run(&mut self, run: &Run, block: Block) -> bool {
        let found = self.block_of(run.first).filter(|found| match found {
            Block::Stored(stored) => stored.index == run.index,
            Block::Loaded(_) => false,
        });
        let Some(found) = found else { return false };
        let footprint = block.footprint();
        *found = block;
        self.footprint = self.footprint + footprint - run.footprint();
        true
    }

    /// The entry with this sequence number, if it is in memory.
    pub(super) fn entry_mut(&mut self, seq_no: SeqNo) -> Option<&mut BacklogEntry> {
        let Block::Loaded(entries) = self.block_of(seq_no)? else { return None };
        let index = entries.binary_search_by_key(&seq_no, |entry| entry.seq_no).ok()?;
        entries.get_mut(index)
    }

    /// The run whose range includes `seq_no`.
    pub(super) fn run_with(&self, seq_no: SeqNo) -> Option<&Run> {
        let Block::Stored(run) = self.blocks.get(self.index_of(seq_no))? else { return None };
        (run.first <= seq_no).then_some(run)
    }

    /// Removes the entry with this sequence number, if it is in memory.
    pub(super) fn remove(&mut self, seq_no: SeqNo) -> Option<BacklogEntry> {
        let block = self.index_of(seq_no);
        let Block::Loaded(entries) = self.blocks.get_mut(block)? else { return None };
        let index = entries.binary_search_by_key(&seq_no, |entry| entry.seq_no).ok()?;
        let entry = entries.remove(index)?;
        if entries.is_empty() {
            self.blocks.remove(block);
        }
        self.len -= 1;
        self.footprint -= entry.location.footprint();
        Some(entry)
    }

    /// Replaces the block that has `seq_no` with one that has some of its messages, or removes it.
    pub(super) fn replace_block(&mut self, seq_no: SeqNo, block: Option<Block>) {
        let index = self.index_of(seq_no);
        self.len += block.as_ref().map_or(0, Block::len);
        self.footprint += block.as_ref().map_or(0, Block::footprint);
        let old = match block {
            Some(block) => Some(std::mem::replace(&mut self.blocks[index], block)),
            None => self.blocks.remove(index),
        };
        self.len -= old.as_ref().map_or(0, Block::len);
        self.footprint -= old.as_ref().map_or(0, Block::footprint);
    }

    fn block_of(&mut self, seq_no: SeqNo) -> Option<&mut Block> {
        let index = self.index_of(seq_no);
        self.blocks.get_mut(index)
    }

    fn index_of(&self, seq_no: SeqNo) -> usize {
        self.blocks.partition_point(|block| block.last() < seq_no)
    }
}
