//! Receives that wait for their message.

use std::collections::VecDeque;

use super::chains::Chains;
use crate::{Envelope, Pattern};

/// Receives, named by their slots. Every hashed one is older than every fresh one.
#[derive(Default)]
pub struct Posted {
    fresh: VecDeque<(Pattern, u32)>,
    hashed: Chains,
    /// How many hashed receives have each shape, so that a search skips the shapes not in use.
    shapes: [u32; Pattern::SHAPES],
    /// By slot: when a receive was hashed. It decides among the chains that one message matches.
    ages: Vec<u64>,
    clock: u64,
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.hashed.is_empty()
    }

    #[inline]
    pub fn push(&mut self, pattern: Pattern, slot: u32) {
        self.fresh.push_back((pattern, slot));
    }

    /// Takes out the oldest receive that `envelope` satisfies.
    #[inline(always)]
    pub fn take(&mut self, envelope: &Envelope) -> Option<u32> {
        if self.hashed.is_empty() && self.fresh.front()?.0.matches(envelope) {
            return self.fresh.pop_front().map(|(_, slot)| slot);
        }
        self.search(envelope)
    }

    #[inline(never)]
    fn search(&mut self, envelope: &Envelope) -> Option<u32> {
        let patterns = (0..Pattern::SHAPES).filter(|&s| self.shapes[s] > 0).map(|s| Pattern::of(envelope, s));
        let candidates = patterns.filter_map(|pattern| Some((pattern, self.hashed.oldest(&pattern)?)));
        if let Some((pattern, slot)) = candidates.min_by_key(|&(_, slot)| self.ages[slot as usize]) {
            self.unhash(&pattern, slot);
            return Some(slot);
        }
        while let Some((pattern, slot)) = self.fresh.pop_front() {
            if pattern.matches(envelope) {
                return Some(slot);
            }
            self.hash(pattern, slot);
        }
        None
    }

    /// Takes out the receive in `slot`, which was pushed with `pattern`.
    pub fn remove(&mut self, pattern: &Pattern, slot: u32) {
        while let Some((pattern, slot)) = self.fresh.pop_front() {
            self.hash(pattern, slot);
        }
        self.unhash(pattern, slot);
    }

    fn hash(&mut self, pattern: Pattern, slot: u32) {
        if self.ages.len() <= slot as usize {
            self.ages.resize(slot as usize + 1, 0);
        }
        self.clock += 1;
        self.ages[slot as usize] = self.clock;
        self.shapes[pattern.shape()] += 1;
        self.hashed.push(pattern, slot);
    }

    fn unhash(&mut self, pattern: &Pattern, slot: u32) {
        self.shapes[pattern.shape()] -= 1;
        self.hashed.remove(pattern, slot);
    }
}
