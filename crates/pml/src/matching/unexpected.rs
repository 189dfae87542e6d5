//! Messages that wait for their receive.

use super::chains::Chains;
use super::fifo::Fifo;
use crate::{Envelope, Pattern};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Fresh,
    /// With the time when it was hashed.
    Hashed(u64),
    /// Out of matching, whether or not its slot is free.
    Withdrawn,
}

struct Node<T> {
    message: (Envelope, T),
    place: Place,
}

/// Messages, named by their slots. Every hashed one is older than every fresh one. A message is written
/// and read in its slot, since moving it would cost as much as matching it.
#[derive(Default)]
pub struct Unexpected<T> {
    nodes: Vec<Node<T>>,
    free: Vec<u32>,
    fresh: Fifo<u32>,
    /// An index for each shape of pattern. One that is not empty holds every hashed message; it is
    /// built when a receive of that shape first needs it.
    indexes: [Chains; Pattern::SHAPES],
    hashed: usize,
    clock: u64,
}

impl<T: Default> Unexpected<T> {
    /// Adds a message. The caller overwrites what its slot still holds.
    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope) -> (u32, &mut T) {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        self.fresh.push(slot);
        let node = &mut self.nodes[slot as usize];
        (node.message.0, node.place) = (envelope, Place::Fresh);
        (slot, &mut node.message.1)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.nodes.push(Node { message: Default::default(), place: Place::Withdrawn });
        self.nodes.len() as u32 - 1
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.nodes.len() == self.free.len()
    }

    /// The oldest message that satisfies `pattern`.
    #[inline(never)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        let shape = pattern.shape();
        if self.hashed > 0 && self.indexes[shape].is_empty() {
            self.build_index(shape);
        }
        self.indexes[shape].oldest(pattern).or_else(|| self.search(pattern))
    }

    /// Finds and [withdraws](Self::withdraw) a message.
    #[inline(always)]
    pub fn take(&mut self, pattern: &Pattern) -> Option<u32> {
        let [exact, wildcards @ ..] = &mut self.indexes;
        if wildcards.iter().all(Chains::is_empty)
            && let Some(slot) = exact.pop(pattern)
        {
            self.hashed -= 1;
            self.nodes[slot as usize].place = Place::Withdrawn;
            return Some(slot);
        }
        self.find(pattern).inspect(|&slot| self.withdraw(slot))
    }

    /// Hashes the fresh messages that come before the first to satisfy `pattern`.
    #[inline(never)]
    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        let shape = pattern.shape();
        let has_others = (0..Pattern::SHAPES).any(|other| other != shape && !self.indexes[other].is_empty());
        while let Some(&slot) = self.fresh.front() {
            let Node { message: (envelope, _), place } = &mut self.nodes[slot as usize];
            if pattern.matches(envelope) {
                return Some(slot);
            }
            self.fresh.pop();
            self.hashed += 1;
            self.clock += 1;
            *place = Place::Hashed(self.clock);
            self.indexes[shape].push(Pattern::of(envelope, shape), slot);
            if has_others {
                let others = self.indexes.iter_mut().enumerate().filter(|(other, _)| *other != shape);
                for (other, index) in others.filter(|(_, index)| !index.is_empty()) {
                    index.push(Pattern::of(envelope, other), slot);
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
        let mut slots: Vec<_> = self.nodes.iter().enumerate().filter_map(age).collect();
        slots.sort_unstable();
        for (_, slot) in slots {
            self.indexes[shape].push(Pattern::of(&self.nodes[slot].message.0, shape), slot as u32);
        }
    }

    /// Takes a message out of matching. It keeps its slot until it is [removed](Self::remove).
    #[inline(never)]
    pub fn withdraw(&mut self, slot: u32) {
        let node = &mut self.nodes[slot as usize];
        match std::mem::replace(&mut node.place, Place::Withdrawn) {
            Place::Fresh if self.fresh.front() == Some(&slot) => drop(self.fresh.pop()),
            Place::Fresh => self.fresh.retain(|&other| other != slot),
            Place::Hashed(_) => {
                self.hashed -= 1;
                self.indexes
                    .iter_mut()
                    .filter(|index| !index.is_empty())
                    .for_each(|index| index.remove(slot));
            }
            Place::Withdrawn => {}
        }
    }

    /// Frees the slot of a withdrawn message.
    #[inline(always)]
    pub fn remove(&mut self, slot: u32) {
        self.free.push(slot);
    }

    #[inline(always)]
    pub fn get(&mut self, slot: u32) -> &mut (Envelope, T) {
        &mut self.nodes[slot as usize].message
    }

    /// The messages that can still be matched, in no order.
    pub fn unmatched(&self) -> impl Iterator<Item = (u32, &(Envelope, T))> {
        let waiting = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| matches!(node.place, Place::Fresh | Place::Hashed(_)));
        waiting.map(|(slot, node)| (slot as u32, &node.message))
    }
}
