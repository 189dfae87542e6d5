//! The [fast paths](crate::fast) of the blocking collectives, for short blocks in a communicator that has an arena.
//!
//! # Safety
//! Each function takes the arguments of the C call of its name, in the ABI `A`.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};
use std::ptr::dangling_mut;

use weft_coll::{Kind, Short};
use weft_datatype::reduce::{Kernel, Op, kernel};

use crate::abi::{Abi, MPI_SUCCESS};
use crate::args::{IN_PLACE, buffer_address};
use crate::fast::{bytes, if_predefined};
use crate::objects::CommObject;
use crate::table::Object;
use crate::{errors, lookup, predefined};

/// Runs the call `name`. `describe` is told whether this rank is the root, and which rank it is.
#[inline(always)]
unsafe fn run<A: Abi>(
    name: &'static &'static str,
    kind: Kind,
    root: c_int,
    comm: A::Handle,
    describe: impl FnOnce(bool, usize) -> Option<Data>,
) -> Option<c_int> {
    // SAFETY: the program is calling.
    let guard = unsafe { weft_engine::lock(name) };
    let (engine, handle) = (guard.engine().filter(|engine| engine.has_mpi())?, lookup::decode(&guard, comm));
    let comm = CommObject::table(&guard).get(handle).filter(|comm| comm.is_ready())?;
    let root = u32::try_from(root).ok().filter(|&root| (root as usize) < comm.size())?;
    let Data { send, receive, len, kernel } = describe(root == comm.rank(), comm.rank() as usize)?;
    // SAFETY: the root has been checked, and the program lends the buffers.
    Some(
        match unsafe {
            engine.short_collective(comm.team(), Short { kind, root, kernel, send, receive, len })
        }? {
            Ok(()) => MPI_SUCCESS,
            Err(error) => errors::raise::<A>(&guard, name, Some(handle.erase()), error),
        },
    )
}

/// The part of a [`Short`] that differs from rank to rank.
struct Data {
    send: *mut u8,
    receive: *mut u8,
    len: usize,
    kernel: Option<Kernel>,
}

impl Data {
    /// For a rank that uses one buffer.
    #[inline(always)]
    fn one(bytes: *mut [u8]) -> Self {
        Self { send: bytes.cast(), receive: bytes.cast(), len: bytes.len(), kernel: None }
    }

    /// For one that uses two, which have blocks of one size. Its `own` block is not the same memory in both.
    #[inline(always)]
    fn two(send: *mut [u8], receive: *mut [u8], own: [usize; 2]) -> Option<Self> {
        let (len, is_even) = (send.len(), send.len() == receive.len());
        let (send, receive) = (send.cast::<u8>(), receive.cast::<u8>());
        let is_apart =
            send.wrapping_add(own[0].wrapping_mul(len)) != receive.wrapping_add(own[1].wrapping_mul(len));
        (is_even && is_apart).then_some(Self { send, receive, len, kernel: None })
    }

    #[inline(always)]
    fn reduced<A: Abi>(self, op: A::Handle, datatype: A::Handle) -> Option<Self> {
        let op = predefined::op(if_predefined(op)).filter(|op| !matches!(op, Op::Replace | Op::NoOp))?;
        Some(Self { kernel: Some(kernel(op, predefined::basic(if_predefined(datatype))?)?), ..self })
    }

    /// The vectors of a rank that gets the result of a reduction.
    #[inline(always)]
    fn vectors<A: Abi>(
        sendbuf: *const c_void,
        recvbuf: *mut c_void,
        count: i64,
        datatype: A::Handle,
    ) -> Option<Self> {
        let receive = bytes::<A>(recvbuf, count, datatype)?;
        if buffer_address::<A>(sendbuf).addr() == IN_PLACE {
            return Some(Self::one(receive));
        }
        Self::two(bytes::<A>(sendbuf, count, datatype)?, receive, [0, 0])
    }
}

#[inline(always)]
pub unsafe fn MPI_Barrier<A: Abi>(comm: A::Handle) -> Option<c_int> {
    let nothing = Data::one(std::ptr::slice_from_raw_parts_mut(dangling_mut(), 0));
    // SAFETY: the caller's promise.
    unsafe { run::<A>(&"MPI_Barrier", Kind::Barrier, 0, comm, |_, _| Some(nothing)) }
}

#[inline(always)]
pub unsafe fn MPI_Bcast<A: Abi>(
    buffer: *mut c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    root: c_int,
    comm: A::Handle,
) -> Option<c_int> {
    let data = Data::one(bytes::<A>(buffer, count, datatype)?);
    // SAFETY: the caller's promise.
    unsafe { run::<A>(&"MPI_Bcast", Kind::Bcast, root, comm, |_, _| Some(data)) }
}

#[inline(always)]
pub unsafe fn MPI_Reduce<A: Abi>(
    sendbuf: *const c_void,
    recvbuf: *mut c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    op: A::Handle,
    root: c_int,
    comm: A::Handle,
) -> Option<c_int> {
    let describe = |is_root, _| match is_root {
        true => Data::vectors::<A>(sendbuf, recvbuf, count.into(), datatype)?.reduced::<A>(op, datatype),
        false => Data::one(bytes::<A>(sendbuf, count, datatype)?).reduced::<A>(op, datatype),
    };
    // SAFETY: the caller's promise.
    unsafe { run::<A>(&"MPI_Reduce", Kind::Reduce, root, comm, describe) }
}

#[inline(always)]
pub unsafe fn MPI_Allreduce<A: Abi>(
    sendbuf: *const c_void,
    recvbuf: *mut c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    op: A::Handle,
    comm: A::Handle,
) -> Option<c_int> {
    let data = Data::vectors::<A>(sendbuf, recvbuf, count.into(), datatype)?.reduced::<A>(op, datatype)?;
    // SAFETY: the caller's promise.
    unsafe { run::<A>(&"MPI_Allreduce", Kind::Allreduce, 0, comm, |_, _| Some(data)) }
}

/// Defines the fast path of a collective that moves blocks. Its body describes the data, given a way to get the first
/// block of the send and of the receive buffer.
macro_rules! blocks {
    ($name:ident, $kind:ident, $(root: $root:ident,)? |$send:ident, $receive:ident, $is_root:pat_param, $me:pat_param| $data:expr) => {
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name<A: Abi>(
            sendbuf: *const c_void,
            sendcount: impl Into<i64>,
            sendtype: A::Handle,
            recvbuf: *mut c_void,
            recvcount: impl Into<i64>,
            recvtype: A::Handle,
            $($root: c_int,)?
            comm: A::Handle,
        ) -> Option<c_int> {
            let $send = || bytes::<A>(sendbuf, sendcount, sendtype);
            let $receive = || bytes::<A>(recvbuf, recvcount, recvtype);
            let describe = |$is_root: bool, $me: usize| $data;
            // SAFETY: the caller's promise.
            unsafe { run::<A>(&stringify!($name), Kind::$kind, 0 $(| $root)?, comm, describe) }
        }
    };
}

blocks!(MPI_Gather, Gather, root: root, |send, receive, is_root, me| {
    if is_root { Data::two(send()?, receive()?, [0, me]) } else { send().map(Data::one) }
});
blocks!(MPI_Scatter, Scatter, root: root, |send, receive, is_root, me| {
    if is_root { Data::two(send()?, receive()?, [me, 0]) } else { receive().map(Data::one) }
});
blocks!(MPI_Allgather, Allgather, |send, receive, _, me| Data::two(send()?, receive()?, [0, me]));
blocks!(MPI_Alltoall, Alltoall, |send, receive, _, _| Data::two(send()?, receive()?, [0, 0]));
