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
        self.take_at_once(pattern).or_else(|| self.find(pattern).inspect(|&slot| self.withdraw(slot)))
    }

    /// The same, if the message is the oldest of all or one look in the index finds it.
    #[inline(always)]
    fn take_at_once(&mut self, pattern: &Pattern) -> Option<u32> {
        let [exact, wildcards @ ..] = &mut self.indexes;
        let slot = if self.hashed == 0 {
            self.fresh.front().filter(|&&slot| pattern.matches(&self.nodes[slot as usize].message.0))?;
            self.fresh.pop()?
        } else if wildcards.iter().all(Chains::is_empty) {
            exact.pop(pattern).inspect(|_| self.hashed -= 1)?
        } else {
            return None;
        };
        self.nodes[slot as usize].place = Place::Withdrawn;
        Some(slot)
    }

    /// Hashes the fresh messages that come before the first to satisfy `pattern`.
    #[inline(never)]
    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        let (fresh, nodes) = (self.fresh.waiting(), &mut self.nodes[..]);
        let mut passed = 0;
        for &slot in fresh {
            let node = &mut nodes[slot as usize];
            if pattern.matches(&node.message.0) {
                break;
            }
            node.place = Place::Hashed(self.clock + passed as u64);
            passed += 1;
        }
        let (found, passed) = (fresh.get(passed).copied(), &fresh[..passed]);
        if passed.is_empty() {
            return found;
        }
        for (shape, index) in self.indexes.iter_mut().enumerate() {
            if shape == pattern.shape() || !index.is_empty() {
                Self::hash(index, shape, nodes, passed);
            }
        }
        self.hashed += passed.len();
        self.clock += passed.len() as u64;
        self.fresh.skip(passed.len());
        found
    }

    #[cold]
    fn build_index(&mut self, shape: usize) {
        let age = |(slot, node): (usize, &Node<T>)| match node.place {
            Place::Hashed(age) => Some((age, slot as u32)),
            _ => None,
        };
        let mut slots: Vec<_> = self.nodes.iter().enumerate().filter_map(age).collect();
        slots.sort_unstable();
        let slots: Vec<_> = slots.into_iter().map(|(_, slot)| slot).collect();
        Self::hash(&mut self.indexes[shape], shape, &self.nodes, &slots);
    }

    /// Adds the messages in `slots`, oldest first, to the index for `shape`.
    #[inline(never)]
    fn hash(index: &mut Chains, shape: usize, nodes: &[Node<T>], slots: &[u32]) {
        index.reserve(nodes.len(), slots.len());
        for &slot in slots {
            index.push_reserved(Pattern::of(&nodes[slot as usize].message.0, shape), slot);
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
