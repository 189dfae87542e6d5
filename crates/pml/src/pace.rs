//! The choice between a get and a stream, for a message that could take either.
//!
//! Which is faster depends on whether the two cores share a cache, and on whether the sender has just
//! written the data; by a factor of two, either way. So the receiver times its transfers, keeps to the
//! faster way, and now and then tries the other.

use std::time::Instant;

use rustc_hash::FxHashMap;
use weft_transport::{Peer, Timings};

/// The transfers of a trial. The first pays for where the other way left the data.
const TRIAL: u32 = 3;
/// The transfers between trials. They grow from the first to the second while the verdict stands.
const SPELLS: (u32, u32) = (16, 256);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Get,
    Stream,
}

impl Way {
    fn other(self) -> Self {
        if self == Self::Get { Self::Stream } else { Self::Get }
    }
}

/// What is known of one peer's messages of about one size.
#[derive(Default)]
struct Pace {
    way: Way,
    /// The way that won the last trial.
    winner: Way,
    /// The transfers since `way` last changed, and how many the winner gets.
    count: u32,
    spell: u32,
    /// By way.
    timings: [Timings; 2],
}

impl Pace {
    /// A get must win clearly: it may leave half of the message in the sender's cache, which the clock here
    /// does not see.
    fn cost(&self, way: Way) -> u64 {
        self.timings[way as usize].best() * if way == Way::Get { 4 } else { 3 }
    }

    fn record(&mut self, cost: u32) {
        self.timings[self.way as usize].record(cost);
        self.count += 1;
        if self.count < TRIAL {
            return;
        }
        let is_behind = self.cost(self.way) > self.cost(self.way.other());
        if self.way != self.winner {
            self.spell = if is_behind { (2 * self.spell).clamp(SPELLS.0, SPELLS.1) } else { SPELLS.0 };
            self.winner = if is_behind { self.winner } else { self.way };
            (self.way, self.count) = (self.winner, 0);
        } else if self.count >= self.spell || (is_behind && self.count >= SPELLS.0 / 2) {
            (self.way, self.count) = (self.way.other(), 0);
        }
    }
}

/// The messages that share a [`Pace`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Sort {
    peer: Peer,
    log_len: u32,
    /// A reduction's time includes its arithmetic, and it gains more from a stream.
    folds: bool,
}

#[derive(Default)]
pub struct Paces {
    known: FxHashMap<Sort, Pace>,
    /// The one receive that is being timed, with its size and start.
    timed: Option<(u32, Sort, usize, Instant)>,
}

impl Paces {
    /// The way for the receive in slot `index`, of `len` bytes and at least one.
    pub fn choose(&mut self, index: u32, peer: Peer, len: usize, folds: bool) -> Way {
        let sort = Sort { peer, log_len: len.ilog2(), folds };
        self.timed.get_or_insert_with(|| (index, sort, len, Instant::now()));
        self.known.entry(sort).or_default().way
    }

    /// Follows the last byte of any receive of many frames or gets.
    pub fn finish(&mut self, index: u32) {
        if let Some((_, sort, len, start)) = self.timed.take_if(|timed| timed.0 == index) {
            self.known.entry(sort).or_default().record(Timings::cost(start, len));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_way_gets_nearly_all_transfers_whenever_it_changes() {
        let mut pace = Pace::default();
        for costs in [[70, 120], [190, 120], [60, 45], [70, 120]] {
            let mut slow = 0;
            for transfer in 0..1000 {
                let cost = costs[pace.way as usize];
                slow += u32::from(cost > costs[0].min(costs[1]));
                pace.record(if transfer % 50 == 7 { 9999 } else { cost });
            }
            assert!((TRIAL..50).contains(&slow), "{slow} slow transfers with {costs:?}");
        }
    }
}
