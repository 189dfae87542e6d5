//! Visits any range of a layout's packed bytes, without walking the bytes before it.

use std::ops::{ControlFlow, Range};

use super::{Layout, Repeat, Runs};

/// Receives the memory of a walk, in packing order.
pub(crate) trait Visitor: Sized {
    fn run(&mut self, at: *mut u8, len: usize) -> ControlFlow<()>;

    /// Receives whole iterations of a loop.
    fn iterations(&mut self, repeat: &Repeat, origin: *mut u8, count: usize) -> ControlFlow<()> {
        repeat.walk_each(origin, count, self)
    }

    /// Receives some bytes of a list of runs.
    fn runs(&mut self, runs: &Runs, origin: *mut u8, bytes: Range<usize>) -> ControlFlow<()> {
        runs.walk_from(holder(&runs.offsets, bytes.start), origin, bytes, self)
    }
}

impl<F: FnMut(*mut u8, usize) -> ControlFlow<()>> Visitor for F {
    #[inline]
    fn run(&mut self, at: *mut u8, len: usize) -> ControlFlow<()> {
        self(at, len)
    }
}

/// Which of the parts that start at `offsets` holds a byte.
#[inline]
pub(super) fn holder(offsets: &[usize], byte: usize) -> usize {
    if byte == 0 { 0 } else { offsets.partition_point(|&start| start <= byte) - 1 }
}

impl Layout {
    pub(super) fn walk(
        &self,
        origin: *mut u8,
        bytes: Range<usize>,
        visitor: &mut impl Visitor,
    ) -> ControlFlow<()> {
        match self {
            Self::Run(_) => visitor.run(origin.wrapping_add(bytes.start), bytes.len()),
            Self::Runs(runs) => visitor.runs(runs, origin, bytes),
            Self::Loop(_, repeat) => repeat.walk(origin, bytes, visitor),
            Self::List(list) => {
                let mut index = holder(&list.offsets, bytes.start);
                while list.offsets[index] < bytes.end {
                    let (start, end, (place, part)) =
                        (list.offsets[index], list.offsets[index + 1], &list.parts[index]);
                    let within = bytes.start.max(start) - start..bytes.end.min(end) - start;
                    part.walk(origin.wrapping_offset(*place), within, visitor)?;
                    index += 1;
                }
                ControlFlow::Continue(())
            }
        }
    }
}

impl Repeat {
    #[inline]
    pub(super) fn iteration(&self, origin: *mut u8, index: usize) -> *mut u8 {
        origin.wrapping_offset(self.stride.wrapping_mul(index as isize))
    }

    /// Visits `bytes`, which is not empty, of as many iterations as that takes.
    pub fn walk(&self, origin: *mut u8, bytes: Range<usize>, visitor: &mut impl Visitor) -> ControlFlow<()> {
        let (mut index, head) = (bytes.start / self.size, bytes.start % self.size);
        let mut left = bytes.len();
        if head > 0 {
            let len = left.min(self.size - head);
            self.body.walk(self.iteration(origin, index), head..head + len, visitor)?;
            (index, left) = (index + 1, left - len);
        }
        let (whole, tail) = (left / self.size, left % self.size);
        if whole > 0 {
            visitor.iterations(self, self.iteration(origin, index), whole)?;
        }
        if tail > 0 {
            self.body.walk(self.iteration(origin, index + whole), 0..tail, visitor)?;
        }
        ControlFlow::Continue(())
    }

    #[inline]
    pub(super) fn walk_each(
        &self,
        origin: *mut u8,
        count: usize,
        visitor: &mut impl Visitor,
    ) -> ControlFlow<()> {
        let mut origins = (0..count).map(|index| self.iteration(origin, index));
        match &self.body {
            &Layout::Run(len) => origins.try_for_each(|at| visitor.run(at, len)),
            body => origins.try_for_each(|at| body.walk(at, 0..self.size, visitor)),
        }
    }
}

impl Runs {
    /// Visits `bytes` run by run, looking for their start from the run `index` on.
    #[inline]
    pub(super) fn walk_from(
        &self,
        mut index: usize,
        origin: *mut u8,
        mut bytes: Range<usize>,
        visitor: &mut impl Visitor,
    ) -> ControlFlow<()> {
        while !bytes.is_empty() {
            let end = self.offsets[index + 1].min(bytes.end);
            if end > bytes.start {
                let at = origin
                    .wrapping_offset(self.places[index])
                    .wrapping_add(bytes.start - self.offsets[index]);
                visitor.run(at, end - bytes.start)?;
                bytes.start = end;
            }
            index += 1;
        }
        ControlFlow::Continue(())
    }
}
