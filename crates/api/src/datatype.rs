//! The types that can be sent.

use std::any::TypeId;
use std::cell::RefCell;
use std::ops::Range;

use rustc_hash::FxHashMap;
use weft_datatype::{Basic, Constructor};

/// A type that can be sent and received: numbers, arrays of them, and structs that
/// [derive](macro@crate::Datatype) it.
///
/// A peer can send anything, so `bool`, `char`, enums and references are not datatypes.
///
/// # Safety
/// Only the derive macro may implement it.
pub unsafe trait Datatype: Copy + 'static {
    /// Whether it has no padding.
    #[doc(hidden)]
    const DENSE: bool;

    /// Lists the bytes that are not padding, of a value at `offset`. Any content of them is valid.
    #[doc(hidden)]
    fn runs(offset: usize, runs: &mut Vec<Range<usize>>);
}

/// The primitive integers of up to 64 bits, `f32` and `f64`: the types that can be reduced.
pub trait Number: Datatype + Default + sealed::Number {}

/// The primitive integers of up to 64 bits.
pub trait Integer: Number {}

pub(crate) mod sealed {
    pub trait Number {
        const BASIC: weft_datatype::Basic;
    }
}

macro_rules! numbers {
    ($($type:ty: $basic:ident $($integer:ident)?,)*) => {$(
        // SAFETY: a number has no padding, and any bytes are one.
        unsafe impl Datatype for $type {
            const DENSE: bool = true;

            fn runs(offset: usize, runs: &mut Vec<Range<usize>>) {
                runs.push(offset..offset + size_of::<Self>());
            }
        }

        impl sealed::Number for $type {
            const BASIC: Basic = Basic::$basic;
        }

        impl Number for $type {}
        $(impl $integer for $type {})?
    )*};
}

numbers! {
    i8: Int8 Integer, i16: Int16 Integer, i32: Int32 Integer, i64: Int64 Integer, isize: Int64 Integer,
    u8: Uint8 Integer, u16: Uint16 Integer, u32: Uint32 Integer, u64: Uint64 Integer, usize: Uint64 Integer,
    f32: Float, f64: Double,
}

// SAFETY: an array is its elements, with nothing between.
unsafe impl<T: Datatype, const N: usize> Datatype for [T; N] {
    const DENSE: bool = T::DENSE;

    fn runs(offset: usize, runs: &mut Vec<Range<usize>>) {
        if T::DENSE {
            runs.push(offset..offset + size_of::<Self>());
        } else {
            (0..N).for_each(|index| T::runs(offset + index * size_of::<T>(), runs));
        }
    }
}

/// The layout of one `T`.
pub(crate) fn layout_of<T: Datatype>() -> weft_datatype::Datatype {
    thread_local! {
        static LAYOUTS: RefCell<FxHashMap<TypeId, weft_datatype::Datatype>> = RefCell::default();
    }
    let describe = || {
        let mut runs = Vec::new();
        if T::DENSE {
            runs.push(0..size_of::<T>())
        } else {
            T::runs(0, &mut runs)
        }
        // In the order of memory, so that neighbours merge.
        runs.sort_by_key(|run| run.start);
        let (lengths, displacements) = runs.into_iter().map(|run| (run.len(), run.start as isize)).unzip();
        let inner = weft_datatype::Datatype::basic(Basic::Byte).clone();
        weft_datatype::Datatype::new(Constructor::Hindexed { lengths, displacements, inner })
            .and_then(|fields| fields.resized(0, size_of::<T>() as isize))
            .expect("the size of a Rust type fits an address")
    };
    let cached = LAYOUTS
        .try_with(|layouts| layouts.borrow_mut().entry(TypeId::of::<T>()).or_insert_with(describe).clone());
    cached.unwrap_or_else(|_| describe())
}

/// The bytes that one `T` takes in a message.
#[inline]
pub(crate) fn packed_size<T: Datatype>() -> usize {
    if T::DENSE { size_of::<T>() } else { layout_of::<T>().size() }
}
