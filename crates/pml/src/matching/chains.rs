//! A FIFO for each pattern, threaded through small integers that the caller owns.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::Pattern;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Links {
    older: u32,
    newer: u32,
}

#[derive(Default)]
pub struct Chains {
    /// The oldest and the newest node of each chain.
    ends: FxHashMap<Pattern, (u32, u32)>,
    links: Vec<Links>,
}

impl Chains {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn oldest(&self, pattern: &Pattern) -> Option<u32> {
        self.ends.get(pattern).map(|ends| ends.0)
    }

    pub fn push(&mut self, pattern: Pattern, node: u32) {
        let older = match self.ends.entry(pattern) {
            Entry::Occupied(mut chain) => {
                let older = std::mem::replace(&mut chain.get_mut().1, node);
                self.links[older as usize].newer = node;
                older
            }
            Entry::Vacant(chain) => {
                chain.insert((node, node));
                NONE
            }
        };
        let links = Links { older, newer: NONE };
        if self.links.len() <= node as usize {
            self.links.resize(node as usize + 1, links);
        }
        self.links[node as usize] = links;
    }

    /// Takes out `node`, which is in the chain of `pattern`.
    pub fn remove(&mut self, pattern: &Pattern, node: u32) {
        let Links { older, newer } = self.links[node as usize];
        if older == NONE && newer == NONE {
            self.ends.remove(pattern);
            return;
        }
        let ends = self.ends.get_mut(pattern).expect("the node is in this chain");
        match older {
            NONE => ends.0 = newer,
            _ => self.links[older as usize].newer = newer,
        }
        match newer {
            NONE => ends.1 = older,
            _ => self.links[newer as usize].older = older,
        }
    }
}
