//! A min-heap that reports where its nodes are, so that any of them can be changed or removed.

use super::ring::Ring;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::{hint, iter};

/// Children per node. A shallow heap reports fewer moves.
const ARITY: usize = 4;

/// Each change calls `moved` with every node that gets a new position. The caller stores the
/// positions, and passes one back to [`replace`](Self::replace) or [`remove`](Self::remove).
pub(crate) struct Heap<T> {
    nodes: Ring<T>,
}

impl<T> Default for Heap<T> {
    fn default() -> Self {
        Self { nodes: Ring::default() }
    }
}

impl<T: Copy + Ord> Heap<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<T> {
        self.nodes.front().copied()
    }

    #[inline]
    pub(crate) fn get(&self, position: u32) -> T {
        self.nodes[position as usize]
    }

    #[inline]
    pub(crate) fn push(&mut self, node: T, mut moved: impl FnMut(T, u32)) {
        let position = self.nodes.len() as u32;
        self.nodes.push_back(node);
        if position == 0 { moved(node, 0) } else { self.replace(position, node, moved) }
    }

    #[inline]
    pub(crate) fn remove(&mut self, position: u32, moved: impl FnMut(T, u32)) {
        // The last node fills the hole, unless it is the one being removed.
        if let Some(last) = self.nodes.pop_back().filter(|_| (position as usize) < self.len()) {
            self.replace(position, last, moved);
        }
    }

    /// Overwrites the node at `position`, and moves the new one to where it belongs.
    pub(crate) fn replace(&mut self, position: u32, node: T, mut moved: impl FnMut(T, u32)) {
        let mut hole = position as usize;
        let mut fill = |nodes: &mut Ring<T>, hole: usize, node: T| {
            nodes[hole] = node;
            moved(node, hole as u32);
        };
        while hole > 0
            && let parent = self.nodes[(hole - 1) / ARITY]
            && node < parent
        {
            fill(&mut self.nodes, hole, parent);
            hole = (hole - 1) / ARITY;
        }
        while let Some(index) = self.smallest_child(hole)
            && let child = self.nodes[index]
            && child < node
        {
            fill(&mut self.nodes, hole, child);
            hole = index;
        }
        fill(&mut self.nodes, hole, node);
    }

    #[inline]
    pub(crate) fn shrink_if_empty(&mut self) {
        self.nodes.shrink_if_empty();
    }

    /// Iterates in ascending order. The cost depends only on how many nodes are consumed.
    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        let (mut frontier, mut previous) = (BinaryHeap::new(), None);
        iter::from_fn(move || {
            let (node, index) = match previous {
                None => (self.first()?, 0),
                Some(parent) => {
                    frontier.extend(self.children(parent).map(|at| Reverse((self.nodes[at], at))));
                    frontier.pop()?.0
                }
            };
            previous = Some(index);
            Some(node)
        })
        .fuse()
    }

    #[inline(always)]
    fn smallest_child(&self, parent: usize) -> Option<usize> {
        let mut children = self.children(parent).map(|index| (index, &self.nodes[index]));
        let mut smallest = children.next()?;
        for child in children {
            smallest = hint::select_unpredictable(child.1 < smallest.1, child, smallest);
        }
        Some(smallest.0)
    }

    #[inline]
    fn children(&self, parent: usize) -> Range<usize> {
        let first = parent * ARITY + 1;
        first..self.nodes.len().min(first + ARITY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn a_heap_agrees_with_a_sorted_set() {
        const IDS: usize = 1_500;
        for seed in 0..4 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut heap, mut model) = (Heap::<(u32, usize)>::default(), BTreeSet::new());
            let mut positions = [None; IDS];
            for step in 0..12_000 {
                let node = (rng.u32(..500), rng.usize(..IDS));
                let position = positions[node.1].take();
                position.inspect(|&at| assert!(model.remove(&heap.get(at)), "seed {seed}"));
                // Grow across several chunks, and then drain.
                let is_kept = rng.u32(..100) < if step < 6_000 { 90 } else { 5 };
                let moved = |(_, id): (u32, usize), at| positions[id] = Some(at);
                match (position, is_kept) {
                    (None, true) => heap.push(node, moved),
                    (Some(at), true) => heap.replace(at, node, moved),
                    (Some(at), false) => heap.remove(at, moved),
                    (None, false) => {}
                }
                model.extend(is_kept.then_some(node));

                assert_eq!((heap.len(), heap.first()), (model.len(), model.first().copied()));
                assert!(step % 200 > 0 || heap.iter().eq(model.iter().copied()), "seed {seed}");
            }
        }
    }
}
