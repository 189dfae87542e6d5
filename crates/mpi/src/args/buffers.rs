//! The addresses of the program's data.

use std::ffi::c_void;

use weft_datatype::{Basic, Buffer, Datatype};
use weft_engine::{LockGuard, Result, error};

use super::handles::{DatatypeArg, MessageType};
use super::numbers::Count;
use crate::abi::{Abi, LOWEST_ADDRESS, Sentinel};
use crate::convert::Decode;
use crate::fortran::section::{self, Section};
use crate::handle::MPI_DATATYPE_NULL;
use crate::mapped;

/// How a [`SendBuf`] holds `MPI_IN_PLACE`. It holds `MPI_BOTTOM` as null.
pub const IN_PLACE: usize = 1;

/// Replaces the ABI's sentinels for a buffer with Weft's own.
#[inline(always)]
pub fn buffer_address<A: Abi>(raw: *const c_void) -> *mut u8 {
    match raw.addr() {
        address if address == A::address(Sentinel::InPlace) => raw.with_addr(IN_PLACE),
        address if address == A::address(Sentinel::Bottom) => raw.with_addr(0),
        _ => raw,
    }
    .cast_mut()
    .cast()
}

/// The address of data that is read. It is checked once its count and datatype are known.
#[derive(Clone, Copy)]
pub struct SendBuf(*mut u8, &'static str);

/// The address of data that is written.
pub type RecvBuf = SendBuf;
/// An address that the call only takes note of.
pub type Location = SendBuf;
/// The address of memory that the program lends to a window, or gives back.
pub type Memory = SendBuf;

impl<A: Abi> Decode<A, *const c_void> for SendBuf {
    #[inline(always)]
    unsafe fn decode(_: &LockGuard, raw: *const c_void, name: &'static str) -> Result<Self> {
        Ok(Self(buffer_address::<A>(raw), name))
    }
}

impl<A: Abi> Decode<A, *mut c_void> for RecvBuf {
    #[inline(always)]
    unsafe fn decode(_: &LockGuard, raw: *mut c_void, name: &'static str) -> Result<Self> {
        Ok(Self(buffer_address::<A>(raw), name))
    }
}

impl SendBuf {
    /// `count` instances of `datatype` at this address.
    #[inline(always)]
    pub fn buffer(self, count: Count, datatype: &DatatypeArg) -> Result<Buffer> {
        self.describe(0, count.0, datatype.committed()?)
    }

    /// The same, for a point-to-point message.
    #[inline(always)]
    pub fn message(self, count: Count, datatype: &MessageType) -> Result<Buffer> {
        match &datatype.datatype {
            Some(datatype) => self.buffer(count, datatype),
            None if count.0 == 0 => Ok(Buffer::EMPTY),
            None => Err(MPI_DATATYPE_NULL.invalid(datatype.name)),
        }
    }

    /// The same, for a message that Weft will allocate a copy of.
    pub fn message_to_copy(self, count: Count, datatype: &MessageType) -> Result<Buffer> {
        let buffer = self.message(count, datatype)?;
        mapped::buffer(&buffer, self.1).map(|()| buffer)
    }

    /// The data of a collective, for which Weft may allocate as much again, `offset` bytes further on.
    #[inline(always)]
    pub fn block_at(self, offset: isize, count: Count, datatype: &DatatypeArg) -> Result<Buffer> {
        let buffer = self.describe(offset, count.0, datatype.committed()?)?;
        mapped::buffer(&buffer, self.1)?;
        Ok(buffer)
    }

    /// The same, at this address.
    #[inline(always)]
    pub fn block(self, count: Count, datatype: &DatatypeArg) -> Result<Buffer> {
        self.block_at(0, count, datatype)
    }

    /// `len` plain bytes, `offset` bytes further on.
    pub fn bytes(self, offset: usize, len: usize) -> Result<Buffer> {
        self.describe(offset as isize, len, Datatype::basic(Basic::Byte))
    }

    #[inline(always)]
    fn describe(self, offset: isize, count: usize, datatype: &Datatype) -> Result<Buffer> {
        match self.run(offset, count, datatype) {
            Some(buffer) => Ok(buffer),
            // Taking the result apart keeps the usual one in registers.
            None => Ok(self.describe_any(offset, count, datatype)?),
        }
    }

    /// The usual case: data with no gaps, at an ordinary address.
    #[inline(always)]
    fn run(self, offset: isize, count: usize, datatype: &Datatype) -> Option<Buffer> {
        let is_address = self.0.addr().cast_signed() >= LOWEST_ADDRESS.cast_signed();
        // SAFETY: the contract of `Decode`; the standard has the program leave the bytes alone while
        // an operation uses them.
        is_address.then(|| unsafe { Buffer::dense(self.0.wrapping_offset(offset), count, datatype) })?
    }

    /// The address may also be a sentinel, or stand for an array section.
    #[inline(never)]
    fn describe_any(self, offset: isize, count: usize, datatype: &Datatype) -> Result<Buffer> {
        // SAFETY: as in `run`.
        let buffer = unsafe { Buffer::new(self.0.wrapping_offset(offset), count, datatype) }?;
        if self.0.addr().cast_signed() >= LOWEST_ADDRESS.cast_signed() || buffer.is_empty() {
            return Ok(buffer);
        }
        if let Some(section) = self.section()? {
            return section.locate(&buffer, self.1);
        }
        // With `MPI_BOTTOM`, the datatype's displacements are addresses, so only the sum has to be valid.
        if self.is_in_place() || buffer.span().0.addr() < LOWEST_ADDRESS {
            let what = if self.is_in_place() { "MPI_IN_PLACE" } else { "a null pointer" };
            return Err(error!(Buffer, "{} is {what}, where the call needs the address of data", self.1));
        }
        Ok(buffer)
    }

    fn section(self) -> Result<Option<Section>> {
        // SAFETY: the contract of `Decode`.
        self.is_section().then(|| unsafe { Section::at(self.0) }).transpose()
    }

    /// Whether this is an array section of Fortran's, which has gaps that its datatype does not tell of.
    #[inline(always)]
    pub fn is_section(self) -> bool {
        section::is_section(self.0)
    }

    /// Lends `work` the data as the program's own functions expect it, with no such gaps.
    pub fn without_gaps(self, is_written: bool, work: impl FnOnce(*mut u8) -> Result) -> Result {
        let Some(section) = self.section()? else { return work(self.0) };
        let whole = self.bytes(0, section.len())?;
        // These words have the alignment of any element.
        let mut words = vec![0u128; whole.len().div_ceil(size_of::<u128>())];
        let copy = &mut bytemuck::cast_slice_mut(&mut words)[..whole.len()];
        whole.pack(0, copy);
        work(copy.as_mut_ptr())?;
        if is_written {
            whole.unpack(0, copy);
        }
        Ok(())
    }

    pub fn pointer(self) -> *mut u8 {
        self.0
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.0.addr() == IN_PLACE
    }
}

/// The memory that a program attaches for buffered sends.
pub struct AttachedBuf {
    /// What the program passed, which it gets back when it detaches the buffer.
    pub address: usize,
    /// Whether that is `MPI_BUFFER_AUTOMATIC`.
    pub is_automatic: bool,
}

impl<A: Abi> Decode<A, *mut c_void> for AttachedBuf {
    unsafe fn decode(_: &LockGuard, raw: *mut c_void, _: &'static str) -> Result<Self> {
        let address = raw.expose_provenance();
        Ok(Self { address, is_automatic: address == A::address(Sentinel::BufferAutomatic) })
    }
}
