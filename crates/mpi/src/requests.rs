//! Request handles.
//!
//! The handle of a send or a receive holds the PML's own `RequestId`, so those need no second table and no
//! allocation. Every other request is a [`RequestObject`].

use std::ptr::NonNull;

use weft_engine::{Completion, Engine, LockGuard, Persistent, Request, Result, Status};
use weft_pml::{Pml, RequestId};

use crate::abi::{Abi, MPI_SUCCESS, RawHandle};
use crate::handle::*;
use crate::status::StatusOut;
use crate::table::{Object, object};

/// Set in the slot of a request that is the PML's.
const IN_PML: u32 = SLOTS / 2;

pub struct RequestObject {
    pub usage: Usage,
    /// The communicator, window or file that it was made on, which takes its errors.
    pub owner: Handle,
}
object!(RequestObject, Request);

/// Whether a request ends with its operation, or can be started again.
pub enum Usage {
    Once(Request),
    Persistent(Persistent),
}

/// The handle of a send or a receive that is under way.
#[inline(always)]
pub fn handle_of(id: RequestId) -> MPI_Request {
    Handle::new(id.index() | IN_PML, id.generation())
}

/// The handle of a request that was made on `owner`.
#[inline(always)]
pub fn register(guard: &LockGuard, owner: Handle, request: Request) -> MPI_Request {
    match request {
        Request::Message(RequestId::DONE) => REQUEST_DONE,
        Request::Message(id) => handle_of(id),
        other => RequestObject { usage: Usage::Once(other), owner }.register(guard),
    }
}

/// The present handle of a slot.
#[inline(always)]
pub fn in_slot(guard: &LockGuard, slot: u32) -> MPI_Request {
    match guard.engine() {
        Some(engine) if slot & IN_PML != 0 => in_slot_by(slot, |index| {
            engine.with_request(RequestId::from_parts(index, 0), |core, id| core.pml.request_in(id.index()))
        }),
        _ => RequestObject::table(guard).in_slot(slot),
    }
}

/// The same, if the slot is one of a PML's, whose `request_in` gives the generation. For any other slot, the result
/// names no request of that PML's.
#[inline(always)]
pub fn in_slot_by(slot: u32, request_in: impl FnOnce(u32) -> RequestId) -> MPI_Request {
    Handle::new(slot, request_in(slot & !IN_PML).generation())
}

/// The PML's name for a send or a receive.
#[inline(always)]
pub fn id_of(handle: MPI_Request) -> Option<RequestId> {
    match handle.parts() {
        Some((slot, generation)) if slot & IN_PML != 0 => {
            Some(RequestId::from_parts(slot & !IN_PML, generation))
        }
        _ => (handle == REQUEST_DONE).then_some(RequestId::DONE),
    }
}

/// As [`id_of`], with no test: any other handle gives an id that the PML does not know.
#[inline(always)]
fn unchecked_id_of(handle: MPI_Request) -> RequestId {
    let parts = handle.to_bits().wrapping_sub(handle_of(RequestId::from_parts(0, 0)).to_bits());
    RequestId::from_parts(parts as u32, (parts >> 32) as u32)
}

/// The operation under way for a handle; none if that is null or inactive.
#[inline(always)]
pub fn active(engine: &Engine, handle: MPI_Request) -> Result<Option<Request>> {
    #[inline(never)]
    fn in_table(guard: &LockGuard, handle: MPI_Request) -> Result<Option<Request>> {
        if handle == MPI_REQUEST_NULL {
            return Ok(None);
        }
        Ok(match &RequestObject::find(guard, handle, "the request")?.usage {
            Usage::Once(request) => Some(request.clone()),
            Usage::Persistent(persistent) => persistent.active(),
        })
    }
    match id_of(handle) {
        Some(id) if engine.with_request(id, |core, id| core.pml.is_complete(id)).is_some() => {
            Ok(Some(Request::Message(id)))
        }
        _ => in_table(engine.guard(), handle),
    }
}

/// Frees the object of a complete request, or makes it inactive if it is persistent. True if it was freed.
#[inline(never)]
fn release(guard: &LockGuard, handle: MPI_Request) -> bool {
    let table = RequestObject::table(guard);
    match table.get(handle).as_deref() {
        Some(RequestObject { usage: Usage::Persistent(persistent), .. }) => {
            persistent.deactivate();
            false
        }
        _ => {
            table.remove(handle);
            true
        }
    }
}

/// One of the program's request variables, which the calls that complete requests change in place.
pub struct RequestPlace<A: Abi>(NonNull<A::Handle>);

impl<A: Abi> RequestPlace<A> {
    /// # Safety
    /// The handle is readable while the result is in use, and writable unless the request is only looked at.
    #[inline(always)]
    pub unsafe fn new(place: NonNull<A::Handle>) -> Self {
        Self(place)
    }

    #[inline(always)]
    fn decode(&self, in_slot: impl FnOnce(u32) -> MPI_Request) -> MPI_Request {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.read() }.decode(Kind::Request, |slot| in_slot(slot).erase()).cast()
    }

    #[inline(always)]
    pub fn get(&self, guard: &LockGuard) -> MPI_Request {
        self.decode(|slot| in_slot(guard, slot))
    }

    #[inline(always)]
    fn set_to_null(&self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.write(RawHandle::encode(MPI_REQUEST_NULL.erase())) }
    }

    /// Finishes its `request`, which is complete. The handle becomes null or inactive.
    #[inline(always)]
    pub fn finish(&self, engine: &Engine, request: Request) -> Completion {
        let handle = self.get(engine.guard());
        if id_of(handle).is_some() || release(engine.guard(), handle) {
            self.set_to_null();
        }
        request.finish(engine)
    }

    /// Finishes the request, if it is a send or a receive of `pml` that has succeeded.
    #[inline(always)]
    fn take_success(&self, pml: &mut Pml) -> Option<Status> {
        let status = match self.decode(|slot| in_slot_by(slot, |index| pml.request_in(index))) {
            REQUEST_DONE => Status::EMPTY,
            handle => pml.take_success(unchecked_id_of(handle))?.into(),
        };
        self.set_to_null();
        Some(status)
    }

    /// Waits for a send or a receive, and finishes it. For any other request, a VCI's, and one that fails, it
    /// returns `None` and leaves the handle as it was.
    #[inline(always)]
    pub fn wait_for_message(&self, engine: &Engine) -> Option<Status> {
        if let Some(status) = self.take_success(&mut engine.core().pml) {
            return Some(status);
        }
        engine.wait_for(id_of(self.get(engine.guard()))?);
        self.take_success(&mut engine.core().pml)
    }
}

/// Waits for each send and receive in turn, finishes it, and sets its status. Returns the first request that
/// is of another kind or has failed, with its index.
#[inline(always)]
pub fn wait_for_messages<A: Abi>(
    engine: &Engine,
    places: &mut impl Iterator<Item = (usize, RequestPlace<A>)>,
    statuses: StatusOut<A>,
) -> Option<(usize, RequestPlace<A>)> {
    loop {
        let (index, place) = take_successes(&mut engine.core().pml, places, statuses)?;
        match place.wait_for_message(engine) {
            Some(status) => statuses.set_at(index, status, MPI_SUCCESS),
            None => return Some((index, place)),
        }
    }
}

/// The same with no wait. Most requests are complete when their turn comes, so this loop is kept tight.
#[inline(never)]
fn take_successes<A: Abi>(
    pml: &mut Pml,
    places: &mut impl Iterator<Item = (usize, RequestPlace<A>)>,
    statuses: StatusOut<A>,
) -> Option<(usize, RequestPlace<A>)> {
    places.find(|(index, place)| {
        place.take_success(pml).map(|status| statuses.set_at(*index, status, MPI_SUCCESS)).is_none()
    })
}
