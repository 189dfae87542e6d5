//! One rank's access to an arena: the few operations that the algorithms are written in.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use weft_datatype::Buffer;
use weft_pml::Envelope;

use super::boards::{BOUNCE_BUFFERS, Board, Boards, CHUNK, INLINE, Position, RING, Slot};
use super::flags::{Flag, Sleepers};
use super::ring::Ring;
use crate::mismatch::Misfit;
use crate::scratch::Span;

/// The flag at which a collective has stopped.
#[derive(Clone, Copy)]
struct Awaited {
    owner: u32,
    flag: *const Flag,
    /// What it held.
    seen: u64,
}

/// The memory for a post, which is free once all ranks have released up to a position.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    room: *mut u8,
    needed: Position,
}

/// Rounds count from the start of the collective whose turn it is. Every rank that posts in a round, or reads a post,
/// must agree on the round's meaning.
pub(super) struct Port {
    pub me: u32,
    pub boards: Cell<Boards>,
    pub ring: Ring,
    /// The first so many are the bounce buffers that this rank holds, with the last to arrive at the end.
    bounce_buffers: [Cell<*mut u8>; BOUNCE_BUFFERS],
    held: Cell<usize>,
    /// The first position of the present collective, and its stamp.
    first: Cell<Position>,
    stamp: Cell<u32>,
    /// Whether it has taken any of the ring.
    has_bytes: Cell<bool>,
    /// Copies of what this rank's board says.
    pub released: Cell<Position>,
    history: Cell<u64>,
    /// How often to read a flag before stopping at it.
    pub tries: Cell<usize>,
    awaited: Cell<Option<Awaited>>,
    /// Whether a flag has been set since the sleepers were woken.
    has_signalled: Cell<bool>,
    /// Whether the ranks use asymmetric fences for [`Sleepers`].
    pub is_asymmetric: Cell<bool>,
    /// Why the present collective cannot go on.
    pub misfit: Cell<Option<Box<Misfit>>>,
}

impl Port {
    pub fn new(me: u32) -> Self {
        Self {
            me,
            boards: Cell::new(Boards::NONE),
            ring: Ring::new(),
            bounce_buffers: Default::default(),
            held: Cell::new(0),
            first: Cell::default(),
            stamp: Cell::new(0),
            has_bytes: Cell::new(false),
            released: Cell::default(),
            history: Cell::new(0),
            tries: Cell::new(0),
            awaited: Cell::new(None),
            has_signalled: Cell::new(false),
            is_asymmetric: Cell::new(false),
            misfit: Cell::new(None),
        }
    }

    pub fn open(&self, boards: Boards) {
        self.boards.set(boards);
        if boards.ranks == 2 {
            let own = (self.me as usize..BOUNCE_BUFFERS).step_by(2);
            own.for_each(|index| self.hold(boards.bounce_buffers().wrapping_add(index * CHUNK)));
        }
    }

    #[inline(always)]
    fn hold(&self, bounce_buffer: *mut u8) {
        self.bounce_buffers[self.held.replace(self.held.get() + 1)].set(bounce_buffer);
    }

    #[inline(always)]
    pub fn ranks(&self) -> u32 {
        self.boards.get().ranks
    }

    #[inline(always)]
    fn board(&self, rank: u32) -> &Board {
        self.boards.get().of(rank)
    }

    /// Starts the collective that has this `number` in its team.
    #[inline(always)]
    pub fn begin(&self, number: u64, stamp: u32) {
        self.first.set(Position::first(number));
        self.stamp.set(stamp);
        self.has_bytes.set(false);
        // Collectives that went by messages lie between. If the ranks disagreed on one, it may have left posts.
        if self.released.get() != self.first.get() {
            self.release(0);
        }
    }

    /// The slot of this rank's first post in the collective after `number`.
    #[inline(always)]
    fn slot_after(&self, number: u64) -> &Slot {
        &self.board(self.me).slots[Position::first(number.wrapping_add(1)).slot()]
    }

    /// Asks for that slot's cache line, which the readers of an earlier post still have.
    #[inline(always)]
    pub fn prefetch_slot_after(&self, number: u64) {
        weft_cpu::prefetch_for_write(std::ptr::from_ref(self.slot_after(number)).cast());
    }

    /// Takes that line by a store, since some processors ignore the prefetch of a line that they hold for reading.
    /// Later stores wait for this one, so it suits a rank that has posted and must now wait for the others.
    #[inline(always)]
    pub fn acquire_next_slot(&self) {
        self.slot_after(self.first.get().number()).spare.store(0, Relaxed);
    }

    /// Counts the rounds from the next one on.
    pub fn skip_round(&self) {
        self.first.update(|first| first.plus(1));
    }

    /// Ends that collective, wherever it has got to.
    #[inline(always)]
    pub fn end(&self, number: u64, stamp: u32) {
        let history =
            (self.history.get() ^ number << 32 ^ u64::from(stamp)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.history.set(history.rotate_left(29));
        self.board(self.me).status.history.store(history, Relaxed);
        self.awaited.set(None);
        self.release_before(Position::first(number.wrapping_add(1)));
    }

    /// Says that this rank will not look again at any post before `round`.
    #[inline(always)]
    pub fn release(&self, round: usize) {
        self.release_before(self.first.get().plus(round));
    }

    #[inline(always)]
    fn release_before(&self, position: Position) {
        self.released.set(position);
        self.board(self.me).status.released.set(position.0);
        self.has_signalled.set(true);
    }

    /// Notes that every rank has posted in this collective, and so has done with all earlier ones.
    #[inline(always)]
    pub fn all_have_begun(&self) {
        let begun = Position::first(self.first.get().number());
        if self.ring.free.get().is_before(begun) {
            self.ring.free.set(begun);
        }
    }

    /// Reads a flag of `owner` until `is_enough` accepts it, or the tries are used up.
    #[inline(always)]
    fn watch(&self, owner: u32, flag: &Flag, is_enough: impl Fn(u64) -> bool) -> Option<u64> {
        let mut tries = self.tries.get();
        loop {
            let seen = flag.get();
            if is_enough(seen) {
                return Some(seen);
            }
            if tries == 0 {
                self.awaited.set(Some(Awaited { owner, flag, seen }));
                return None;
            }
            tries -= 1;
        }
    }

    /// Whether every rank has released the posts before `needed`.
    #[inline(never)]
    fn have_released(&self, needed: Position) -> bool {
        let mut least = self.released.get();
        debug_assert!(!least.is_before(needed), "a rank waits for itself");
        for (rank, board) in self.boards.get().all().filter(|&(rank, _)| rank != self.me) {
            let is_enough = |seen| !Position(seen).is_before(needed);
            let Some(seen) = self.watch(rank, &board.status.released, is_enough) else { return false };
            least = if Position(seen).is_before(least) { Position(seen) } else { least };
        }
        self.ring.free.set(least);
        true
    }

    /// Waits for the slot of `round`, and for room for `len` bytes, at most a chunk. Returns where they go.
    ///
    /// A line of the ring crosses between two cores twice, since its writer must take it back. So a pair of ranks
    /// prefers bounce buffers, which stay with their reader until it posts in them. The caller must therefore have
    /// done with what has arrived, and must not look at the payload once it is posted.
    #[inline(always)]
    pub fn reserve(&self, round: usize, len: usize) -> impl Future<Output = *mut u8> {
        self.reserve_in(round, len, true)
    }

    /// The same, for a payload that lasts until all have released it.
    #[inline(always)]
    pub fn reserve_lasting(&self, round: usize, len: usize) -> impl Future<Output = *mut u8> {
        self.reserve_in(round, len, false)
    }

    #[inline(always)]
    fn reserve_in(&self, round: usize, len: usize, may_bounce: bool) -> impl Future<Output = *mut u8> {
        let claim = self.claim(round, len, may_bounce);
        poll_fn(
            #[inline(always)]
            move |_| self.room(claim).map_or(Poll::Pending, Poll::Ready),
        )
    }

    /// The first half of a reservation. Only the one post of a collective of more than two ranks may exceed a chunk.
    #[inline(always)]
    pub fn claim(&self, round: usize, len: usize, may_bounce: bool) -> Claim {
        debug_assert!(len <= if self.ranks() == 2 { CHUNK } else { RING });
        let position = self.first.get().plus(round);
        let mut needed = self.ring.take_slot(position);
        let room = if len <= INLINE {
            self.board(self.me).slots[position.slot()].inline()
        } else if may_bounce && self.held.get() > 0 {
            self.held.update(|held| held - 1);
            self.bounce_buffers[self.held.get()].get()
        } else {
            let (offset, last) = self.ring.take_bytes(position, len, !self.has_bytes.replace(true));
            needed = if needed.is_before(last) { last } else { needed };
            self.boards.get().data(self.me).wrapping_add(offset)
        };
        Claim { room, needed }
    }

    /// The second half, which gives the memory if that is free.
    #[inline(always)]
    pub fn room(&self, Claim { room, needed }: Claim) -> Option<*mut u8> {
        (!self.ring.free.get().is_before(needed) || self.have_released(needed)).then_some(room)
    }

    /// Publishes the post that has been [reserved](Self::reserve), whose `payload` is a piece of `size` bytes.
    #[inline(always)]
    pub fn post(&self, round: usize, payload: *const u8, size: usize) {
        let position = self.first.get().plus(round);
        let slot = &self.board(self.me).slots[position.slot()];
        slot.stamp.store(self.stamp.get(), Relaxed);
        slot.offset.store(self.boards.get().offset_of(payload), Relaxed);
        slot.size.store(size as u64, Relaxed);
        slot.flag.set(position.0);
        self.has_signalled.set(true);
    }

    /// Waits for the post of `rank` in `round`, and returns its payload. If that rank has made another call, or its
    /// `size` differs, the wait never ends, and the collective has a misfit.
    #[inline(always)]
    pub fn arrival(&self, rank: u32, round: usize, size: usize) -> impl Future<Output = *mut u8> {
        poll_fn(
            #[inline(always)]
            move |_| self.arrived(rank, round, size).map_or(Poll::Pending, Poll::Ready),
        )
    }

    /// One attempt at that wait. It must not be repeated once it has succeeded.
    #[inline(always)]
    pub fn arrived(&self, rank: u32, round: usize, size: usize) -> Option<*mut u8> {
        let position = self.first.get().plus(round);
        let slot = &self.board(rank).slots[position.slot()];
        self.watch(rank, &slot.flag, |seen| seen == position.0)?;
        let (stamp, sent) = (slot.stamp.load(Relaxed), slot.size.load(Relaxed) as usize);
        if stamp != self.stamp.get() || sent != size {
            self.note_misfit(rank, stamp, [size, sent]);
            return None;
        }
        let payload = self.boards.get().at(slot.offset.load(Relaxed));
        if payload >= self.boards.get().bounce_buffers() {
            self.hold(payload);
        }
        Some(payload)
    }

    /// The payload of a post that has [arrived](Self::arrival), or is this rank's.
    #[inline(always)]
    pub fn payload(&self, rank: u32, round: usize) -> *mut u8 {
        let slot = &self.board(rank).slots[self.first.get().plus(round).slot()];
        self.boards.get().at(slot.offset.load(Relaxed))
    }

    #[cold]
    fn note_misfit(&self, source: u32, stamp: u32, sizes: [usize; 2]) {
        let culprit = Envelope { source, stamp, ..Envelope::default() };
        self.misfit.set(Some(Box::new(Misfit { culprit, sizes })));
    }

    /// Gives up for good, since `rank` has another size for a block than this one expects.
    pub fn refuse<T>(&self, rank: u32, [expected, sent]: [usize; 2]) -> impl Future<Output = T> {
        self.note_misfit(rank, self.stamp.get(), [expected, sent]);
        std::future::pending()
    }

    /// One of two chunks of memory that only this rank uses.
    #[inline(always)]
    pub fn stage(&self, which: usize) -> *mut u8 {
        debug_assert!(which < 2);
        self.boards.get().data(self.me).wrapping_add(RING + which * CHUNK)
    }

    /// Calls `wake` for each rank that may be asleep at a flag that this one has set since it last asked, and says
    /// whether it has set any.
    #[inline(always)]
    pub fn wake_sleepers(&self, wake: impl FnMut(u32)) -> bool {
        #[cold]
        fn each(ranks: u32, bits: u64, wake: impl FnMut(u32)) {
            (0..ranks).filter(|rank| bits >> (rank % Sleepers::BITS) & 1 != 0).for_each(wake);
        }
        let has_signalled = self.has_signalled.replace(false);
        if has_signalled && let bits @ 1.. = self.board(self.me).sleepers.take(self.is_asymmetric.get()) {
            each(self.ranks(), bits, wake);
        }
        has_signalled
    }

    /// Forgets the flag at which the collective stopped.
    #[inline(always)]
    pub fn resume(&self) {
        self.awaited.set(None);
    }

    /// Asks the owner of the flag at which the collective has stopped to wake this rank when it next sets one.
    pub fn ask_for_wake_up(&self) {
        self.awaited.get().into_iter().for_each(|awaited| self.board(awaited.owner).sleepers.add(self.me));
    }

    /// Whether that flag has changed.
    pub fn has_news(&self) -> bool {
        // SAFETY: the flag is in the boards.
        self.awaited.get().is_some_and(|Awaited { flag, seen, .. }| unsafe { &*flag }.get() != seen)
    }
}

/// Copies the packed bytes of `buffer` from `offset` on into memory of the arena that this rank may write.
#[inline(always)]
pub(super) fn pack(buffer: &Buffer, offset: usize, to: Span) {
    // SAFETY: the span has been reserved, or is a stage.
    buffer.pack(offset, unsafe { std::slice::from_raw_parts_mut(to.start, to.len) });
}

/// The reverse, from a post that has arrived and is not yet released, or from a stage.
#[inline(always)]
pub(super) fn unpack(buffer: &Buffer, offset: usize, from: Span) {
    // SAFETY: nothing writes the span meanwhile.
    buffer.unpack(offset, unsafe { std::slice::from_raw_parts(from.start, from.len) });
}
