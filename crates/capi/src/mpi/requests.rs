//! Request handles.
//!
//! The handle of a plain send or receive is the matching layer's own name for it, so those need no
//! second table and no allocation.

use weft_engine::{Completion, Persistent, Status};
use weft_pml::RequestId;

use super::handles::object;
use super::prelude::*;

/// Every request that was complete when it was made. It lies just after `MPI_UB`.
pub const DONE: Handle = Handle(0x1002);
/// Set in the slot of a plain send or receive.
const PLAIN: u32 = 1 << 30;

pub enum RequestObject {
    Once(Request),
    Persistent(Persistent),
}
object!(RequestObject, Request);

/// The handle of a plain send or receive.
#[inline(always)]
pub fn handle_of(id: RequestId) -> Handle {
    Handle::new(Kind::Request, id.index() | PLAIN, id.generation())
}

impl Out<MPI_Request> {
    /// Gives the program a request, as the last step of a call.
    #[inline(always)]
    pub fn start(&self, cx: &Call, request: Request) -> Result {
        self.give(match request {
            Request::Message(RequestId::DONE) => DONE,
            Request::Message(id) => handle_of(id),
            other => RequestObject::Once(other).register(cx.gate()),
        })
    }

    /// Gives the program a persistent request, as the last step of a call.
    pub fn init(&self, cx: &Call, request: Persistent) -> Result {
        self.give(RequestObject::Persistent(request).register(cx.gate()))
    }
}

/// The present handle of a slot.
pub fn in_slot(gate: &Entered, slot: u32) -> Handle {
    match gate.engine() {
        Some(engine) if slot & PLAIN != 0 => {
            Handle::new(Kind::Request, slot, engine.core().pml.request_in(slot & !PLAIN).generation())
        }
        _ => RequestObject::table(gate).in_slot(slot),
    }
}

#[inline(always)]
pub fn plain(handle: Handle) -> Option<RequestId> {
    match handle.parts(Kind::Request) {
        Some((slot, generation)) if slot & PLAIN != 0 => {
            Some(RequestId::from_parts(slot & !PLAIN, generation))
        }
        _ => (handle == DONE).then_some(RequestId::DONE),
    }
}

/// Waits for a plain send or receive and finishes it. `None`, with the handle as it was, for any
/// other request and for one that fails.
#[inline(always)]
pub fn wait_if_plain(cx: &Call, place: &Out<MPI_Request>) -> Option<Status> {
    let status = match plain(place.get())? {
        RequestId::DONE => Status::EMPTY,
        id => cx.engine.wait_for_success(id)?,
    };
    place.set(MPI_REQUEST_NULL);
    Some(status)
}

/// Waits for each plain send and receive in turn, finishes it, and sets its status. Returns the first
/// request that is of another kind or has failed, as it was.
#[inline(always)]
pub fn finish_plain(
    cx: &Call,
    places: &mut impl Iterator<Item = (usize, Out<MPI_Request>)>,
    statuses: StatusOut,
) -> Option<(usize, Out<MPI_Request>)> {
    let finish = |index, place: &Out<_>, status| {
        place.set(MPI_REQUEST_NULL);
        statuses.set_at(index, status, MPI_SUCCESS);
    };
    loop {
        // Most are complete by their turn, and take one borrow between them.
        let (index, place) = {
            let pml = &mut cx.engine.core().pml;
            loop {
                let (index, place) = places.next()?;
                if place.get() == DONE {
                    finish(index, &place, Status::EMPTY);
                } else if let Some(status) = plain(place.get()).and_then(|id| pml.take_success(id)) {
                    finish(index, &place, status.into());
                } else {
                    break (index, place);
                }
            }
        };
        match wait_if_plain(cx, &place) {
            Some(status) => finish(index, &place, status),
            None => return Some((index, place)),
        }
    }
}

/// The operation under way for a handle; none if that is null or inactive.
#[inline(always)]
pub fn active(cx: &Call, handle: Handle) -> Result<Option<Request>> {
    #[inline(never)]
    fn in_table(cx: &Call, handle: Handle) -> Result<Option<Request>> {
        if handle == MPI_REQUEST_NULL {
            return Ok(None);
        }
        Ok(match &*RequestObject::find(cx.gate(), handle, "the request")? {
            RequestObject::Once(request) => Some(request.clone()),
            RequestObject::Persistent(persistent) => persistent.active(),
        })
    }
    match plain(handle) {
        Some(id) if cx.engine.core().pml.is_complete(id).is_some() => Ok(Some(Request::Message(id))),
        _ => in_table(cx, handle),
    }
}

/// Finishes the complete `request` of a handle, which becomes null or inactive.
#[inline(always)]
pub fn finish(cx: &Call, place: &Out<MPI_Request>, request: Request) -> Completion {
    #[inline(never)]
    fn leave_table(cx: &Call, place: &Out<MPI_Request>) {
        let table = RequestObject::table(cx.gate());
        if let Some(RequestObject::Persistent(persistent)) = table.get(place.get()).as_deref() {
            persistent.deactivate();
        } else {
            table.remove(place.get());
            place.set(MPI_REQUEST_NULL);
        }
    }
    if plain(place.get()).is_some() {
        place.set(MPI_REQUEST_NULL);
    } else {
        leave_table(cx, place);
    }
    request.finish(cx.engine)
}

/// Frees a handle, and leaves its operation to go on.
pub fn free(cx: &Call, place: &Out<MPI_Request>) -> Result {
    ensure!(place.get() != MPI_REQUEST_NULL, Request, "request is MPI_REQUEST_NULL, which cannot be freed");
    let request = active(cx, place.get())?;
    RequestObject::table(cx.gate()).remove(place.get());
    place.set(MPI_REQUEST_NULL);
    request.map_or(Ok(()), |request| request.abandon(cx.engine))
}
