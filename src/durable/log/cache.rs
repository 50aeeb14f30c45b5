//! The parts of the log that are held in memory.

use crate::shard::{Location, Position};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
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

/// Keeps the extents that are evicted during its lifetime in memory.
pub(in crate::durable) type Hold = Arc<()>;

/// Evicts the extent that was inserted first, since a queue reads most messages once and in order.
///
/// An extent that has another reference is not evicted. So a caller that has loaded an extent can
/// rely on finding it, however small the cache is.
#[derive(Default)]
pub(super) struct Cache {
    capacity: usize,
    size: usize,
    /// Extents may overlap, but none contains another.
    extents: BTreeMap<Position, Arc<Extent>>,
    /// The keys of `extents`, oldest first.
    order: VecDeque<Position>,
    /// The extent of the latest lookup, which is likely to be that of the next.
    recent: Option<Arc<Extent>>,
    /// The current [`Hold`], which callers clone.
    hold: Hold,
    /// The extents that were evicted during a hold, oldest first, each with the hold that was
    /// current then. One is dropped when that hold and all earlier ones have ended.
    evicted: VecDeque<(Hold, Arc<Extent>)>,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn hold(&mut self) -> Hold {
        self.drop_evicted();
        self.hold.clone()
    }

    /// Looks for a blob that was evicted during a hold.
    pub(super) fn get_evicted(&self, location: Location) -> Option<&[u8]> {
        self.evicted.iter().find_map(|(_, extent)| extent.get(location))
    }

    #[inline]
    pub(super) fn get(&mut self, location: Location) -> Option<&[u8]> {
        if self.recent.as_ref().is_none_or(|recent| recent.get(location).is_none()) {
            self.recent = self.extent_of(location).cloned();
        }
        self.recent.as_ref()?.get(location)
    }

    /// The extent that holds `location`, if any does. Otherwise it may be another.
    #[inline]
    pub(super) fn extent_of(&self, location: Location) -> Option<&Arc<Extent>> {
        self.extents.range(..=location.position).next_back().map(|(_, extent)| extent)
    }

    /// Adds an extent in place of those that it contains. Returns the extent that now has its
    /// bytes, which is another one if a concurrent read has cached them already.
    pub(super) fn insert(&mut self, extent: Arc<Extent>) -> Arc<Extent> {
        let (start, end) = (extent.start, extent.end());
        let previous = self.extents.range(..=start).next_back().map(|(_, it)| it);
        if let Some(container) = previous.filter(|it| it.end() >= end) {
            return container.clone();
        }
        let longer = self.extents.range(start..end).find(|(_, it)| it.end() > end);
        self.remove(start..longer.map_or(end, |(&start, _)| start));
        self.size += extent.size();
        self.order.push_back(start);
        if let Some(replaced) = self.extents.insert(start, extent.clone()) {
            self.size -= replaced.size();
        }
        self.evict();
        extent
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
                _ => self.evict_at(start),
            }
        }
        self.drop_evicted();
    }

    fn evict_at(&mut self, start: Position) {
        let Some(extent) = self.extents.remove(&start) else { return };
        self.size -= extent.size();
        if Arc::strong_count(&self.hold) > 1 || !self.evicted.is_empty() {
            self.evicted.push_back((mem::take(&mut self.hold), extent));
        }
    }

    fn drop_evicted(&mut self) {
        while self.evicted.front().is_some_and(|(hold, _)| Arc::strong_count(hold) == 1) {
            self.evicted.pop_front();
        }
    }
}
