//! Starting and ending MPI, and asking about the implementation.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use weft_engine::comm::{Hardware, Reserved};
use weft_engine::{Info, Interface};

use crate::environment::{set_thread_level, thread_level};
use crate::errors::abort_message;
use crate::errors::track;
use crate::handlers::Handler;
use crate::prelude::*;

// Atomics, because any thread may ask at any thread level.
static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);

/// The predefined communicators, in the order in which `MPI_Finalize` deletes their attributes.
const PREDEFINED: [(MPI_Comm, Reserved, &str); 2] =
    [(MPI_COMM_SELF, Reserved::Own, "MPI_COMM_SELF"), (MPI_COMM_WORLD, Reserved::World, "MPI_COMM_WORLD")];

fn this_thread() -> usize {
    // SAFETY: always safe.
    unsafe { libc::pthread_self() as usize }
}

/// Makes the predefined communicators, the first time that MPI starts in either way.
///
/// The standard has them only after `MPI_Init`, but programs of sessions use them too where their MPI allows it.
pub(super) fn define_predefined(engine: &Engine) {
    static DEFINED: AtomicBool = AtomicBool::new(false);
    if DEFINED.swap(true, Release) {
        return;
    }
    for (handle, which, name) in PREDEFINED {
        let comm = CommObject::new(engine.reserved_comm(which), Handler::initial(), MPI_SESSION_NULL);
        comm.name.replace(name.into());
        CommObject::table(engine.guard()).define(handle, Some(comm));
        track(engine.guard(), handle);
    }
    super::processes::define_parent(engine);
}

fn init(cx: &Early, level: ThreadLevel) -> Result {
    ensure!(
        !INITIALIZED.load(Acquire),
        Other,
        "MPI can be initialized only once; check MPI_Initialized first"
    );
    let engine = cx.guard().open(Interface::World)?;
    cx.guard().declare_threads(level == ThreadLevel::Multiple);
    define_predefined(engine);
    set_thread_level(level);
    MAIN_THREAD.store(this_thread(), Release);
    INITIALIZED.store(true, Release);
    Ok(())
}

pub fn MPI_Init(cx: &Early, _argc: ArgcPointer, _argv: ArgvPointer) -> Result {
    init(cx, ThreadLevel::Single)
}

pub fn MPI_Init_thread(
    cx: &Early,
    _argc: ArgcPointer,
    _argv: ArgvPointer,
    required: ThreadLevel,
    provided: Out<ThreadLevel>,
) -> Result {
    init(cx, required)?;
    provided.give(required)
}

pub fn MPI_Finalize(cx: &Call) -> Result {
    ensure!(cx.engine.is_open(Interface::World), Other, "MPI_Init has not been called, or MPI_Finalize has");
    let table = CommObject::table(cx.guard());
    for (handle, ..) in PREDEFINED {
        table.get(handle).map_or(Ok(()), |comm| comm.attributes.clear(cx.guard(), handle.erase()))?;
    }
    cx.engine.close(Interface::World);
    FINALIZED.store(true, Release);
    // The communicators stay for an error, since their handlers have to take it.
    cx.engine.check_leftovers()?;
    PREDEFINED.iter().for_each(|comm| table.define(comm.0, None));
    Ok(())
}

pub fn MPI_Abort(cx: &Early, _comm: MPI_Comm, errorcode: Int) -> Result {
    cx.guard().abort(errorcode, &abort_message(errorcode))
}

pub fn MPI_Initialized(flag: Out<Flag>) -> Result {
    flag.give(INITIALIZED.load(Acquire))
}

pub fn MPI_Finalized(flag: Out<Flag>) -> Result {
    flag.give(FINALIZED.load(Acquire))
}

pub fn MPI_Query_thread(provided: Out<ThreadLevel>) -> Result {
    provided.give(thread_level())
}

pub fn MPI_Is_thread_main(flag: Out<Flag>) -> Result {
    flag.give(MAIN_THREAD.load(Acquire) == this_thread())
}

pub fn MPI_Get_version<A: Abi>(version: Out<Int>, subversion: Out<Int>) -> Result {
    version.give(A::MPI_VERSION).and(subversion.give(A::MPI_SUBVERSION))
}

pub fn MPI_Abi_get_version<A: Abi>(abi_major: Out<Int>, abi_minor: Out<Int>) -> Result {
    abi_major.give(A::MPI_ABI_VERSION).and(abi_minor.give(A::MPI_ABI_SUBVERSION))
}

pub fn MPI_Abi_get_info(cx: &Early, info: Out<MPI_Info>) -> Result {
    let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, "8"));
    info.give(InfoObject::handle(cx.guard(), Info::from_iter(sizes)))
}

pub fn MPI_Get_library_version(
    _: &Early,
    version: TextOut<len::MPI_MAX_LIBRARY_VERSION_STRING>,
    resultlen: Out<Number>,
) -> Result {
    resultlen.give(version.write(concat!("Weft ", env!("CARGO_PKG_VERSION")))?)
}

pub fn MPI_Get_processor_name(
    cx: &Call,
    name: TextOut<len::MPI_MAX_PROCESSOR_NAME>,
    resultlen: Out<Number>,
) -> Result {
    resultlen.give(name.write(cx.engine.job().hostname())?)
}

/// Weft describes no hardware below the host.
pub fn MPI_Get_hw_resource_info(cx: &Call, hw_info: Out<MPI_Info>) -> Result {
    let info: Info =
        Hardware::survey().map(|(hardware, is_within)| (hardware.name(), is_within.to_string())).collect();
    hw_info.give(InfoObject::handle(cx.guard(), info))
}

fn seconds(read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> Int) -> Seconds {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists, and the result has a place.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_secs_f64()
}

pub fn MPI_Wtime() -> Seconds {
    seconds(libc::clock_gettime)
}

pub fn MPI_Wtick() -> Seconds {
    seconds(libc::clock_getres)
}
