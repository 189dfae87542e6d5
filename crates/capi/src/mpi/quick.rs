//! The common case of the calls whose instructions show in a latency.
//!
//! The entry of each call here tries this first: one calling thread, a predefined type with no gaps, and
//! arguments that are all valid. Anything else answers `None`, with nothing done, and the call in
//! [`calls`](super::calls) takes over. A collective may have begun; that call then finishes it.
//!
//! # Safety
//! Each function takes the arguments of the C call of its name.
#![allow(non_snake_case)]

use weft_coll::Habit;
use weft_datatype::reduce::Op;
use weft_datatype::{Basic, Buffer, Class};
use weft_engine::{Comm, alone};

use super::prelude::*;
use super::requests;

/// By handle, from `MPI_DATATYPE_NULL`: the size of a predefined type with no gaps, or zero.
const SIZES: [u8; 256] = {
    let (mut sizes, mut types) = ([0; 256], Basic::ALL);
    while let [basic, rest @ ..] = types {
        if !matches!(basic.class(), Class::Pair(..)) {
            sizes[basic.handle() - MPI_DATATYPE_NULL.0] = basic.size() as u8;
        }
        types = rest;
    }
    sizes
};

/// The bytes of a message.
#[inline(always)]
fn bytes(buf: *const c_void, count: c_int, datatype: MPI_Datatype) -> Option<*mut [u8]> {
    let size = *SIZES.get(datatype.0.wrapping_sub(MPI_DATATYPE_NULL.0)).filter(|&&size| size > 0)?;
    let len = usize::try_from(count).ok()? * usize::from(size);
    let start = match buf.addr() {
        LOWEST_ADDRESS.. => buf.cast_mut().cast(),
        _ if len == 0 => std::ptr::dangling_mut(),
        _ => return None,
    };
    Some(std::ptr::slice_from_raw_parts_mut(start, len))
}

#[inline(always)]
fn with_comm<R>(engine: &Engine, comm: MPI_Comm, read: impl FnOnce(&Comm) -> Option<R>) -> Option<R> {
    CommObject::table(engine.gate()).peek(
        comm,
        #[inline(always)]
        |comm| if comm.is_ready() { read(comm) } else { None },
    )?
}

#[inline(always)]
pub unsafe fn MPI_Send(
    buf: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    tag: c_int,
    comm: MPI_Comm,
) -> Option<()> {
    // SAFETY: C is calling, and lends the bytes.
    let (engine, bytes) = unsafe { (alone()?, &*bytes(buf, count, datatype)?) };
    let (peer, envelope) = with_comm(
        engine,
        comm,
        #[inline(always)]
        |comm| comm.plainly_to(dest, tag),
    )?;
    engine.send_short(peer, &envelope, bytes).then_some(())
}

#[inline(always)]
pub unsafe fn MPI_Isend(
    buf: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<()> {
    let request = std::ptr::NonNull::new(request)?;
    // SAFETY: the caller's promise.
    unsafe { MPI_Send(buf, count, datatype, dest, tag, comm).map(|()| request.write(requests::DONE)) }
}

#[inline(always)]
pub unsafe fn MPI_Recv(
    buf: *mut c_void,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    status: *mut MPI_Status,
) -> Option<()> {
    // SAFETY: C is calling, and lends the bytes.
    let (engine, room) = unsafe { (alone()?, &mut *bytes(buf, count, datatype)?) };
    let pattern = with_comm(
        engine,
        comm,
        #[inline(always)]
        |comm| comm.plainly_from(source, tag),
    )?;
    let found = engine.receive_short(pattern, room)?;
    // SAFETY: the status is null or a place for one.
    if let Some(status) = unsafe { status.as_mut() } {
        status.set(found);
    }
    Some(())
}

#[inline(always)]
pub unsafe fn MPI_Irecv(
    buf: *mut c_void,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> Option<()> {
    let (request, room) = (std::ptr::NonNull::new(request)?, bytes(buf, count, datatype)?);
    // SAFETY: C is calling, and lends the bytes until the request is complete.
    let (engine, buffer) = unsafe { (alone()?, Buffer::contiguous(room.cast(), room.len())) };
    let pattern = with_comm(
        engine,
        comm,
        #[inline(always)]
        |comm| comm.plainly_from(source, tag),
    )?;
    // SAFETY: the request has a place.
    unsafe { request.write(requests::handle_of(engine.start_receive(pattern, buffer))) };
    Some(())
}

#[inline(always)]
unsafe fn repeat(comm: MPI_Comm, kind: weft_coll::Kind, habit: Habit) -> Option<()> {
    // SAFETY: C is calling, and lends the buffers. A quick way runs none of the program's code, so the
    // communicator stays.
    unsafe {
        let engine = alone()?;
        with_comm(
            engine,
            comm,
            #[inline(always)]
            |comm| engine.repeat_collective(comm.team(), kind, habit).then_some(()),
        )
    }
}

#[inline(always)]
pub unsafe fn MPI_Barrier(comm: MPI_Comm) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { repeat(comm, weft_coll::Kind::Barrier, Habit::BARRIER) }
}

#[inline(always)]
pub unsafe fn MPI_Allreduce(
    sendbuf: *const c_void,
    recvbuf: *mut c_void,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Option<()> {
    let input = match sendbuf.addr() {
        _ if count == 0 => return None,
        MPI_IN_PLACE => recvbuf,
        address if address == recvbuf.addr() => return None,
        _ => sendbuf,
    };
    let (op, basic) = (Op::from_handle(op.0)?, Basic::from_handle(datatype.0)?);
    let habit = Habit::allreduce(op, basic, input.cast(), bytes(recvbuf, count, datatype)?);
    // SAFETY: the caller's promise.
    unsafe { repeat(comm, weft_coll::Kind::Allreduce, habit) }
}
