//! Whether a peer's core shares a cache with this one, learnt from the lines that it writes anyway.
//!
//! Between cores that do, two copies through the ring beat one copy by the kernel up to a far greater
//! size. Ranks and virtual cores move, so the answer is kept up to date.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A line takes about half of this from a core on the same cache, and twice this from another.
const NEAR: Duration = Duration::from_nanos(65);
/// One chance in this many is taken, so that the clock costs nothing that shows.
const PERIOD: u8 = 4;

/// The last few verdicts on a peer. It counts as far until it has been seen to be near.
#[derive(Clone, Copy, Default)]
pub struct Distance {
    /// A bit for each, set for near.
    verdicts: u8,
    chances: u8,
    last_value: u32,
}

impl Distance {
    /// By three of the last five, since an interrupt or a prefetch spoils a single one.
    pub fn is_near(self) -> bool {
        (self.verdicts & 0b11111).count_ones() >= 3
    }

    /// Times a load of `word`, which the peer writes. Only a new value has come from the peer's cache.
    #[inline(never)]
    pub fn observe(&mut self, word: &AtomicU64) {
        self.chances = self.chances.wrapping_add(1);
        if !self.chances.is_multiple_of(PERIOD) {
            return;
        }
        // The first reading of the clock may itself miss.
        let [_, start] = [Instant::now(), Instant::now()];
        let value = black_box(word.load(Relaxed)) as u32;
        let [loaded, idle] = [Instant::now(), Instant::now()];
        if std::mem::replace(&mut self.last_value, value) != value {
            self.record((loaded - start).saturating_sub(idle - loaded));
        }
    }

    fn record(&mut self, miss: Duration) {
        self.verdicts = self.verdicts << 1 | u8::from(miss < NEAR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_most_of_the_last_few_loads() {
        let mut distance = Distance::default();
        let verdicts = [30, 30, 900, 30, 30, 120, 120, 30, 120].map(|nanoseconds| {
            distance.record(Duration::from_nanos(nanoseconds));
            distance.is_near()
        });
        assert_eq!(verdicts, [false, false, false, true, true, true, false, true, false]);
    }
}
