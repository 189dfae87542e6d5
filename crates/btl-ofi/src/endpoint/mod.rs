//! An endpoint: frames, credits and one-sided operations on a [`RawEndpoint`].

mod peer;
mod progress;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use peer::{Address, Header, PeerState};
use weft_nic::{Registry, Secret, Setup, encode_address, lookup_address, shortage};
use weft_os::limits::size;
use weft_transport::{
    Access, Atomic, Atomics, Error, Limits, LocalKey, Peer, PeerMap, Piece, Posted, Region, Remote,
    RemoteKey, Result, Role, Token,
};

use crate::fi::{Completion, Fabric, MemoryRegion, RawEndpoint, Target};
use crate::plan::Plan;
use crate::provider::Provider;
use crate::sys::*;
use crate::tcp;

/// The [domain](Limits::domain) of this BTL's keys.
pub const DOMAIN: u8 = 2;

const HEADER: usize = size_of::<Header>();

/// What a slot is being used for, unless it receives.
#[derive(Clone, Copy, Default)]
struct Operation {
    peer: Peer,
    /// A get or a put has one.
    token: Option<Token>,
    /// The number of a put or an atomic, for which a flush waits.
    put: Option<u64>,
    fetches: bool,
    /// Whether it carries nothing of the program's: it is advisory, returns credits, or `confirms` earlier frames.
    is_control: bool,
    confirms: bool,
}

pub struct Endpoint {
    // Regions are closed before their domain.
    registry: Registry<MemoryRegion>,
    raw: RawEndpoint,
    setup: Setup,
    address: Address,
    /// The provider's part of the address.
    name: Vec<u8>,
    /// The bits of this endpoint's [name](weft_transport::Name).
    me: u64,
    /// Over TCP, the peers for which the provider may yet open a socket, in any call.
    unconnected: usize,
    states: PeerMap<Option<Box<PeerState>>>,
    operations: Vec<Operation>,
    free_sends: Vec<usize>,
    free_transfers: Vec<usize>,
    /// Receive slots that the provider has not taken yet.
    unposted: Vec<usize>,
    /// Peers with a held message, or with credits that are due and not sent.
    waiting: Vec<Peer>,
    completions: VecDeque<Completion>,
    flushed: Vec<Token>,
    /// Whether a caller has been turned away by the provider, which wakes nobody when it has room.
    was_busy: bool,
    empty_polls: u32,
    last_checkup: Instant,
    unanswered: tcp::Unanswered,
}

impl Endpoint {
    pub fn open(fabric: &Arc<Fabric>, setup: Setup) -> Result<Self> {
        let plan = Plan::new(&fabric.attributes(), setup.is_service());
        let raw = RawEndpoint::open(fabric, plan, setup.expected_peers())?;
        let (sends, transfers) = (plan.receives + plan.sends, plan.receives + plan.sends + plan.transfers);
        let (flush_byte, flush_key) = raw.flush_byte();
        let mut endpoint = Self {
            registry: if plan.pins { Registry::default() } else { Registry::uncached() },
            name: raw
                .name()
                .map_err(|why| Error::failed(fabric.cannot("name an endpoint", &why, Some(0))))?,
            raw,
            address: Address {
                secret: Secret::random()?,
                flush_byte,
                flush_key,
                window: plan.window,
                message: plan.message as u32,
            },
            states: PeerMap::default(),
            me: setup.peers.name(setup.me).to_bits(),
            unconnected: if fabric.provider().is_tcp() { setup.remote_ranks } else { 0 },
            setup,
            operations: vec![Operation::default(); transfers],
            free_sends: (plan.receives..sends).collect(),
            free_transfers: (sends..transfers).collect(),
            unposted: (0..plan.receives).collect(),
            waiting: Vec::new(),
            completions: VecDeque::new(),
            flushed: Vec::new(),
            was_busy: false,
            empty_polls: 0,
            last_checkup: Instant::now(),
            unanswered: tcp::Unanswered::default(),
        };
        endpoint.post_receives()?;
        Ok(endpoint)
    }

    pub fn address(&self) -> Vec<u8> {
        encode_address(&self.address, &self.name)
    }

    #[inline(always)]
    fn state(&mut self, peer: Peer) -> Result<&mut PeerState> {
        if !matches!(self.states.get(peer), Some(Some(_))) {
            self.add_peer(peer)?;
        }
        Ok(known(&mut self.states, peer))
    }

    #[cold]
    fn add_peer(&mut self, peer: Peer) -> Result<()> {
        let (address, name) = lookup_address(&*self.setup.directory, peer)?;
        weft_os::reserve_stdio();
        let fi_addr = self.raw.insert(&name).map_err(|why| self.unreachable(peer, &why))?;
        let socket = tcp::address(&name).filter(|_| self.raw.fabric.provider().is_tcp());
        // The main endpoints of the job's own ranks are counted from the start.
        let (ours, theirs) = (self.setup.peers.name(self.setup.me), self.setup.peers.name(peer));
        self.unconnected +=
            usize::from(socket.is_some() && (theirs.job != ours.job || theirs.role != Role::Main));
        *self.states.entry(peer) = Some(Box::new(PeerState::new(address, fi_addr, socket)));
        Ok(())
    }

    /// Precedes each call in which the provider may connect or accept. It costs a system call, so it stops once
    /// every connection is there.
    #[inline(always)]
    fn guard_descriptors(&self) {
        if self.unconnected > 0 {
            weft_os::reserve_stdio();
        }
    }

    #[cold]
    fn unreachable(&self, peer: Peer, why: &dyn std::fmt::Display) -> Error {
        let remedy = shortage().unwrap_or_else(|| {
            "check that it is running and that no firewall is between the hosts, \
             or choose another network with WEFT_SUBNET or FI_PROVIDER"
                .into()
        });
        Error::about(
            "cannot reach ",
            peer,
            format_args!(" with {}: {why}; {remedy}", self.raw.fabric.provider()),
        )
    }

    /// Takes the provider's answer to a post for `peer`. A provider that cannot connect stays busy for ever.
    #[inline(always)]
    fn answered(&mut self, peer: Peer, answer: io::Result<bool>) -> io::Result<bool> {
        let (taken, timeout) = (answer?, self.setup.connect_timeout);
        if known(&mut self.states, peer).answered(taken) > timeout {
            return Err(io::Error::other(format!("no answer in {} s", timeout.as_secs_f32())));
        }
        Ok(taken)
    }

    /// With no `peer`, what it can do with one like itself.
    pub fn limits(&mut self, peer: Option<Peer>) -> Limits {
        let plan = self.raw.plan;
        // If the address cannot be had, the first send reports why.
        let theirs = peer.and_then(|peer| self.state(peer).ok()).map(|state| state.address.message as usize);
        Limits {
            name: "ofi",
            domain: DOMAIN,
            frame: plan
                .message
                .min(theirs.unwrap_or(usize::MAX))
                .saturating_sub(HEADER)
                .max(Limits::MIN_FRAME),
            // A round trip through two kernels costs as much as copying far more.
            eager: if plan.passive { 16 << 10 } else { 64 << 10 },
            streamed: 0,
            direct_run: if plan.passive { 8 << 10 } else { 64 << 10 },
            gather: plan.gather,
            transfer: plan.transfer,
            rma: true,
            passive: plan.passive,
            atomics: if plan.atomics { Atomics::Nic } else { Atomics::Absent },
            ordered: false,
        }
    }

    /// Sends a frame, or with a `len` of 0 a control message: the confirmation that is wanted, or else credits.
    #[inline]
    pub fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Posted> {
        self.send_message(peer, len, len == 0, fill)
    }

    /// As [`weft_transport::Btl::send_advisory`].
    pub fn send_advisory(&mut self, peer: Peer, frame: &[u8]) -> Result<Posted> {
        let (may_depart, state) = (self.setup.peers.may_depart(), self.state(peer)?);
        if may_depart && (state.closed.is_some() || state.seems_gone()) {
            return Ok(Posted::Yes);
        }
        self.send_message(peer, frame.len(), true, |to| to.copy_from_slice(frame))
    }

    #[inline(always)]
    fn send_message(
        &mut self,
        peer: Peer,
        len: usize,
        is_control: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted> {
        let (slot, from, cost) = (self.free_sends.last().copied(), self.me, u32::from(len > 0));
        let state = self.state(peer)?;
        let Some(slot) = slot.filter(|_| state.held.is_none() && state.credits >= cost) else {
            // A closed peer has no credits.
            return match state.closed.clone() {
                Some(why) if len > 0 => Err(self.unreachable(peer, &why)),
                _ => Ok(Posted::Busy),
            };
        };
        let confirms = len == 0 && std::mem::take(&mut state.wants_confirmation);
        let header = Header {
            proof: state.address.secret,
            from,
            sequence: state.next_out,
            credits: if confirms { 0 } else { std::mem::take(&mut state.owed) },
        };
        (state.credits, state.next_out) = (state.credits - cost, state.next_out.wrapping_add(cost));
        state.held = Some((slot, HEADER + len));
        state.has_unconfirmed = !is_control || state.has_unconfirmed && !confirms;
        self.free_sends.pop();
        self.operations[slot] = Operation { peer, is_control, confirms, ..Operation::default() };
        // SAFETY: the slot was free.
        let (head, body) = unsafe { self.raw.buffers.bytes(slot, HEADER + len) }.split_at_mut(HEADER);
        head.copy_from_slice(bytemuck::bytes_of(&header));
        fill(body);
        if !self.post_held(peer)? {
            self.retry_later(peer);
        }
        Ok(Posted::Yes)
    }

    /// Hands the provider the message that is held for `peer`. True if none is held afterwards.
    #[inline(always)]
    fn post_held(&mut self, peer: Peer) -> Result<bool> {
        let state = known(&mut self.states, peer);
        let (Some((slot, len)), flush_byte) = (state.held, state.flush_byte()) else { return Ok(true) };
        self.guard_descriptors();
        let Operation { is_control, confirms, .. } = self.operations[slot];
        // SAFETY: the slot is not free until it completes.
        let answer = unsafe {
            if confirms {
                self.raw.read_flush_byte(slot, &flush_byte)
            } else {
                self.raw.send(slot, len, flush_byte.peer)
            }
        };
        let taken = match self.answered(peer, answer) {
            Ok(taken) => taken,
            Err(why) if is_control && self.setup.peers.may_depart() => {
                known(&mut self.states, peer).close(&why);
                self.free_sends.push(slot);
                true
            }
            Err(why) => return Err(self.unreachable(peer, &why)),
        };
        known(&mut self.states, peer).held.take_if(|_| taken);
        Ok(taken)
    }

    fn retry_later(&mut self, peer: Peer) {
        if !std::mem::replace(&mut known(&mut self.states, peer).is_waiting, true) {
            self.waiting.push(peer);
        }
    }

    /// As [`weft_transport::Btl::confirm`]. A send over TCP completes when the kernel has the bytes, and the
    /// kernel drops them if the process ends with unread input on that socket.
    pub fn confirm(&mut self) {
        // A service sends only replies, which their origins have waited for.
        if self.setup.is_service() {
            return;
        }
        let has_unconfirmed =
            |state: &Option<Box<PeerState>>| state.as_ref().is_some_and(|it| it.has_unconfirmed);
        let peers: Vec<_> =
            self.states.iter().filter(|(_, it)| has_unconfirmed(it)).map(|(peer, _)| peer).collect();
        for peer in peers {
            // A service that has stopped would never answer. Freeing its windows has flushed what was sent to it.
            if self.setup.peers.name(peer).role == Role::Service {
                continue;
            }
            known(&mut self.states, peer).wants_confirmation = true;
            self.retry_later(peer);
        }
    }

    /// # Safety
    /// As for [`weft_transport::Btl::register`].
    pub unsafe fn register(&mut self, memory: Piece, access: Access) -> Result<Region> {
        let pin = |memory, access| {
            let incoming = if access == Access::Read { 0 } else { FI_READ | FI_REMOTE_WRITE };
            // SAFETY: the caller's promise; and once it has deregistered, no operation names the memory.
            unsafe { self.raw.register(memory, FI_WRITE | FI_REMOTE_READ | incoming) }
        };
        let id = self.registry.register(memory, access, pin).map_err(|why| {
            Error::refused(self.raw.fabric.cannot(
                &format!("register {}", size(memory.len)),
                &why,
                Some(memory.len),
            ))
        })?;
        let pinned = self.registry.get(id);
        let start = memory.ptr as usize - if self.raw.plan.by_address { 0 } else { pinned.range.start };
        let remote = RemoteKey([start as u64, pinned.handle.key(), 0, 0]);
        Ok(Region { local: LocalKey { domain: DOMAIN, id: id as u64 }, remote })
    }

    pub fn deregister(&mut self, key: LocalKey) {
        self.registry.deregister(key.id as usize);
    }

    /// Posts a get or a put.
    ///
    /// # Safety
    /// As for [`weft_transport::Btl::get`].
    pub unsafe fn transfer(
        &mut self,
        put: bool,
        pieces: &[Piece],
        local: LocalKey,
        remote: &Remote,
        token: Token,
    ) -> Result<Posted> {
        self.post(remote.peer, token, put, false, |endpoint, slot, state| {
            let region = &endpoint.registry.get(local.id as usize).handle;
            // SAFETY: the caller's promise, and the slot is free.
            unsafe { endpoint.raw.transfer(slot, put, pieces, region, &target(state, remote)) }
        })
    }

    /// # Safety
    /// As for [`weft_transport::Btl::atomic`].
    pub unsafe fn atomic(&mut self, op: Atomic, at: &Remote, token: Token) -> Result<Posted> {
        if !self.raw.plan.atomics {
            return Err(Error::refused(format_args!("{} has no atomics", self.raw.fabric.provider())));
        }
        // SAFETY: the caller's promise, and the slot is free.
        self.post(at.peer, token, true, true, |endpoint, slot, state| unsafe {
            endpoint.raw.atomic(slot, op, &target(state, at))
        })
    }

    /// Reads the flush byte of `peer`.
    pub fn probe(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        // SAFETY: the slot is free.
        self.post(peer, token, false, false, |endpoint, slot, state| unsafe {
            endpoint.raw.read_flush_byte(slot, &state.flush_byte())
        })
    }

    /// Has `start` post a one-sided operation in a free slot, which is not free again until that completes.
    #[inline(always)]
    fn post(
        &mut self,
        peer: Peer,
        token: Token,
        writes: bool,
        fetches: bool,
        start: impl FnOnce(&Self, usize, &PeerState) -> io::Result<bool>,
    ) -> Result<Posted> {
        let Some(&slot) = self.free_transfers.last() else { return Ok(Posted::Busy) };
        self.state(peer)?;
        self.guard_descriptors();
        let answer = start(self, slot, self.states.get(peer).and_then(Option::as_ref).expect("just added"));
        if !self.answered(peer, answer).map_err(|why| self.unreachable(peer, &why))? {
            self.was_busy = true;
            return Ok(Posted::Busy);
        }
        self.free_transfers.pop();
        let put = writes.then(|| known(&mut self.states, peer).fence.put());
        self.operations[slot] = Operation { peer, token: Some(token), put, fetches, ..Operation::default() };
        Ok(Posted::Yes)
    }

    pub fn flush(&mut self, peer: Peer, token: Token) {
        match self.states.get_mut(peer) {
            Some(Some(state)) => state.fence.flush(token, &mut self.flushed),
            _ => self.flushed.push(token),
        }
    }

    /// As [`weft_transport::Btl::forget`].
    pub fn forget(&mut self, peer: Peer) -> bool {
        let Some(state) = self.states.entry(peer).take_if(|state| state.in_flight == 0) else {
            return self.states.entry(peer).is_none();
        };
        self.free_sends.extend(state.held.map(|(slot, _)| slot));
        self.waiting.retain(|&other| other != peer);
        self.unconnected -= usize::from(!state.is_connected && state.socket.is_some()).min(self.unconnected);
        self.raw.remove(state.fi_addr);
        true
    }

    pub fn provider(&self) -> &Provider {
        self.raw.fabric.provider()
    }

    pub fn is_idle(&self) -> bool {
        // A control message for a peer that has ended is held until the timeout, and nobody needs it.
        let is_abandoned = |&peer: &Peer| {
            let state = self.states.get(peer).and_then(Option::as_ref).expect("a waiting peer is known");
            self.setup.peers.may_depart()
                && state.seems_gone()
                && state.held.is_some_and(|(slot, _)| self.operations[slot].is_control)
        };
        self.free_sends.len() + self.waiting.len() == self.raw.plan.sends
            && self.free_transfers.len() == self.raw.plan.transfers
            && self.waiting.iter().all(is_abandoned)
    }
}

fn target(state: &PeerState, &Remote { key: RemoteKey([start, key, ..]), offset, .. }: &Remote) -> Target {
    Target { peer: state.fi_addr, address: start.wrapping_add(offset), key }
}

/// The state of a peer that has been added.
#[inline(always)]
fn known(states: &mut PeerMap<Option<Box<PeerState>>>, peer: Peer) -> &mut PeerState {
    states.get_mut(peer).and_then(Option::as_mut).expect("the peer has been added")
}
