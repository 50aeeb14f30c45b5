//! The parts of the log that are held in memory.

use crate::shard::{Location, Position};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// About how much memory it takes to index one extent.
const EXTENT_OVERHEAD: usize = 128;

/// Consecutive bytes of one segment, exactly as they are stored.
pub(in crate::durable) struct Extent {
    pub(super) start: Position,
    pub(super) bytes: Vec<u8>,
}

impl Extent {
    pub(super) fn end(&self) -> Position {
        self.start + self.bytes.len() as u64
    }

    /// Returns the blob at `location`, if all of it is here.
    #[inline]
    pub(super) fn get(&self, location: Location) -> Option<&[u8]> {
        let offset = usize::try_from(location.position.0.checked_sub(self.start.0)?).ok()?;
        self.bytes.get(offset..)?.get(..location.len as usize)
    }

    fn size(&self) -> usize {
        self.bytes.capacity() + EXTENT_OVERHEAD
    }
}

/// Evicts the extent that was inserted first, since a queue reads most messages once and in order.
///
/// An extent that has another reference is not evicted. So a caller that has loaded an extent can
/// rely on finding it, however small the cache is.
pub(super) struct Cache {
    capacity: usize,
    size: usize,
    extents: BTreeMap<Position, Arc<Extent>>,
    /// The keys of `extents`, oldest first.
    order: VecDeque<Position>,
    /// The extent of the latest lookup, which is likely to be that of the next.
    recent: Option<Arc<Extent>>,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, size: 0, extents: BTreeMap::new(), order: VecDeque::new(), recent: None }
    }

    #[inline]
    pub(super) fn get(&mut self, location: Location) -> Option<&[u8]> {
        if self.recent.as_ref().is_none_or(|recent| recent.get(location).is_none()) {
            self.recent = self.extent_of(location).cloned();
        }
        self.recent.as_ref()?.get(location)
    }

    /// The only extent that can hold `location`.
    #[inline]
    pub(super) fn extent_of(&self, location: Location) -> Option<&Arc<Extent>> {
        self.extents.range(..=location.position).next_back().map(|(_, extent)| extent)
    }

    /// Adds an extent, and removes those that start inside it and would hide a part of it.
    pub(super) fn insert(&mut self, extent: Arc<Extent>) {
        self.remove(extent.start..extent.end());
        self.size += extent.size();
        self.order.push_back(extent.start);
        if let Some(replaced) = self.extents.insert(extent.start, extent) {
            self.size -= replaced.size();
        }
        self.evict();
    }

    /// Removes the extents that start within `range`. Their keys stay in `order` for a while.
    pub(super) fn remove(&mut self, range: std::ops::Range<Position>) {
        self.recent = None;
        while let Some((&start, extent)) = self.extents.range(range.clone()).next() {
            self.size -= extent.size();
            self.extents.remove(&start);
        }
        if self.order.len() > 2 * self.extents.len() + 64 {
            let mut seen = std::collections::BTreeSet::new();
            self.order.retain(|start| self.extents.contains_key(start) && seen.insert(*start));
        }
    }

    pub(super) fn evict(&mut self) {
        self.recent = None;
        for _ in 0..self.order.len() {
            if self.size <= self.capacity {
                break;
            }
            let Some(start) = self.order.pop_front() else { break };
            match self.extents.get(&start) {
                Some(extent) if Arc::strong_count(extent) > 1 => self.order.push_back(start),
                _ => self.size -= self.extents.remove(&start).map_or(0, |extent| extent.size()),
            }
        }
    }
}
