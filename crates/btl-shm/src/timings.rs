//! What one way of moving bytes has lately cost, for the layers that choose between ways by trying them.

use std::time::Instant;

/// The last two timings, in nanoseconds a KiB. Zero stands for none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings([u32; 2]);

impl Timings {
    /// The cost of `len` bytes, and at least one, that have been moving since `start`.
    pub fn cost(start: Instant, len: usize) -> u32 {
        (start.elapsed().as_nanos() * 1024 / len as u128).try_into().unwrap_or(u32::MAX)
    }

    /// Adds a [cost](Self::cost), and forgets the oldest.
    pub fn record(&mut self, cost: u32) {
        self.0 = [self.0[1], cost];
    }

    /// The better of the two, since an interrupt, a page fault or a late peer spoils one.
    #[inline]
    pub fn best(self) -> u64 {
        self.0[0].min(self.0[1]).into()
    }
}
