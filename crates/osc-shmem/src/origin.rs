//! The one-sided state of an endpoint: a queue for each lane and target that it has used, and the events for them.
//!
//! A poll advances only the queues that had a reply or a completion, and those that found the BTL busy.

use rustc_hash::{FxHashMap, FxHashSet};
use weft_datatype::Buffer;
use weft_transport::{Btl, Error, Link, Peer, Result, Routes, Sink, Token};

use crate::bundle::for_each_part;
use crate::lane::{Lane, LaneState, QueueList};
use crate::operation::{Operation, Stage, Stall};
use crate::pool::{Block, Pool};
use crate::queue::Queue;
use crate::registry::Registry;
use crate::rma::Rma;
use crate::rwlock::Turn;
use crate::wire::{Action, Header, MailNotice, Owner, Runs, kind, lies_in};

/// The request of an operation. It is done once that, and all earlier ones to its target, are complete locally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Ticket {
    queue: usize,
    /// One past the operation's serial number.
    end: u64,
}

impl Ticket {
    /// An operation that has no more use for the caller's buffers.
    pub const DONE: Self = Self { queue: 0, end: 0 };
}

/// The one-sided state of an endpoint. It costs nothing until it is used.
#[derive(Default)]
pub struct Osc {
    pub(crate) registry: Registry,
    pub(crate) avoids_nic_atomics: bool,
    pub(crate) windows_made: u64,
    pub(crate) takes_batches: bool,
    pub(crate) rma: Rma,
    pool: Pool,
    queues: Vec<Queue>,
    /// The queues of targets that have been forgotten.
    vacant: Vec<usize>,
    lanes: Vec<LaneState>,
    /// The rank of each service that has a queue.
    ranks: FxHashMap<Peer, Peer>,
    /// The operations in all queues.
    pending: usize,
    /// The queues that the next poll advances.
    ready: QueueList,
    /// The queues that wait for a staging buffer.
    starved: QueueList,
    /// The targets whose accumulate lock a thread of this process holds, or is about to take.
    pub(crate) accumulating: FxHashSet<Peer>,
    /// The locks that services have granted, and the windows in which they have refused an access. Both are
    /// by target, and by its number for the window.
    pub(crate) grants: FxHashMap<(Peer, u64), Turn>,
    pub(crate) faults: FxHashSet<(Peer, u64)>,
    /// Scratch space for the runs of one request.
    runs: Vec<Runs>,
}

impl Osc {
    /// Unless `nic_atomics`, the atomics of every window with this rank in it run on processors.
    pub fn new(nic_atomics: bool) -> Self {
        Self { avoids_nic_atomics: !nic_atomics, ..Self::default() }
    }

    /// What this rank's [`Service`](crate::Service) is to serve.
    pub fn registry(&self) -> Registry {
        self.registry.clone()
    }

    /// Allocates memory that peers on this host can map. `alignment` is a power of two.
    pub fn allocate(&mut self, btl: &mut impl Btl, len: usize, alignment: usize) -> Result<Block> {
        self.pool.allocate(btl, len, alignment)
    }

    /// Whether this rank has had a window in which origins wait for its polls.
    #[inline]
    pub fn takes_batches(&self) -> bool {
        self.takes_batches
    }

    /// Whether no operation is under way.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending == 0
    }

    /// Whether [`progress`](Self::progress) has anything to do.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether the operation has finished with the caller's buffers; for a flush, whether it has ended.
    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket.end == 0 || self.queues[ticket.queue].retired >= ticket.end
    }

    /// Issues what was waiting, and retires what has ended. Call it after each poll. Says whether it did any.
    #[inline(always)]
    pub fn progress<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        if self.is_due() { self.advance_ready(link) } else { Ok(false) }
    }

    #[inline(never)]
    fn advance_ready<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        let mut moved = false;
        // The queues that have waited get the staging buffers first, so that none starves.
        while self.rma.has_free_buffer()
            && let Some(queue) = self.starved.pop()
        {
            moved |= self.advance(link, queue)?;
        }
        for _ in 0..self.ready.len() {
            let queue = self.ready.pop().expect("advancing a queue takes none off the list");
            moved |= self.advance(link, queue)?;
        }
        Ok(moved)
    }

    fn advance<B: Btl>(&mut self, link: &mut Link<B>, index: usize) -> Result<bool> {
        let queue = &mut self.queues[index];
        let before = queue.len();
        let advance = queue.advance(link, &mut self.rma, &mut self.runs)?;
        self.pending -= before - queue.len();
        match advance.stall {
            Some(Stall::Busy) => self.ready.push(index),
            Some(Stall::StagingBuffer) => self.starved.push(index),
            Some(Stall::Replies) | None => {}
        }
        Ok(advance.moved)
    }

    /// Queues an operation, and issues as much of it as the BTL takes.
    pub(crate) fn submit<B: Routes>(
        &mut self,
        link: &mut Link<B>,
        lane: Lane,
        peer: Peer,
        operation: Operation,
    ) -> Result<Ticket> {
        if self.lanes.len() <= lane.0.into() {
            self.lanes.resize_with(usize::from(lane.0) + 1, LaneState::default);
        }
        let lane = &mut self.lanes[usize::from(lane.0)];
        let index = *lane.queue_of.entry(peer).or_insert_with(|| {
            let service = link.btl.peers().service_of(peer);
            let index = self.vacant.pop().unwrap_or(self.queues.len());
            let mut queue = Queue::new(index, peer, service);
            match self.queues.get_mut(index) {
                Some(old) => {
                    // Old tickets stay done.
                    queue.retired = old.retired;
                    *old = queue;
                }
                None => self.queues.push(queue),
            }
            self.ranks.insert(service, peer);
            index
        });
        self.queues[index].push(operation, lane.fences);
        self.pending += 1;
        lane.unflushed.push(index);
        lane.unfinished.push(index);
        if link.btl.is_local(peer) {
            lane.local.push(index);
        }
        self.advance(link, index)?;
        let queue = &mut self.queues[index];
        Ok(if queue.release_buffers() { Ticket::DONE } else { Ticket { queue: index, end: queue.end() } })
    }

    /// Drops what it knows of `peer`, which is in no window any more, so that its index can name another rank.
    pub fn forget(&mut self, peer: Peer) {
        for index in self.lanes.iter_mut().filter_map(|lane| lane.queue_of.remove(&peer)) {
            debug_assert!(self.queues[index].is_flushed());
            self.ranks.remove(&self.queues[index].service());
            self.vacant.push(index);
        }
    }

    /// The lanes that may have been used.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = Lane> + use<> {
        (0..self.lanes.len()).map(|lane| Lane(lane as u8))
    }

    #[inline]
    fn index(&self, lane: Lane, peer: Peer) -> Option<usize> {
        self.lanes.get(usize::from(lane.0))?.queue_of.get(&peer).copied()
    }

    #[inline]
    pub(crate) fn queue(&self, lane: Lane, peer: Peer) -> Option<&Queue> {
        self.index(lane, peer).map(|index| &self.queues[index])
    }

    #[inline]
    pub(crate) fn is_flushed(&self, lane: Lane, peer: Peer) -> bool {
        self.queue(lane, peer).is_none_or(Queue::is_flushed)
    }

    /// Whether `next` must wait for a flush, to honour a fence.
    #[inline]
    pub(crate) fn could_overtake(&self, lane: Lane, peer: Peer, next: &Operation) -> bool {
        self.queue(lane, peer)
            .is_some_and(|it| it.could_be_overtaken(next, self.lanes[usize::from(lane.0)].fences))
    }

    /// Notes a fence for all targets. Returns those on this host for which a flush has something to wait for.
    pub(crate) fn fence(&mut self, lane: Lane) -> Vec<Peer> {
        let Some(lane) = self.lanes.get_mut(usize::from(lane.0)) else { return Vec::new() };
        lane.fences += 1;
        lane.local.retain(&self.queues, |queue| !queue.is_flushed())
    }

    /// Notes a fence for `peer` alone.
    pub(crate) fn fence_one(&mut self, lane: Lane, peer: Peer) {
        if let Some(index) = self.index(lane, peer) {
            self.queues[index].fence();
        }
    }

    /// Names all operations to `peer` so far.
    #[inline]
    pub(crate) fn ticket(&self, lane: Lane, peer: Peer) -> Ticket {
        match self.index(lane, peer) {
            Some(queue) if self.queues[queue].len() > 0 => Ticket { queue, end: self.queues[queue].end() },
            _ => Ticket::DONE,
        }
    }

    /// Starts a flush, which is done once all operations to `peer` so far have taken effect there.
    #[inline]
    pub(crate) fn flush<B: Routes>(&mut self, link: &mut Link<B>, lane: Lane, peer: Peer) -> Result<Ticket> {
        if self.queue(lane, peer).is_some_and(Queue::needs_flush) {
            let flush = Operation { wants_ack: true, ..Operation::new(Action::Flush, 0, Buffer::EMPTY) };
            return self.submit(link, lane, peer, flush);
        }
        Ok(self.ticket(lane, peer))
    }

    /// The targets for which a flush has something to wait for.
    pub(crate) fn unflushed(&mut self, lane: Lane) -> Vec<Peer> {
        let lane = self.lanes.get_mut(usize::from(lane.0));
        lane.map_or(Vec::new(), |lane| lane.unflushed.retain(&self.queues, |queue| !queue.is_flushed()))
    }

    /// The targets for which a local flush has something to wait for.
    pub(crate) fn unfinished(&mut self, lane: Lane) -> Vec<Peer> {
        let lane = self.lanes.get_mut(usize::from(lane.0));
        lane.map_or(Vec::new(), |lane| lane.unfinished.retain(&self.queues, |queue| queue.len() > 0))
    }

    fn operation(&mut self, owner: Owner) -> Option<&mut Operation> {
        self.queues.get_mut(owner.queue as usize)?.operation(owner.serial)
    }

    fn read_mail(&self, from: Peer, notice: MailNotice) -> Result<()> {
        // The notice of an offer that was withdrawn may outlast its window.
        match self.registry.windows().get(&notice.window) {
            Some(window) if window.read_mail(notice.mailbox as usize).is_none() => Err(match window.memory {
                None => Error::failed(
                    "another rank accessed memory that was then detached from its window; detach it after that epoch",
                ),
                Some(_) => Error::malformed("batch of one-sided operations", from),
            }),
            _ => Ok(()),
        }
    }

    /// `None` if the frame is neither a wake-up nor the answer to a request.
    fn accept(&mut self, from: Peer, frame: &[u8]) -> Option<()> {
        let (header, data) = Header::split(frame)?;
        if header.kind == kind::WAKE_UP {
            return Some(());
        }
        let rank = || self.ranks.get(&from).map(|&rank| (rank, header.window));
        match header.kind {
            kind::DONE if header.wants_reply != 0 => {}
            kind::OUTSIDE => _ = self.faults.insert(rank()?),
            // A grant belongs to no operation. One that waited in the queue would hold up those behind it.
            kind::GRANT => _ = self.grants.insert(rank()?, header.turn()?),
            _ => return None,
        }
        if header.wants_reply != 0 {
            let index = header.owner.queue as usize;
            self.queues.get(index).filter(|queue| queue.service() == from)?;
            let operation = self.operation(header.owner).filter(|operation| operation.rma.is_none())?;
            operation.awaited = operation.awaited.checked_sub(1)?;
            if !data.is_empty() {
                let offset = usize::try_from(header.offset).ok()?;
                lies_in(offset, data.len(), operation.result.len()).then_some(())?;
                operation.result.unpack(offset, data);
            }
            self.ready.push(index);
        }
        Some(())
    }
}

impl Sink for Osc {
    #[inline(never)]
    fn frame(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        if let Some(notice) = MailNotice::parse(bytes) {
            return self.read_mail(from, notice);
        }
        for_each_part(bytes, |reply| {
            self.accept(from, reply).ok_or_else(|| Error::malformed("one-sided reply", from))
        })
    }

    #[inline(never)]
    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()> {
        let unknown = || Error::failed("a BTL completed a one-sided operation that was never begun");
        let transfer = self.rma.take(token).ok_or_else(unknown)?;
        let queue = transfer.owner.queue as usize;
        let operation = self.queues[queue].operation(transfer.owner.serial).ok_or_else(unknown)?;
        match (outcome, operation.action) {
            (Ok(old), Action::Amo(_)) => {
                operation.result.unpack(0, &old.to_ne_bytes()[..operation.result.len().min(operation.len)]);
            }
            (Ok(_), _) => {}
            (Err(why), Action::Get | Action::Put)
                if why.is_refusal() && !(operation.source.is_empty() && operation.result.is_empty()) =>
            {
                operation.stage = Stage::Refused;
            }
            (Err(why), _) => return Err(why),
        }
        operation.awaited -= 1;
        self.ready.push(queue);
        self.rma.finish(transfer, &operation.result);
        Ok(())
    }
}
