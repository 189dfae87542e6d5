//! What happens around every call: the global lock, the check that MPI is running, and the error handler.

use std::ffi::c_int;

use weft_engine::{Engine, Error, LockGuard, Result, error};

use crate::abi::{Abi, MPI_SUCCESS};
use crate::convert::Encode;
use crate::handle::{Kind, MPI_FILE_NULL};
use crate::{errors, files, lookup};

/// The name of a call.
type Name = &'static &'static str;

/// The argument whose error handler applies.
pub enum Owner<A: Abi> {
    Object(Kind, A::Handle),
    File(A::File),
    /// The call is about files, and has no handle of one.
    NoFile,
}

#[cold]
#[inline(never)]
fn fail<A: Abi>(guard: &LockGuard, name: Name, owner: Option<Owner<A>>, error: Error) -> c_int {
    let handle = |owner| match owner {
        Owner::<A>::Object(kind, raw) => lookup::decode_any(guard, kind, raw),
        Owner::File(raw) => files::recipient_for(guard, name, lookup::decode(guard, raw), &error).erase(),
        Owner::NoFile => MPI_FILE_NULL.erase(),
    };
    errors::raise::<A>(guard, name, owner.map(handle), error)
}

/// The context of a call that may be made at any time.
pub struct Early(LockGuard);

impl Early {
    /// # Safety
    /// The program is calling, within the thread level that it asked for.
    #[inline(always)]
    pub unsafe fn enter(name: Name) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { weft_engine::lock(name) })
    }

    /// Runs the call `name`. An error goes to the handler of `owner`.
    ///
    /// # Safety
    /// As for [`enter`](Self::enter).
    #[inline(always)]
    pub unsafe fn run<A: Abi>(
        name: Name,
        owner: impl FnOnce() -> Option<Owner<A>>,
        call: impl FnOnce(&Self) -> Result,
    ) -> c_int {
        // SAFETY: the caller's promise.
        let cx = unsafe { Self::enter(name) };
        match call(&cx) {
            Ok(()) => MPI_SUCCESS,
            Err(error) => fail::<A>(cx.guard(), name, owner(), error),
        }
    }

    #[inline(always)]
    pub fn guard(&self) -> &LockGuard {
        &self.0
    }
}

/// The context of a call that needs MPI to be running.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub engine: &'a Engine,
}

impl Call<'_> {
    /// As [`Early::run`].
    ///
    /// # Safety
    /// As for [`Early::enter`].
    #[inline(always)]
    pub unsafe fn run<A: Abi>(
        name: Name,
        owner: impl FnOnce() -> Option<Owner<A>>,
        call: impl FnOnce(&Call) -> Result,
    ) -> c_int {
        #[cold]
        fn not_running() -> Error {
            error!(Other, "MPI is not running; make this call after MPI_Init and before MPI_Finalize")
        }
        // SAFETY: the caller's promise.
        unsafe {
            Early::run::<A>(
                name,
                owner,
                #[inline(always)]
                |early| match early.guard().engine() {
                    Some(engine) if engine.has_mpi() => call(&Call { engine }),
                    _ => Err(not_running()),
                },
            )
        }
    }

    #[inline(always)]
    pub fn guard(&self) -> &LockGuard {
        self.engine.guard()
    }
}

/// Runs a call that any thread may make while another is in MPI. It takes the lock only to raise an error.
///
/// # Safety
/// As for [`Early::enter`].
#[inline(always)]
pub unsafe fn run_unlocked<A: Abi>(name: Name, call: impl FnOnce() -> Result) -> c_int {
    match call() {
        Ok(()) => MPI_SUCCESS,
        // SAFETY: the caller's promise.
        Err(error) => unsafe { Early::run::<A>(name, || None, |_| Err(error)) },
    }
}

/// Runs a call that returns a value in place of an error code.
///
/// # Safety
/// As for [`Early::enter`].
#[inline(always)]
pub unsafe fn run_for_value<A: Abi, T: Encode<A, Raw>, Raw>(
    name: Name,
    call: impl FnOnce(&Early) -> Result<T>,
) -> Raw {
    // SAFETY: the caller's promise.
    call(&unsafe { Early::enter(name) }).expect("the arguments of such a call need no check").encode()
}
