//! The fast paths of the calls whose instructions show in a latency, or that programs make in a loop.
//!
//! The entry of each call here tries this first. It applies if the global lock is biased to the calling
//! thread, the datatype is predefined and has no gaps, and all arguments are valid. Otherwise it answers
//! `None`, with nothing done, and the function in `calls` takes over. An answer is the call's return code.
//!
//! # Safety
//! Each function takes the arguments of the C call of its name, in the ABI `A`.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use weft_datatype::{Basic, Buffer, Class};
use weft_engine::p2p::Mode;
use weft_engine::{Comm, Completion, Engine, FastCall};
use weft_pml::{Context, Envelope, Pattern};
use weft_transport::Peer;

use crate::abi::{Abi, LOWEST_ADDRESS, MPI_SUCCESS, RawHandle, Sentinel};
pub use crate::fast_collectives::*;
use crate::handle::{Handle, Kind, MPI_DATATYPE_NULL, MPI_REQUEST_NULL, OfKind, REQUEST_DONE, kind};
use crate::objects::CommObject;
use crate::status::StatusOut;
use crate::table::Object;
use crate::{errors, lookup, predefined, requests};

/// By handle, from `MPI_DATATYPE_NULL`: the size of a predefined type with no gaps, or zero.
const SIZES: [u8; 256] = {
    let (mut sizes, mut types) = ([0; 256], Basic::ALL);
    while let [basic, rest @ ..] = types {
        if !matches!(basic.class(), Class::Pair(..)) {
            sizes[predefined::handle_of(*basic).to_bits() - MPI_DATATYPE_NULL.to_bits()] = basic.size() as u8;
        }
        types = rest;
    }
    sizes
};

/// Decodes a handle that is of use only if it is predefined, which needs no lock.
#[inline(always)]
pub(crate) fn if_predefined<K: OfKind>(raw: impl RawHandle) -> Handle<K> {
    raw.decode(K::KIND, |_| Handle::<K>::NULL.erase()).cast()
}

/// The bytes of a message.
#[inline(always)]
pub(crate) fn bytes<A: Abi>(
    buf: *const c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
) -> Option<*mut [u8]> {
    let index = if_predefined::<kind::Datatype>(datatype).to_bits().wrapping_sub(MPI_DATATYPE_NULL.to_bits());
    let size = *SIZES.get(index).filter(|&&size| size > 0)?;
    let len = usize::try_from(count.into().checked_mul(size.into())?).ok()?;
    // One signed comparison rules out the sentinels of C, which lie near zero on either side. Only those that are the
    // addresses of variables need their own.
    let is_address = |address: usize| address.cast_signed() >= LOWEST_ADDRESS.cast_signed();
    let is = |sentinel| is_address(A::address(sentinel)) && A::address(sentinel) == buf.addr();
    let start = if is_address(buf.addr()) && !is(Sentinel::InPlace) && !is(Sentinel::Bottom) {
        buf.cast_mut().cast()
    } else if len == 0 {
        std::ptr::dangling_mut()
    } else {
        return None;
    };
    Some(std::ptr::slice_from_raw_parts_mut(start, len))
}

/// The engine, if MPI is running and the global lock is biased to this thread.
///
/// # Safety
/// The program is calling, and the engine is used only as [`FastCall`] allows.
#[inline(always)]
unsafe fn begin() -> Option<FastCall> {
    // SAFETY: the caller's promise.
    unsafe { FastCall::begin() }.filter(|engine| engine.has_mpi())
}

/// The communicator of a handle, if that is valid and ready, and has no VCI.
#[inline(always)]
fn communicator(engine: &FastCall, comm: impl RawHandle) -> Option<&Comm> {
    // SAFETY: a fast call runs none of the program's code and keeps the lock, so no handle is freed meanwhile.
    let object = unsafe { CommObject::table(engine.guard()).peek(lookup::decode(engine.guard(), comm)) }?;
    (object.is_ready() && object.vci().is_none()).then_some(object)
}

/// What a receive takes, if its arguments are valid and its source is not `MPI_PROC_NULL`.
#[inline(always)]
pub(crate) fn pattern<A: Abi>(comm: &Comm, source: c_int, tag: c_int) -> Option<Pattern> {
    comm.checked_source(
        (source != A::MPI_ANY_SOURCE).then_some(source),
        (tag != A::MPI_ANY_TAG).then_some(tag),
    )
}

/// How far the fast path took a send whose arguments are valid.
enum FastSend {
    Sent,
    Declined(*mut [u8], Peer, Envelope),
}

/// Checks the arguments of a send, and tries the fast path.
#[inline(always)]
unsafe fn try_send<A: Abi>(
    buf: *const c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    dest: c_int,
    tag: c_int,
    comm: A::Handle,
) -> Option<FastSend> {
    // SAFETY: the program is calling.
    let (bytes, mut engine) = (bytes::<A>(buf, count, datatype)?, unsafe { begin() }?);
    let (peer, envelope) = communicator(&engine, comm)?.checked_destination(dest, tag)?;
    // SAFETY: the program lends the bytes.
    let is_sent = engine.send_inline(peer, envelope, unsafe { &*bytes });
    Some(if is_sent { FastSend::Sent } else { FastSend::Declined(bytes, peer, envelope) })
}

/// Takes a send that the fast path declined to the network's, and then to the engine's general path. So its arguments are
/// not checked twice.
/// The envelope comes in parts, which are passed in registers.
#[inline(never)]
unsafe fn send<const BLOCKING: bool>(
    bytes: *mut [u8],
    peer: Peer,
    context: Context,
    source: u32,
    tag: u32,
) -> Handle<kind::Request> {
    let envelope = Envelope { context, source, tag, stamp: 0 };
    // SAFETY: the program is calling, and lends the bytes.
    if unsafe { FastCall::begin().is_some_and(|mut engine| engine.send_remote(peer, envelope, &*bytes)) } {
        return if BLOCKING { MPI_REQUEST_NULL } else { REQUEST_DONE };
    }
    // SAFETY: the program is calling, and lends the bytes until the send is complete.
    let (guard, buffer) = unsafe {
        let guard = weft_engine::lock(if BLOCKING { &"MPI_Send" } else { &"MPI_Isend" });
        (guard, Buffer::contiguous(bytes.cast(), bytes.len()))
    };
    let engine = guard.engine().expect("the fast path found MPI running");
    let to = Some((peer, envelope));
    if BLOCKING {
        engine.send(to, buffer, Mode::Blocking);
        return MPI_REQUEST_NULL;
    }
    requests::register(&guard, MPI_REQUEST_NULL.erase(), engine.isend(to, buffer, Mode::Standard))
}

#[inline(always)]
pub unsafe fn MPI_Send<A: Abi>(
    buf: *const c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    dest: c_int,
    tag: c_int,
    comm: A::Handle,
) -> Option<c_int> {
    // SAFETY: the caller's promise.
    unsafe {
        if let FastSend::Declined(bytes, peer, to) = try_send::<A>(buf, count, datatype, dest, tag, comm)? {
            send::<true>(bytes, peer, to.context, to.source, to.tag);
        }
    }
    Some(MPI_SUCCESS)
}

#[inline(always)]
pub unsafe fn MPI_Isend<A: Abi>(
    buf: *const c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    dest: c_int,
    tag: c_int,
    comm: A::Handle,
    request: *mut A::Handle,
) -> Option<c_int> {
    let request = NonNull::new(request)?;
    // SAFETY: the caller's promise.
    unsafe {
        let handle = match try_send::<A>(buf, count, datatype, dest, tag, comm)? {
            FastSend::Sent => REQUEST_DONE,
            FastSend::Declined(bytes, peer, to) => send::<false>(bytes, peer, to.context, to.source, to.tag),
        };
        request.write(RawHandle::encode(handle.erase()));
    }
    Some(MPI_SUCCESS)
}

#[inline(always)]
pub unsafe fn MPI_Recv<A: Abi>(
    buf: *mut c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    source: c_int,
    tag: c_int,
    comm: A::Handle,
    status: *mut A::Status,
) -> Option<c_int> {
    // SAFETY: the program is calling, and lends the bytes and the status.
    unsafe {
        let (bytes, mut engine) = (bytes::<A>(buf, count, datatype)?, begin()?);
        let pattern = pattern::<A>(communicator(&engine, comm)?, source, tag)?;
        let Some(found) = engine.receive_inline(pattern, &mut *bytes) else {
            std::hint::cold_path();
            drop(engine);
            return Some(receive::<A>(bytes, pattern.context, pattern.source, pattern.tag, status));
        };
        StatusOut::<A>::new(status).set(found);
    }
    Some(MPI_SUCCESS)
}

/// As [`send`], for a blocking receive.
#[inline(never)]
unsafe fn receive<A: Abi>(
    bytes: *mut [u8],
    context: Context,
    source: u32,
    tag: u32,
    status: *mut A::Status,
) -> c_int {
    // SAFETY: the program is calling, and lends the bytes and the status.
    unsafe {
        let (from, into) = (Pattern { context, source, tag }, Buffer::contiguous(bytes.cast(), bytes.len()));
        complete::<A>(
            &"MPI_Recv",
            status,
            #[inline(always)]
            |engine| engine.receive(Some(from), into),
        )
    }
}

/// Does the `rest` of the call `name`, whose arguments are valid, with the global lock. Returns the call's code.
#[inline(always)]
pub(crate) unsafe fn complete<A: Abi>(
    name: &'static &'static str,
    status: *mut A::Status,
    rest: impl FnOnce(&Engine) -> Completion,
) -> c_int {
    // SAFETY: the program is calling, and lends the status.
    let (guard, status) = unsafe { (weft_engine::lock(name), StatusOut::<A>::new(status)) };
    match status.report(rest(guard.engine().expect("the fast path found MPI running"))) {
        Ok(()) => MPI_SUCCESS,
        // The error names its communicator.
        Err(error) => errors::raise::<A>(&guard, name, None, error),
    }
}

#[inline(always)]
pub unsafe fn MPI_Irecv<A: Abi>(
    buf: *mut c_void,
    count: impl Into<i64>,
    datatype: A::Handle,
    source: c_int,
    tag: c_int,
    comm: A::Handle,
    request: *mut A::Handle,
) -> Option<c_int> {
    let (request, bytes) = (NonNull::new(request)?, bytes::<A>(buf, count, datatype)?);
    // SAFETY: the program is calling, and lends the bytes until the request is complete.
    let (buffer, mut engine) = unsafe { (Buffer::contiguous(bytes.cast(), bytes.len()), begin()?) };
    let pattern = pattern::<A>(communicator(&engine, comm)?, source, tag)?;
    let handle = requests::handle_of(engine.post_receive(pattern, buffer));
    // SAFETY: the request has a place.
    unsafe { request.write(RawHandle::encode(handle.erase())) };
    Some(MPI_SUCCESS)
}

#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "they are those of the C call")]
pub unsafe fn MPI_Sendrecv<A: Abi>(
    sendbuf: *const c_void,
    sendcount: impl Into<i64>,
    sendtype: A::Handle,
    dest: c_int,
    sendtag: c_int,
    recvbuf: *mut c_void,
    recvcount: impl Into<i64>,
    recvtype: A::Handle,
    source: c_int,
    recvtag: c_int,
    comm: A::Handle,
    status: *mut A::Status,
) -> Option<c_int> {
    let (data, into) = (bytes::<A>(sendbuf, sendcount, sendtype)?, bytes::<A>(recvbuf, recvcount, recvtype)?);
    // SAFETY: the program is calling, and lends the bytes and the status.
    unsafe {
        let engine = begin()?;
        let comm = communicator(&engine, comm)?;
        let (to, from) = (comm.checked_destination(dest, sendtag)?, pattern::<A>(comm, source, recvtag)?);
        drop(engine);
        let [data, into] = [data, into].map(|bytes| Buffer::contiguous(bytes.cast(), bytes.len()));
        Some(complete::<A>(
            &"MPI_Sendrecv",
            status,
            #[inline(always)]
            |engine| engine.sendrecv(Some(to), data, Some(from), into),
        ))
    }
}

/// Whether a test of `handles` is known to fail: some are sends or receives under way, the others are null,
/// and a poll would find nothing.
#[inline(always)]
fn test_fails(engine: &Engine, handles: impl Iterator<Item = impl RawHandle>) -> bool {
    let mut any = false;
    for handle in handles.map(|raw| lookup::decode_any(engine.guard(), Kind::Request, raw).cast()) {
        if handle != MPI_REQUEST_NULL {
            any = requests::id_of(handle).is_some_and(|id| engine.core().pml.is_complete(id) == Some(false));
            if !any {
                return false;
            }
        }
    }
    any && engine.skips_test()
}

#[inline(always)]
pub unsafe fn MPI_Test<A: Abi>(
    request: *mut A::Handle,
    flag: *mut c_int,
    _: *mut A::Status,
) -> Option<c_int> {
    // SAFETY: the program is calling, and lends the places.
    let (engine, request, flag) = unsafe { (begin()?, *request.as_ref()?, flag.as_mut()?) };
    test_fails(&engine, std::iter::once(request)).then(|| {
        *flag = 0;
        MPI_SUCCESS
    })
}

#[inline(always)]
pub unsafe fn MPI_Testany<A: Abi>(
    count: c_int,
    array_of_requests: *mut A::Handle,
    indx: *mut c_int,
    flag: *mut c_int,
    _: *mut A::Status,
) -> Option<c_int> {
    let ([indx, flag], start) =
        ([NonNull::new(indx)?, NonNull::new(flag)?], NonNull::new(array_of_requests)?);
    // SAFETY: the program is calling, and lends the array and the places.
    unsafe {
        let handles = (0..usize::try_from(count).ok()?).map(|index| start.add(index).read());
        test_fails(&*begin()?, handles).then(|| {
            indx.write(A::MPI_UNDEFINED);
            flag.write(0);
            MPI_SUCCESS
        })
    }
}
