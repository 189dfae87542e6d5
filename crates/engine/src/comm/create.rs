//! Making a communicator from one that all its members are in.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use weft_datatype::Buffer;
use weft_pml::Context;
use weft_transport::Peer;

use super::{Comm, Hardware};
use crate::{Completion, Engine, Group, Operation, Request, Result, Step, Task, Waker, WakerSlot, ensure};

/// The choice of a context for a duplicate.
struct Agreement {
    comm: Rc<Comm>,
    /// This rank's proposal, and the highest of each group.
    values: Rc<[Cell<u64>; 3]>,
    reductions: RefCell<Vec<Request>>,
    result: RefCell<Option<Result>>,
    waiter: WakerSlot,
}

impl Task for Agreement {
    fn advance(&self, engine: &Engine, waker: Waker) -> Step {
        if let Some(pending) = self.reductions.borrow().iter().find(|request| !request.is_complete(engine)) {
            pending.wake_on(engine, waker);
            return Step::Waiting;
        }
        let result =
            self.reductions.take().into_iter().map(|r| r.finish(engine).result).fold(Ok(()), Result::and);
        if result.is_ok() {
            self.comm.settle(engine, Context(self.values[1].get().max(self.values[2].get())));
        }
        self.result.replace(Some(result));
        self.waiter.wake(engine);
        Step::Done
    }
}

impl Operation for Agreement {
    fn is_complete(&self, _: &Engine) -> bool {
        self.result.borrow().is_some()
    }

    fn completion(&self, _: &Engine) -> Completion {
        self.result.borrow().clone().unwrap_or(Ok(())).into()
    }

    fn wake_on(&self, _: &Engine, waker: Waker) {
        self.waiter.set(waker);
    }
}

/// What each rank brings to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitEntry {
    proposal: Context,
    /// Negative for a rank that wants no communicator.
    color: i32,
    key: i32,
}

/// The entries of all ranks, from which each picks the members of its communicator.
pub(super) struct Split<'a> {
    parent: &'a Comm,
    context: Context,
    /// By rank: those of the local group, and those of the remote one.
    entries: [Vec<SplitEntry>; 2],
}

impl Split<'_> {
    /// Every rank, with its color if it wants a communicator.
    pub fn colors(&self) -> impl Iterator<Item = (Peer, Option<u32>)> {
        let peers = self.parent.group.iter().chain(self.parent.remote.iter().flat_map(Group::iter));
        peers.zip(self.entries.iter().flatten().map(|entry| entry.color.try_into().ok()))
    }

    /// The communicator of the ranks that have a color which `is_member` accepts, if this rank is one of them.
    /// They must all accept the same ranks.
    pub fn select(&self, engine: &Engine, is_member: impl Fn(Peer, u32) -> bool) -> Option<Comm> {
        let Self { parent, context, entries: [local, remote] } = self;
        let is_chosen =
            |entry: &SplitEntry, peer| entry.color.try_into().is_ok_and(|color| is_member(peer, color));
        if !is_chosen(&local[parent.rank() as usize], engine.me()) {
            return None;
        }
        let select = |group: &Group, entries: &[SplitEntry]| {
            let mut chosen: Vec<_> =
                entries.iter().zip(group.iter()).filter(|&(entry, peer)| is_chosen(entry, peer)).collect();
            chosen.sort_by_key(|(entry, _)| entry.key);
            let chosen = group.part(chosen.into_iter().map(|(_, peer)| peer));
            if chosen.peers() == group.peers() { group.clone() } else { chosen }
        };
        let remote = parent.remote.as_ref().map(|group| select(group, remote));
        if remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return None;
        }
        Some(parent.in_same_session(Comm::new(engine, *context, select(&parent.group, local), remote)))
    }
}

impl Comm {
    /// Starts to duplicate the communicator. The duplicate is [ready](Self::is_ready) once the
    /// request is complete.
    pub fn start_dup(&self, engine: &Engine) -> Result<(Rc<Self>, Request)> {
        self.start_dup_with(engine, engine.propose_for_program())
    }

    fn start_dup_with(&self, engine: &Engine, proposal: Context) -> Result<(Rc<Self>, Request)> {
        let comm = Self::unnamed(engine, self.group.clone(), self.remote.clone());
        let comm = Rc::new(self.in_same_session(Self { topology: self.topology.clone(), ..comm }));
        let values = Rc::new([proposal.0, 0, 0].map(Cell::new));
        // SAFETY: the agreement keeps the values until the reductions are complete.
        let word = |at: usize| unsafe { Buffer::contiguous(values[at].as_ptr().cast(), size_of::<u64>()) };
        let mut reductions = vec![engine.start_max(self.team(), word(0), word(1))?];
        if self.is_inter() {
            // The first reduction writes to the values, so they cannot be let go now.
            let local = engine.start_max(self.local_team(), word(0), word(2));
            reductions.push(local.unwrap_or_else(|error| Request::new(Completion::from(Err(error)))));
        }
        let agreement = Rc::new(Agreement {
            comm: comm.clone(),
            values,
            reductions: reductions.into(),
            result: None.into(),
            waiter: WakerSlot::default(),
        });
        engine.spawn(agreement.clone());
        Ok((comm, Request::Other(agreement)))
    }

    /// A communicator with the same groups and topology, and no VCI.
    pub fn dup(&self, engine: &Engine) -> Result<Rc<Self>> {
        let (comm, request) = self.start_dup_with(engine, engine.contexts.propose())?;
        request.wait(engine).result.map(|()| comm)
    }

    /// Ties `child` to the session of this communicator.
    pub(crate) fn in_same_session(&self, child: Self) -> Self {
        child.session_pool.replace(self.session_pool.borrow().clone());
        child
    }

    /// The exchange of a split. A rank with no color wants no communicator.
    pub(super) fn gather_split(&self, engine: &Engine, color: Option<u32>, key: i32) -> Result<Split<'_>> {
        let color = color.map_or(-1, |color| color as i32);
        let entry = SplitEntry { proposal: engine.propose_for_program(), color, key };
        let remote = if self.is_inter() { engine.gather_all(self.team(), entry)? } else { Vec::new() };
        let local = engine.gather_all(self.local_team(), entry)?;
        // Communicators with no member in common can share a context.
        let context = local.iter().chain(&remote).map(|entry| entry.proposal).max().unwrap_or_default();
        Ok(Split { parent: self, context, entries: [local, remote] })
    }

    /// A communicator for each color, ordered by key and then by rank. No color, no communicator.
    pub fn split(&self, engine: &Engine, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        Ok(self.gather_split(engine, color, key)?.select(engine, |_, its| Some(its) == color))
    }

    /// A communicator for the ranks that `is_member` accepts, who must all accept the same. Others may call
    /// [`split`](Self::split) with no color.
    pub fn split_among(
        &self,
        engine: &Engine,
        key: i32,
        is_member: impl Fn(Peer) -> bool,
    ) -> Result<Option<Self>> {
        Ok(self.gather_split(engine, Some(0), key)?.select(engine, |peer, _| is_member(peer)))
    }

    /// A communicator for the ranks that share memory.
    pub fn split_by_host(&self, engine: &Engine, key: i32) -> Result<Option<Self>> {
        self.split_by_hardware(engine, Hardware::SharedMemory, false, key)
    }

    /// The communicator of `group`, a part of the local group. All members call, in it or not.
    pub fn create(&self, engine: &Engine, group: &Group) -> Result<Option<Self>> {
        let (valid, rank) = (group.is_within(&self.group), group.rank_of(engine.me()));
        // The two sides of an intercommunicator make one; otherwise each of several groups does.
        let color = |_| if self.is_inter() { Some(0) } else { self.group.rank_of(group.peers()[0]) };
        let color = rank.filter(|_| valid).and_then(color);
        let comm = self.split(engine, color, rank.unwrap_or(0) as i32)?;
        ensure!(valid, Group, "group has ranks that are not in the communicator");
        let agreed = comm.as_ref().is_none_or(|comm| comm.group.peers() == group.peers());
        ensure!(agreed, Group, "the members of group did not all pass the same group");
        Ok(comm)
    }

    /// Joins the groups of an intercommunicator, with those that ask to be `high` last.
    pub fn merge(&self, engine: &Engine, high: bool) -> Result<Self> {
        let theirs = self.remote()?;
        let Split { context, entries: [local, remote], .. } =
            self.gather_split(engine, Some(0), high.into())?;
        let leader = |group: &Group| engine.peers().name(group.peers()[0]);
        let ours_first = (local[0].key, leader(&self.group)) < (remote[0].key, leader(theirs));
        let group = if ours_first { self.group.union(theirs) } else { theirs.union(&self.group) };
        Ok(self.in_same_session(Self::new(engine, context, group, None)))
    }
}
