//! Dynamic processes: communicators between jobs.
//!
//! Every way to one ends in a *meeting* of two groups. Each has a leader, and the leaders have a way to swap
//! bytes: a socket from a [port](port), the program's own socket, or a communicator. A spawn has the launcher
//! start a job, whose ranks connect to a port of their parent's as they start.

mod meeting;
mod names;
mod port;
mod socket;
mod spawn;

use std::cell::{Cell, RefCell};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use meeting::Side;
use port::Port;
use rustc_hash::FxHashMap;
use socket::Socket;
pub use spawn::Program;
use weft_pmi::services::{Answer, Request};
use weft_pml::Pending;
use weft_runtime::OtherJobs;
use weft_transport::{Btl, Peer, SpinPolicy};

use crate::comm::{Channel, Plane, Reserved};
use crate::{Comm, Core, Engine, Group, Info, Result, error};

/// The most jobs that one question to the launcher names, so that its answer fits a line.
const ASKED_AT_ONCE: usize = 1000;

/// The variable with which MPICH's users limit the wait of a connect.
const MPICH_TIMEOUT: &str = "MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT";

pub(crate) struct State {
    pub jobs: OtherJobs,
    /// The open ports, by name.
    ports: RefCell<FxHashMap<Vec<u8>, Rc<Port>>>,
    /// The communicator with the ranks that spawned this job, until an interface takes it.
    parent: Cell<Option<Comm>>,
}

impl State {
    pub fn new(jobs: OtherJobs) -> Self {
        Self { jobs, ports: RefCell::default(), parent: Cell::new(None) }
    }
}

impl Engine {
    /// Opens a port on which this process can [accept](Comm::accept), and returns its name.
    pub fn open_port(&self) -> Result<String> {
        let port = Port::open(true)?;
        let name = port.name();
        self.dynamic.ports.borrow_mut().insert(name.clone().into(), Rc::new(port));
        Ok(name)
    }

    /// Closes a port. Whoever waits to connect to it gets an error.
    pub fn close_port(&self, name: &[u8]) -> Result {
        self.port(name)?.close();
        self.dynamic.ports.borrow_mut().remove(name);
        Ok(())
    }

    fn port(&self, name: &[u8]) -> Result<Rc<Port>> {
        let port = self.dynamic.ports.borrow().get(name).cloned();
        port.ok_or_else(|| {
            error!(Port, "port_name is no port that this process has open; get one from MPI_Open_port")
        })
    }

    /// An intercommunicator with the process at the other end of `socket`, which is left as it was found.
    pub fn join(&self, socket: BorrowedFd) -> Result<Comm> {
        let side = Side {
            channel: self.reserved_channel(Reserved::Own),
            group: &Group::new([self.me()]),
            leader: 0,
        };
        side.meet_over(|| Socket::borrow(socket)?.greet(self))
    }

    /// Connects a spawned job to its parent. Every rank calls it once, as it starts.
    pub(crate) fn meet_parent(&self) -> Result {
        let Some(port) = self.job().parent_port() else { return Ok(()) };
        let side = Side { channel: self.reserved_channel(Reserved::World), group: self.world(), leader: 0 };
        self.dynamic.parent.set(Some(side.meet_over(|| port::connect(self, port.as_bytes(), None))?));
        Ok(())
    }

    /// The communicator with the ranks that spawned this job, the first time that it is asked for.
    pub fn take_parent(&self) -> Option<Comm> {
        self.dynamic.parent.take()
    }

    fn reserved_channel(&self, which: Reserved) -> Channel<'_> {
        Channel { engine: self, context: Plane::Intercomms.of(which.context()), tag: 0 }
    }

    /// Sleeps until the launcher has answered, while other threads go on. `None` if the launcher is not Weft's.
    fn ask_launcher(&self, request: &Request) -> Option<Answer> {
        let job = self.job();
        // SAFETY: the job is no guarded state.
        unsafe { self.guard.unlocked(|| job.ask(request)) }.unwrap_or_else(|why| self.abort(1, why))
    }

    /// Frees what is kept for the jobs that have ended, and suits the waits to the ranks that now share the host.
    pub fn review_other_jobs(&self) {
        let jobs = &self.dynamic.jobs;
        if jobs.is_empty() {
            return;
        }
        for names in jobs.out_of_sight().chunks(ASKED_AT_ONCE) {
            let ended =
                self.ask_launcher(&Request::Ended(names.to_vec())).and_then(Answer::ok).unwrap_or_default();
            names
                .iter()
                .zip(ended.chars())
                .filter(|&(_, flag)| flag == '1')
                .for_each(|(name, _)| jobs.note_end(name));
        }
        self.poll();
        jobs.forget_ended(|endpoints| self.release(endpoints));
        self.share_cores();
    }

    fn share_cores(&self) {
        let is_dedicated = self.dynamic.jobs.has_core_each(self.settings());
        self.spin_policy.set(if is_dedicated { SpinPolicy::DEDICATED } else { SpinPolicy::OVERSUBSCRIBED });
    }

    /// Drops all state for `endpoints`, whose processes have ended. False if some is still in use.
    fn release(&self, endpoints: &[Peer]) -> bool {
        self.with_service_endpoint(|service| {
            let Core { link, pml, osc } = &mut *self.core();
            let is_released = !(link.has_backlog() || service.has_backlog())
                && pml.forget(endpoints)
                && endpoints.iter().all(|&peer| link.btl.forget(peer) && service.btl.forget(peer));
            endpoints.iter().filter(|_| is_released).for_each(|&peer| osc.forget(peer));
            is_released
        })
    }

    /// Whether a rank that another launcher runs may yet send to this one. If such a rank has crashed while a
    /// communicator still has it, this job ends too, as it would for a rank of its own.
    pub(crate) fn watch_outsiders(&self) -> bool {
        let (jobs, outsiders) = (&self.dynamic.jobs, self.dynamic.jobs.outsiders());
        if let Some(&peer) =
            outsiders.iter().find(|&&peer| jobs.has_crashed(peer) && self.labels.has_partner(peer))
        {
            let why = weft_transport::Error::about(
                "",
                peer,
                " has ended without MPI_Finalize or MPI_Comm_disconnect",
            );
            self.abort(1, self.modex().explain(&why));
        }
        !outsiders.is_empty()
    }
}

impl Comm {
    fn side<'a>(&'a self, engine: &'a Engine, root: i32) -> Result<Side<'a>> {
        self.require_intra()?;
        let size = self.size();
        crate::ensure!((root as usize) < size, Root, "root is {root}, and the communicator has {size} ranks");
        Ok(Side {
            channel: self.channel(engine, Plane::Intercomms, 0)?,
            group: self.group(),
            leader: root as usize,
        })
    }

    /// An intercommunicator with the next group that connects to a port of `root`. Only that rank evaluates `port`.
    pub fn accept(&self, engine: &Engine, root: i32, port: impl FnOnce() -> Result<Vec<u8>>) -> Result<Self> {
        let comm = self.side(engine, root)?.meet_over(|| engine.port(&port()?)?.accept(engine))?;
        Ok(self.in_same_session(comm))
    }

    /// An intercommunicator with the group that accepts on a port. Only `root` evaluates that, and its hints.
    pub fn connect(
        &self,
        engine: &Engine,
        root: i32,
        port: impl FnOnce() -> Result<(Vec<u8>, Rc<Info>)>,
    ) -> Result<Self> {
        let comm = self.side(engine, root)?.meet_over(|| {
            let (name, info) = port()?;
            let default = std::env::var_os(MPICH_TIMEOUT).map(OsStringExt::into_vec);
            port::connect(engine, &name, info.get("timeout").or(default.as_deref()).map(seconds).transpose()?)
        })?;
        Ok(self.in_same_session(comm))
    }

    /// Waits until no member needs another for the communicator's messages, so that each may end when it likes.
    pub fn disconnect(&self, engine: &Engine) -> Result {
        // The program may have freed these requests, and then has no other way to wait for them.
        let under_way = engine.find_pending(|pending, is_detached| match pending {
            Pending::Send(_, envelope, _) | Pending::Transfer(envelope, _) => self.owns(envelope.context),
            Pending::Receive(pattern, _) => self.owns(pattern.context) && is_detached,
        });
        under_way.into_iter().for_each(|id| engine.wait_for(id));
        engine.barrier(self)
    }
}

fn seconds(text: &[u8]) -> Result<Duration> {
    let parse = || Duration::try_from_secs_f64(str::from_utf8(text).ok()?.trim().parse().ok()?).ok();
    parse().ok_or_else(|| {
        error!(InfoValue, "the timeout is \"{}\", and must be a number of seconds", text.escape_ascii())
    })
}
