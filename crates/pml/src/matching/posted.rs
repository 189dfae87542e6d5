//! Receives that wait for their message.

use super::chains::Chains;
use super::fifo::Fifo;
use crate::{Envelope, Pattern};

/// Receives, named by their slots. Every hashed one is older than every fresh one.
#[derive(Default)]
pub struct Posted {
    fresh: Fifo<(Pattern, u32)>,
    hashed: Chains,
    /// How many hashed receives have each shape, so that a search skips the shapes not in use.
    shapes: [u32; Pattern::SHAPES],
    /// By slot: when a receive was hashed. It decides among the chains that one message matches.
    ages: Vec<u64>,
    clock: u64,
}

impl Posted {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.hashed.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, slot: u32) {
        self.fresh.push((pattern, slot));
    }

    /// Takes out the oldest receive of all, if `envelope` satisfies it and no search has passed over it.
    #[inline(always)]
    pub fn take_first(&mut self, envelope: &Envelope) -> Option<u32> {
        let is_it = self.hashed.is_empty() && self.fresh.front()?.0.matches(envelope);
        if is_it { self.fresh.pop().map(|(_, slot)| slot) } else { None }
    }

    /// Takes out the oldest receives for as long as `take` answers true, unless a search has passed over any.
    /// Says whether it took one.
    #[inline(always)]
    pub fn take_while(&mut self, mut take: impl FnMut(&Pattern, u32) -> bool) -> bool {
        let fresh = if self.hashed.is_empty() { self.fresh.waiting() } else { &[] };
        let mut rest = fresh;
        while let [(pattern, slot), later @ ..] = rest
            && take(pattern, *slot)
        {
            rest = later;
        }
        let taken = fresh.len() - rest.len();
        self.fresh.skip(taken);
        taken > 0
    }

    /// Takes out the oldest receive that `envelope` satisfies.
    #[inline(always)]
    pub fn take(&mut self, envelope: &Envelope) -> Option<u32> {
        let hashed = if self.shapes[1..] == [0; 3] {
            self.hashed.pop(&Pattern::of(envelope, 0)).inspect(|_| self.shapes[0] -= 1)
        } else {
            self.take_among_wildcards(envelope)
        };
        // A lone receive that is passed over stays fresh, or every later message would have to be hashed.
        hashed.or_else(|| match self.fresh.waiting() {
            [] => None,
            [(pattern, _)] if !pattern.matches(envelope) => None,
            _ => self.search(envelope),
        })
    }

    #[inline(never)]
    fn take_among_wildcards(&mut self, envelope: &Envelope) -> Option<u32> {
        let patterns = (0..Pattern::SHAPES).filter(|&s| self.shapes[s] > 0).map(|s| Pattern::of(envelope, s));
        let candidates = patterns.filter_map(|pattern| Some((pattern, self.hashed.oldest(&pattern)?)));
        let (pattern, slot) = candidates.min_by_key(|&(_, slot)| self.ages[slot as usize])?;
        self.unhash(&pattern, slot);
        Some(slot)
    }

    #[inline(never)]
    fn search(&mut self, envelope: &Envelope) -> Option<u32> {
        while let Some((pattern, slot)) = self.fresh.pop() {
            if pattern.matches(envelope) {
                return Some(slot);
            }
            self.hash(pattern, slot);
        }
        None
    }

    /// Takes out the receive in `slot`, which was pushed with `pattern`.
    pub fn remove(&mut self, pattern: &Pattern, slot: u32) {
        while let Some((pattern, slot)) = self.fresh.pop() {
            self.hash(pattern, slot);
        }
        self.unhash(pattern, slot);
    }

    #[inline(always)]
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
        self.hashed.remove(slot);
    }
}
