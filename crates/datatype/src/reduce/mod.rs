//! The predefined reduction operations.
//!
//! Kernels work on *packed* elements at any alignment: an `MPI_DOUBLE_INT` takes 12 bytes, as on the wire.
//! [`Kernel::accumulate`] applies one to memory of any layout.

pub(crate) mod floats;
mod fold;
mod native;

use std::sync::OnceLock;

pub use fold::Fold;

use crate::{Basic, Buffer, Class};

macro_rules! ops {
    ($($variant:ident: $name:literal;)*) => {
        /// A predefined operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Op {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Op {
            /// Every predefined operation, in the order of the discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

ops! {
    Sum: "MPI_SUM";
    Min: "MPI_MIN";
    Max: "MPI_MAX";
    Prod: "MPI_PROD";
    Band: "MPI_BAND";
    Bor: "MPI_BOR";
    Bxor: "MPI_BXOR";
    Land: "MPI_LAND";
    Lor: "MPI_LOR";
    Lxor: "MPI_LXOR";
    Minloc: "MPI_MINLOC";
    Maxloc: "MPI_MAXLOC";
    Replace: "MPI_REPLACE";
    NoOp: "MPI_NO_OP";
}

/// A whole number of elements of every size.
const STAGE: usize = 1920;

type Function = unsafe extern "C" fn(left: *const u8, right: *const u8, out: *mut u8, bytes: usize);

/// One operation on one type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: Function,
    op: Op,
    basic: Basic,
}

/// Keeps the left operand if `LEFT`, and otherwise the right.
unsafe extern "C" fn keep<const LEFT: bool>(left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
    let kept = if LEFT { left } else { right };
    if kept != out {
        // SAFETY: the contract of `Kernel::combine`.
        unsafe { std::ptr::copy(kept, out, bytes) }
    }
}

fn floating(op: Op, part: Basic, complex: bool) -> Option<Function> {
    match part {
        Basic::Real2 => floats::weft_half.get(op, complex),
        Basic::LongDouble => floats::weft_long_double.get(op, complex),
        Basic::Real16 => floats::weft_quad.get(op, complex),
        _ if complex => native::complex(op, part.size()),
        _ => native::real(op, part.size()),
    }
}

fn locate(op: Op, pair: Basic) -> Option<Function> {
    match pair {
        Basic::FloatInt => native::locate::<f32, i32>(op),
        Basic::DoubleInt => native::locate::<f64, i32>(op),
        Basic::LongInt => native::locate::<i64, i32>(op),
        Basic::TwoInt | Basic::TwoInteger => native::locate::<i32, i32>(op),
        Basic::ShortInt => native::locate::<i16, i32>(op),
        Basic::TwoReal => native::locate::<f32, f32>(op),
        Basic::TwoDoublePrecision => native::locate::<f64, f64>(op),
        Basic::LongDoubleInt if op == Op::Minloc => Some(floats::weft_long_double_minloc),
        Basic::LongDoubleInt if op == Op::Maxloc => Some(floats::weft_long_double_maxloc),
        _ => None,
    }
}

/// The kernel for `op` on `basic`, if the operation is defined there. Characters count as integers.
#[inline]
pub fn kernel(op: Op, basic: Basic) -> Option<Kernel> {
    /// The choice asks what the processor can do, which takes as long as a short reduction.
    static CHOSEN: [[OnceLock<Option<Function>>; Basic::ALL.len()]; Op::ALL.len()] =
        [const { [const { OnceLock::new() }; Basic::ALL.len()] }; Op::ALL.len()];
    let function = (*CHOSEN[op as usize][basic as usize].get_or_init(|| choose(op, basic)))?;
    Some(Kernel { function, op, basic })
}

fn choose(op: Op, basic: Basic) -> Option<Function> {
    let function = match (op, basic.class()) {
        (Op::Replace, _) => keep::<true>,
        (Op::NoOp, _) => keep::<false>,
        (_, Class::Signed) => native::integer(op, basic.size(), true)?,
        (_, Class::Unsigned)
        | (Op::Land | Op::Lor | Op::Lxor, Class::Logical)
        | (Op::Band | Op::Bor | Op::Bxor, Class::Byte) => native::integer(op, basic.size(), false)?,
        (_, Class::Real) => floating(op, basic, false)?,
        (_, Class::Complex(part)) => floating(op, part, true)?,
        (_, Class::Pair(..)) => locate(op, basic)?,
        _ => return None,
    };
    Some(function)
}

impl Kernel {
    /// The operation.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// The type of the elements.
    #[inline]
    pub fn basic(&self) -> Basic {
        self.basic
    }

    /// Sets `out[i] = left[i] op right[i]`. `Replace` yields the left operand, and `NoOp` the right.
    ///
    /// # Safety
    /// `bytes` is a whole number of packed elements, for which the operands are readable and `out` is
    /// writable. `out` may be one of the operands, but does not overlap them otherwise.
    #[inline]
    pub unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise; the function was chosen for this processor.
        unsafe { (self.function)(left, right, out, bytes) }
    }

    /// Sets `inout[i] = input[i] op inout[i]`. Panics unless both hold the same whole number of elements.
    #[inline]
    pub fn apply(&self, input: &[u8], inout: &mut [u8]) {
        assert!(input.len() == inout.len() && input.len().is_multiple_of(self.basic.size()));
        let out = inout.as_mut_ptr();
        // SAFETY: just checked.
        unsafe { self.combine(input.as_ptr(), out, out, input.len()) }
    }

    /// As [`apply`](Self::apply), to the elements of `target` from the packed `offset` on.
    pub fn accumulate(&self, input: &[u8], target: &Buffer, mut offset: usize) {
        assert!(offset <= target.len() && input.len() <= target.len() - offset);
        if let Some(first) = target.as_contiguous().filter(|_| !input.is_empty()) {
            // SAFETY: the range is within the buffer, which its constructor's contract covers.
            return self
                .apply(input, unsafe { std::slice::from_raw_parts_mut(first.add(offset), input.len()) });
        }
        let mut stage = [0; STAGE];
        for piece in input.chunks(stage.len()) {
            let stage = &mut stage[..piece.len()];
            target.pack(offset, stage);
            self.apply(piece, stage);
            target.unpack(offset, stage);
            offset += piece.len();
        }
    }

    /// As [`apply`](Self::apply), to two buffers of any layout that do not overlap.
    pub fn reduce(&self, input: &Buffer, inout: &Buffer) {
        assert!(input.len() == inout.len());
        debug_assert!(input.len().is_multiple_of(self.basic.size()));
        if let (Some(left), Some(out)) = (input.as_contiguous(), inout.as_contiguous()) {
            // SAFETY: the constructors' contracts cover both runs.
            return unsafe { self.combine(left, out, out, input.len()) };
        }
        let mut stage = [0; STAGE];
        for offset in (0..input.len()).step_by(STAGE) {
            let piece = &mut stage[..STAGE.min(input.len() - offset)];
            input.pack(offset, piece);
            self.accumulate(piece, inout, offset);
        }
    }
}
