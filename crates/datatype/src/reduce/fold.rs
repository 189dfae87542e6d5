//! A reduction that keeps pace with the arrival of one operand, and so saves storing it.

use std::ops::Range;

use super::Kernel;
use crate::Buffer;

/// Sets `out` to `left op right`, where one operand is a message that arrives in pieces.
///
/// That operand has a *landing*, where it would be stored if it were combined afterwards. Only the elements
/// that two pieces share go there, or the whole message if a get brings it.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    kernel: Kernel,
    operands: [*const u8; 2],
    out: *mut u8,
    landing: *mut u8,
    len: usize,
}

// SAFETY: a fold is addresses and a function; who may touch the memory is its constructor's contract.
unsafe impl Send for Fold {}

impl Fold {
    /// The fold of `len` bytes in which the operand that is `landing` arrives.
    ///
    /// # Safety
    /// While the fold is in use, the contract of [`Kernel::combine`] holds, the landing is writable, and
    /// nothing else uses it or `out`, or writes the other operand.
    pub unsafe fn new(
        kernel: Kernel,
        operands: [*const u8; 2],
        out: *mut u8,
        landing: *mut u8,
        len: usize,
    ) -> Self {
        assert!((operands[0] == landing) != (operands[1] == landing), "exactly one operand arrives");
        Self { kernel, operands, out, landing, len }
    }

    /// Where the message may be stored whole.
    pub fn landing(&self) -> Buffer {
        // SAFETY: the constructor's contract.
        unsafe { Buffer::contiguous(self.landing, self.len) }
    }

    /// Takes the piece of the message that starts `at` that offset. Pieces come in order, with no gaps.
    pub fn absorb(&self, at: usize, piece: &[u8]) {
        let (unit, end, landing) = (self.kernel.basic().size(), at + piece.len(), self.landing());
        let first = at.next_multiple_of(unit);
        let (head, rest) = piece.split_at(first.min(end) - at);
        landing.unpack(at, head);
        if first <= end {
            let (whole, tail) = rest.split_at(rest.len() / unit * unit);
            landing.unpack(end - tail.len(), tail);
            self.combine_landed(at / unit * unit..first);
            self.combine(first, whole.as_ptr(), whole.len());
        }
    }

    /// Takes a message of `len` bytes that has been stored in the [landing](Self::landing).
    pub fn absorb_landed(&self, len: usize) {
        self.combine_landed(0..len - len % self.kernel.basic().size());
    }

    fn combine_landed(&self, bytes: Range<usize>) {
        self.combine(bytes.start, self.landing.wrapping_add(bytes.start), bytes.len());
    }

    /// Combines the elements of the message that are `at` an offset, and that `arrived` points to.
    fn combine(&self, at: usize, arrived: *const u8, len: usize) {
        assert!(at <= self.len && len <= self.len - at, "a piece lies outside its message");
        let [left, right] =
            self.operands.map(|start| if start == self.landing { arrived } else { start.wrapping_add(at) });
        // SAFETY: the constructor's contract, for a range of whole elements within the message.
        unsafe { self.kernel.combine(left, right, self.out.wrapping_add(at), len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Basic;
    use crate::reduce::{Op, kernel};

    #[test]
    fn pieces_of_any_length_give_what_the_whole_message_gives() {
        const LEN: usize = 12 * 400;
        let rng = &mut fastrand::Rng::with_seed(1);
        let kernels = [(Op::Sum, Basic::Int), (Op::Maxloc, Basic::LongInt), (Op::Replace, Basic::Double)];
        for round in 0..600 {
            let kernel = kernels.map(|(op, basic)| kernel(op, basic).unwrap())[round % 3];
            // The message, the other operand, the landing, and one more place for the result.
            let mut vectors = [(); 4].map(|()| (0..LEN).map(|_| rng.u8(..)).collect::<Vec<_>>());
            let (arrives, out) = (rng.usize(..2), rng.usize(1..4));
            let mut expected = vectors[1 - arrives].clone();
            kernel.apply(&vectors[arrives], &mut expected);
            let (message, places) = (vectors[0].clone(), vectors.each_mut().map(|v| v.as_mut_ptr()));
            let operands = [places[2 - arrives], places[1 + arrives]].map(<*mut u8>::cast_const);
            // SAFETY: the vectors have one length, and outlive the fold.
            let fold = unsafe { Fold::new(kernel, operands, places[out], places[2], LEN) };
            if round % 10 == 0 {
                fold.landing().unpack(0, &message);
                fold.absorb_landed(LEN);
            } else {
                let (mut at, longest) = (0, [5, 40, 2 * LEN][rng.usize(..3)]);
                while at < LEN {
                    let end = LEN.min(at + rng.usize(..longest));
                    fold.absorb(at, &message[at..end]);
                    at = end;
                }
            }
            assert!(vectors[out] == expected, "round {round}");
        }
    }
}
