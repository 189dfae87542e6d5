//! The tool interface, `MPI_T`.
//!
//! Its calls follow other rules than the rest: they exist only in C, may come before `MPI_Init` and after
//! `MPI_Finalize`, take a null pointer for a result that is not wanted, and return errors of their own to no
//! handler. So they are not in the model of `mpi-gen`. That reads their prototypes from `calls.txt`, and exports
//! each as a call of the function of the same name here, through [`run`].
#![allow(non_snake_case, missing_docs, clippy::too_many_arguments)]

mod categories;
mod control;
mod events;
mod performance;
mod place;
mod variables;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use weft_engine::{Guarded, LockGuard};

pub use categories::*;
pub use control::*;
pub use events::*;
pub use performance::*;
pub use place::Place;

use crate::abi::{Abi, MPI_SUCCESS, ToolConstants};
use crate::codes::remember;
use crate::constants::{Constant, ThreadLevel};

/// An ABI that has the tool interface, as those of C do.
pub trait ToolAbi: Abi + ToolConstants {}

impl<A: Abi + ToolConstants> ToolAbi for A {}

/// The code that a call returns, and the message that `MPI_Error_string` then gives for it.
pub struct Error(c_int, String);

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Makes an [`Error`] from the name of its code in the ABI `A`.
macro_rules! fault {
    ($code:ident, $($message:tt)*) => { $crate::tools::Error(A::$code, format!($($message)*)) };
}
use fault;

/// A handle of the tool interface. Every ABI has a pointer for it, and Weft's is a number that is never reused.
pub type ToolHandle = usize;

const NULL: ToolHandle = 0;

struct State {
    /// The calls of `MPI_T_init_thread` that no `MPI_T_finalize` has undone.
    users: usize,
    /// Whether the first of all those calls came before MPI started.
    came_early: Option<bool>,
    last_handle: ToolHandle,
    control_handles: BTreeMap<ToolHandle, ControlHandle>,
    sessions: BTreeMap<ToolHandle, Session>,
    registrations: BTreeMap<ToolHandle, Registration>,
}

impl State {
    fn new_handle(&mut self) -> ToolHandle {
        self.last_handle += 1;
        self.last_handle
    }
}

static STATE: Guarded<RefCell<State>> = Guarded::new(RefCell::new(State {
    users: 0,
    came_early: None,
    // The predefined handles and those of the enumerations are below this.
    last_handle: 0x1000,
    control_handles: BTreeMap::new(),
    sessions: BTreeMap::new(),
    registrations: BTreeMap::new(),
}));

/// The context of a call, which holds the global lock.
pub struct Tool<A>(ManuallyDrop<LockGuard>, PhantomData<A>);

impl<A: ToolAbi> Tool<A> {
    fn guard(&self) -> &LockGuard {
        &self.0
    }

    fn state(&self) -> RefMut<'_, State> {
        STATE.get(self.guard()).borrow_mut()
    }

    fn new_handle(&self) -> ToolHandle {
        self.state().new_handle()
    }

    /// Refuses a null pointer as the argument `name`.
    fn required<T>(&self, place: Place<T>, name: &str) -> Result<Place<T>> {
        match place.is_null() {
            true => Err(fault!(MPI_T_ERR_INVALID, "{name} is a null pointer")),
            false => Ok(place),
        }
    }

    /// The one of `items` that the argument `name` is the index of.
    fn nth<T>(&self, mut items: impl Iterator<Item = T> + Clone, index: c_int, name: &str) -> Result<T> {
        let count = items.clone().count();
        let item = usize::try_from(index).ok().and_then(|index| items.nth(index));
        item.ok_or_else(|| fault!(MPI_T_ERR_INVALID_INDEX, "{name} is {index}, and there are {count}"))
    }

    /// Stores at `index` the position of `name` among `names`. One that is `None` is passed over.
    fn find(
        &self,
        mut names: impl Iterator<Item = Option<&'static str>>,
        name: Place<c_char>,
        index: Place<c_int>,
    ) -> Result {
        let (name, index) = (self.required(name, "name")?.text(), self.required(index, "the index")?);
        let found = names.position(|known| known == Some(&name));
        index
            .give(found.ok_or_else(|| fault!(MPI_T_ERR_INVALID_NAME, "there is none with the name {name}"))?
                as c_int)
    }
}

/// Runs the call `name`.
///
/// # Safety
/// Each [`Place`] that `call` uses is null, or what the standard asks of its argument.
pub unsafe fn run<A: ToolAbi>(name: &'static &'static str, call: impl FnOnce(&Tool<A>) -> Result) -> c_int {
    // An event's callback has the lock already. If anything else has, a signal handler has interrupted a call, whose
    // state may be half changed.
    let instance = INSTANCE.get();
    if instance.is_none() && weft_engine::is_in_call() {
        return A::MPI_T_ERR_NOT_ACCESSIBLE;
    }
    // SAFETY: this thread does not hold the lock.
    let _own = instance.is_none().then(|| unsafe { weft_engine::lock(name) });
    // SAFETY: it does now, and until the end of this function.
    let cx = Tool(ManuallyDrop::new(unsafe { LockGuard::assume() }), PhantomData);
    if STATE.get(cx.guard()).try_borrow_mut().is_err() {
        return A::MPI_T_ERR_NOT_ACCESSIBLE;
    }
    let is_open = cx.state().users > 0 || *name == "MPI_T_init_thread";
    let closed = || Err(fault!(MPI_T_ERR_NOT_INITIALIZED, "call MPI_T_init_thread first"));
    match if is_open { call(&cx) } else { closed() } {
        Ok(()) => MPI_SUCCESS,
        Err(Error(code, message)) => remember(code, format!("{name}: {message}")),
    }
}

/// The global lock makes every call safe at any level.
pub fn MPI_T_init_thread<A: ToolAbi>(cx: &Tool<A>, required: c_int, provided: Place<c_int>) -> Result {
    let provided = cx.required(provided, "provided")?;
    let mut state = cx.state();
    state.users += 1;
    state.came_early.get_or_insert(cx.guard().engine().is_none());
    provided.give(ThreadLevel::at_least::<A>(required).value::<A>())
}

pub fn MPI_T_finalize<A: ToolAbi>(cx: &Tool<A>) -> Result {
    let mut state = cx.state();
    state.users -= 1;
    if state.users == 0 {
        state.control_handles.clear();
        state.sessions.clear();
        state.registrations.clear();
    }
    Ok(())
}
