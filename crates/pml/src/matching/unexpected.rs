//! Messages that wait for their receive.

use std::collections::VecDeque;

use slab::Slab;

use super::chains::Chains;
use crate::{Envelope, Pattern};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Fresh,
    /// With the time when it was hashed.
    Hashed(u64),
    Withdrawn,
}

struct Node<T> {
    message: (Envelope, T),
    place: Place,
}

/// Messages, named by their slots. Every hashed one is older than every fresh one.
pub struct Unexpected<T> {
    nodes: Slab<Node<T>>,
    fresh: VecDeque<u32>,
    /// An index for each shape of pattern. One that is not empty holds every hashed message; it is
    /// built when a receive of that shape first needs it.
    indexes: [Chains; Pattern::SHAPES],
    hashed: usize,
    clock: u64,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { nodes: Slab::new(), fresh: VecDeque::new(), indexes: Default::default(), hashed: 0, clock: 0 }
    }
}

impl<T> Unexpected<T> {
    pub fn push(&mut self, envelope: Envelope, message: T) -> u32 {
        let slot = self.nodes.insert(Node { message: (envelope, message), place: Place::Fresh }) as u32;
        self.fresh.push_back(slot);
        slot
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The oldest message that satisfies `pattern`.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.nodes.is_empty() { None } else { self.search(pattern) }
    }

    #[inline(never)]
    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        let shape = pattern.shape();
        if self.hashed > 0 {
            if self.indexes[shape].is_empty() {
                self.build_index(shape);
            }
            if let Some(slot) = self.indexes[shape].oldest(pattern) {
                return Some(slot);
            }
        }
        while let Some(&slot) = self.fresh.front() {
            let node = &mut self.nodes[slot as usize];
            if pattern.matches(&node.message.0) {
                return Some(slot);
            }
            self.fresh.pop_front();
            self.hashed += 1;
            self.clock += 1;
            node.place = Place::Hashed(self.clock);
            for (other, index) in self.indexes.iter_mut().enumerate() {
                if other == shape || !index.is_empty() {
                    index.push(Pattern::of(&node.message.0, other), slot);
                }
            }
        }
        None
    }

    #[cold]
    fn build_index(&mut self, shape: usize) {
        let age = |(slot, node): (usize, &Node<T>)| match node.place {
            Place::Hashed(age) => Some((age, slot)),
            _ => None,
        };
        let mut slots: Vec<_> = self.nodes.iter().filter_map(age).collect();
        slots.sort_unstable();
        for (_, slot) in slots {
            self.indexes[shape].push(Pattern::of(&self.nodes[slot].message.0, shape), slot as u32);
        }
    }

    /// Takes a message out of matching. It keeps its slot until it is [removed](Self::remove).
    pub fn withdraw(&mut self, slot: u32) {
        let node = &mut self.nodes[slot as usize];
        match std::mem::replace(&mut node.place, Place::Withdrawn) {
            Place::Fresh if self.fresh.front() == Some(&slot) => drop(self.fresh.pop_front()),
            Place::Fresh => self.fresh.retain(|&other| other != slot),
            Place::Hashed(_) => {
                self.hashed -= 1;
                for (shape, index) in self.indexes.iter_mut().enumerate().filter(|(_, i)| !i.is_empty()) {
                    index.remove(&Pattern::of(&node.message.0, shape), slot);
                }
            }
            Place::Withdrawn => {}
        }
    }

    /// Frees the slot of a withdrawn message.
    pub fn remove(&mut self, slot: u32) -> (Envelope, T) {
        self.nodes.remove(slot as usize).message
    }

    pub fn get(&mut self, slot: u32) -> Option<&mut (Envelope, T)> {
        self.nodes.get_mut(slot as usize).map(|node| &mut node.message)
    }

    /// The messages that can still be matched, in no order.
    pub fn unmatched(&self) -> impl Iterator<Item = (u32, &(Envelope, T))> {
        let waiting = self.nodes.iter().filter(|(_, node)| node.place != Place::Withdrawn);
        waiting.map(|(slot, node)| (slot as u32, &node.message))
    }
}
