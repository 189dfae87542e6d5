//! Virtual communication interfaces (VCIs), through which the threads of a rank send and receive with no common lock.
//!
//! A VCI is a further [`Core`] on a shared-memory endpoint of its own. A communicator gets one if the program has
//! threads, the host has cores for them, and all members are on this host. Its context says which, so they all agree.
//! Only the program's own messages go there; collectives and all else stay on the main endpoint.
//!
//! Like all of the engine, a VCI is under the global lock, and any call can use it so. But a thread that has had it to
//! itself for many calls gets it on loan, and the commonest calls then go through a [`VciCall`].
//!
//! Any wait must advance everything, so `progress` polls the VCIs that are not lent, and recalls those whose borrowers
//! have stopped calling. A borrower in turn polls the engine now and then.

mod call;
mod id;
mod progress;

use std::cell::{Cell, RefCell, RefMut};
use std::sync::{Arc, OnceLock};

use weft_pml::{Context, Pending, Pml, RequestId};
use weft_runtime::{Job, Modex, Router, VCIS};
use weft_transport::{Link, Peer, Routes, Throttle};

pub use call::{Outcome, VciCall};
pub use id::VciId;

use crate::comm::Plane;
use crate::lock::Lendable;
use crate::{Core, Engine, LockGuard};

/// By id. Each is set with the global lock held.
static TABLE: [OnceLock<&Lendable<Vci>>; VCIS] = [const { OnceLock::new() }; VCIS];

/// Set before the first of those.
static MODEX: OnceLock<Arc<Modex>> = OnceLock::new();

/// The job, if a signal handler has interrupted this thread's [`VciCall`]. The handler must then not take the global lock,
/// whose holder may be waiting for that call to end.
pub fn interrupted_job() -> Option<&'static Job> {
    let is_in_call = TABLE.iter().filter_map(OnceLock::get).any(|vci| vci.is_borrowed_here());
    MODEX.get().filter(|_| is_in_call).map(|modex| modex.job())
}

struct Vci {
    core: Core,
    /// Whether its endpoint is armed for a thread's sleep.
    is_armed: bool,
    /// The borrower's calls until it polls the engine.
    ticks: u32,
    /// Threads may outnumber cores, so a borrower's spin that keeps failing is tried less often.
    spin: Throttle<64>,
}

impl VciId {
    #[inline(always)]
    fn get(self) -> Option<&'static Lendable<Vci>> {
        TABLE[self.index()].get().copied()
    }
}

/// What the engine keeps of the VCIs.
pub(crate) struct Vcis {
    suit_host: bool,
    /// Those that are open. None is ever closed.
    open: RefCell<Vec<progress::Watched>>,
    /// Whether there are any. Polls read this, and not the list.
    any_open: Cell<bool>,
    /// The one that a call has used last, which is likely to be waited on.
    recent: Cell<Option<VciId>>,
    /// The place in the list of the one whose turn it was in the last poll.
    turn: Cell<usize>,
}

impl Vcis {
    pub fn new(suit_host: bool) -> Self {
        let (open, any_open, recent, turn) = Default::default();
        Self { suit_host, open, any_open, recent, turn }
    }

    #[inline(always)]
    pub fn any_open(&self) -> bool {
        self.any_open.get()
    }

    fn all(&self) -> impl Iterator<Item = (VciId, &'static Lendable<Vci>)> {
        (0..self.open.borrow().len())
            .map(|nth| self.open.borrow()[nth].id)
            .filter_map(|id| Some((id, id.get()?)))
    }

    pub fn recall_all(&self, guard: &LockGuard) {
        self.all().for_each(|(_, vci)| vci.recall(guard));
    }
}

impl Engine {
    /// The context to propose for a communicator of the program's.
    pub(crate) fn propose_for_program(&self) -> Context {
        let wants_vci = self.vcis.suit_host && self.has_mpi() && self.guard.has_threads();
        if wants_vci { Plane::VciMessages } else { Plane::Messages }.of(self.contexts.propose())
    }

    /// Opens the VCI that the winning `proposal` asks for, if that reaches all `members`. Each of them finds the same.
    pub(crate) fn open_vci_for(&self, proposal: Context, mut members: impl Iterator<Item = Peer>) -> bool {
        let is_reached = |peer| self.peers().is_own(peer) && self.core().link.btl.is_local(peer);
        // The proposal may be from another host, which had room for VCIs.
        let has_room = self.core().link.btl.has_vcis();
        let Some(id) = VciId::of_context(proposal).filter(|_| has_room && members.all(is_reached)) else {
            return false;
        };
        MODEX.get_or_init(|| self.modex().clone());
        TABLE[id.index()].get_or_init(|| {
            let core = Core::new(self.or_abort(self.core().link.btl.open_vci(id.index())), self.settings());
            let vci = Vci { core, is_armed: false, ticks: 0, spin: Throttle::default() };
            self.vcis.open.borrow_mut().push(progress::Watched::new(id));
            self.vcis.any_open.set(true);
            // A thread that sleeps must arm this one too.
            self.note_event();
            // SAFETY: it carries only the program's messages, whose buffers are `Send`.
            Box::leak(Box::new(unsafe { Lendable::new(vci) }))
        });
        true
    }

    #[inline(never)]
    fn vci_core(&self, id: VciId) -> Option<RefMut<'_, Core>> {
        let vci = id.get()?.visit(self.guard());
        self.vcis.recent.set(Some(id));
        Some(RefMut::map(vci, |vci| &mut vci.core))
    }

    /// Borrows the protocols that carry the messages of `context`.
    #[inline(always)]
    pub(crate) fn core_for(&self, context: Context) -> RefMut<'_, Core> {
        VciId::of_context(context).and_then(|id| self.vci_core(id)).unwrap_or_else(|| self.core())
    }

    /// Runs `start`, during which a receive on `context` takes the program to be waiting for it.
    #[inline(always)]
    pub(crate) fn attending<R>(&self, context: Context, start: impl FnOnce() -> R) -> R {
        self.core_for(context).pml.set_attended(true);
        let started = start();
        self.core_for(context).pml.set_attended(false);
        started
    }

    /// Has those protocols `start` a request, and returns the engine's name for it.
    #[inline(always)]
    pub(crate) fn start_on(
        &self,
        context: Context,
        start: impl FnOnce(&mut Link<Router>, &mut Pml) -> weft_transport::Result<RequestId>,
    ) -> RequestId {
        let Core { link, pml, .. } = &mut *self.core_for(context);
        let started = start(link, pml);
        self.or_abort(match VciId::of_context(context) {
            None => started,
            Some(vci) => started.and_then(|id| vci.qualify(id)),
        })
    }

    /// Runs `work` on the protocols that have the request `id`, and on their own name for it.
    #[inline(always)]
    pub fn with_request<R>(&self, id: RequestId, work: impl FnOnce(&mut Core, RequestId) -> R) -> R {
        let in_vci = VciId::of_request(id).and_then(|(vci, id)| Some((self.vci_core(vci)?, id)));
        let (mut core, id) = in_vci.unwrap_or_else(|| (self.core(), id));
        work(&mut core, id)
    }

    /// Borrows the main protocols, and those of each VCI, which it recalls.
    pub fn each_core(&self) -> impl Iterator<Item = RefMut<'_, Core>> {
        self.cores_by_vci().map(|(_, core)| core)
    }

    fn cores_by_vci(&self) -> impl Iterator<Item = (Option<VciId>, RefMut<'_, Core>)> {
        let vcis = self
            .vcis
            .all()
            .map(|(id, vci)| (Some(id), RefMut::map(vci.get(self.guard()), |vci| &mut vci.core)));
        std::iter::once_with(|| (None, self.core())).chain(vcis)
    }

    /// The unfinished sends and receives that `is_wanted`, which is also told whether each has been detached.
    pub(crate) fn find_pending(&self, is_wanted: impl Fn(Pending, bool) -> bool) -> Vec<RequestId> {
        let mut found = Vec::new();
        for (vci, core) in self.cores_by_vci() {
            let wanted =
                core.pml.pending().filter(|&(id, pending)| is_wanted(pending, core.pml.is_detached(id)));
            found.extend(wanted.map(|(id, _)| vci.map_or(id, |vci| self.or_abort(vci.qualify(id)))));
        }
        found
    }
}
