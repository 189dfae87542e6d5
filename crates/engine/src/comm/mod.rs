//! Communicators.

mod channel;
mod context;
mod create;
mod directory;
mod hardware;
mod subgroup;

use std::cell::RefCell;
use std::rc::Rc;

use weft_coll::Team;
use weft_pml::Context;
use weft_transport::Peer;

pub(crate) use channel::Channel;
pub(crate) use context::{Contexts, serial};
pub use context::{Plane, Reserved};
pub use hardware::Hardware;

use crate::p2p::Pool;
use crate::report::Label;
use crate::topology::Topology;
use crate::vci::VciId;
use crate::{Engine, Group, Result, ensure, error};

/// A group of ranks, or two, with a space of messages of their own.
pub struct Comm {
    /// Unset while a nonblocking duplication has not agreed on it.
    contexts: std::cell::OnceCell<Spaces>,
    rank: u32,
    /// The ranks that messages go to: the remote group, if there is one.
    partners: Rc<[Peer]>,
    label: Rc<Label>,
    group: Group,
    remote: Option<Group>,
    topology: Option<Rc<Topology>>,
    /// Where its buffered sends go, before the process's own pool.
    pub pool: Rc<Pool>,
    /// The pool of the session that it came from.
    pub session_pool: RefCell<Option<Rc<Pool>>>,
}

struct Spaces {
    /// The context of the program's own messages.
    messages: Context,
    team: Team,
    /// Of an intercommunicator's local group alone.
    local_team: Option<Box<Team>>,
}

impl Comm {
    /// The communicator of `group`, which this rank is in, on a context that all members have agreed on.
    pub fn new(engine: &Engine, context: Context, group: Group, remote: Option<Group>) -> Self {
        let comm = Self::unnamed(engine, group, remote);
        comm.settle(engine, context);
        comm
    }

    fn unnamed(engine: &Engine, group: Group, remote: Option<Group>) -> Self {
        let partners = remote.as_ref().unwrap_or(&group).peers().clone();
        Self {
            contexts: std::cell::OnceCell::new(),
            rank: group.rank_of(engine.me()).expect("a rank makes only communicators that it is in"),
            label: Rc::new(Label { name: RefCell::default(), partners: partners.clone() }),
            partners,
            group,
            remote,
            topology: None,
            pool: Rc::default(),
            session_pool: RefCell::new(None),
        }
    }

    fn settle(&self, engine: &Engine, proposal: Context) {
        let context = Plane::Messages.of(proposal);
        let has_vci = engine.open_vci_for(proposal, self.group.iter().chain(self.partners.iter().copied()));
        if !engine.labels.add(context, &self.label) {
            engine.abort(
                1,
                "two jobs have chosen the same context for a communicator; start one of them again",
            );
        }
        let team = |plane: Plane, remote| {
            Team::new(plane.of(context), self.rank, self.group.members(engine), remote)
        };
        self.contexts.get_or_init(|| Spaces {
            messages: if has_vci { proposal } else { context },
            team: team(Plane::Collective, self.is_inter().then(|| self.partners.clone())),
            local_team: self.is_inter().then(|| Box::new(team(Plane::LocalCollective, None))),
        });
    }

    #[inline(always)]
    fn spaces(&self) -> &Spaces {
        self.contexts.get().expect("the interfaces refuse a communicator that is not ready")
    }

    /// False until the nonblocking duplication that makes it has completed. Nothing else may be
    /// asked of it until then.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.contexts.get().is_some()
    }

    /// The context by which it is known. [`Plane::of`] gives its others.
    #[inline(always)]
    pub fn context(&self) -> Context {
        Plane::Messages.of(self.message_context())
    }

    /// The context of the program's own messages.
    #[inline(always)]
    pub fn message_context(&self) -> Context {
        self.spaces().messages
    }

    /// The VCI that carries those, if one does.
    #[inline(always)]
    pub fn vci(&self) -> Option<VciId> {
        VciId::of_context(self.message_context())
    }

    /// Whether `context` is one of its planes.
    pub fn owns(&self, context: Context) -> bool {
        self.is_ready() && Plane::Messages.of(context) == self.context()
    }

    /// The team of its collectives.
    #[inline(always)]
    pub fn team(&self) -> &Team {
        &self.spaces().team
    }

    /// The team of the local group.
    fn local_team(&self) -> &Team {
        self.spaces().local_team.as_deref().unwrap_or(self.team())
    }

    /// This process's rank in the local group.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The local group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The ranks that messages go to: the remote group, if there is one.
    #[inline(always)]
    pub fn partners(&self) -> &[Peer] {
        &self.partners
    }

    /// Whether it is an intercommunicator.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    /// The remote group of an intercommunicator.
    pub fn remote(&self) -> Result<&Group> {
        self.remote.as_ref().ok_or_else(|| error!(Comm, "comm must be an intercommunicator"))
    }

    /// Refuses an intercommunicator.
    pub fn require_intra(&self) -> Result {
        ensure!(!self.is_inter(), Comm, "the communicator must not be an intercommunicator; merge it first");
        Ok(())
    }

    /// Names it in reports of a hang.
    pub fn set_label(&self, name: &[u8]) {
        self.label.name.replace(String::from_utf8_lossy(name).into());
    }

    /// Its topology.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// Gives it a topology.
    #[must_use]
    pub fn with_topology(self, topology: Topology) -> Self {
        Self { topology: Some(Rc::new(topology)), ..self }
    }
}
