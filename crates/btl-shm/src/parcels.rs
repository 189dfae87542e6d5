//! Buffers for long frames that go to and fro between two endpoints.
//!
//! A line of a ring crosses between the cores twice for each use: to the reader with the data, and back
//! when the writer stores to it again. A *parcel* stays with its reader, which fills it for its own next
//! long frame while the lines are still in its cache. So traffic that flows both ways crosses once.
//! That holds only for the lines that were read, so a frame gets a parcel that last brought about as many.
//!
//! Only its holder touches a parcel. A record in the ring hands it over, and that record's release orders
//! the old holder's loads and stores before the new one's. Parcels are never asked back: an endpoint that
//! holds none writes into the ring.

use bytemuck::{Pod, Zeroable};
use weft_transport::Mapping;

use crate::ring::LINE;

const SPARE: usize = 8 * LINE;
/// A frame has its pick of this many parcels, the warmest. An eager message has fewer frames.
const CHOICE: usize = 16;

/// The record that hands a parcel over.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    index: u32,
    len: u32,
}

/// One endpoint's view of the parcels of a pair.
pub struct Parcels {
    mapping: Mapping,
    size: usize,
    count: usize,
    /// Each with the length that it last brought. The warmest is last.
    held: Vec<Label>,
}

impl Parcels {
    /// Cuts `mapping` into parcels for frames of up to `frame` bytes. The endpoint with the lower seat
    /// starts with the first half.
    pub fn new(mapping: Mapping, frame: usize, own_seat: usize, other_seat: usize) -> Self {
        // Spare lines keep a prefetcher that runs off the end of one parcel out of the next.
        let size = frame.next_multiple_of(LINE) + SPARE;
        let count = mapping.piece().len / size;
        let half = count as u32 / 2;
        let held = if own_seat <= other_seat { 0..half } else { half..count as u32 };
        Self { mapping, size, count, held: held.rev().map(|index| Label { index, len: 0 }).collect() }
    }

    pub fn any_held(&self) -> bool {
        !self.held.is_empty()
    }

    #[inline(always)]
    fn bytes(&self, Label { index, len }: Label) -> Option<*mut [u8]> {
        let (index, len) = (index as usize, len as usize);
        let start = self.mapping.start().as_ptr().wrapping_add(index * self.size);
        (index < self.count && len <= self.size).then_some(std::ptr::slice_from_raw_parts_mut(start, len))
    }

    /// Takes out the parcel that suits a frame of `len` bytes best.
    #[inline(always)]
    fn pick(&mut self, len: usize) -> u32 {
        let misfit = |label: &Label| (label.len as usize).abs_diff(len) / LINE;
        if let Some(warmest) = self.held.pop_if(|label| misfit(label) == 0) {
            return warmest.index;
        }
        let choice = self.held.iter().enumerate().rev().take(CHOICE);
        let (place, _) = choice.min_by_key(|(_, label)| misfit(label)).expect("a parcel is held");
        self.held.remove(place).index
    }

    /// Fills a parcel that [is held](Self::any_held), and gives it up.
    #[inline(always)]
    pub fn fill(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Label {
        let label = Label { index: self.pick(len), len: len as u32 };
        // SAFETY: the bytes are in the mapping, and the parcel was this endpoint's until now.
        fill(unsafe { &mut *self.bytes(label).expect("a frame within the limit") });
        label
    }

    /// The label in a record that has been acquired, and its frame. `None` if the record is corrupt.
    #[inline(always)]
    pub fn open(&self, record: &[u8]) -> Option<(Label, &[u8])> {
        let label = bytemuck::try_pod_read_unaligned(record).ok().filter(|_| self.held.len() < self.count)?;
        // SAFETY: the bytes are in the mapping, and the record has made the parcel this endpoint's.
        Some((label, unsafe { &*self.bytes(label)? }))
    }

    /// Keeps a parcel whose frame has been read.
    #[inline(always)]
    pub fn keep(&mut self, label: Label) {
        self.held.push(label);
    }
}

#[cfg(test)]
mod tests {
    use weft_transport::Segment;

    use super::*;

    #[test]
    fn a_parcel_goes_back_with_the_answer_and_a_bad_label_is_refused() {
        let segment = Segment::private(4096).unwrap();
        let open =
            |own, other| Parcels::new(Mapping::new(segment.backing().0, 0, 4096).unwrap(), 500, own, other);
        let (mut a, mut b) = (open(0, 2), open(2, 0));
        let sent = a.fill(3, |bytes| bytes.copy_from_slice(b"abc"));
        let (label, frame) = b.open(bytemuck::bytes_of(&sent)).unwrap();
        assert_eq!(frame, b"abc");
        b.keep(label);
        assert_eq!([(); 3].map(|()| b.fill(1, |_| ()).index), [0, 2, 3]);
        assert!(a.any_held() && !b.any_held());
        for bad in [Label { index: 4, len: 1 }, Label { index: 0, len: 1025 }] {
            assert!(b.open(bytemuck::bytes_of(&bad)).is_none());
        }
    }

    #[test]
    fn each_frame_gets_the_parcel_that_brought_one_most_like_it() {
        let segment = Segment::private(16 << 10).unwrap();
        let mut parcels = Parcels::new(Mapping::new(segment.backing().0, 0, 16 << 10).unwrap(), 1500, 0, 2);
        for (index, len) in [(4, 1500), (5, 1490), (6, 900), (7, 600)] {
            parcels.keep(Label { index, len });
        }
        assert_eq!([1500, 1400, 800, 100, 600].map(|len| parcels.fill(len, |_| ()).index), [5, 4, 6, 0, 7]);
    }
}
