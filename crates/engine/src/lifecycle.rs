//! Opening and closing the interfaces, and with them joining and leaving the job.
//!
//! `MPI_Finalize` and `shmem_finalize` are collective, so the last of them ends in a barrier of the job.
//! `MPI_Session_finalize` is not: ranks may open different numbers of sessions. A rank therefore leaves by
//! itself whenever it has nothing open, in such a way that it may end at once, or join again.

use std::cell::{Cell, OnceCell};
use std::ffi::{c_int, c_void};

use weft_pml::Pending;
use weft_transport::Btl;

use crate::comm::Reserved;
use crate::{Comm, Engine, LockGuard, Result};

/// An interface that keeps the engine open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    /// `MPI_Init`, or the Rust interface.
    World,
    /// An MPI session.
    Session,
    /// `shmem_init`.
    Shmem,
}

/// What the launcher has been told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Membership {
    /// An exit would be a failure.
    #[default]
    Joined,
    /// The rank may exit, or join again.
    Detached,
    /// The rank may exit, and the launcher takes no more requests.
    Finalized,
}

/// What a rank brings to the finalize barrier. All act on the highest.
const MAY_FENCE: u64 = 0;
const HAS_NO_LAUNCHER: u64 = 1;
const HAS_SESSION: u64 = 2;

#[derive(Default)]
pub(crate) struct Lifecycle {
    /// By [`Interface`]: how many are open.
    open: [Cell<usize>; 3],
    membership: Cell<Membership>,
    /// The communicator of the finalize barrier.
    everyone: OnceCell<Comm>,
    /// Whether the last close found that no rank has anything open.
    all_closed: Cell<bool>,
    /// Whether Weft's exit handler has run. An older handler of the program may close a session after it.
    is_exiting: Cell<bool>,
}

impl LockGuard {
    /// Opens one more interface. The first time, that joins the job and waits for its ranks.
    pub fn open(&self, interface: Interface) -> Result<&Engine> {
        let is_first = self.engine().is_none();
        let engine = match self.engine() {
            Some(engine) => engine,
            None => {
                let engine = self.start_engine()?;
                // SAFETY: the handler may run at any exit, and the library is never unloaded.
                unsafe {
                    on_exit(leave_at_exit, std::ptr::without_provenance_mut(std::process::id() as usize))
                };
                engine
            }
        };
        let lifecycle = &engine.lifecycle;
        if lifecycle.membership.get() == Membership::Detached {
            engine.job().rejoin().unwrap_or_else(|why| engine.abort(1, why));
            lifecycle.membership.set(Membership::Joined);
        }
        if interface == Interface::Session {
            engine.peers().allow_departures();
        }
        lifecycle.open[interface as usize].update(|open| open + 1);
        lifecycle.all_closed.set(false);
        engine.dynamic.jobs.set_left(false);
        if is_first {
            // The parent waits for this job, so there is nobody to return an error to.
            engine
                .meet_parent()
                .unwrap_or_else(|why| engine.abort(1, format_args!("cannot join the parent job: {why}")));
        }
        Ok(engine)
    }
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Does what had to wait until no further session could follow. It waits for no other rank, since those
/// need not run their exit handlers.
extern "C" fn leave_at_exit(status: c_int, pid: *mut c_void) {
    // In a forked child, the lock may belong to a thread that does not exist.
    if status != 0 || pid.addr() != std::process::id() as usize || crate::vci::interrupted_job().is_some() {
        return;
    }
    // SAFETY: the process is ending.
    let guard = unsafe { crate::lock(&"exit") };
    if let Some(engine) = guard.engine() {
        engine.lifecycle.is_exiting.set(true);
        engine.leave_if_exiting();
        // A program that was started alone stands in for the launcher of the jobs that it has spawned.
        if let Some(status @ 1..) = engine.is_closed().then(|| engine.job().wait_for_spawned()).flatten() {
            // SAFETY: the C library lets an exit handler do this. It runs the other handlers, and takes this status.
            unsafe {
                drop(guard);
                libc::exit(status)
            }
        }
    }
}

impl Engine {
    /// Undoes one [`open`](LockGuard::open). Once nothing is open, the process may end in any way.
    pub fn close(&self, interface: Interface) {
        self.lifecycle.open[interface as usize].update(|open| open - 1);
        // While another interface is open, its buffered messages may have no receive yet.
        if interface == Interface::World || self.is_closed() {
            self.flush_buffered();
        }
        self.drain();
        let is_collective = interface != Interface::Session
            && !self.is_open(Interface::World)
            && !self.is_open(Interface::Shmem);
        let has_fenced = is_collective && self.meet_all_ranks();
        // The ranks of other jobs are not in the fence.
        if self.is_closed() && !(has_fenced && self.dynamic.jobs.is_empty()) {
            self.review_other_jobs();
            self.deliver_all();
        }
        // Another thread may have opened a session during those waits.
        if self.is_closed() {
            self.confirm_and_retire_service();
            self.dynamic.jobs.set_left(true);
            self.leave_job(is_collective);
        }
        // Only the global lock's path checks that MPI is running.
        self.vcis.recall_all(self.guard());
        self.leave_if_exiting();
    }

    fn leave_if_exiting(&self) {
        if self.lifecycle.is_exiting.get() && self.is_closed() {
            self.print_own_stats();
            self.finalize_job();
        }
    }

    /// Whether `interface` is open.
    #[inline(always)]
    pub fn is_open(&self, interface: Interface) -> bool {
        self.lifecycle.open[interface as usize].get() > 0
    }

    /// Whether MPI is running, in either of its models.
    #[inline(always)]
    pub fn has_mpi(&self) -> bool {
        self.is_open(Interface::World) || {
            std::hint::cold_path();
            self.is_open(Interface::Session)
        }
    }

    fn is_closed(&self) -> bool {
        self.lifecycle.open.iter().all(|open| open.get() == 0)
    }

    /// Whether every rank has closed all its interfaces, so that no collective is yet to be called.
    pub(crate) fn all_ranks_closed(&self) -> bool {
        self.lifecycle.all_closed.get()
    }

    /// Whether this rank has nothing left to send, and no transfer under way.
    pub(crate) fn is_idle(&self) -> bool {
        self.each_core().all(|core| core.is_idle()) && self.files.is_idle()
    }

    /// Waits until all that this rank has sent will arrive with no more polling here.
    fn drain(&self) {
        self.wait_on_memory(|| self.is_idle());
    }

    /// Waits until all that this rank has sent will arrive even if its process ends.
    fn deliver_all(&self) {
        // The program may have freed these requests. A long send needs its buffer until it is received.
        let under_way = self.find_pending(|pending, _| !matches!(pending, Pending::Receive(..)));
        under_way.into_iter().for_each(|id| self.wait_for(id));
        self.drain();
        // A NIC drops what is in flight when its process ends.
        self.core().link.btl.confirm();
        self.drain();
    }

    /// The finalize barrier. Returns whether it has made sure that no rank needs this one any more.
    fn meet_all_ranks(&self) -> bool {
        let lifecycle = &self.lifecycle;
        let everyone = lifecycle.everyone.get_or_init(|| self.reserved_comm(Reserved::Finalize));
        let own = match lifecycle.membership.get() {
            _ if self.is_open(Interface::Session) => HAS_SESSION,
            Membership::Finalized => HAS_NO_LAUNCHER,
            _ => MAY_FENCE,
        };
        // If any rank has a session, no fence follows, and the others may end as soon as they have the result.
        self.peers().allow_departures();
        // The statistics count the program's bytes, and not those of this barrier.
        let traffic = self.traffic_rows();
        let highest = self.max(everyone, own).unwrap_or_else(|error| self.abort(1, error));
        self.drain();
        lifecycle.all_closed.set(highest != HAS_SESSION);
        // A fence of the launcher makes no progress, which another thread's session may need.
        if highest != MAY_FENCE {
            return false;
        }
        // The fence does not keep this process alive for the ranks of other jobs that its service has answered.
        if self.dynamic.jobs.is_empty() {
            self.retire_service();
        } else {
            self.confirm_and_retire_service();
        }
        self.print_all_stats(traffic).unwrap_or_else(|why| self.abort(1, why));
        if self.core().link.btl.has_network() {
            // A rank that has met other jobs confirms its frames after the fence too, when its siblings may be gone.
            if !self.dynamic.jobs.is_empty() {
                self.core().link.btl.confirm();
                self.drain();
            }
            self.job().fence().unwrap_or_else(|why| self.abort(1, why));
        }
        true
    }

    /// Tells the launcher that this rank may exit. The endpoints stay open for a later session.
    fn leave_job(&self, is_collective: bool) {
        let membership = &self.lifecycle.membership;
        if membership.get() != Membership::Joined {
            return;
        }
        let (sent, received) = self.frames();
        if self.job().detach(sent, received).unwrap_or_else(|why| self.abort(1, why)) {
            membership.set(Membership::Detached);
        } else if is_collective || !self.core().link.btl.has_network() {
            // Other launchers have no way back. On a network the next session needs them for its peers'
            // addresses, so there a program of sessions stays until it exits.
            self.finalize_job();
        }
    }

    fn finalize_job(&self) {
        if self.lifecycle.membership.get() == Membership::Joined {
            self.lifecycle.membership.set(Membership::Finalized);
            self.job().finalize().unwrap_or_else(|why| self.abort(1, why));
        }
    }
}
