//! The convertor: a layout applied to an address.

use std::mem::MaybeUninit;
use std::ops::{ControlFlow, Range};

use weft_cpu::{copy_arrived, copy_run, prefetch_arrived};

use crate::layout::{Copier, Layout, Strided};
use crate::typemap::{add, steps};
use crate::{Datatype, Error};

/// Between two scattered buffers, runs this long are copied directly and shorter ones through a stage.
const DIRECT_RUN: usize = 512;
const STAGE: usize = 8192;

/// Memory that is sent or received, seen as a sequence of packed bytes.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The first packed byte.
    first: *mut u8,
    len: usize,
    /// `None` if the bytes are one run.
    datatype: Option<Datatype>,
}

// SAFETY: a buffer is an address and an immutable layout; who may touch the memory, and when, is the
// subject of its constructors' contract.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// The compiler's own destructor would pass on the buffer's address. Every buffer that might be dropped would then live in
/// memory, where a copy of it stalls on the stores that made it.
impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(_: Datatype) {}
        self.datatype.take().into_iter().for_each(release);
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Buffer {
    /// No bytes at all.
    pub const EMPTY: Self = Self { first: std::ptr::dangling_mut(), len: 0, datatype: None };

    /// `len` consecutive bytes.
    ///
    /// # Safety
    /// Whenever the buffer or a clone is packed from, its bytes are readable and nothing writes them;
    /// whenever it is unpacked into, they are writable and nothing else uses them.
    #[inline]
    pub const unsafe fn contiguous(base: *mut u8, len: usize) -> Self {
        Self { first: base, len, datatype: None }
    }

    /// `count` instances of `datatype` at `base`, which may be null if the displacements are addresses.
    ///
    /// # Safety
    /// As for [`contiguous`](Self::contiguous), for the bytes that the instances cover.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self, Error> {
        let (first, len) = (base.wrapping_offset(datatype.typemap().first), datatype.packed_size(count)?);
        let datatype = if datatype.is_dense() { None } else { Self::scattered(count, datatype)? };
        Ok(Self { first, len, datatype })
    }

    /// The same, if instances of `datatype` lie in one run however many they are.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline(always)]
    pub unsafe fn dense(base: *mut u8, count: usize, datatype: &Datatype) -> Option<Self> {
        let len = datatype.packed_size(count).ok()?;
        datatype.is_dense().then(|| Self {
            first: base.wrapping_offset(datatype.typemap().first),
            len,
            datatype: None,
        })
    }

    fn scattered(count: usize, datatype: &Datatype) -> Result<Option<Datatype>, Error> {
        if count == 0 || (count == 1 && matches!(datatype.typemap().layout, Layout::Run(_))) {
            return Ok(None);
        }
        let reach = steps(count - 1, datatype.extent())?.checked_abs().ok_or(Error::Overflow)?;
        add(reach, datatype.true_extent())?;
        Ok(Some(datatype.clone()))
    }

    /// The same layout, `by` bytes further on.
    ///
    /// # Safety
    /// As for [`contiguous`](Self::contiguous), for the bytes at the new place.
    #[inline]
    pub unsafe fn shifted(&self, by: isize) -> Self {
        Self { first: self.first.wrapping_offset(by), len: self.len, datatype: self.datatype.clone() }
    }

    /// The packed bytes in `range`, unless that starts or ends within an instance that has gaps.
    pub fn part(&self, range: Range<usize>) -> Option<Self> {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside the buffer");
        let by = match &self.datatype {
            None => range.start as isize,
            Some(datatype)
                if [range.start, range.end].iter().all(|at| at.is_multiple_of(datatype.size())) =>
            {
                (range.start / datatype.size()) as isize * datatype.extent()
            }
            Some(_) => return None,
        };
        Some(Self {
            first: self.first.wrapping_offset(by),
            len: range.len(),
            datatype: self.datatype.clone(),
        })
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no packed bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the bytes, if they are one run. That of an empty buffer may be null.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.datatype.is_none().then_some(self.first)
    }

    /// The bytes, if they are one run. The address is never null.
    #[inline(always)]
    pub fn as_run(&self) -> Option<*mut [u8]> {
        // No test of the length, which would cost a caller's own tests of it their effect on the code.
        let start = self.as_contiguous()?.map_addr(|address| address.max(1));
        Some(std::ptr::slice_from_raw_parts_mut(start, self.len))
    }

    /// The mean length of a run.
    #[inline]
    pub fn mean_run(&self) -> usize {
        self.datatype.as_ref().map_or(self.len, |datatype| datatype.instances().mean_run())
    }

    /// The lowest byte, and the distance from it to just past the highest.
    #[inline]
    pub fn span(&self) -> (*mut u8, usize) {
        let Some(datatype) = &self.datatype else { return (self.first, self.len) };
        let reach = (self.len / datatype.size() - 1) as isize * datatype.extent();
        let lowest = (datatype.true_lb() - datatype.typemap().first).wrapping_add(reach.min(0));
        (self.first.wrapping_offset(lowest), reach.unsigned_abs() + datatype.true_extent() as usize)
    }

    /// Fills `out` with the packed bytes from `offset` on. Panics if there are too few.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: `out` is writable.
        unsafe { self.copy::<true>(offset, out.as_mut_ptr(), out.len()) }
    }

    /// Stores `from` as the packed bytes from `offset` on. Panics if there is too little room.
    #[inline]
    pub fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: `from` is readable, and unpacking does not write it.
        unsafe { self.copy::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// # Safety
    /// The `len` bytes at `packed` are writable if `PACK`, and readable otherwise.
    #[inline]
    unsafe fn copy<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "a fragment lies outside its buffer");
        let at = self.first.wrapping_add(offset);
        // SAFETY: the range is within the buffer, which the constructor's contract covers.
        unsafe {
            match &self.datatype {
                _ if len == 0 => {}
                None if PACK => copy_run(at, packed, len),
                None => copy_arrived(packed, at, len),
                Some(datatype) => self.copy_scattered(datatype, offset, packed, len, PACK),
            }
        }
    }

    /// Out of line and not generic, so that the kernels are compiled once, in this crate.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the range is within the buffer and not empty.
    #[inline(never)]
    unsafe fn copy_scattered(
        &self,
        datatype: &Datatype,
        offset: usize,
        packed: *mut u8,
        len: usize,
        pack: bool,
    ) {
        let (instances, bytes) = (datatype.instances(), offset..offset + len);
        if !pack {
            prefetch_arrived(packed, len);
        }
        // SAFETY: the caller's promise, and the constructor's contract.
        let _ = unsafe {
            match pack {
                true => instances.walk(self.first, bytes, &mut Copier::<true>::new(packed)),
                false => instances.walk(self.first, bytes, &mut Copier::<false>::new(packed)),
            }
        };
    }

    /// Calls `each` with the address and length of every run from the packed `offset` on, until it breaks.
    /// No run is empty. No memory is touched, so the addresses may be another process's.
    #[inline]
    pub fn runs(&self, offset: usize, mut each: impl FnMut(*mut u8, usize) -> ControlFlow<()>) {
        let _ = match &self.datatype {
            _ if offset >= self.len => return,
            None => each(self.first.wrapping_add(offset), self.len - offset),
            Some(datatype) => datatype.instances().walk(self.first, offset..self.len, &mut each),
        };
    }

    /// Calls `each` with the runs of the packed `bytes`, those at a regular stride in one step. No memory is touched.
    pub fn strided_runs(&self, bytes: Range<usize>, mut each: impl FnMut(Strided)) {
        match &self.datatype {
            _ if bytes.is_empty() => {}
            None => each(Strided::single(self.first.wrapping_add(bytes.start), bytes.len())),
            Some(datatype) => datatype.instances().walk_strided(self.first, bytes, each),
        }
    }

    /// Copies the packed `bytes` to those of `target` from `offset` on. Panics if either has too few.
    pub fn copy_range(&self, bytes: Range<usize>, target: &Self, offset: usize) {
        let (start, len) = (bytes.start, bytes.len());
        assert!(bytes.end <= self.len && offset + len <= target.len, "a range lies outside its buffer");
        // SAFETY: the constructors' contracts cover both ranges.
        unsafe {
            match (self.as_contiguous(), target.as_contiguous()) {
                (_, Some(to)) => self.copy::<true>(start, to.wrapping_add(offset), len),
                (Some(from), None) => target.copy::<false>(offset, from.wrapping_add(start), len),
                (None, None) => self.rearrange(bytes, target, offset),
            }
        }
    }

    /// Copies as many packed bytes to `target` as both have.
    #[inline]
    pub fn copy_to(&self, target: &Self) {
        let len = self.len.min(target.len);
        // SAFETY: the constructors' contracts cover the first `len` bytes of both.
        unsafe {
            match (self.as_contiguous(), target.as_contiguous()) {
                (_, Some(to)) => self.copy::<true>(0, to, len),
                (Some(from), None) => target.copy::<false>(0, from, len),
                (None, None) => self.rearrange(0..len, target, 0),
            }
        }
    }

    fn rearrange(&self, bytes: Range<usize>, target: &Self, offset: usize) {
        let len = bytes.len();
        if self.mean_run() >= DIRECT_RUN {
            let mut done = 0;
            return self.runs(bytes.start, |from, run| {
                let run = run.min(len - done);
                // SAFETY: the run is part of this buffer.
                unsafe { target.copy::<false>(offset + done, from, run) };
                done += run;
                if done < len { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        for done in (0..len).step_by(STAGE) {
            // SAFETY: the stage has room for the piece, which is written before it is read.
            unsafe {
                self.copy::<true>(bytes.start + done, stage.as_mut_ptr().cast(), STAGE.min(len - done));
                target.copy::<false>(offset + done, stage.as_mut_ptr().cast(), STAGE.min(len - done));
            }
        }
    }
}
