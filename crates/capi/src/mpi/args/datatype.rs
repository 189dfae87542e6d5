//! Datatype and buffer arguments.

use std::ops::Deref;

use weft_datatype::{Basic, Buffer, Datatype};

use crate::mpi::prelude::*;

/// A datatype.
pub struct DatatypeArg(&'static Datatype);

impl FromC<Handle> for DatatypeArg {
    #[inline(always)]
    unsafe fn from_c(_: &Entered, handle: Handle, name: &'static str) -> Result<Self> {
        let basic = Basic::from_handle(handle.0).ok_or_else(|| Kind::Datatype.invalid(handle, name))?;
        Ok(Self(Datatype::basic(basic)))
    }
}

impl Deref for DatatypeArg {
    type Target = Datatype;

    #[inline(always)]
    fn deref(&self) -> &Datatype {
        self.0
    }
}

/// The address of a message's data. It is checked once its count and datatype are known.
#[derive(Clone, Copy)]
pub struct SendBuf(*mut u8, &'static str);

/// The address that a message is received at.
pub type RecvBuf = SendBuf;

impl FromC<*const c_void> for SendBuf {
    #[inline(always)]
    unsafe fn from_c(_: &Entered, raw: *const c_void, name: &'static str) -> Result<Self> {
        Ok(Self(raw.cast_mut().cast(), name))
    }
}

impl FromC<*mut c_void> for RecvBuf {
    #[inline(always)]
    unsafe fn from_c(_: &Entered, raw: *mut c_void, name: &'static str) -> Result<Self> {
        Ok(Self(raw.cast(), name))
    }
}

impl SendBuf {
    /// `count` instances of `datatype` at this address.
    #[inline(always)]
    pub fn buffer(self, count: Count, datatype: &DatatypeArg) -> Result<Buffer> {
        /// Nothing is mapped below this, where null and the addresses with a meaning are.
        const LOWEST: usize = 4096;
        #[cold]
        fn nowhere(SendBuf(address, name): SendBuf) -> weft_engine::Error {
            let what = if address.addr() == MPI_IN_PLACE { "MPI_IN_PLACE" } else { "a null pointer" };
            error!(Buffer, "{name} is {what}, where the call needs the address of data")
        }
        // SAFETY: the contract of `FromC`; the standard has the program leave the bytes alone while
        // an operation uses them.
        let buffer = unsafe { Buffer::new(self.0, count.0, datatype) }?;
        if self.0.addr() < LOWEST && !buffer.is_empty() && buffer.span().0.addr() < LOWEST {
            return Err(nowhere(self));
        }
        Ok(buffer)
    }

    /// Its address, to compare with those that have a meaning.
    pub fn address(self) -> usize {
        self.0.addr()
    }
}
