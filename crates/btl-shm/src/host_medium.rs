//! The [`Medium`] of a real endpoint: the host file, a wake-up socket, and the other ranks' processes.

use std::cell::OnceCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use weft_transport::{Peer, Result};

use crate::ancestor::admit_descendants_of;
use crate::assist::Request;
use crate::bounce::BounceBuffers;
use crate::doorbell::Doorbell;
use crate::guest::Guest;
use crate::host::Host;
use crate::index::LocalIndex;
use crate::mapped::{ControlBlock, MappedInbox, MappedRing};
use crate::medium::{Medium, Signals};
use crate::single_copy::Process;
use crate::socket::WakeSocket;
use crate::sync::Fences;

pub struct HostMedium {
    pub host: Arc<Host>,
    me: LocalIndex,
    /// This endpoint's own, so that a poll reaches it in one step.
    doorbell: NonNull<Doorbell<AtomicU64>>,
    pub socket: WakeSocket,
    single_copy: bool,
    /// By local rank. Each is probed at first use.
    processes: Vec<OnceCell<Process>>,
    /// By seat.
    guests: Vec<Option<Arc<Guest>>>,
    guest_indices: FxHashMap<Peer, LocalIndex>,
}

// SAFETY: `doorbell` stands for a shared reference to an atomic, which `host` keeps mapped.
unsafe impl Send for HostMedium {}

impl HostMedium {
    /// Fills in the control block of `me`. With `single_copy`, this process and its peers reach each other's
    /// memory where the kernel allows.
    pub fn open(host: Arc<Host>, me: LocalIndex, fences: Fences, single_copy: bool) -> Result<Self> {
        let block = host.control_block(me);
        block.has_membarrier.store((fences == Fences::Asymmetric).into(), Relaxed);
        if single_copy {
            host.ancestor.into_iter().for_each(admit_descendants_of);
            block.identity.publish(&host.nonce);
        }
        Ok(Self {
            me,
            doorbell: NonNull::from(&block.signals.doorbell),
            socket: WakeSocket::open(host.id(), me)?,
            single_copy,
            processes: std::iter::repeat_with(OnceCell::new).take(host.layout().endpoints() / 2).collect(),
            guests: Vec::new(),
            guest_indices: FxHashMap::default(),
            host,
        })
    }

    pub fn admit(&mut self, guest: &Arc<Guest>) {
        let indices = self.host.layout().seat_indices(guest.seat);
        if self.guests.len() <= guest.seat {
            self.guests.resize(guest.seat + 1, None);
            self.processes.resize_with(indices[0].local_rank() + 1, OnceCell::new);
        }
        self.guests[guest.seat] = Some(guest.clone());
        self.processes[indices[0].local_rank()] = OnceCell::new();
        self.guest_indices.extend(guest.peers.into_iter().zip(indices));
    }

    /// Whether `peer` is an endpoint of a guest.
    pub fn is_guest(&self, peer: Peer) -> bool {
        self.guest_indices.contains_key(&peer)
    }

    /// Forgets one endpoint of a guest, and with its second the guest.
    pub fn dismiss(&mut self, peer: Peer) {
        let Some(guest) = self.guest_indices.remove(&peer).and_then(|index| self.guest(index)) else {
            return;
        };
        if !guest.peers.iter().any(|&peer| self.is_guest(peer)) {
            let seat = guest.seat;
            self.guests[seat] = None;
        }
    }

    /// The guest that has `index`, unless that is an endpoint of the job's own.
    #[inline(always)]
    fn guest(&self, index: LocalIndex) -> Option<&Guest> {
        let seat = self.host.layout().seat_of(index)?;
        std::hint::cold_path();
        Some(self.guests[seat].as_deref().expect("an index in use has a guest"))
    }

    /// The file of the endpoint at `index`, and its index there.
    #[inline(always)]
    pub fn home(&self, index: LocalIndex) -> (&Host, LocalIndex) {
        match self.guest(index) {
            None => (&self.host, index),
            Some(guest) => (&guest.host, LocalIndex::both(guest.local_rank)[index.role()]),
        }
    }

    #[inline(always)]
    fn control_block(&self, of: LocalIndex) -> &ControlBlock {
        let (host, index) = self.home(of);
        host.control_block(index)
    }

    /// The control block that describes the process of an endpoint.
    fn main_control_block(&self, of: LocalIndex) -> &ControlBlock {
        let (host, index) = self.home(of);
        host.main().control_block(index)
    }

    /// Whether `other` is one of this process's two endpoints.
    pub fn shares_process_with(&self, other: LocalIndex) -> bool {
        other.local_rank() == self.me.local_rank()
    }

    /// The process of the endpoint `other`.
    pub fn process(&self, other: LocalIndex) -> &Process {
        self.processes[other.local_rank()].get_or_init(|| match self.single_copy {
            true => Process::probe(&self.main_control_block(other).identity),
            false => Process::unreachable(),
        })
    }
}

impl Medium for HostMedium {
    type Word = AtomicU64;
    type Ring = MappedRing;
    type Inbox = MappedInbox;

    #[inline(always)]
    fn me(&self) -> LocalIndex {
        self.me
    }

    #[inline(always)]
    fn me_at(&self, other: LocalIndex) -> LocalIndex {
        self.guest(other)
            .map_or(self.me, |guest| guest.host.layout().seat_indices(guest.own_seat())[self.me.role()])
    }

    fn endpoints(&self) -> usize {
        2 * self.processes.len()
    }

    fn index_of(&self, peer: Peer) -> LocalIndex {
        self.guest_indices.get(&peer).copied().unwrap_or_else(|| self.host.index_of(peer))
    }

    fn peer_at(&self, index: LocalIndex) -> Peer {
        self.guest(index).map_or_else(|| self.host.peer_at(index), |guest| guest.peers[index.role()])
    }

    fn signals(&self, of: LocalIndex) -> &Signals<AtomicU64> {
        &self.control_block(of).signals
    }

    #[inline(always)]
    fn doorbell(&self) -> &Doorbell<AtomicU64> {
        // SAFETY: `host` keeps the control blocks mapped.
        unsafe { self.doorbell.as_ref() }
    }

    fn fences_of(&self, index: LocalIndex) -> Fences {
        match self.main_control_block(index).has_membarrier.load(Relaxed) {
            0 => Fences::Symmetric,
            _ => Fences::Asymmetric,
        }
    }

    fn map_inbox(&self, of: LocalIndex) -> Result<MappedInbox> {
        let (host, of) = self.home(of);
        Ok(MappedInbox::new(host.map(host.layout().inbox(of))?, host.layout().inbox_shape()))
    }

    /// A ring lies in its reader's file.
    fn map_ring(&self, from: LocalIndex, to: LocalIndex) -> Result<MappedRing> {
        let (from, (host, to)) = (if from == self.me { self.me_at(to) } else { from }, self.home(to));
        let [ring, _] = host.layout().queues(to, from);
        host.map(ring).map(MappedRing::new)
    }

    /// Those of two jobs lie in the file with the lower id.
    fn map_bounce_buffers(&self, with: LocalIndex) -> Result<BounceBuffers> {
        let (host, own, other) = match self.home(with) {
            (theirs, index) if theirs.id() < self.host.id() => (theirs, self.me_at(with), index),
            _ => (&*self.host, self.me, with),
        };
        let [_, buffers] = host.layout().queues(own.min(other), own.max(other));
        Ok(BounceBuffers::new(host.map(buffers)?, host.layout().bounce_buffer_size(), own <= other))
    }

    fn wake(&self, index: LocalIndex) {
        let (host, index) = self.home(index);
        self.socket.wake(host.id(), index);
    }

    #[inline(never)]
    fn assist(&self, origin: LocalIndex, request: &[u8]) {
        // That the origin can reach this process does not mean that this one can reach the origin.
        let process = self.process(origin);
        if process.is_reachable()
            && let Ok(request) = bytemuck::try_pod_read_unaligned::<Request>(request)
            && let Some(task) = self.control_block(origin).tasks.get(request.task as usize)
        {
            request.assist(&task.0, process);
        }
    }
}
