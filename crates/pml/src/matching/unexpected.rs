//! Messages that wait for their receive.

use super::chains::Chains;
use super::fifo::Fifo;
use crate::envelope::{Envelope, Pattern};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Fresh,
    /// With its position in [`Unexpected::by_age`].
    Hashed(usize),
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
    /// How many messages are hashed.
    hashed: usize,
    /// The slots of the hashed messages, oldest first, among those of some that have been withdrawn since.
    by_age: Vec<u32>,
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
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        let is_oldest =
            |&slot: &u32| self.hashed == 0 && pattern.matches(&self.nodes[slot as usize].message.0);
        self.fresh.front().copied().filter(is_oldest).or_else(|| self.search(pattern))
    }

    #[inline(never)]
    fn search(&mut self, pattern: &Pattern) -> Option<u32> {
        let shape = pattern.shape();
        self.ensure_index(shape);
        self.indexes[shape].oldest(pattern).or_else(|| {
            let (fresh, nodes) = (self.fresh.waiting(), &self.nodes);
            let passed =
                fresh.iter().take_while(|&&slot| !pattern.matches(&nodes[slot as usize].message.0)).count();
            self.hash_fresh(passed, shape);
            self.fresh.front().copied()
        })
    }

    /// Finds and [withdraws](Self::withdraw) a message.
    #[inline(always)]
    pub fn take(&mut self, pattern: &Pattern) -> Option<u32> {
        self.take_without_search(pattern).or_else(|| self.search(pattern).filter(|&slot| self.withdraw(slot)))
    }

    /// The same, if the message is the oldest of all or one lookup in the index of exact patterns finds it.
    #[inline(always)]
    fn take_without_search(&mut self, pattern: &Pattern) -> Option<u32> {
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

    /// Adds the oldest `count` fresh messages to the index for `shape`, which is up to date, and to the others in use.
    #[inline]
    fn hash_fresh(&mut self, count: usize, shape: usize) {
        if count == 0 {
            return;
        }
        if self.hashed == 0 {
            self.by_age.clear();
        } else if self.by_age.len() > 2 * self.hashed {
            self.forget_withdrawn();
        }
        let slots = &self.fresh.waiting()[..count];
        for (position, &slot) in (self.by_age.len()..).zip(slots) {
            self.nodes[slot as usize].place = Place::Hashed(position);
        }
        self.by_age.extend_from_slice(slots);
        for (its_shape, index) in self.indexes.iter_mut().enumerate() {
            if its_shape == shape || !index.is_empty() {
                Self::hash(index, its_shape, &self.nodes, slots);
            }
        }
        self.hashed += count;
        self.fresh.skip(count);
    }

    /// Leaves only hashed messages in `by_age`.
    #[cold]
    fn forget_withdrawn(&mut self) {
        let (mut old, mut new) = (0, 0);
        self.by_age.retain(|&slot| {
            let place = &mut self.nodes[slot as usize].place;
            let is_hashed = *place == Place::Hashed(old);
            old += 1;
            if is_hashed {
                *place = Place::Hashed(new);
                new += 1;
            }
            is_hashed
        });
    }

    /// Builds the index for `shape`, unless it is up to date.
    #[inline]
    fn ensure_index(&mut self, shape: usize) {
        if self.hashed > 0 && self.indexes[shape].is_empty() {
            self.forget_withdrawn();
            Self::hash(&mut self.indexes[shape], shape, &self.nodes, &self.by_age);
        }
    }

    /// Adds the messages in `slots`, oldest first, to the index for `shape`.
    #[inline(never)]
    fn hash(index: &mut Chains, shape: usize, nodes: &[Node<T>], slots: &[u32]) {
        index.reserve(nodes.len(), slots.len());
        for &slot in slots {
            index.push_reserved(Pattern::of(&nodes[slot as usize].message.0, shape), slot);
        }
    }

    /// Takes a message out of matching, and says whether it was still in. It keeps its slot until it is
    /// [removed](Self::remove).
    #[inline(never)]
    pub fn withdraw(&mut self, slot: u32) -> bool {
        if self.nodes[slot as usize].place == Place::Fresh && self.fresh.front() != Some(&slot) {
            // Only an index can give up an entry from its middle.
            self.ensure_index(0);
            self.hash_fresh(self.fresh.waiting().len(), 0);
        }
        match std::mem::replace(&mut self.nodes[slot as usize].place, Place::Withdrawn) {
            Place::Fresh => self.fresh.skip(1),
            Place::Hashed(_) => {
                self.hashed -= 1;
                self.indexes
                    .iter_mut()
                    .filter(|index| !index.is_empty())
                    .for_each(|index| index.remove(slot));
            }
            Place::Withdrawn => return false,
        }
        true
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
    pub fn unmatched(&self) -> impl Iterator<Item = &(Envelope, T)> {
        self.nodes.iter().filter(|node| node.place != Place::Withdrawn).map(|node| &node.message)
    }
}
