//! Arrays. The last type argument of each is its [length](super::len). An empty array may be null.

use std::ffi::c_int;
use std::ptr::NonNull;

use smallvec::SmallVec;
use weft_engine::{Error, LockGuard, Result};

use super::len::Marker;
use crate::abi::{Abi, Sentinel};
use crate::convert::{Decode, DecodeArray, Encode, non_null};
use crate::mapped;
use crate::requests::RequestPlace;
use crate::status::StatusOut;

/// An array that the call reads. It arrives as a converted copy.
pub type Array<T, L> = <L as Marker>::Of<Vec<T>>;
/// An array that is read only where it is significant, or whose length the call has to work out.
pub type LazyArray<T, L> = <L as Marker>::Of<Reader<T>>;
/// An array that the call writes.
pub type OutArray<T, L> = <L as Marker>::Of<Writer<T>>;
/// An array that the call reads and writes.
pub type InOutArray<T, L> = <L as Marker>::Of<(Vec<T>, Writer<T>)>;
/// The weights of a graph's edges.
pub type Weights<L> = <L as Marker>::Of<MaybeWeights<Reader<c_int>>>;
/// A place for those weights.
pub type WeightsOut<L> = <L as Marker>::Of<MaybeWeights<Writer<c_int>>>;
/// Requests that the call may complete.
pub type Requests<A, L> = <L as Marker>::Of<RequestArray<A>>;
/// Requests that the call only looks at.
pub type ConstRequests<A, L> = Requests<A, L>;
/// A place for the statuses of many requests.
pub type Statuses<A, L> = <L as Marker>::Of<StatusOut<A>>;

/// The elements of a lazy array. Those of a small communicator need no allocation.
pub type Elements<T> = SmallVec<[T; 8]>;

/// Converts `len` elements.
///
/// # Safety
/// `start` is null, or the address of that many values of `Raw`.
unsafe fn read<A: Abi, T: Decode<A, Raw>, Raw>(
    guard: &LockGuard,
    start: *const (),
    len: usize,
    name: &'static str,
) -> Result<Elements<T>> {
    mapped::array(start.cast::<Raw>(), len, name)?;
    let mut elements = Elements::new();
    let no_memory = |_| weft_engine::error!(NoMem, "cannot allocate a copy of the {len} elements of {name}");
    elements.try_reserve_exact(len).map_err(no_memory)?;
    for index in 0..len {
        // SAFETY: the caller's promise.
        elements.push(unsafe { read_one::<A, T, Raw>(guard, start, index, name) }?);
    }
    Ok(elements)
}

/// Converts one element.
///
/// # Safety
/// `start` is null, or the address of more than `index` values of `Raw`.
#[inline]
unsafe fn read_one<A: Abi, T: Decode<A, Raw>, Raw>(
    guard: &LockGuard,
    start: *const (),
    index: usize,
    name: &'static str,
) -> Result<T> {
    #[cold]
    fn in_element(name: &str, index: usize, error: Error) -> Error {
        Error::new(error.class(), error.to_string().replacen(name, &format!("{name}[{index}]"), 1))
    }
    // SAFETY: the caller's promise.
    let element = unsafe { T::decode(guard, non_null(start.cast::<Raw>(), name)?.add(index).read(), name) };
    element.map_err(|error| in_element(name, index, error))
}

impl<A: Abi, T: Decode<A, Raw>, Raw> DecodeArray<A, *const Raw> for Vec<T> {
    unsafe fn decode(guard: &LockGuard, raw: *const Raw, len: usize, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { read::<A, T, Raw>(guard, raw.cast(), len, name) }.map(Elements::into_vec)
    }
}

/// The program's array, with the functions that convert its elements.
pub struct Reader<T> {
    start: *const (),
    pub name: &'static str,
    read: unsafe fn(&LockGuard, *const (), usize, &'static str) -> Result<Elements<T>>,
    read_one: unsafe fn(&LockGuard, *const (), usize, &'static str) -> Result<T>,
}

impl<A: Abi, T: Decode<A, Raw>, Raw> Decode<A, *const Raw> for Reader<T> {
    unsafe fn decode(_: &LockGuard, raw: *const Raw, name: &'static str) -> Result<Self> {
        Ok(Self { start: raw.cast(), name, read: read::<A, T, Raw>, read_one: read_one::<A, T, Raw> })
    }
}

impl<T> Reader<T> {
    /// Its `len` elements.
    pub fn get(&self, guard: &LockGuard, len: usize) -> Result<Elements<T>> {
        // SAFETY: the contract of `Decode`.
        unsafe { (self.read)(guard, self.start, len, self.name) }
    }

    /// The element of a `rank`, in an array that has one for each.
    #[inline(always)]
    pub fn at(&self, guard: &LockGuard, rank: usize) -> Result<T> {
        // SAFETY: the contract of `Decode`.
        unsafe { (self.read_one)(guard, self.start, rank, self.name) }
    }
}

/// The program's array, with the function that stores an element in it.
pub struct Writer<T> {
    start: *mut (),
    room: usize,
    name: &'static str,
    write: unsafe fn(*mut (), usize, T),
}

impl<A: Abi, T: Encode<A, Raw>, Raw> DecodeArray<A, *mut Raw> for Writer<T> {
    unsafe fn decode(_: &LockGuard, raw: *mut Raw, room: usize, name: &'static str) -> Result<Self> {
        // SAFETY: `fill` passes `raw`, which it has checked, and an index below `room`.
        let write =
            |start: *mut (), index, value: T| unsafe { start.cast::<Raw>().add(index).write(value.encode()) };
        Ok(Self { start: raw.cast(), room, name, write })
    }
}

impl<T> Writer<T> {
    /// Writes as many of `values` as there is room for.
    pub fn fill(&self, values: impl IntoIterator<Item = T>) -> Result {
        for (index, value) in (0..self.room).zip(values) {
            non_null(self.start, self.name)?;
            // SAFETY: the contract of `DecodeArray`.
            unsafe { (self.write)(self.start, index, value) };
        }
        Ok(())
    }
}

impl<A: Abi, T: Decode<A, Raw> + Encode<A, Raw>, Raw> DecodeArray<A, *mut Raw> for (Vec<T>, Writer<T>) {
    unsafe fn decode(guard: &LockGuard, raw: *mut Raw, len: usize, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let values = DecodeArray::<A, _>::decode(guard, raw.cast_const(), len, name)?;
            Ok((values, DecodeArray::<A, _>::decode(guard, raw, len, name)?))
        }
    }
}

/// An array of weights, or one of the two sentinels that may stand for it.
pub enum MaybeWeights<T> {
    Unweighted,
    Empty,
    Given(T),
}

impl<T> MaybeWeights<T> {
    fn new<A: Abi>(address: usize, array: T) -> Self {
        match address {
            _ if address == A::address(Sentinel::Unweighted) => Self::Unweighted,
            _ if address == A::address(Sentinel::WeightsEmpty) => Self::Empty,
            _ => Self::Given(array),
        }
    }

    pub fn is_weighted(&self) -> bool {
        !matches!(self, Self::Unweighted)
    }
}

impl<A: Abi> Decode<A, *const c_int> for MaybeWeights<Reader<c_int>> {
    unsafe fn decode(guard: &LockGuard, raw: *const c_int, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self::new::<A>(raw.addr(), unsafe { Decode::<A, _>::decode(guard, raw, name) }?))
    }
}

impl<A: Abi> DecodeArray<A, *mut c_int> for MaybeWeights<Writer<c_int>> {
    unsafe fn decode(guard: &LockGuard, raw: *mut c_int, len: usize, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self::new::<A>(raw.addr(), unsafe { DecodeArray::<A, _>::decode(guard, raw, len, name) }?))
    }
}

/// The program's array of requests. It is used in place, since a copy would show in the message rate.
pub struct RequestArray<A: Abi> {
    start: NonNull<A::Handle>,
    len: usize,
}

impl<A: Abi> DecodeArray<A, *mut A::Handle> for RequestArray<A> {
    #[inline(always)]
    unsafe fn decode(_: &LockGuard, raw: *mut A::Handle, len: usize, name: &'static str) -> Result<Self> {
        Ok(Self { start: mapped::array(raw, len, name)?, len })
    }
}

impl<A: Abi> DecodeArray<A, *const A::Handle> for RequestArray<A> {
    unsafe fn decode(_: &LockGuard, raw: *const A::Handle, len: usize, name: &'static str) -> Result<Self> {
        Ok(Self { start: mapped::array(raw, len, name)?, len })
    }
}

impl<A: Abi> RequestArray<A> {
    /// Each request, with its index.
    #[inline(always)]
    pub fn places(&self) -> impl Iterator<Item = (usize, RequestPlace<A>)> + use<A> {
        let start = self.start;
        // SAFETY: the contract of `DecodeArray`.
        (0..self.len).map(move |index| (index, unsafe { RequestPlace::new(start.add(index)) }))
    }
}

impl<A: Abi> Decode<A, *mut A::Handle> for RequestPlace<A> {
    #[inline(always)]
    unsafe fn decode(_: &LockGuard, raw: *mut A::Handle, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::new(non_null(raw, name)?) })
    }
}
