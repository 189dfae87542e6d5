//! The engine's state, and how it is made and reached.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use weft_osc_shmem::Osc;
use weft_pml::Pml;
use weft_runtime::{Job, Modex, Router, Runtime, Settings};
use weft_transport::{Link, Peer, Peers, SpinPolicy};

use crate::comm::{Contexts, Reserved};
use crate::lifecycle::Lifecycle;
use crate::lock::BiasGuard;
use crate::p2p::Buffered;
use crate::report::{Counters, Labels, Stats, Watchdog};
use crate::task::Tasks;
use crate::vci::Vcis;
use crate::{Comm, Group, Guarded, LockGuard, Result, error};

static ENGINE: Guarded<OnceCell<Engine>> = Guarded::new(OnceCell::new());

/// The protocols, and the link that they share.
pub struct Core {
    /// The rank's own endpoint.
    pub link: Link<Router>,
    /// Two-sided messages.
    pub pml: Pml,
    /// One-sided operations.
    pub osc: Osc,
}

impl Core {
    pub(crate) fn new(endpoint: Router, settings: &Settings) -> Self {
        Self { link: Link::new(endpoint), pml: Pml::default(), osc: Osc::new(settings.nic_atomics) }
    }

    /// Whether it has nothing left to send, and no transfer under way.
    pub(crate) fn is_idle(&self) -> bool {
        self.pml.is_idle() && self.osc.is_idle() && self.link.is_idle()
    }
}

/// One rank. It lives until the process ends.
pub struct Engine {
    pub(crate) guard: ManuallyDrop<LockGuard>,
    pub(crate) core: RefCell<Core>,
    pub(crate) vcis: Vcis,
    pub(crate) spin_policy: Cell<SpinPolicy>,
    pub(crate) host_cores: Option<usize>,
    pub(crate) tasks: Tasks,
    /// Whether a task is in the queue of those that have been woken. Fast paths read this, and not the queue.
    pub(crate) has_ready_tasks: Cell<bool>,
    pub(crate) task_steps: Cell<u64>,
    pub(crate) polls: crate::poll::State,
    pub(crate) waits: crate::wait::State,
    pub(crate) contexts: Contexts,
    pub(crate) buffered: Buffered,
    pub(crate) watchdog: Watchdog,
    pub(crate) labels: Labels,
    pub(crate) counters: Counters,
    pub(crate) stats: Option<Stats>,
    pub(crate) coll: crate::coll::State,
    pub(crate) osc: crate::osc::State,
    pub(crate) files: crate::file::State,
    pub(crate) dynamic: crate::dynamic::State,
    job: Arc<Job>,
    modex: Arc<Modex>,
    settings: Settings,
    service: Cell<Option<Router>>,
    world: Group,
    pub(crate) lifecycle: Lifecycle,
}

impl LockGuard {
    /// The engine, if it has been started.
    #[inline(always)]
    pub fn engine(&self) -> Option<&Engine> {
        ENGINE.get(self).get()
    }

    /// Joins the job, and waits for its ranks.
    pub(crate) fn start_engine(&self) -> Result<&Engine> {
        let engine = Engine::start(self)?;
        let engine = ENGINE.get(self).get_or_init(|| engine);
        self.start_bias();
        Ok(engine)
    }
}

/// The engine, locked for a fast path. Dropping it releases the lock with one store.
pub struct FastCall(BiasGuard);

impl FastCall {
    /// Takes the global lock if it is biased to this thread, which implies that the engine has started.
    ///
    /// # Safety
    /// As for [`lock`](crate::lock()). While the value lives, nothing may release the lock: no wait, no
    /// [poll](Engine::poll) of the engine, and none of the program's code. It may spin for a bounded time.
    #[inline(always)]
    pub unsafe fn begin() -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { BiasGuard::try_new() }.map(Self)
    }
}

impl std::ops::Deref for FastCall {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        // SAFETY: the lock is first biased once the engine exists.
        unsafe { self.0.guard().engine().unwrap_unchecked() }
    }
}

impl Engine {
    fn start(guard: &LockGuard) -> Result<Self> {
        let job = Arc::new(Job::join().map_err(|why| error!(Other, "{why}"))?);
        // The other ranks wait for this one, so there is nobody to return an error to.
        let runtime = Runtime::start(&job).unwrap_or_else(|why| job.give_up(&why.to_string()));
        Ok(Self {
            // SAFETY: the engine is reached only with the lock held.
            guard: ManuallyDrop::new(unsafe { LockGuard::assume() }),
            core: RefCell::new(Core::new(runtime.endpoint, &runtime.settings)),
            vcis: Vcis::new(runtime.suits_vcis),
            spin_policy: Cell::new(runtime.spin_policy),
            host_cores: runtime.cores,
            tasks: RefCell::default(),
            has_ready_tasks: Cell::new(false),
            task_steps: Cell::new(0),
            polls: Default::default(),
            waits: Default::default(),
            contexts: Contexts::new(runtime.modex.peers().name(runtime.modex.peers().me())),
            buffered: Buffered::default(),
            watchdog: Watchdog::start(),
            labels: Labels::default(),
            counters: Counters::new(guard, runtime.settings.stats),
            stats: runtime.settings.stats.then(Stats::begin),
            coll: Default::default(),
            osc: Default::default(),
            files: Default::default(),
            dynamic: crate::dynamic::State::new(runtime.other_jobs),
            settings: runtime.settings,
            service: Cell::new(Some(runtime.service)),
            world: Group::new(runtime.modex.peers().ranks()),
            lifecycle: Lifecycle::default(),
            modex: runtime.modex,
            job,
        })
    }

    /// Ends the job with `status`, and says why.
    #[cold]
    pub fn abort(&self, status: i32, why: impl Display) -> ! {
        self.job.abort(status, &why.to_string())
    }

    #[cold]
    fn give_up(&self, why: weft_transport::Error) -> ! {
        self.modex.give_up(&why)
    }

    /// Unwraps the result of a protocol, or ends the job with its error.
    #[inline(always)]
    pub fn or_abort<T>(&self, result: weft_transport::Result<T>) -> T {
        match result {
            Ok(value) => value,
            Err(why) => self.give_up(why),
        }
    }

    /// Borrows the protocols. Waiting with the borrow held is a bug.
    #[inline(always)]
    pub fn core(&self) -> RefMut<'_, Core> {
        self.core.borrow_mut()
    }

    /// The proof of holding the global lock, as whoever has the engine does.
    #[inline(always)]
    pub fn guard(&self) -> &LockGuard {
        &self.guard
    }

    /// The job.
    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// How waits behave.
    #[inline(always)]
    pub fn spin_policy(&self) -> SpinPolicy {
        self.spin_policy.get()
    }

    /// This rank.
    pub fn me(&self) -> Peer {
        self.peers().me()
    }

    /// The table of this process's peers.
    pub fn peers(&self) -> &Peers {
        self.modex.peers()
    }

    /// The number of the host that `peer` runs on. Ranks of different jobs never have the same.
    pub fn host_of(&self, peer: Peer) -> u32 {
        self.modex.host_of(peer)
    }

    /// Whether `peer` runs on this rank's host, whatever its job.
    pub fn shares_host(&self, peer: Peer) -> bool {
        self.modex.shares_host(peer)
    }

    pub(crate) fn modex(&self) -> &Arc<Modex> {
        &self.modex
    }

    /// Every rank of the job.
    pub fn world(&self) -> &Group {
        &self.world
    }

    /// The endpoint for the service thread, the first time that it is asked for.
    pub fn take_service_endpoint(&self) -> Option<Router> {
        self.service.take()
    }

    /// A communicator that exists with no agreement. Each is made once.
    pub fn reserved_comm(&self, which: Reserved) -> Comm {
        let group = if which == Reserved::Own { Group::new([self.me()]) } else { self.world.clone() };
        Comm::new(self, which.context(), group, None)
    }
}
