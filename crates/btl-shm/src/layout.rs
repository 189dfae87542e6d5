//! Where everything lies in the host file, and how large it is.
//!
//! | Part | How many | Resident when |
//! |---|---|---|
//! | The search for the ranks' ancestor, and control blocks | One for each endpoint | Used |
//! | Inboxes | One for each endpoint | Its cells are used |
//! | Rings | One for each ordered pair | The ring is open |
//! | Bounce buffers | One set for each pair | A ring of the pair is open |
//! | All of the above again | Once for each [VCI](crate::Shm::open_vci) | The same |
//! | A table of [guests](crate::guest), and their seats | One for each rank | It meets another job |
//! | Slices to allocate from | One for each rank | The program touches them |

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::ancestor::Ancestry;
use crate::index::LocalIndex;
use crate::mapped::{ControlBlock, InboxShape, MappedRing};
use crate::ring::{LINE, largest_payload};
use crate::sync::{MAX_RANKS, Padded};

/// Up to this many ranks on a host, every pair that talks can have a ring.
const FEW_RANKS: u64 = 16;
/// The most rings that an endpoint writes to, and the most that it polls.
pub const MOST_RINGS: usize = 2 * FEW_RANKS as usize;

/// A multiple of every page size.
const GRAIN: u64 = 64 << 10;
/// A frame holds a [stage of a pipeline](weft_cpu::pipeline_stage), and this much for its headers.
const HEADERS: usize = 64;
/// The bounce buffers of a pair take the room of this many rings.
const BOUNCE_SPANS: u64 = 4;
/// Unused lines after a bounce buffer keep a prefetcher that runs off its end out of the next.
const BOUNCE_GAP: usize = 8 * LINE;
/// A seat has a ring and bounce buffers for each pair of a guest's endpoint and one of the rank's.
const SEAT_SPANS: u64 = 4 * (1 + BOUNCE_SPANS);
/// Where the size of the file is limited, seats get one part in this many of what the queues leave.
const SEATS_SHARE: u64 = 8;
/// The VCIs of a rank. Where the size of the file is limited, they get one part in [`VCIS_SHARE`] or do not exist.
pub const VCIS: usize = 16;
const VCIS_SHARE: u64 = 8;
/// The most that one rank can allocate.
const SLICE: u64 = 1 << 46;

/// The numbers from which every place in the file follows. The first rank of a host chooses them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    ranks: u64,
    ring_span: u64,
    frame: u64,
    inbox_span: u64,
    vcis: u64,
    seats: u64,
    slice: u64,
    /// Where the control blocks and queues begin: at 0, unless they are a VCI's.
    origin: u64,
}

impl Layout {
    /// The offset of the first control block.
    pub const CONTROL_BLOCKS: usize = size_of::<Padded<Ancestry>>();

    /// The layout for `ranks` on a host with so many `cores`, in a file of at most `largest_file` bytes if possible.
    pub fn new(ranks: usize, cores: usize, largest_file: u64) -> Self {
        // Many ranks share the last cache, and oversubscribed ranks share all caches, so their rings are smaller.
        let ring_span = match (ranks, ranks <= cores) {
            (..=16, true) | (..=8, false) => 256 << 10,
            (..=64, _) => 64 << 10,
            _ => 32 << 10,
        };
        let ring_span = rustix::param::page_size().max(ring_span);
        // A power of two, so that messages of the usual lengths fill their frames.
        let fits_ring = 1 << (largest_payload(MappedRing::capacity_in(ring_span)) - HEADERS).ilog2();
        let frame = weft_cpu::pipeline_stage().min(fits_ring) + HEADERS;
        let inbox_span = (InboxShape::new(frame).len as u64).next_multiple_of(GRAIN);
        let layout = Self {
            ranks: ranks as u64,
            ring_span: ring_span as u64,
            frame: frame as u64,
            inbox_span,
            ..Self::zeroed()
        };
        let has_vcis = VCIS as u64 * layout.queues_span() <= largest_file / VCIS_SHARE;
        let layout = Self { vcis: if has_vcis { VCIS as u64 } else { 0 }, ..layout };
        let room = largest_file.saturating_sub(layout.slices_start()) / layout.ranks / SEATS_SHARE;
        let seats = room.saturating_sub(GRAIN) / (SEAT_SPANS * layout.ring_span);
        let layout = Self { seats: seats.min(MAX_RANKS.saturating_sub(ranks) as u64), ..layout };
        let room = largest_file.saturating_sub(layout.slices_start());
        Self { slice: SLICE.min(room / layout.ranks / GRAIN * GRAIN), ..layout }
    }

    pub fn has_vcis(&self) -> bool {
        self.vcis > 0
    }

    /// The same layout, with the control blocks and queues of one VCI.
    pub fn of_vci(self, vci: usize) -> Self {
        assert!((vci as u64) < self.vcis);
        Self { origin: (1 + vci as u64) * self.queues_span(), ..self }
    }

    pub fn endpoints(&self) -> usize {
        2 * self.ranks as usize
    }

    /// Whether there are enough rings for all pairs, so that none is ever closed.
    pub fn has_rings_for_all(&self) -> bool {
        self.ranks <= FEW_RANKS
    }

    pub fn largest_frame(&self) -> usize {
        self.frame as usize
    }

    pub fn ring_capacity(&self) -> usize {
        MappedRing::capacity_in(self.ring_span as usize)
    }

    pub fn inbox_shape(&self) -> InboxShape {
        InboxShape::new(self.largest_frame())
    }

    pub fn bounce_buffer_size(&self) -> usize {
        // Where rings are closed, each buffer has whole pages, which its holder can free.
        let unit = if self.has_rings_for_all() { LINE } else { rustix::param::page_size() };
        (self.largest_frame() + BOUNCE_GAP).next_multiple_of(unit)
    }

    /// The part that every rank maps at the start.
    pub fn front(&self) -> Range<u64> {
        let len = Self::CONTROL_BLOCKS + self.endpoints() * size_of::<ControlBlock>();
        nth(self.origin, (len as u64).next_multiple_of(GRAIN), 0)
    }

    pub fn inbox(&self, of: LocalIndex) -> Range<u64> {
        nth(self.front().end, self.inbox_span, of.get())
    }

    fn ring(&self, from: LocalIndex, to: LocalIndex) -> Range<u64> {
        nth(self.rings_start(), self.ring_span, to.get() * self.endpoints() + from.get())
    }

    fn bounce_buffers(&self, a: LocalIndex, b: LocalIndex) -> Range<u64> {
        let (low, high) = (a.min(b).get(), a.max(b).get());
        nth(self.bounce_start(), BOUNCE_SPANS * self.ring_span, pairs(high) + low)
    }

    /// How many guests a rank can have.
    pub fn seats(&self) -> usize {
        self.seats as usize
    }

    /// The indices of the guest in `seat`.
    pub fn seat_indices(&self, seat: usize) -> [LocalIndex; 2] {
        LocalIndex::both(self.ranks as usize + seat)
    }

    /// The seat that has `index`, unless that is an endpoint of the job's own.
    #[inline(always)]
    pub fn seat_of(&self, index: LocalIndex) -> Option<usize> {
        index.local_rank().checked_sub(self.ranks as usize)
    }

    pub fn guest_table(&self, local_rank: usize) -> Range<u64> {
        const { assert!(size_of::<u64>() * MAX_RANKS <= GRAIN as usize) };
        nth(nth(self.guests_start(), self.guests_span(), local_rank).start, GRAIN, 0)
    }

    /// The queues of one guest of a rank.
    pub fn seat(&self, local_rank: usize, seat: usize) -> Range<u64> {
        nth(self.guest_table(local_rank).end, SEAT_SPANS * self.ring_span, seat)
    }

    /// The ring to `own` from `other`, which may be its guest, and the bounce buffers of the two.
    pub fn queues(&self, own: LocalIndex, other: LocalIndex) -> [Range<u64>; 2] {
        let Some(seat) = self.seat_of(other) else {
            return [self.ring(other, own), self.bounce_buffers(own, other)];
        };
        let seat = self.seat(own.local_rank(), seat);
        let pair = nth(seat.start, (1 + BOUNCE_SPANS) * self.ring_span, 2 * own.role() + other.role());
        [pair.start..pair.start + self.ring_span, pair.start + self.ring_span..pair.end]
    }

    /// The part that the rank of the endpoint `of` allocates from.
    pub fn slice(&self, of: LocalIndex) -> Range<u64> {
        nth(self.slices_start(), self.slice, of.local_rank())
    }

    pub fn file_len(&self) -> u64 {
        self.slices_start() + self.ranks * self.slice
    }

    fn rings_start(&self) -> u64 {
        self.front().end + self.endpoints() as u64 * self.inbox_span
    }

    fn bounce_start(&self) -> u64 {
        self.rings_start() + self.endpoints().pow(2) as u64 * self.ring_span
    }

    /// The bytes from the first control block to the last bounce buffer.
    fn queues_span(&self) -> u64 {
        self.bounce_start() + pairs(self.endpoints()) as u64 * BOUNCE_SPANS * self.ring_span - self.origin
    }

    fn guests_start(&self) -> u64 {
        (1 + self.vcis) * self.queues_span()
    }

    fn guests_span(&self) -> u64 {
        if self.seats == 0 { 0 } else { GRAIN + self.seats * SEAT_SPANS * self.ring_span }
    }

    fn slices_start(&self) -> u64 {
        self.guests_start() + self.ranks * self.guests_span()
    }
}

/// The unordered pairs among so many `endpoints`, counting each with itself.
fn pairs(endpoints: usize) -> usize {
    endpoints * (endpoints + 1) / 2
}

/// Element `index` of an array from `start` whose elements have `span` bytes.
fn nth(start: u64, span: u64, index: usize) -> Range<u64> {
    let start = start + index as u64 * span;
    start..start + span
}
