//! A ring of records of varying length, with one writer and one reader.
//!
//! A record starts on a cache line with its *mark*, one word that holds its length and kind and a
//! stamp of its position. The payload follows at once, so a small record is one line, and the reader
//! waits on the line that brings the data. A long payload starts on the next line instead,
//! so that the writer takes the line that the reader spins on only once. A record never wraps; a `Skip` fills the end of a lap.
//!
//! The word where the next mark will be must not look like that mark. An old mark has another stamp.
//! Old payload could be anything, so if the last lap left any that might, the writer zeroes the word before
//! it publishes the record in front of it.
//!
//! A store to a line that the reader holds waits for the line, and so does every store behind it. So after a short
//! record the writer *takes* the lines of the next, while nobody waits for them. It does so by zeroing their marks:
//! to AMD's Zen 4, a hint to prefetch for writing means nothing if the line is already there to be read.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use weft_transport::Burst;

use crate::sync::Word;

pub const LINE: usize = 64;
pub const MARK: usize = size_of::<u64>();
/// The longest payload that ends in the line of its mark.
pub const ONE_LINE: usize = LINE - MARK;
/// The longest payload that starts in the line of its mark.
pub const SHORT: usize = 512;
/// The longest payload that a mark can tell of.
pub const LONGEST: usize = (1 << 24) - 1;
/// A stream takes this many bytes of lines at a time, so that it waits for them all at once. The reader's
/// prefetcher would take more than that back before they were used.
const STRIDE: usize = 8 * LINE;

/// The memory of a ring. Offsets count from its first record.
pub trait Space {
    type Word: Word;

    /// The bytes for records.
    fn capacity(&self) -> usize;

    /// The first word of a line. Written by the writer; its release publishes the payload.
    ///
    /// # Safety
    /// `offset` is that of a line.
    unsafe fn mark(&self, offset: usize) -> &Self::Word;

    /// How many bytes the reader has finished with. Written by the reader; its release keeps the
    /// reader's loads before the writer's next stores to the same lines.
    fn consumed(&self) -> &Self::Word;

    /// Hints that the line at `offset`, which may lie beyond the ring, will be written.
    fn claim(&self, _offset: usize) {}

    /// Hints that it will be read.
    fn fetch(&self, _offset: usize) {}

    /// # Safety
    /// The `len` bytes at `offset` are in the ring, and the reader has finished with them.
    unsafe fn write(&self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8]));

    /// # Safety
    /// The `len` bytes at `offset` are in the ring, published, and not yet consumed.
    unsafe fn read<R>(&self, offset: usize, len: usize, take: impl FnOnce(&[u8]) -> R) -> R;
}

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Frame = 0,
    Parcel = 1,
    Help = 2,
    Skip = 3,
}

/// Odd, so that zeroed memory matches no position.
#[inline(always)]
fn stamp(position: u64) -> u32 {
    position as u32 | 1
}

/// Where in its record a payload starts.
#[inline(always)]
fn start(len: usize) -> usize {
    if len > SHORT { LINE } else { MARK }
}

#[inline(always)]
fn footprint(len: usize) -> usize {
    if len <= ONE_LINE { LINE } else { (start(len) + len + LINE - 1) & !(LINE - 1) }
}

/// The longest payload for which a ring of `capacity` is sure to have room again: an empty ring
/// holds a `Skip`, the record, and what the reader has not yet reported.
pub fn largest_payload(capacity: usize) -> usize {
    (capacity / 4).next_multiple_of(LINE) - LINE
}

/// A position in bytes since the start, and its place in the present lap.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: u64,
    offset: usize,
}

impl Cursor {
    #[inline(always)]
    fn advance(&mut self, bytes: usize, capacity: usize) {
        self.position += bytes as u64;
        self.offset += bytes;
        if self.offset == capacity {
            std::hint::cold_path();
            self.offset = 0;
        }
    }
}

pub struct Writer<S> {
    pub space: S,
    at: Cursor,
    /// The position that records must end before, as far as is known. One line stays free for zeroing.
    limit: u64,
    /// The bytes from the cursor on that are known to lie in this lap and to end before the limit.
    room: usize,
    /// Up to this position, the start of a line may hold what looks like its next mark.
    littered_until: u64,
}

impl<S: Space> Writer<S> {
    pub fn new(space: S) -> Self {
        Self { limit: space.capacity() as u64, space, at: Cursor::default(), room: 0, littered_until: 0 }
    }

    /// Whether a payload of `len` bytes is known to fit.
    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        footprint(len) <= self.room
    }

    /// Writes a record, for which there [is room](Self::has_room).
    #[inline(always)]
    pub fn push(&mut self, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) {
        assert!(self.has_room(len));
        self.room -= footprint(len);
        // SAFETY: the record lies in this lap and ends before the limit.
        unsafe { self.space.write(self.at.offset + start(len), len, fill) };
        self.publish(kind, len, footprint(len));
    }

    /// Whether [`take_ahead`](Self::take_ahead) has work after a payload of `len` bytes.
    #[inline(always)]
    pub fn should_take_ahead(&self, len: usize) -> bool {
        if len <= ONE_LINE { self.at.offset.is_multiple_of(STRIDE) } else { len <= SHORT }
    }

    /// Takes lines for more payloads like the last, of `len` bytes.
    #[inline(always)]
    pub fn take_ahead(&self, len: usize, is_stream: bool) {
        let (offset, size) = (self.at.offset, footprint(len));
        let bytes = if !is_stream {
            // A waiting reader fetches the later lines of one record, and its prefetcher those of the next.
            if size > LINE { 2 * size } else { 0 }
        } else if offset % STRIDE < size {
            // The stride after this one gets hints, for the processors that heed them.
            (0..STRIDE).step_by(LINE).for_each(|line| self.space.claim(offset + STRIDE + size + line));
            STRIDE + size
        } else {
            0
        };
        for line in 0..bytes.min(self.room) / LINE {
            // SAFETY: the room is whole lines of this lap.
            unsafe { self.space.mark(offset + line * LINE) }.store(0, Relaxed);
        }
    }

    #[inline(always)]
    fn publish(&mut self, kind: Kind, len: usize, size: usize) {
        let (offset, capacity) = (self.at.offset, self.space.capacity());
        let mark = u64::from(stamp(self.at.position)) | (len as u64) << 32 | (kind as u64) << 56;
        self.at.advance(size, capacity);
        // SAFETY: a cursor's offset is that of a line.
        let (this, next) = unsafe { (self.space.mark(offset), self.space.mark(self.at.offset)) };
        if self.at.position < self.littered_until {
            next.store(0, Relaxed);
        }
        this.store(mark, Release);
        if size == LINE {
            // Takes the next line, now that the mark does not have to wait for it.
            next.store(0, Relaxed);
        }
        // Zeroing costs one more line on the way to each mark, so a short payload is checked instead.
        let forges_mark = |line: usize| {
            // SAFETY: the line is one of this record's.
            let word = unsafe { self.space.mark(offset + line) }.load(Relaxed);
            word as u32 == stamp(self.at.position - (size - line) as u64 + capacity as u64)
        };
        if size > LINE && (len > SHORT || kind == Kind::Skip || (LINE..size).step_by(LINE).any(forges_mark)) {
            self.littered_until = self.at.position + capacity as u64;
        }
    }

    /// Tries to have room for a payload of at most [`largest_payload`] bytes.
    pub fn make_room(&mut self, len: usize) -> bool {
        if self.has_room(len) {
            return true;
        }
        let size = footprint(len);
        assert!(size <= footprint(largest_payload(self.space.capacity())), "a frame beyond the limit");
        let rest = self.space.capacity() - self.at.offset;
        let skipped = if size > rest { rest } else { 0 };
        self.refresh();
        if skipped > 0 && skipped + size <= self.free() {
            self.publish(Kind::Skip, skipped - LINE, skipped);
        }
        self.room = self.free().min(self.space.capacity() - self.at.offset);
        self.has_room(len)
    }

    /// The bytes that may be written before the limit.
    fn free(&self) -> usize {
        (self.limit.saturating_sub(self.at.position) as usize).saturating_sub(LINE)
    }

    /// Learns how far the reader has come. Says whether that is news.
    pub fn refresh(&mut self) -> bool {
        let limit = self.space.consumed().load(Acquire) + self.space.capacity() as u64;
        std::mem::replace(&mut self.limit, limit) != limit
    }
}

/// The mark of the record `at` a cursor, if that has been published.
#[inline(always)]
fn mark_at(space: &impl Space, at: &Cursor) -> Option<u64> {
    // SAFETY: a cursor's offset is that of a line.
    let mark = unsafe { space.mark(at.offset) }.load(Acquire);
    (mark as u32 == stamp(at.position)).then_some(mark)
}

/// Whether `mark` is that of a frame of at most `longest` bytes, which is at most [`LONGEST`].
#[inline(always)]
fn is_frame_within(mark: u64, longest: usize) -> bool {
    (mark >> 32) as usize <= longest
}

pub struct Reader<S> {
    pub space: S,
    at: Cursor,
    /// The position from which it is time to report progress.
    report_at: u64,
}

impl<S: Space> Reader<S> {
    pub fn new(space: S) -> Self {
        Self { report_at: Self::batch(&space), space, at: Cursor::default() }
    }

    /// Credits return this many bytes at a time, so that their line seldom changes hands.
    fn batch(space: &S) -> u64 {
        space.capacity() as u64 / 16
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        mark_at(&self.space, &self.at).is_none()
    }

    /// Keeps the later lines of a next record of `len` bytes on their way, so that they come together with
    /// its mark and not after it.
    #[inline(always)]
    pub fn expect(&self, len: usize) {
        if len <= SHORT {
            (1..footprint(len) / LINE).for_each(|line| self.space.fetch(self.at.offset + line * LINE));
        }
    }

    /// The next record, if there is one.
    #[inline(always)]
    pub fn front(&mut self) -> Option<Record<'_, S>> {
        Some(Record { mark: mark_at(&self.space, &self.at)?, reader: self })
    }

    /// Lends `take` the frames of one line that come next in this lap, until a report is due. Says whether it
    /// took any.
    #[inline(always)]
    pub fn take_lines(&mut self, take: impl FnOnce(&mut Lines<S>)) -> bool {
        let (Cursor { position, offset }, capacity) = (self.at, self.space.capacity());
        let end = capacity.min(offset + self.report_at.saturating_sub(position) as usize);
        let mut lines = Lines { space: &self.space, start: offset, offset, end, stamp: stamp(position) };
        take(&mut lines);
        let taken = lines.offset - offset;
        self.at.advance(taken, capacity);
        taken > 0
    }

    /// Returns credits if a batch is due. Says whether it did.
    #[inline(always)]
    pub fn report(&mut self) -> bool {
        let due = self.at.position >= self.report_at;
        if due {
            self.space.consumed().store(self.at.position, Release);
            self.report_at = self.at.position + Self::batch(&self.space);
        }
        due
    }

    /// The bytes read so far.
    pub fn position(&self) -> u64 {
        self.at.position
    }
}

/// A run of frames that have a line each.
pub struct Lines<'a, S> {
    space: &'a S,
    /// The offsets of the first line and the next one. None that starts from `end` on is taken.
    start: usize,
    offset: usize,
    end: usize,
    /// That of the next line.
    stamp: u32,
}

impl<S: Space> Burst for Lines<'_, S> {
    #[inline(always)]
    fn take_if(&mut self, take: impl FnOnce(&[u8]) -> bool) -> bool {
        if self.offset >= self.end {
            return false;
        }
        // SAFETY: the offset is that of a line.
        let mark = unsafe { self.space.mark(self.offset) }.load(Acquire);
        if mark as u32 != self.stamp || !is_frame_within(mark, ONE_LINE) {
            return false;
        }
        // SAFETY: the line holds the whole record, and its mark was acquired.
        let taken = unsafe { self.space.read(self.offset + MARK, (mark >> 32) as usize, take) };
        if taken {
            self.offset += LINE;
            self.stamp = self.stamp.wrapping_add(LINE as u32);
        }
        taken
    }

    #[inline(always)]
    fn taken(&self) -> usize {
        (self.offset - self.start) / LINE
    }
}

/// A record whose mark has been acquired. It stays in the ring until it is taken.
pub struct Record<'a, S> {
    reader: &'a mut Reader<S>,
    mark: u64,
}

impl<S: Space> Record<'_, S> {
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        match self.mark >> 56 {
            0 => Kind::Frame,
            1 => Kind::Parcel,
            2 => Kind::Help,
            _ => Kind::Skip,
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        (self.mark >> 32) as usize & LONGEST
    }

    #[inline(always)]
    pub fn is_frame_within(&self, longest: usize) -> bool {
        is_frame_within(self.mark, longest)
    }

    /// Lends the payload to `read`, and moves past it if that answers. A record that does not fit its
    /// ring is not lent.
    #[inline(always)]
    fn lend<R>(self, read: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let (len, Reader { space, at, .. }) = (self.len(), self.reader);
        let capacity = space.capacity();
        // A cursor is on a line, so one line always fits.
        if footprint(len) > LINE && at.offset + footprint(len) > capacity {
            return None;
        }
        // SAFETY: the record is in the ring, and its mark was acquired.
        let answer = unsafe { space.read(at.offset + start(len), len, read) }?;
        at.advance(footprint(len), capacity);
        Some(answer)
    }

    /// Lends the payload to `take`, and moves past it. `None` if the record is corrupt.
    #[inline(always)]
    pub fn take<R>(self, take: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.lend(
            #[inline(always)]
            |bytes| Some(take(bytes)),
        )
    }

    /// As [`take`](Self::take), but leaves a record that `take` declines, or after which a report is due.
    #[inline(always)]
    pub fn take_if<R>(self, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let end = self.reader.at.position + footprint(self.len()) as u64;
        if end < self.reader.report_at { self.lend(take) } else { None }
    }
}
