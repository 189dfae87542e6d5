//! The path for *cold* peers, those with no connection: frames in reliable datagrams.
//!
//! Frames to a peer take one path at a time. They move to a connection once every datagram is acknowledged, and back
//! once it is destroyed. By then the peer has sealed its end, and it drops datagrams until it has read all from there.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weft_transport::{Error, Peer, Posted, Result, Sink};

use super::{Connection, Endpoint, LONG_FRAME};
use crate::budget::{FRAME, Queues};
use crate::channel::Traffic;
use crate::datagram::{Datagrams, Flags, Header, PATIENCE, Packet, Reader};
use crate::device::Device;
use crate::fault;
use crate::ibv::CompletionQueue;
use crate::orders::{Need, Order};
use crate::ranking::Ranking;
use crate::receives::Receives;
use crate::sys::*;
use crate::ud::{self, Envelope, GLOBAL_HEADER, Route, mtu_bytes};

/// A message of this length takes about as long in datagrams as a connection takes to make.
const WORTH_A_CONNECTION: usize = 4 << 20;

pub struct Cold {
    /// That of the queue pair that takes the datagrams.
    pub number: u32,
    receives: Receives,
    pub protocol: Datagrams,
    pub ranking: Ranking,
    routes: FxHashMap<Peer, Route>,
    /// Whether the connecting thread is going to look at the protocol's timers.
    is_watched: bool,
}

impl Cold {
    pub fn new(
        device: &Device,
        completions: &Arc<CompletionQueue>,
        queues: &Queues,
        timeout: Duration,
    ) -> Result<Box<Self>> {
        let ((number, receives), now) =
            (ud::open_receiver(device, completions, queues.datagram_receives)?, Instant::now());
        let (protocol, ranking) =
            (Datagrams::new(now, timeout, fastrand::u64(..)), Ranking::new(queues.places, now));
        Ok(Box::new(Self {
            number,
            receives,
            protocol,
            ranking,
            routes: FxHashMap::default(),
            is_watched: false,
        }))
    }

    pub fn forget(&mut self, peer: Peer) {
        self.protocol.forget(peer);
        self.ranking.reset(peer);
        self.routes.remove(&peer);
    }
}

impl Endpoint {
    fn cold(&mut self) -> &mut Cold {
        self.cold.as_mut().expect("the endpoint has datagrams")
    }

    /// The payload of one datagram to `peer`, if both ends have datagrams.
    pub(super) fn segment_for(&mut self, peer: Peer) -> Result<Option<usize>> {
        let Some(cold) = &self.cold else { return Ok(None) };
        let (ours, has_route) = (self.resources.address, cold.routes.contains_key(&peer));
        let theirs = self.address_of(peer)?;
        // Asking for a connection reports a peer on another network.
        let is_usable = theirs.datagrams != 0 && (has_route || ours.port.reaches(&theirs.port));
        let mtu = mtu_bytes(ours.common_with(theirs).mtu);
        Ok(is_usable.then_some(mtu - size_of::<Envelope>() - size_of::<Header>()))
    }

    pub(super) fn send_datagrams(
        &mut self,
        peer: Peer,
        (len, segment): (usize, usize),
        is_advisory: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted> {
        let (protocol, now) = (&mut self.cold().protocol, Instant::now());
        let posted = match protocol.given_up(peer) {
            Some(_) if is_advisory => return Ok(Posted::Yes),
            Some(has_answered) => return Err(self.silent(peer, has_answered)),
            None if protocol.has_room(peer, now) => {
                let mut frame = vec![0; len].into_boxed_slice();
                fill(&mut frame);
                protocol.send(peer, frame, segment, is_advisory, now);
                self.count_frame(peer, now);
                if self.corked.is_none() || len >= LONG_FRAME {
                    self.transmit(now)?;
                }
                Posted::Yes
            }
            None => Posted::Busy,
        };
        self.have_watched();
        Ok(posted)
    }

    /// Whether `peer` has all the frames that went in datagrams.
    pub(super) fn has_all_datagrams(&self, peer: Peer) -> Result<bool> {
        let Some(cold) = &self.cold else { return Ok(true) };
        match cold.protocol.given_up(peer) {
            Some(has_answered) => Err(self.silent(peer, has_answered)),
            None => Ok(cold.protocol.is_delivered(peer)),
        }
    }

    /// Whether `peer` has answered a datagram, and so may only be stopped if it is silent now.
    pub fn may_be_stopped(&self, peer: Peer) -> bool {
        self.cold.as_ref().is_some_and(|cold| cold.protocol.has_answered(peer)) && self.resources.is_patient()
    }

    /// Has the connecting thread see to the timers, in case the program makes no further call.
    fn have_watched(&mut self) {
        if !std::mem::replace(&mut self.cold().is_watched, true) {
            self.orders.give(Order::Watch);
        }
    }

    /// Sends the protocol's packets for as long as there is room.
    pub(super) fn transmit(&mut self, now: Instant) -> Result<()> {
        let Some(cold) = self.cold.as_deref_mut().filter(|cold| cold.protocol.has_output()) else {
            return Ok(());
        };
        let (resources, addresses) = (&self.resources, &self.addresses);
        resources.sender.with(|queue| {
            while queue.has_room()
                && let Some((peer, packet)) = cold.protocol.next_packet(now)
            {
                // With no address or no route, the packet counts as lost.
                let Some(theirs) = addresses.get(&peer) else { continue };
                let route = match cold.routes.get(&peer) {
                    Some(&route) => route,
                    None => match queue.route(&theirs.port) {
                        Ok(route) => *cold.routes.entry(peer).or_insert(route),
                        Err(_) => continue,
                    },
                };
                let (to, parts) = match &packet {
                    Packet::Plain(header, segment) => {
                        (theirs.datagrams, [bytemuck::bytes_of(header), *segment])
                    }
                    Packet::Introduction(header) => (
                        theirs.datagrams,
                        [bytemuck::bytes_of(header), bytemuck::bytes_of(&resources.address)],
                    ),
                    Packet::WakeUp => (theirs.listener, [&[][..]; 2]),
                };
                queue.send(route, to, resources.envelope_for(theirs), parts)?;
            }
            Ok(())
        })?;
        if cold.protocol.has_output() {
            self.has_chores = true;
            self.have_watched();
        }
        Ok(())
    }

    /// Takes a completion of the queue pair for datagrams.
    #[inline(never)]
    pub(super) fn on_datagram(&mut self, done: &ibv_wc, sink: &mut impl Sink, reader: Reader) -> Result<()> {
        if done.status != IBV_WC_SUCCESS {
            return Err(fault::broken(&self.resources.device, None, done.status));
        }
        let (cold, slot) = (self.cold.as_deref_mut().expect("it has the queue pair"), done.wr_id as u32);
        // SAFETY: the buffer has just completed.
        let bytes = unsafe { cold.receives.bytes(slot, done.byte_len) };
        let packet = bytes.get(GLOBAL_HEADER..).and_then(ud::split).and_then(|(envelope, rest)| {
            Some((self.resources.sender_of(&envelope)?, ud::split::<Header>(rest)?))
        });
        let is_sealed = |peer| match self.connections.get(peer) {
            Some(&Connection::Open(first)) => self.channels[first as usize].sealed,
            _ => false,
        };
        let Some((peer, (header, mut segment))) = packet.filter(|&(peer, _)| !is_sealed(peer)) else {
            return cold.receives.release(slot);
        };
        if header.flags.has(Flags::INTRODUCES) {
            self.addresses
                .extend(ud::split(std::mem::take(&mut segment)).map(|(address, _)| (peer, address)));
        }
        let now = Instant::now();
        cold.protocol.receive(peer, (&header, segment), reader, now, |frame| sink.frame(peer, frame))?;
        cold.receives.release(slot)?;
        self.has_chores = true;
        if header.flags.has(Flags::ENDS_FRAME) && self.addresses.contains_key(&peer) {
            self.count_frame(peer, now);
        }
        let may_accept = header.flags.has(Flags::INVITES) && self.addresses.contains_key(&peer);
        if may_accept && self.has_no_connection(peer) && self.reserve_place(peer, now) {
            self.connect(peer, Need::Optional)?;
        }
        Ok(())
    }

    fn has_no_connection(&self, peer: Peer) -> bool {
        matches!(self.connections.get(peer), None | Some(Connection::Unused))
    }

    fn count_frame(&mut self, peer: Peer, now: Instant) {
        if self.has_no_connection(peer) && self.cold().ranking.count(peer) && self.reserve_place(peer, now) {
            self.cold().protocol.invite(peer);
        }
    }

    /// Whether a connection to `peer` would retire no other. If it would, idle ones may be retired for a later try.
    fn reserve_place(&mut self, peer: Peer, now: Instant) -> bool {
        let taken = self.channels.len() / Traffic::ALL.len() + self.requested;
        let ranking = &mut self.cold.as_mut().expect("the endpoint has datagrams").ranking;
        if ranking.reserve(peer, taken, now) {
            return true;
        }
        let traffic = self.channels.chunks(Traffic::ALL.len()).map(|pair| {
            (pair[0].peer, pair.iter().fold(0, |sum: u32, channel| sum.wrapping_add(channel.traffic())))
        });
        ranking.review(traffic, now).into_iter().for_each(|peer| self.orders.give(Order::Retire(peer)));
        false
    }

    /// As [`Btl::prefers_get`](weft_transport::Btl::prefers_get).
    pub(super) fn is_worth_a_get(&mut self, peer: Peer, len: usize) -> bool {
        if let Some(&Connection::Open(first)) = self.connections.get(peer) {
            self.channels[first as usize].count_transfer((len / FRAME) as u32);
        }
        // An address that cannot be had is reported by the next request.
        !self.has_no_connection(peer)
            || len >= WORTH_A_CONNECTION
            || !matches!(self.segment_for(peer), Ok(Some(_)))
            || self.reserve_place(peer, Instant::now())
    }

    /// Probes the peers that have been silent, and sends what is due. Call it once the completion queue is empty, since
    /// their answers may be in there. Returns when to call again.
    pub(super) fn run_timers(&mut self) -> Result<Option<Instant>> {
        if self.cold.is_none() {
            return Ok(None);
        }
        let now = Instant::now();
        while let Some(peer) =
            self.cold.as_mut().and_then(|cold| cold.protocol.advance(now, || self.resources.is_patient()))
        {
            let has_answered = self.cold().protocol.given_up(peer) == Some(true);
            self.fail(self.silent(peer, has_answered));
        }
        self.transmit(now)?;
        // A probe could not leave before the send queue has room.
        let due = match &self.cold().protocol {
            protocol if protocol.has_output() => Some(self.resources.sender.retry_at(now)),
            protocol => protocol.due(),
        };
        self.resources.is_attended.store(due.is_some(), Ordering::Relaxed);
        Ok(due)
    }

    /// What the connecting thread does for datagrams while the program computes. Returns when it must come again.
    pub fn tend_datagrams(&mut self) -> Result<Option<Instant>> {
        self.absorb()?;
        let due = self.run_timers()?;
        self.resources.is_attended.store(false, Ordering::Relaxed);
        self.cold.iter_mut().for_each(|cold| cold.is_watched = due.is_some());
        Ok(due)
    }

    #[cold]
    fn silent(&self, peer: Peer, has_answered: bool) -> Error {
        let (device, timeout) = (&self.resources.device, self.resources.setup.connect_timeout);
        if has_answered {
            fault::silent(
                device,
                peer,
                timeout.saturating_mul(if self.resources.is_patient() { PATIENCE } else { 1 }),
            )
        } else {
            fault::unanswered(device, peer, &self.addresses[&peer].port, timeout, None)
        }
    }
}
