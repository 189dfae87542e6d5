//! The paths that take no global lock: for messages of predefined datatypes on a [VCI](weft_engine::vci) that is lent to
//! the calling thread.
//!
//! As in [`fast`](crate::fast), an answer is the call's return code, and `None` leaves the call to the function in `calls`.
//!
//! # Safety
//! Each function takes the arguments of the C call of its name, in the ABI `A`.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use weft_datatype::Buffer;
use weft_engine::p2p::Mode;
use weft_engine::vci::{Outcome, VciCall, VciId, interrupted_job};
use weft_engine::{Comm, Request, Status};
use weft_pml::RequestId;

use crate::abi::{Abi, MPI_SUCCESS, RawHandle};
use crate::errors::abort_message;
use crate::fast::{bytes, complete, pattern};
use crate::handle::{Handle, Kind, MPI_Comm, MPI_REQUEST_NULL, MPI_Request, REQUEST_DONE};
use crate::requests;
use crate::status::StatusOut;

/// By the slot of its handle, each communicator that may have a VCI. Those in later slots always take the lock.
static COMMS: [Listed; 4096] =
    [const { Listed { handle: AtomicUsize::new(0), comm: AtomicPtr::new(std::ptr::null_mut()) } }; _];

/// It is written with the global lock held.
struct Listed {
    handle: AtomicUsize,
    /// Null, or the handle's communicator. Its release publishes that and the handle.
    comm: AtomicPtr<Comm>,
}

/// Lists the communicator of a new handle, or with `None` unlists a handle that is being freed.
///
/// # Safety
/// The communicator stays in place until it is unlisted.
pub unsafe fn list(handle: MPI_Comm, comm: Option<&Comm>) {
    if let Some(listed) = handle.slot().and_then(|slot| COMMS.get(slot as usize)) {
        let comm = comm.filter(|comm| !comm.is_ready() || comm.vci().is_some());
        listed.handle.store(handle.to_bits(), Relaxed);
        listed.comm.store(comm.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut(), Release);
    }
}

/// The communicator of a handle, and its VCI.
///
/// # Safety
/// The program passed the handle to this call, and the result is not used once an operation has started.
#[inline(always)]
unsafe fn communicator<'a>(raw: impl RawHandle) -> Option<(&'a Comm, VciId)> {
    let listed = |slot: u32| COMMS.get(slot as usize);
    let in_slot = |slot| Handle::from_bits(listed(slot).map_or(0, |listed| listed.handle.load(Relaxed)));
    let handle = raw.decode(Kind::Comm, in_slot);
    let listed = listed(handle.slot()?)?;
    // SAFETY: a program may not free a handle that another thread is passing to a call. Of the communicator, this
    // module reads only what never changes once that is ready.
    let comm = unsafe { listed.comm.load(Acquire).as_ref() }?;
    (listed.handle.load(Relaxed) == handle.to_bits() && comm.is_ready()).then_some(())?;
    Some((comm, comm.vci()?))
}

#[inline(always)]
unsafe fn buffer<A: Abi>(buf: *const c_void, count: impl Into<i64>, datatype: A::Handle) -> Option<Buffer> {
    // SAFETY: the program lends the bytes until the operation is complete.
    bytes::<A>(buf, count, datatype).map(|bytes| unsafe { Buffer::contiguous(bytes.cast(), bytes.len()) })
}

/// Ends the call `name`, with the global lock if its request needs a longer wait or has failed.
#[inline(always)]
unsafe fn conclude<A: Abi>(name: &'static &'static str, outcome: Outcome, status: *mut A::Status) -> c_int {
    #[cold]
    unsafe fn wait<A: Abi>(name: &'static &'static str, id: RequestId, status: *mut A::Status) -> c_int {
        // SAFETY: the program is calling, and lends the status.
        unsafe { complete::<A>(name, status, |engine| Request::Message(id).wait(engine)) }
    }
    // SAFETY: as above.
    unsafe {
        match outcome {
            Outcome::Finished(found) => StatusOut::<A>::new(status).set(found),
            Outcome::Unfinished(id) => return wait::<A>(name, id, status),
        }
    }
    MPI_SUCCESS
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
        let (comm, vci) = communicator(comm)?;
        let (buffer, (peer, envelope)) =
            (buffer::<A>(buf, count, datatype)?, comm.checked_destination(dest, tag)?);
        let mut call = VciCall::begin(vci, &"MPI_Send")?;
        let send = call.isend(peer, envelope, buffer, Mode::Blocking);
        let outcome = call.finish(send);
        drop(call);
        Some(conclude::<A>(&"MPI_Send", outcome, std::ptr::null_mut()))
    }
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
    // SAFETY: the caller's promise.
    unsafe {
        let ((comm, vci), request) = (communicator(comm)?, NonNull::new(request)?);
        let (buffer, (peer, envelope)) =
            (buffer::<A>(buf, count, datatype)?, comm.checked_destination(dest, tag)?);
        let send = VciCall::begin(vci, &"MPI_Isend")?.isend(peer, envelope, buffer, Mode::Standard);
        request.write(RawHandle::encode(requests::handle_of(send).erase()));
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
    // SAFETY: the caller's promise.
    unsafe {
        let (comm, vci) = communicator(comm)?;
        let (buffer, pattern) = (buffer::<A>(buf, count, datatype)?, pattern::<A>(comm, source, tag)?);
        let outcome = VciCall::begin(vci, &"MPI_Recv")?.receive(pattern, buffer);
        Some(conclude::<A>(&"MPI_Recv", outcome, status))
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
    // SAFETY: the caller's promise.
    unsafe {
        let ((comm, vci), request) = (communicator(comm)?, NonNull::new(request)?);
        let (buffer, pattern) = (buffer::<A>(buf, count, datatype)?, pattern::<A>(comm, source, tag)?);
        let receive = VciCall::begin(vci, &"MPI_Irecv")?.irecv(pattern, buffer);
        request.write(RawHandle::encode(requests::handle_of(receive).erase()));
    }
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
    const NAME: &&str = &"MPI_Sendrecv";
    // SAFETY: the caller's promise.
    unsafe {
        let (comm, vci) = communicator(comm)?;
        let (data, into) =
            (buffer::<A>(sendbuf, sendcount, sendtype)?, buffer::<A>(recvbuf, recvcount, recvtype)?);
        let ((peer, envelope), pattern) =
            (comm.checked_destination(dest, sendtag)?, pattern::<A>(comm, source, recvtag)?);
        let mut call = VciCall::begin(vci, NAME)?;
        let send = call.isend(peer, envelope, data, Mode::Blocking);
        let (received, sent) = (call.receive(pattern, into), call.finish(send));
        drop(call);
        // A send cannot fail, and must be over before the receive's error goes to a handler.
        conclude::<A>(NAME, sent, std::ptr::null_mut());
        Some(conclude::<A>(NAME, received, status))
    }
}

/// A signal handler may call it in the middle of one of the calls here.
#[inline(always)]
pub unsafe fn MPI_Abort<A: Abi>(_: A::Handle, errorcode: c_int) -> Option<c_int> {
    interrupted_job().map(|job| job.abort(errorcode, &abort_message(errorcode)))
}

/// The request at `place`. Its generation is wrong if the ABI's handles have none.
#[inline(always)]
unsafe fn handle_at<A: Abi>(place: NonNull<A::Handle>) -> MPI_Request {
    // SAFETY: the program lends the place.
    unsafe { place.read() }.decode(Kind::Request, |slot| MPI_Request::new(slot, 0).erase()).cast()
}

/// The VCI of that request, if it has one.
#[inline(always)]
unsafe fn vci_of<A: Abi>(place: NonNull<A::Handle>) -> Option<VciId> {
    // SAFETY: the program lends the place.
    VciId::of_request(requests::id_of(unsafe { handle_at::<A>(place) })?).map(|(vci, _)| vci)
}

/// The send or the receive at `place`. The null request counts as one that is done.
#[inline(always)]
unsafe fn id_at<A: Abi>(call: &mut VciCall, place: NonNull<A::Handle>) -> Option<RequestId> {
    // SAFETY: the program lends the place.
    let raw = unsafe { place.read() };
    match raw
        .decode(Kind::Request, |slot| requests::in_slot_by(slot, |index| call.request_in(index)).erase())
        .cast()
    {
        MPI_REQUEST_NULL => Some(RequestId::DONE),
        handle => requests::id_of(handle),
    }
}

/// Finishes the request at `place`, if it has succeeded.
#[inline(always)]
unsafe fn take<A: Abi>(call: &mut VciCall, place: NonNull<A::Handle>) -> Option<Status> {
    // SAFETY: the program lends the place.
    unsafe {
        let status = id_at::<A>(call, place).and_then(|id| call.take(id))?;
        place.write(RawHandle::encode(MPI_REQUEST_NULL.erase()));
        Some(status)
    }
}

#[inline(always)]
pub unsafe fn MPI_Wait<A: Abi>(request: *mut A::Handle, status: *mut A::Status) -> Option<c_int> {
    let place = NonNull::new(request)?;
    // SAFETY: the caller's promise.
    unsafe {
        let mut call = VciCall::begin(vci_of::<A>(place)?, &"MPI_Wait")?;
        id_at::<A>(&mut call, place).filter(|&id| call.wait(id))?;
        StatusOut::<A>::new(status).set(take::<A>(&mut call, place)?);
    }
    Some(MPI_SUCCESS)
}

#[inline(always)]
pub unsafe fn MPI_Test<A: Abi>(
    request: *mut A::Handle,
    flag: *mut c_int,
    status: *mut A::Status,
) -> Option<c_int> {
    let (place, flag) = (NonNull::new(request)?, NonNull::new(flag)?);
    // SAFETY: the caller's promise.
    unsafe {
        let mut call = VciCall::begin(vci_of::<A>(place)?, &"MPI_Test")?;
        let is_under_way = id_at::<A>(&mut call, place).is_some_and(|id| call.is_under_way(id));
        if !is_under_way {
            StatusOut::<A>::new(status).set(take::<A>(&mut call, place)?);
        }
        flag.write((!is_under_way).into());
    }
    Some(MPI_SUCCESS)
}

#[inline(always)]
pub unsafe fn MPI_Waitall<A: Abi>(
    count: c_int,
    array_of_requests: *mut A::Handle,
    array_of_statuses: *mut A::Status,
) -> Option<c_int> {
    let (start, count) = (NonNull::new(array_of_requests)?, usize::try_from(count).ok()?);
    // SAFETY: the caller's promise.
    unsafe {
        let places = (0..count).map(|index| start.add(index));
        let first = places
            .clone()
            .find(|&place| ![MPI_REQUEST_NULL, REQUEST_DONE].contains(&handle_at::<A>(place)))?;
        let mut call = VciCall::begin(vci_of::<A>(first)?, &"MPI_Waitall")?;
        // None is finished until all have succeeded, so that the general path can still take over.
        for place in places.clone() {
            id_at::<A>(&mut call, place).filter(|&id| call.wait(id))?;
        }
        for (index, place) in places.enumerate() {
            StatusOut::<A>::new(array_of_statuses).set_at(index, take::<A>(&mut call, place)?, MPI_SUCCESS);
        }
    }
    Some(MPI_SUCCESS)
}
