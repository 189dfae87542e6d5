//! An endpoint: the BTL's calls, as requests on its connections.

mod backlog;
mod changes;
mod datagrams;
mod frames;
mod leaving;
mod progress;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use backlog::Backlog;
use datagrams::Cold;
use leaving::Leaving;
use rustc_hash::{FxHashMap, FxHashSet};
use weft_nic::{Registry, Secret, Setup, encode_address, lookup_address};
use weft_transport::{
    Access, Atomic, Atomics, Btl, Error, Limits, LocalKey, Name, Peek, Peeked, Peer, PeerMap, Piece, Posted,
    Region, Remote, RemoteKey, Result, Sink, Token,
};

use crate::budget::{FRAME, Queues};
use crate::channel::{Channel, Pending, Pool, Traffic};
use crate::device::Device;
use crate::doorbell::Doorbell;
use crate::fault;
use crate::ibv::{
    Buffers, Chain, CompletionQueue, MemoryRegion, ReceiveQueue, Request, SharedQueue, Target, zeroed,
};
use crate::orders::{Need, Order, Orders};
use crate::path::{Address, CommonLimits};
use crate::receives::Receives;
use crate::sys::*;
use crate::ud::{Envelope, Sender};

/// The [domain](Limits::domain) of this BTL's keys and atomics.
pub const DOMAIN: u8 = 1;

/// The completions taken in one poll.
const BATCH: usize = 16;
/// A frame of this length never waits for another's doorbell: the NIC would be idle while that is copied.
const LONG_FRAME: usize = 1024;

/// How far the connection to a peer has come.
#[derive(Clone, Copy, Default)]
enum Connection {
    #[default]
    Unused,
    Requested,
    /// The index of its first channel.
    Open(u32),
}

/// What all connections of an endpoint have in common.
#[derive(Clone)]
pub struct Resources {
    pub completions: Arc<CompletionQueue>,
    pub shared: Option<Arc<SharedQueue>>,
    pub device: Arc<Device>,
    pub queues: Queues,
    pub address: Address,
    pub setup: Setup,
    pub sender: Arc<Sender>,
    /// Set by the caller when it has seen to the timers of datagrams, and cleared by the connecting thread. It is only a
    /// hint, and orders nothing.
    pub is_attended: Arc<AtomicBool>,
    /// The name that each index last had when it was forgotten. A late datagram must not bring that peer's state back.
    ended: FxHashMap<Peer, Name>,
}

impl Resources {
    pub fn envelope_for(&self, theirs: &Address) -> Envelope {
        Envelope { proof: theirs.secret, from: self.setup.peers.name(self.setup.me).to_bits() }
    }

    /// Who sent a datagram, unless that is a stranger. A job that has yet to be added will repeat its datagram.
    pub fn sender_of(&self, envelope: &Envelope) -> Option<Peer> {
        let name = (envelope.proof == self.address.secret).then(|| Name::from_bits(envelope.from))?;
        self.setup.peers.peer(name).filter(|peer| self.ended.get(peer) != Some(&name))
    }

    /// Whether a peer that falls silent may only be stopped. A port that is down explains the silence, and so does a job
    /// whose ranks may exit early.
    pub fn is_patient(&self) -> bool {
        !self.setup.peers.may_depart() && self.device.is_up()
    }

    /// Takes `peer` for a stranger, until its index stands for another.
    pub fn ignore(&mut self, peer: Peer) {
        self.ended.insert(peer, self.setup.peers.name(peer));
    }
}

pub struct Endpoint {
    // Queue pairs go first, so that the NIC has let go of the buffers when those are freed.
    channels: Vec<Channel>,
    pub resources: Resources,
    shared_receives: Option<Receives>,
    /// None in a job that is small enough for a connection to every peer.
    cold: Option<Box<Cold>>,
    pool: Pool,
    flush_byte: Buffers,
    registry: Registry<MemoryRegion>,
    connections: PeerMap<Connection>,
    /// The index of each queue pair among the channels.
    indices: FxHashMap<u32, u32>,
    /// The entry of `indices` that a peek last used.
    recent: Option<(u32, u32)>,
    addresses: FxHashMap<Peer, Address>,
    /// Channels that found no room to return their credits.
    owing_credits: Vec<u32>,
    /// Puts that were copied as they were posted, and so are complete.
    copied: Vec<Token>,
    leaving: Option<Leaving>,
    /// Whether a poll has more to do than to read completions: see to the three fields above, or send datagrams.
    has_chores: bool,
    /// How many connections are [`Connection::Requested`], and which of those that are not ready are [`Need::Optional`].
    requested: usize,
    optional: FxHashSet<Peer>,
    /// The peer whose frames may wait for one doorbell, and those on its connection that do.
    corked: Option<Peer>,
    chain: Chain,
    batch: [ibv_wc; BATCH],
    unread: Range<usize>,
    entries: Vec<ibv_sge>,
    /// One-sided operations that have not completed.
    operations: usize,
    empty_polls: u32,
    last_keepalive: Instant,
    orders: Orders,
    /// Rung when the connecting thread has changed a connection, or added to the backlog.
    wakes_endpoint: Arc<Doorbell>,
    backlog: Backlog,
    /// Advisory frames that wait for their peers to connect. A peer whose connection was retired may have departed
    /// since, so asking it for another could fail.
    advice: FxHashMap<Peer, VecDeque<Vec<u8>>>,
    /// The most channels that there have been at once.
    most_channels: usize,
    /// Whether completions of a queue pair that was just destroyed may be left.
    expects_orphans: bool,
}

impl Endpoint {
    /// The sizes of the queues of an endpoint that is yet to open.
    pub fn plan(device: &Device, setup: &Setup) -> Queues {
        let mut attributes = device.context.attributes;
        if device.options.no_shared_queue {
            attributes.max_srq = 0;
        }
        let (endpoints, memlock) = (setup.expected_peers() as u32, weft_nic::pin_limit());
        Queues::new(&attributes, endpoints, setup.host_ranks as u32, setup.is_service(), memlock)
    }

    /// `listener` is the queue pair on which its connecting thread takes notices.
    pub fn open(
        device: &Arc<Device>,
        setup: Setup,
        queues: Queues,
        listener: u32,
        orders: Orders,
    ) -> Result<Self> {
        let (context, receives) = (&device.context, queues.shared_receives);
        let shared = (receives > 0).then(|| SharedQueue::new(context, receives)).transpose()?;
        let post = |queue| Receives::new(context, ReceiveQueue::Shared(queue), receives, FRAME);
        let shared_receives = shared.clone().map(post).transpose()?;
        let completions = CompletionQueue::new(context, queues.completions())?;
        let open_cold = || Cold::new(device, &completions, &queues, setup.connect_timeout);
        let cold = (queues.datagram_receives > 0).then(open_cold).transpose()?;
        let pool = Pool::new(
            Buffers::new(context, queues.send_slots, FRAME, 0)?,
            queues,
            device.capabilities.blames_oldest,
        );
        let flush_byte = Buffers::new(context, 1, 1, IBV_ACCESS_REMOTE_READ)?;
        let address = Address {
            secret: Secret::random()?,
            flush_byte: flush_byte.entry(0, 1).addr,
            flush_key: flush_byte.region.remote_key,
            listener,
            datagrams: cold.as_ref().map_or(0, |cold| cold.number),
            ..device.partial_address()
        };
        let (sender, is_attended, device) =
            (Sender::new(device, queues.datagram_sends)?, Arc::default(), device.clone());
        let ended = FxHashMap::default();
        let resources =
            Resources { completions, shared, device, queues, address, setup, sender, is_attended, ended };
        Ok(Self {
            channels: Vec::new(),
            resources,
            shared_receives,
            cold,
            pool,
            flush_byte,
            registry: Registry::default(),
            connections: PeerMap::default(),
            indices: FxHashMap::default(),
            recent: None,
            addresses: FxHashMap::default(),
            owing_credits: Vec::new(),
            copied: Vec::new(),
            leaving: None,
            has_chores: false,
            requested: 0,
            optional: FxHashSet::default(),
            corked: None,
            chain: Chain::default(),
            batch: [zeroed(); BATCH],
            unread: 0..0,
            entries: Vec::new(),
            operations: 0,
            empty_polls: 0,
            last_keepalive: Instant::now(),
            orders,
            wakes_endpoint: Doorbell::new()?,
            backlog: Backlog::default(),
            advice: FxHashMap::default(),
            most_channels: 0,
            expects_orphans: false,
        })
    }

    /// The bytes that peers need in order to reach this endpoint.
    pub fn address(&self) -> Vec<u8> {
        encode_address(&self.resources.address, &[])
    }

    /// Whether `peer` has a port that can be on one network with this one.
    pub fn reaches(&mut self, peer: Peer) -> bool {
        let ours = self.resources.address.port;
        self.address_of(peer).is_ok_and(|theirs| ours.reaches(&theirs.port))
    }

    /// What it can do with a peer like itself.
    pub fn own_limits(&self) -> Limits {
        self.limits_with(&self.resources.address)
    }

    fn limits_with(&self, theirs: &Address) -> Limits {
        let CommonLimits { transfer, atomics, .. } = self.resources.address.common_with(theirs);
        Limits {
            name: "verbs",
            domain: DOMAIN,
            frame: FRAME,
            eager: 16 << 10,
            streamed: 0,
            direct_run: 4 << 10,
            gather: self.resources.device.capabilities.gather as usize,
            transfer: transfer as usize,
            rma: true,
            passive: true,
            atomics: match self.resources.device.context.attributes.atomic_cap {
                _ if !atomics => Atomics::Absent,
                IBV_ATOMIC_GLOB => Atomics::Coherent,
                _ => Atomics::Nic,
            },
            // A responder executes a queue pair's requests in order, and windows are registered with strict ordering.
            ordered: true,
        }
    }

    fn address_of(&mut self, peer: Peer) -> Result<&Address> {
        let Resources { setup, address, .. } = &self.resources;
        Ok(match self.addresses.entry(peer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if peer == setup.me => new.insert(*address),
            Entry::Vacant(new) => new.insert(lookup_address(&*setup.directory, peer)?.0),
        })
    }

    /// The index of a channel to `peer`, if a request can be posted on it now.
    #[inline(always)]
    fn room_for(&mut self, peer: Peer, traffic: Traffic) -> Result<Option<usize>> {
        let index = |first| first as usize + traffic as usize;
        match self.connections.get(peer) {
            Some(&Connection::Open(first)) if self.channels[index(first)].has_room(&self.pool) => {
                Ok(Some(index(first)))
            }
            _ => self.request(peer, traffic).map(|()| None),
        }
    }

    /// Asks for a connection to `peer`, once. Fails if the one that there is has closed.
    #[cold]
    fn request(&mut self, peer: Peer, traffic: Traffic) -> Result<()> {
        match *self.connections.entry(peer) {
            Connection::Unused => return self.connect(peer, Need::Required),
            Connection::Requested => {}
            Connection::Open(first) => {
                let channel = &self.channels[first as usize + traffic as usize];
                if let Some(status) = channel.closed.filter(|_| !channel.sealed) {
                    return Err(fault::broken(&self.resources.device, Some(peer), status));
                }
            }
        }
        if self.optional.remove(&peer) {
            self.orders.give(Order::Connect(peer, Box::new(self.addresses[&peer]), Need::Required));
        }
        Ok(())
    }

    /// Orders a connection to a peer that has none.
    fn connect(&mut self, peer: Peer, need: Need) -> Result<()> {
        let address = *self.address_of(peer)?;
        self.orders.give(Order::Connect(peer, Box::new(address), need));
        *self.connections.entry(peer) = Connection::Requested;
        self.requested += 1;
        self.optional.extend((need == Need::Optional).then_some(peer));
        self.cold.iter_mut().for_each(|cold| cold.ranking.reset(peer));
        Ok(())
    }

    #[cold]
    fn cannot_post(&self, index: usize, why: &std::io::Error) -> Error {
        Error::about(
            "cannot post a request for ",
            self.channels[index].peer,
            format_args!(" on {}: {why}", self.resources.device),
        )
    }

    /// Posts a get or a put.
    ///
    /// # Safety
    /// As for [`Btl::get`].
    unsafe fn transfer(
        &mut self,
        put: bool,
        pieces: &[Piece],
        local: LocalKey,
        remote: &Remote,
        token: Token,
    ) -> Result<Posted> {
        let Some(index) = self.room_for(remote.peer, Traffic::OneSided)? else { return Ok(Posted::Busy) };
        // To some NICs a length of 0 means 2 GiB.
        let pieces = pieces.iter().filter(|piece| piece.len > 0);
        self.entries.clear();
        self.entries.extend(pieces.clone().map(|p| ibv_sge {
            addr: p.ptr as u64,
            length: p.len as u32,
            lkey: local.id as u32,
        }));
        let inline =
            put && pieces.map(|piece| piece.len).sum::<usize>() <= self.resources.device.inline as usize;
        let request = if put { Request::Write(target(remote)) } else { Request::Read(target(remote)) };
        // An inline put has no need of a completion. A flush tells when it is in the peer's memory.
        let (flags, awaited) =
            if inline { (IBV_SEND_INLINE, None) } else { (IBV_SEND_SIGNALED, Some(token)) };
        let pending = Pending { token: awaited, ..Pending::default() };
        // SAFETY: the caller's promise.
        unsafe { self.channels[index].post(&mut self.pool, request, &self.entries, flags, pending) }
            .map_err(|why| self.cannot_post(index, &why))?;
        self.operations += 1;
        if inline {
            self.copied.push(token);
            self.has_chores = true;
        }
        Ok(Posted::Yes)
    }

    /// Posts a request whose answer lands in a send buffer: an atomic, or a read of the [flush byte](Address::flush_byte).
    fn fetch(&mut self, index: usize, request: Request, token: Option<Token>) -> Result<Posted> {
        let slot = self.pool.free.pop().expect("there is room");
        let fetches = matches!(request, Request::Atomic(..));
        let (local, pending) = (
            [self.pool.buffers.entry(slot, if fetches { 8 } else { 1 })],
            Pending { slot: Some(slot), token, fetches, is_control: token.is_none() },
        );
        // SAFETY: the slot is out of the pool until the request completes.
        unsafe { self.channels[index].post(&mut self.pool, request, &local, IBV_SEND_SIGNALED, pending) }
            .map_err(|why| self.cannot_post(index, &why))?;
        self.operations += usize::from(token.is_some());
        Ok(Posted::Yes)
    }
}

fn target(remote: &Remote) -> Target {
    let RemoteKey([start, key, ..]) = remote.key;
    Target { address: start.wrapping_add(remote.offset), key: key as u32 }
}

impl Btl for Endpoint {
    fn limits(&mut self, peer: Peer) -> Limits {
        // If the address cannot be had, the first request reports why.
        let theirs = self.address_of(peer).copied().unwrap_or(self.resources.address);
        self.limits_with(&theirs)
    }

    #[inline]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Posted> {
        self.send_frame(peer, len, false, fill)
    }

    fn send_advisory(&mut self, peer: Peer, frame: &[u8]) -> Result<Posted> {
        if !self.resources.setup.peers.may_depart() {
            return self.send_frame(peer, frame.len(), true, |to| to.copy_from_slice(frame));
        }
        self.advice.entry(peer).or_default().push_back(frame.to_vec());
        self.send_advice().map(|()| Posted::Yes)
    }

    fn cork(&mut self, peer: Peer) {
        self.cork_frames(peer);
    }

    fn uncork(&mut self) -> Result<()> {
        self.uncork_frames()
    }

    fn prefers_get(&mut self, peer: Peer, len: usize) -> bool {
        self.is_worth_a_get(peer, len)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        self.progress(sink)
    }

    #[inline(always)]
    fn peek<R>(&mut self, _: Peek, take: impl FnOnce(&[u8]) -> Option<R> + Copy) -> Result<Peeked<R>> {
        self.peek_at_completion(take)
    }

    unsafe fn register(&mut self, _: u8, memory: Piece, access: Access) -> Result<Region> {
        let device = &self.resources.device;
        let pin = |memory, access| {
            let rights = match access {
                // Nothing reads a message's buffer before the completion, so its bytes may land in any order.
                Access::Read => IBV_ACCESS_REMOTE_READ | device.relaxed_ordering,
                Access::Write => {
                    IBV_ACCESS_LOCAL_WRITE
                        | IBV_ACCESS_REMOTE_READ
                        | IBV_ACCESS_REMOTE_WRITE
                        | device.relaxed_ordering
                }
                Access::Shared => IBV_ACCESS_LOCAL_WRITE | device.all_rights(),
            };
            // SAFETY: the caller's promise; and once it has deregistered, no request names the memory.
            unsafe { MemoryRegion::new(&device.context, memory, rights) }
        };
        let id = self
            .registry
            .register(memory, access, pin)
            .map_err(|why| device.context.cannot_register(memory.len, &why))?;
        let region = &self.registry.get(id).handle;
        Ok(Region {
            local: LocalKey { domain: DOMAIN, id: (id as u64) << 32 | u64::from(region.local_key) },
            remote: RemoteKey([memory.ptr as u64, region.remote_key.into(), 0, 0]),
        })
    }

    fn deregister(&mut self, key: LocalKey) {
        self.registry.deregister((key.id >> 32) as usize);
    }

    unsafe fn get(
        &mut self,
        pieces: &[Piece],
        local: LocalKey,
        from: &Remote,
        token: Token,
    ) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(false, pieces, local, from, token) }
    }

    unsafe fn put(&mut self, pieces: &[Piece], local: LocalKey, to: &Remote, token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(true, pieces, local, to, token) }
    }

    unsafe fn atomic(&mut self, op: Atomic, at: &Remote, token: Token) -> Result<Posted> {
        let Some(index) = self.room_for(at.peer, Traffic::OneSided)? else { return Ok(Posted::Busy) };
        self.fetch(index, Request::Atomic(target(at), op), Some(token))
    }

    fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        let Some(index) = self.room_for(peer, Traffic::OneSided)? else { return Ok(Posted::Busy) };
        // A write completes when it reaches the peer's NIC, which may be before it is in memory. A later read
        // cannot overtake it, so the read's completion proves that it has landed.
        self.fetch(index, Request::Read(self.channels[index].flush_byte), Some(token))
    }

    fn arm(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration> {
        self.prepare_to_sleep(fds)
    }

    fn disarm(&mut self) {
        self.resources.completions.disarm();
    }

    fn confirm(&mut self) {
        self.begin_leaving();
    }

    fn is_idle(&self) -> bool {
        self.operations == 0 && self.owing_credits.is_empty() && self.leaving.is_none()
    }
}
