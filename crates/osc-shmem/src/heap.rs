//! An allocator of offsets. The same calls give the same answers on every rank, which makes a heap
//! symmetric, and it keeps nothing in the memory that it manages, where a stray put could reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

/// Hands out parts of a range of offsets, by best fit.
#[derive(Debug, Default)]
pub struct Heap {
    /// The start and length of each gap. No two touch.
    gaps: BTreeMap<usize, usize>,
    /// The same, by length.
    by_length: BTreeSet<(usize, usize)>,
    used: FxHashMap<usize, usize>,
}

impl Heap {
    /// Every part is a multiple of this, and aligned to it, so that no two share a cache line.
    pub const GRAIN: usize = 64;

    /// A heap of `len` bytes.
    pub fn new(len: usize) -> Self {
        let mut heap = Self::default();
        heap.add_gap(0..len - len % Self::GRAIN);
        heap
    }

    /// The offset of `len` new bytes, a multiple of `alignment`, which is a power of two.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let len = len.max(1).checked_next_multiple_of(Self::GRAIN)?;
        let (gap, start) = self.by_length.range((len, 0)..).find_map(|&(room, gap)| {
            let start = gap.checked_next_multiple_of(alignment)?;
            (start - gap <= room - len).then_some((gap, start))
        })?;
        let end = self.take_gap(gap);
        self.add_gap(gap..start);
        self.add_gap(start + len..end);
        self.used.insert(start, len);
        Some(start)
    }

    /// The length of the part that starts at `start`, if one does.
    pub fn size_of(&self, start: usize) -> Option<usize> {
        self.used.get(&start).copied()
    }

    /// Gives back the part that starts at `start`, if one does, and returns its length.
    pub fn free(&mut self, start: usize) -> Option<usize> {
        let len = self.used.remove(&start)?;
        let mut gap = start..self.take_gap(start + len);
        if let Some((&before, &room)) = self.gaps.range(..start).next_back()
            && before + room == start
        {
            self.take_gap(before);
            gap.start = before;
        }
        self.add_gap(gap);
        Some(len)
    }

    /// Changes the length of a part where it is. False if there is no room, or no such part.
    pub fn resize(&mut self, start: usize, len: usize) -> bool {
        let (Some(old), Some(len)) = (self.size_of(start), len.max(1).checked_next_multiple_of(Self::GRAIN))
        else {
            return false;
        };
        if len > old + self.gaps.get(&(start + old)).unwrap_or(&0) {
            return false;
        }
        let end = self.take_gap(start + old);
        self.add_gap(start + len..end);
        self.used.insert(start, len);
        true
    }

    fn add_gap(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.len());
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    /// Removes the gap at `start`, if there is one, and returns its end.
    fn take_gap(&mut self, start: usize) -> usize {
        let len = self.gaps.remove(&start).unwrap_or(0);
        self.by_length.remove(&(len, start));
        start + len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_never_overlap_and_all_comes_back() {
        const LEN: usize = 1 << 16;
        let (mut heap, mut rng, mut parts) = (Heap::new(LEN), fastrand::Rng::with_seed(1), BTreeMap::new());
        for _ in 0..5000 {
            let (len, alignment) = (rng.usize(1..3000), 1 << rng.usize(0..12));
            match (rng.u8(0..3), rng.choice(parts.keys().copied())) {
                (0, Some(start)) => assert!(heap.free(start) >= parts.remove(&start)),
                (1, Some(start)) if heap.resize(start, len) => drop(parts.insert(start, len)),
                _ => {
                    let Some(start) = heap.allocate(len, alignment) else { continue };
                    assert!(start.is_multiple_of(alignment) && parts.insert(start, len).is_none());
                }
            }
            let end = parts.iter().try_fold(0, |end, (&start, len)| (end <= start).then_some(start + len));
            assert!(end.is_some_and(|end| end <= LEN));
        }
        assert!(parts.keys().all(|&start| heap.free(start).is_some() && heap.free(start).is_none()));
        assert_eq!(heap.allocate(usize::MAX, 1), None);
        assert_eq!(heap.allocate(LEN, 1), Some(0));
    }
}
