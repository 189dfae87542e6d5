//! Finds the handler that an error belongs to.
//!
//! That is the handler of the call's communicator, window, file or session. A request or a message leads to the
//! object that it was made on, and a group to its session. An error of no object goes to `MPI_COMM_SELF`.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::c_int;

use weft_engine::comm::Plane;
use weft_engine::{Error, Guarded, LockGuard};
use weft_pml::Context;

use crate::abi::Abi;
use crate::codes::record;
use crate::files::{self, FileObject};
use crate::handle::*;
use crate::handlers::Handler;
use crate::objects::{CommObject, GroupObject, MessageObject, SessionObject, WinObject};
use crate::requests::RequestObject;
use crate::table::Object;

/// An object, and its handler.
type Recipient = (Handle, Handler);

/// How many freed communicators keep their handler, for requests on them that may yet fail.
const FREED_KEPT: usize = 1024;

/// The communicators by context, which is all that the error of a send or a receive knows of its own.
struct Contexts {
    live: BTreeMap<u64, MPI_Comm>,
    /// Those that are not in `live` yet. An error moves them there, since a new one may have no context.
    new: BTreeSet<MPI_Comm>,
    /// From the last that was freed.
    freed: VecDeque<(Context, Handler)>,
}

static CONTEXTS: Guarded<RefCell<Contexts>> = Guarded::new(RefCell::new(Contexts {
    live: BTreeMap::new(),
    new: BTreeSet::new(),
    freed: VecDeque::new(),
}));

/// The recipient that the present call has chosen for the error that it is about to return.
static CHOSEN: Guarded<Cell<Option<Recipient>>> = Guarded::new(Cell::new(None));

/// Whether the program has set a handler on `MPI_COMM_SELF`.
pub static SELF_HAS_HANDLER: Guarded<Cell<bool>> = Guarded::new(Cell::new(false));

/// Lets errors find a new communicator by its context.
pub fn track(guard: &LockGuard, comm: MPI_Comm) -> MPI_Comm {
    CONTEXTS.get(guard).borrow_mut().new.insert(comm);
    comm
}

/// Undoes [`track`] for a communicator that has been freed.
pub fn untrack(guard: &LockGuard, handle: MPI_Comm, comm: &CommObject) {
    let Contexts { live, new, freed } = &mut *CONTEXTS.get(guard).borrow_mut();
    new.remove(&handle);
    if comm.is_ready() {
        live.remove(&comm.context().0);
        freed.truncate(FREED_KEPT - 1);
        freed.push_front((comm.context(), comm.handler.get()));
    }
}

/// Sends `error` to `handler`, which the call was given for an object of the kind `K` that it failed to make.
pub fn send_to<K: OfKind>(guard: &LockGuard, handler: Handler, error: Error) -> Error {
    CHOSEN.get(guard).set(Some((Handle::<K>::NULL.erase(), handler)));
    error
}

/// Sends `error` to the handler of `request`, which is one of many that the call was given.
pub fn blame(guard: &LockGuard, request: MPI_Request, error: Error) -> Error {
    CHOSEN.get(guard).set(of_object(guard, request.erase()));
    error
}

fn of_object(guard: &LockGuard, object: Handle) -> Option<Recipient> {
    let object = (RequestObject::table(guard).get(object.cast()).map(|request| request.owner))
        .or_else(|| MessageObject::table(guard).get(object.cast()).map(|message| message.comm.erase()))
        .or_else(|| GroupObject::table(guard).get(object.cast()).map(|group| group.session.erase()))
        .unwrap_or(object);
    let handler = (CommObject::table(guard).get(object.cast()).map(|comm| comm.handler.get()))
        .or_else(|| WinObject::table(guard).get(object.cast()).map(|win| win.handler.get()))
        .or_else(|| SessionObject::table(guard).get(object.cast()).map(|session| session.handler.get()))
        .or_else(|| files::handler_of(guard, object.cast()));
    Some((object, handler?))
}

fn of_context(guard: &LockGuard, context: Context) -> Option<Recipient> {
    let Contexts { live, new, freed } = &mut *CONTEXTS.get(guard).borrow_mut();
    new.retain(|&handle| {
        let ready = CommObject::table(guard).get(handle).filter(|comm| comm.is_ready());
        ready.map(|comm| live.insert(comm.context().0, handle)).is_none()
    });
    let context = Plane::Messages.of(context);
    match live.get(&context.0) {
        Some(comm) => of_object(guard, comm.erase()),
        None => freed.iter().find(|freed| freed.0 == context).map(|freed| (MPI_COMM_NULL.erase(), freed.1)),
    }
}

/// What the job says as `MPI_Abort` ends it.
pub fn abort_message(code: c_int) -> String {
    format!("MPI_Abort was called with code {code}")
}

fn of_file(guard: &LockGuard, context: Context) -> Option<Recipient> {
    of_object(guard, FileObject::table(guard).search(|object| object.file.context() == context)?.erase())
}

/// Before MPI 4 such an error went to `MPI_COMM_WORLD`, and programs that set only that handler still expect it.
fn of_no_object(guard: &LockGuard) -> Option<Recipient> {
    of_object(guard, if SELF_HAS_HANDLER.get(guard).get() { MPI_COMM_SELF } else { MPI_COMM_WORLD }.erase())
}

fn recipient(guard: &LockGuard, owner: Option<Handle>, error: &Error) -> Recipient {
    (CHOSEN.get(guard).take())
        .or_else(|| of_object(guard, owner?))
        .or_else(|| of_context(guard, error.context()?))
        .or_else(|| of_file(guard, error.context()?))
        .or_else(|| of_no_object(guard))
        .unwrap_or_else(|| (MPI_COMM_NULL.erase(), Handler::initial()))
}

/// Gives an error of the call `name` to its handler, and returns its code. `owner` is the call's object.
#[cold]
pub fn raise<A: Abi>(guard: &LockGuard, name: &str, owner: Option<Handle>, error: Error) -> c_int {
    let (code, (object, handler)) = (record::<A>(name, &error), recipient(guard, owner, &error));
    handler.invoke::<A>(guard, object, code)
}
